// Drawing and saving figures.
"use strict";

const isFramed = window.top !== window;
const isTouched = matchMedia("(pointer: coarse)").matches;

// Children that are strings become text, never markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function clear(parent) {
  parent.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  parent.replaceChildren();
}

function saveButtons(plot, title) {
  const filename = title.toLowerCase().replace(/\W+/g, "-");
  const button = (format) => {
    const size = { width: plot.clientWidth, height: plot.clientHeight, scale: format === "png" ? 3 : 1 };
    return Plotly.downloadImage(plot, { format, filename, ...size });
  };
  return ["svg", "png"].map((format) =>
    element("button", { className: "save", onclick: () => button(format) }, `Save ${format.toUpperCase()}`),
  );
}

// Plotly's ticks on a log axis crowd a wide range, and a fixed step leaves a narrow one bare.
function keepLogTicks(plot) {
  const axis = plot.layout.xaxis;
  const decades = Math.abs(axis.range[1] - axis.range[0]);
  const step = decades < 1 ? undefined : plot.clientWidth / decades > 170 ? "D2" : 1;
  if (step !== axis.dtick) Plotly.relayout(plot, { "xaxis.dtick": step ?? null, "xaxis.tickmode": step ? "linear" : "auto" });
}

// The figure must be in the document, so that its width is known.
function draw(figure, { title, caption, data, layout }, config = {}) {
  const plot = element("div");
  const heading = element("h3", {}, title);
  const buttons = title && !isFramed ? saveButtons(plot, title) : [];
  figure.append(element("header", {}, heading, ...buttons), plot, element("figcaption", {}, caption));
  const common = {
    height: 240,
    margin: { t: 8, r: 10, b: 20, l: 20 },
    font: { family: "system-ui, sans-serif", size: 12 },
    legend: { orientation: "h", yanchor: "bottom", y: 1 },
    showlegend: true,
    hovermode: "closest",
    dragmode: isTouched ? false : "zoom", // A swipe must scroll the page.
  };
  const whole = { ...common, ...layout };
  plot.style.height = `${whole.height}px`;
  Plotly.newPlot(plot, data, whole, { displayModeBar: false, responsive: true, showTips: false, ...config });
  if (layout.xaxis?.type === "log") {
    plot.on("plotly_afterplot", () => setTimeout(keepLogTicks, 0, plot));
  }
  return plot;
}

document.getElementById("framed").hidden = !isFramed;
for (const figure of document.querySelectorAll("[data-figure]")) {
  draw(figure, JSON.parse(figure.dataset.figure));
}
