// A plot of error against cost, whose points can be filtered, hovered and chosen.
"use strict";

const FRONT_REACH = 7; // Pixels. Within its marker, a point of the front wins over any other.
const REACH = isTouched ? 22 : 14;
const LETTER_WIDTH = 7;
const LABEL_HEIGHT = 14;
const RINGS = {
  name: "chosen",
  mode: "markers",
  showlegend: false,
  cliponaxis: false,
  marker: { symbol: "circle-open", size: 24, color: ["#000", "#D55E00"], line: { width: 2 } },
};

// Return a copy of a trace with only the points whose keys are kept. A null parts two lines.
function filtered(trace, keep) {
  const kept = trace.customdata.map((key) => key === null || keep(key));
  const cut = (part) =>
    Object.fromEntries(
      Object.entries(part).map(([name, value]) => [
        name,
        Array.isArray(value) ? value.filter((_, index) => kept[index]) : value instanceof Object ? cut(value) : value,
      ]),
    );
  return cut(trace);
}

// Plotly's own range would follow the labels and rings, and move points from under the pointer.
function rangeOf(values, leastRoom) {
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const room = high > low ? 0.07 * (high - low) : leastRoom;
  return [low - room, high + room];
}

const overlap = (a, b) => Math.abs(a.x - b.x) < (a.width + b.width) / 2 && Math.abs(a.y - b.y) < LABEL_HEIGHT;

class FrontPlot {
  constructor(parent, figure, models, { onChoose, onHover }) {
    const holder = element("figure");
    parent.append(holder);
    const help = isTouched ? "Tap a point to choose it." : "Click a point to choose it, drag to zoom, and double-click to go back.";
    const legend = { orientation: "h", yanchor: "bottom", y: 1, itemclick: false, itemdoubleclick: false };
    const layout = { ...figure.layout, hovermode: false, legend };
    Object.assign(this, { models, traces: figure.data, points: [], marked: [], labels: "" });
    this.plot = draw(holder, { ...figure, data: [], layout, caption: `${help} ${figure.caption}` }, { doubleClick: false });
    this.plot.on("plotly_doubleclick", () => Plotly.relayout(this.plot, this.wholeView()));
    this.plot.on("plotly_afterplot", () => setTimeout(() => this.annotate()));
    this.plot.addEventListener("click", (event) => {
      const keys = this.under(event); // Another click on one place goes to the next model there.
      if (keys.length && event.detail < 2) onChoose(keys[(keys.indexOf(this.marked[0]) + 1) % keys.length]);
    });
    this.plot.onmousemove = (event) => onHover(isTouched || event.buttons ? null : this.under(event)[0], event);
    this.plot.onmouseleave = () => onHover(null);
  }

  filter(keep) {
    const data = this.traces.map((trace) => filtered(trace, keep)).filter((trace) => trace.x.some(Boolean));
    this.points = data
      .filter((trace) => trace.mode === "markers" && trace.name !== "baseline")
      .flatMap(({ x, y, customdata }) => customdata.map((key, index) => ({ key, cost: x[index], error: y[index] })));
    const { layout } = this.plot;
    const ends = data.flatMap(({ y, error_y: bars }) =>
      y.flatMap((one, index) => (one === null ? [] : [one - (bars?.arrayminus?.[index] ?? 0), one + (bars?.array?.[index] ?? 0)])),
    );
    const logs = this.points.map(({ cost }) => Math.log10(cost));
    this.wholeView = () => ({ "xaxis.range": rangeOf(logs, 0.05), "yaxis.range": rangeOf(ends, 0.005) });
    for (const axis of ["xaxis", "yaxis"]) {
      Object.assign(layout[axis], { autorange: false, range: this.wholeView()[`${axis}.range`] });
    }
    layout.annotations = [];
    this.labels = "";
    Plotly.react(this.plot, [...data, { ...RINGS, ...this.rings() }], layout);
  }

  // Ring the chosen point, and any pinned one.
  mark(keys) {
    this.marked = keys;
    const { x, y } = this.rings();
    Plotly.restyle(this.plot, { x: [x], y: [y] }, [this.plot.data.length - 1]);
  }

  rings() {
    const points = this.marked.map((wanted) => this.points.find(({ key }) => key === wanted));
    return { x: points.map((point) => point?.cost ?? null), y: points.map((point) => point?.error ?? null) };
  }

  // Return the plot's area and the points within it, in the window's pixels.
  placed() {
    const area = this.plot.querySelector(".nsewdrag")?.getBoundingClientRect();
    const { xaxis, yaxis } = this.plot.layout;
    if (!area || !this.points.length) return { area, points: [] };
    const share = (value, [low, high]) => (value - low) / (high - low);
    const points = this.points.map((point) => ({
      ...point,
      x: area.left + area.width * share(Math.log10(point.cost), xaxis.range),
      y: area.bottom - area.height * share(point.error, yaxis.range),
      isFront: this.models[point.key].standing === "front",
    }));
    return { area, points: points.filter(({ x, y }) => area.left <= x && x <= area.right && area.top <= y && y <= area.bottom) };
  }

  // Return the keys of the nearest point, and of any that it hides.
  under({ clientX, clientY }) {
    const near = this.placed()
      .points.map((point) => ({ ...point, distance: Math.hypot(point.x - clientX, point.y - clientY) }))
      .filter(({ distance }) => distance <= REACH)
      .sort((a, b) => a.distance - b.distance);
    const front = near.filter(({ isFront, distance }) => isFront && distance <= FRONT_REACH);
    const pool = front.length ? front : near;
    return pool.filter(({ x, y }) => Math.hypot(x - pool[0].x, y - pool[0].y) < 2).map(({ key }) => key);
  }

  // Label the points that have room: marked, then named, then the front.
  annotate() {
    const { area, points } = this.placed();
    const isNamed = ({ key }) => this.models[key].label !== String(this.models[key].trial);
    const rank = (point) => (this.marked.includes(point.key) ? 0 : isNamed(point) ? 1 : point.isFront ? 2 : 3);
    const wanted = points.filter((point) => rank(point) < 3).sort((a, b) => rank(a) - rank(b) || a.error - b.error);
    const taken = wanted.map(({ x, y }) => ({ x, y, width: 12 }));
    const annotations = wanted.flatMap((point) => {
      const { label } = this.models[point.key];
      const width = LETTER_WIDTH * label.length + 2;
      const spot = [[-1, 1], [1, -1], [-1, -1], [1, 1]]
        .map(([across, down]) => ({ x: point.x + across * (width / 2 + 5), y: point.y + down * 16, width }))
        .filter(({ x, y }) => area.left < x - width / 2 && x + width / 2 < area.right && area.top < y - 7 && y + 7 < area.bottom)
        .find((box) => !taken.some((other) => overlap(box, other)));
      if (!spot) return [];
      taken.push(spot);
      const shifts = { xshift: Math.round(spot.x - point.x), yshift: Math.round(point.y - spot.y) };
      const text = element("span", {}, label).innerHTML; // Plotly reads tags.
      return [{ x: Math.log10(point.cost), y: point.error, ...shifts, text, showarrow: false, borderpad: 0, font: { size: 11 } }];
    });
    const labels = JSON.stringify(annotations);
    if (labels === this.labels || !area) return;
    this.labels = labels;
    Plotly.relayout(this.plot, { annotations });
  }
}
