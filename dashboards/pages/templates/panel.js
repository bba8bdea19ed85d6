// The chosen model, alone or beside a pinned one.
"use strict";

const [CHOSEN_COLOR, PINNED_COLOR] = ["#0072B2", "#D55E00"];
const megaflops = (flops) => (flops === null ? "cost needs the plugin" : `${(flops / 1e6).toFixed(1)} MFLOPs`);

function strip(cells) {
  const cell = ([sign, factor, background, title]) =>
    element("span", { style: `background: ${background}`, title }, sign, element("sub", {}, factor));
  return element("span", { className: "strip" }, ...cells.map(cell));
}

// A row for each part, from the input on, with a bar as long as its FLOPs.
function diagram(parts) {
  const most = Math.max(1, ...parts.map(([, , flops]) => flops));
  const cells = parts.flatMap(([label, color, flops]) => [
    element("span", {}, label),
    element("span", { style: `background: ${color}; width: ${Math.max(2, (100 * flops) / most)}%` }),
    element("span", {}, megaflops(flops)),
  ]);
  return element("div", { className: "parts" }, ...cells);
}

function sideBySide(pair) {
  const rowsOf = ({ facts, parts }) => {
    const text = ([label, , flops]) => `${label.replace(/^\d+: /, "")}; ${megaflops(flops)}`;
    const layers = parts.slice(1, -1).map((part, index) => [`Layer ${index}`, text(part)]);
    return new Map([...Object.entries(facts), ["Stem", text(parts[0])], ...layers]);
  };
  const columns = pair.map(rowsOf);
  const names = [...new Set(columns.flatMap((rows) => [...rows.keys()]))];
  names.sort((a, b) => /^(Stem|Layer)/.test(a) - /^(Stem|Layer)/.test(b));
  const rows = names.map((name) => {
    const texts = columns.map((own) => own.get(name) ?? "");
    const cells = texts.map((text) => element("td", {}, text));
    return element("tr", { className: texts[0] === texts[1] ? "quiet" : "" }, element("th", {}, name), ...cells);
  });
  const heads = pair.map(({ trial }, index) =>
    element("th", { style: `color: ${index ? PINNED_COLOR : CHOSEN_COLOR}` }, `Trial ${trial}${index ? ", pinned" : ""}`),
  );
  return element("div", { className: "beside" }, element("table", {}, element("tr", {}, element("th"), ...heads), ...rows));
}

function drawCurves(figure, pair) {
  const data = pair.flatMap(({ curves }, index) =>
    Object.entries(curves).map(([name, y]) => ({ name, y, x0: 1, line: { color: index ? PINNED_COLOR : CHOSEN_COLOR, width: 1 } })),
  );
  const epochs = Math.max(...data.map(({ y }) => y.length));
  const yaxis = { title: { text: pair[0].metric }, tickformat: ".0%", rangemode: "tozero", automargin: true };
  const xaxis = { title: { text: "Epoch", standoff: 4 }, automargin: true, dtick: Math.ceil(epochs / 8) };
  if (epochs) draw(figure, { title: "", caption: "", data, layout: { height: 150, showlegend: false, xaxis, yaxis } });
}

// `gap` is the paired difference in words, if the two have one.
function showPanel(model, pinned, { gap, pinText, onPin, runLink }) {
  const panel = document.getElementById("model");
  const curves = element("figure");
  const command = element("pre", {}, model.command);
  const copy = element("button", {}, "Copy the command");
  copy.onclick = () => {
    getSelection().selectAllChildren(command);
    navigator.clipboard?.writeText(model.command).then(() => (copy.textContent = "Copied"), () => {});
  };
  const actions = [copy, element("button", { id: "pin", onclick: onPin }, pinText)];
  if (runLink) actions.push(element("a", { href: runLink }, "Its run in MLflow"));
  const difference = gap ? `Against the pinned model: ${gap}.` : "These two have no paired interval, so their difference may be noise.";
  clear(panel);
  panel.append(
    element("h3", {}, model.title),
    element("p", { className: "quiet" }, `${model.summary}. Standing: ${model.standing}.`),
    command,
    element("p", { className: "actions" }, ...actions),
    ...(pinned ? [element("p", {}, difference), sideBySide([model, pinned])] : [diagram(model.parts)]),
    curves,
    element("details", {}, element("summary", {}, "YAML"), element("pre", {}, model.yaml)),
  );
  drawCurves(curves, pinned ? [model, pinned] : [model]);
}
