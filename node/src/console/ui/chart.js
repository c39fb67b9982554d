// A line chart of the last two minutes. Time for which there are no readings is shaded.

import { MAX_STEP_MS, SPAN_MS } from "../core/history.js";
import { h } from "./dom.js";

/** @import { Sample } from "../core/history.js" */
/** @typedef {(sample: Sample) => number | null} Measure */

const WIDTH = 600;
const HEIGHT = 100;

/** A null value leaves a gap. `format` changes its unit at each `base`.
 * @param {string} title @param {Sample[]} history @param {Record<string, Measure>} series
 * @param {(value: number) => string} format */
export function chart(title, history, series, format, base = 1000) {
  const now = Date.now();
  const samples = history.filter((sample) => sample.at >= now - SPAN_MS);
  const measures = Object.values(series);
  const top = roundUp(
    Math.max(0, ...measures.flatMap((measure) => samples.map((sample) => measure(sample) ?? 0))),
    base,
  );
  /** @param {number} at */
  const x = (at) => Math.round(WIDTH * Math.max(0, 1 - (now - at) / SPAN_MS));
  const lines = measures.map((measure, index) => {
    const steps = samples.map((sample, n) => {
      const [value, before] = [measure(sample), samples[n - 1]];
      if (value === null) return "";
      const continues = before?.at === sample.from && measure(before) !== null;
      return `${continues ? "L" : "M"}${x(sample.at)},${(HEIGHT * (1 - value / top)).toFixed(1)}h0`;
    });
    return h("path", { class: `line series-${index}`, d: steps.join("") });
  });
  const latest = samples.findLast((sample) => now - sample.at <= MAX_STEP_MS);
  const legend = Object.entries(series).map(([label, measure], index) => {
    const value = latest ? measure(latest) : null;
    return h("span", { class: `key series-${index}` }, label, h("b", null, value === null ? "–" : format(value)));
  });
  const shades = gaps(history, now).map(([from, to]) =>
    h("rect", { class: "gap", x: x(from), width: x(to) - x(from), height: HEIGHT }),
  );
  const grid = [0, HEIGHT / 2, HEIGHT].map((y) => h("line", { x1: 0, x2: WIDTH, y1: y, y2: y }));
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  return h(
    "section",
    { class: "card chart" },
    h("div", { class: "card-head" }, h("h2", null, title), h("div", { class: "legend" }, legend)),
    h(
      "div",
      { class: "plot" },
      axis("y-axis", [top, top / 2, 0].map(format)),
      h("svg", frame, shades, grid, lines),
      axis("x-axis", ["2 min ago", "1 min ago", "now"]),
    ),
  );
}

/** @param {string} style @param {string[]} labels */
function axis(style, labels) {
  return h(
    "div",
    { class: style },
    labels.map((label) => h("span", null, label)),
  );
}

/** @param {Sample[]} samples @param {number} now @returns {number[][]} Each from when to when. */
function gaps(samples, now) {
  return samples.flatMap(({ at }, index) => {
    const next = samples[index + 1];
    if (next) return next.from === at ? [] : [[at, next.from]];
    return now - at > MAX_STEP_MS ? [[at, now]] : [];
  });
}

/** The next of 2, 4, 6, 8, 10, 20 and so on in the value's own unit, whose halves are round too.
 * @param {number} value @param {number} base @returns {number} */
function roundUp(value, base) {
  if (value > base) return base * roundUp(value / base, base);
  const step = 2 * 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return Math.max(1, Math.ceil(value / step)) * step;
}
