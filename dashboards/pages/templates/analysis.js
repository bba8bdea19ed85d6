// A model's analyses.
"use strict";

function alignment({ id, alignment }) {
  const words = ({ reference, hypothesis }) =>
    [reference, hypothesis].map((word) => element("span", {}, word ?? "·"));
  const pairs = alignment.map((pair) =>
    element("span", { className: `pair ${pair.kind}`, title: pair.kind }, ...words(pair)),
  );
  return element("tr", {}, element("th", {}, id), element("td", {}, ...pairs));
}

function showAnalysis(heading, analysis) {
  const parent = document.getElementById("analysis");
  clear(parent);
  if (!analysis) return;
  const figures = analysis.figures.map(() => element("figure"));
  parent.append(
    element("h2", {}, heading),
    element("p", { className: "quiet" }, analysis.notes),
    element("div", { className: "grid" }, ...figures),
  );
  figures.forEach((figure, index) => draw(figure, analysis.figures[index]));
  if (analysis.worst.length) {
    const summary = element("summary", {}, "The worst utterances: reference above hypothesis");
    const table = element("table", { className: "cards" }, ...analysis.worst.map(alignment));
    parent.append(element("details", {}, summary, table));
  }
}

const lone = document.querySelector("[data-analysis]");
if (lone) showAnalysis("Inside the model", JSON.parse(lone.dataset.analysis));
