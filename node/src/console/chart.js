// A line chart of the last two minutes.

import { h } from "./dom.js";
import { SPAN_MS } from "./history.js";

const WIDTH = 600;
const HEIGHT = 100;

/** Each series is `[label, value(sample)]`. A null value leaves a gap. `format` changes its unit at each `base`. */
export function chart(title, samples, series, format, base = 1000) {
  const now = samples.at(-1)?.at ?? 0;
  const top = roundUp(Math.max(0, ...series.flatMap(([, value]) => samples.map(value))), base);
  const point = (sample, value) =>
    `${(WIDTH * (1 - (now - sample.at) / SPAN_MS)).toFixed(1)},${(HEIGHT * (1 - value(sample) / top)).toFixed(1)}`;
  const lines = series.map(([, value], index) => {
    const steps = samples.map((sample, n) => {
      if (value(sample) === null) return "";
      const continues = n > 0 && value(samples[n - 1]) !== null;
      return `${continues ? "L" : "M"}${point(sample, value)}h0`;
    });
    return h("path", { class: `line series-${index}`, d: steps.join("") });
  });
  const legend = series.map(([label, value], index) => {
    const latest = samples.length > 0 ? value(samples.at(-1)) : null;
    return h("span", { class: `key series-${index}` }, label, h("b", null, latest === null ? "–" : format(latest)));
  });
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => h("line", { x1: 0, x2: WIDTH, y1: y, y2: y }));
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  return h(
    "section",
    { class: "card chart" },
    h("div", { class: "card-head" }, h("h2", null, title), h("div", { class: "legend" }, legend)),
    h(
      "div",
      { class: "plot" },
      h(
        "div",
        { class: "y-axis" },
        [top, top / 2, 0].map((value) => h("span", null, format(value))),
      ),
      h("svg", frame, grid, lines),
      h(
        "div",
        { class: "x-axis" },
        ["2 min ago", "1 min ago", "now"].map((text) => h("span", null, text)),
      ),
    ),
  );
}

/** The next of 2, 4, 6, 8, 10, 20 and so on in the value's own unit, whose halves are round too. */
function roundUp(value, base) {
  if (value > base) return base * roundUp(value / base, base);
  const step = 2 * 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return Math.max(1, Math.ceil(value / step)) * step;
}
