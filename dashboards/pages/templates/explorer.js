// The filters, the table and the choice of a model, which the plots and the panel follow.
"use strict";

const { models, first, figures, gaps, standings, columns } = JSON.parse(document.getElementById("explorer").textContent);
const isServed = typeof served !== "undefined";
const filters = document.getElementById("filters");
const hover = document.getElementById("hover");
const ROWS = 20;

// The view is kept in the address, so that it survives a reload and can be linked to.
const asked = new URLSearchParams(location.search);
const known = (key) => (Object.hasOwn(models, key) ? key : null);
const view = { chosen: known(asked.get("model")), pinned: known(asked.get("pinned")), rows: ROWS };
for (const input of filters.elements) {
  if (!asked.has(input.name)) continue;
  if (input.type === "checkbox") input.checked = asked.get(input.name) === "true";
  else input.value = asked.get(input.name);
}

function remember(name, value) {
  if (value === null) asked.delete(name);
  else asked.set(name, value);
  if (isServed) history.replaceState(null, "", `?${asked}${location.hash}`);
}

function passes(key) {
  const { standing, costs, blocks } = models[key];
  const [word, block] = (filters.elements.block?.value ?? "").split(" ");
  const limit = (name) => filters.elements[`max_${name}`].value || Infinity;
  return (
    filters.elements[standing].checked &&
    Object.entries(costs).every(([name, cost]) => cost <= Number(limit(name))) &&
    (!block || blocks.includes(block) === (word === "with"))
  );
}

function row(key) {
  const model = models[key];
  const cells = [
    element("th", {}, model.label === String(model.trial) ? model.label : `${model.trial} ${model.label}`),
    element("td", { title: model.title }, strip(model.strip), ` ${model.details}`),
    ...columns.map((name) => {
      const cell = element("td", { className: "number" }, model.facts[name]);
      cell.dataset.label = name;
      return cell;
    }),
    element("td", { className: "number" }, model.standing),
  ];
  const node = element("tr", { tabIndex: 0, onclick: () => choose(key, true) }, ...cells);
  node.onkeydown = (event) => event.key === "Enter" && choose(key, true);
  node.dataset.key = key;
  return node;
}

function showTable() {
  const place = (key) => standings.indexOf(models[key].standing);
  const keys = Object.keys(models).filter(passes);
  keys.sort((a, b) => place(a) - place(b) || models[a].error - models[b].error);
  const heads = ["Trial", "Model", ...columns, "Standing"].map((name) => element("th", {}, name));
  const head = element("tr", { className: "head" }, ...heads);
  document.getElementById("models").replaceChildren(head, ...keys.slice(0, view.rows).map(row));
  document.getElementById("count").textContent = `${keys.length} of ${Object.keys(models).length} models pass the filters`;
  document.getElementById("more").hidden = keys.length <= view.rows;
  markRows();
}

function markRows() {
  for (const node of document.querySelectorAll("[data-key]")) {
    node.classList.toggle("chosen", node.dataset.key === (view.chosen ?? first));
  }
}

function showChosen() {
  const key = view.chosen ?? first;
  const beside = view.pinned !== key && view.pinned;
  showPanel(models[key], beside && models[beside], {
    gap: gaps[`${key}|${beside}`],
    pinText: !view.pinned ? "Pin, to compare" : beside ? "Unpin" : "Pinned: choose another, or unpin",
    runLink: isServed && `branchsweep/runs/${models[key].run}`,
    onPin() {
      remember("pinned", (view.pinned = view.pinned ? null : key));
      showChosen();
    },
  });
  showAnalysis(`Inside trial ${models[key].trial}`, models[key].analysis);
  plots.forEach((plot) => plot.mark([key, view.pinned]));
  markRows();
}

function choose(key, reveal) {
  remember("model", (view.chosen = key));
  showChosen();
  const panel = document.getElementById("model");
  const { top } = panel.getBoundingClientRect();
  if (reveal && (top < 0 || top > innerHeight - 150)) panel.scrollIntoView();
}

function showHover(key, event) {
  hover.hidden = !key;
  if (!key) return;
  const [title, ...lines] = models[key].hover;
  hover.replaceChildren(element("b", {}, title), strip(models[key].strip), ...lines.map((line) => element("span", {}, line)));
  hover.style.left = `${Math.max(0, Math.min(event.clientX + 16, innerWidth - hover.offsetWidth - 20))}px`;
  const below = event.clientY + 16;
  hover.style.top = `${below + hover.offsetHeight < innerHeight ? below : below - 32 - hover.offsetHeight}px`;
}

const holder = document.getElementById("fronts");
const plots = figures.map((figure) => new FrontPlot(holder, figure, models, { onChoose: choose, onHover: showHover }));

function applyFilters() {
  plots.forEach((plot) => plot.filter(passes));
  showTable();
}

filters.oninput = ({ target }) => {
  remember(target.name, target.type === "checkbox" ? target.checked : target.value);
  applyFilters();
};
document.getElementById("more").onclick = () => {
  view.rows *= 3;
  showTable();
};
applyFilters();
showChosen();
