// Tables that sort, and that page rather than cut.

import { count } from "../core/format.js";
import { h, redrawing } from "./dom.js";
import { button, muted, none } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {Child} title
 * @property {(row: Row) => Child} cell
 * @property {(row: Row) => string | number} [key] What it sorts by. Numbers begin with the largest.
 * @property {string} [style] Classes. A phone leaves out what is `minor`.
 */

const PAGE_ROWS = 100;

/** @template Row @param {Child} title @param {(row: Row) => Child} cell @returns {Column<Row>} */
export const column = (title, cell, style = "") => ({ title, cell, style });

/** @template Row @param {string} title @param {(row: Row) => string | null} value
 * @param {{cell?: (row: Row) => Child, style?: string}} options @returns {Column<Row>} */
export function textColumn(title, value, { cell = value, style } = {}) {
  return { title, cell, key: (row) => value(row) ?? "", style };
}

/** @template Row @param {string} title @param {(row: Row) => number | null} value
 * @param {{format?: (value: number) => Child, style?: string}} options @returns {Column<Row>} */
export function numberColumn(title, value, { format = count, style = "" } = {}) {
  /** @param {Row} row */
  const cell = (row) => {
    const number = value(row);
    return number === null ? null : format(number);
  };
  return { title, cell, key: (row) => value(row) ?? -1, style: `number ${style}` };
}

/** All the rows, as they come. `across` may give a row one cell for the whole width.
 * @template Row @param {Column<Row>[]} columns @param {Row[]} rows
 * @param {{head?: (column: Column<Row>) => Element, across?: (row: Row) => Child}} options */
export function table(columns, rows, { head = plainHead, across } = {}) {
  const lines = rows.map((row) => {
    const whole = across?.(row);
    if (whole) return h("tr", null, h("td", { class: "across", colspan: columns.length }, whole));
    return h(
      "tr",
      null,
      columns.map(({ cell, style }) => h("td", { class: style }, cell(row) ?? none())),
    );
  });
  return h(
    "div",
    { class: "scroll" },
    h("table", null, h("thead", null, h("tr", null, columns.map(head))), h("tbody", null, lines)),
  );
}

/** @param {{title: Child, style?: string}} column */
function plainHead({ title, style }) {
  return h("th", { class: style, scope: "col" }, title);
}

/** @param {Child} summary @param {...Child} buttons */
export function footer(summary, ...buttons) {
  return h("div", { class: "footer" }, muted(summary), h("div", { class: "actions" }, buttons));
}

/** A table's order and page, which outlast its redraws. It must be drawn on a `canvas`. */
export class Sheet {
  #page = 0;
  #isReversed = false;
  #order;

  /** @param {Child} [order] The title of the column to sort by. Without one the rows stay as they come. */
  constructor(order) {
    this.#order = order;
  }

  /** @template Row @param {Column<Row>[]} columns @param {Row[]} rows @param {Child} whenEmpty
   * @param {(row: Row) => Child} [across] @returns {Child} */
  draw(columns, rows, whenEmpty, across) {
    if (rows.length === 0) return whenEmpty;
    const key = columns.find(({ title }) => title === this.#order)?.key;
    const isDescending = (typeof key?.(rows[0]) === "number") !== this.#isReversed;
    const sorted = key ? rows.toSorted((a, b) => compare(key(a), key(b)) * (isDescending ? -1 : 1)) : rows;
    this.#page = Math.min(this.#page, Math.ceil(rows.length / PAGE_ROWS) - 1);
    const [start, end] = [this.#page * PAGE_ROWS, Math.min(rows.length, (this.#page + 1) * PAGE_ROWS)];
    /** @param {Column<Row>} column */
    const head = (column) => {
      if (!column.key || !this.#order) return plainHead(column);
      const sort = column.title === this.#order && (isDescending ? "descending" : "ascending");
      const sorter = button(
        `${column.title}`,
        redrawing(() => this.#sortBy(column.title)),
        "plain",
      );
      return h("th", { class: column.style, scope: "col", "aria-sort": sort }, sorter);
    };
    return [
      table(columns, sorted.slice(start, end), { head, across }),
      rows.length > PAGE_ROWS &&
        footer(
          `Rows ${count(start + 1)}–${count(end)} of ${count(rows.length)}`,
          button("Previous", start > 0 && redrawing(() => this.#page--)),
          button("Next", end < rows.length && redrawing(() => this.#page++)),
        ),
    ];
  }

  /** @param {Child} title */
  #sortBy(title) {
    this.#isReversed = title === this.#order && !this.#isReversed;
    this.#order = title;
    this.#page = 0;
  }
}

const collator = new Intl.Collator("en", { numeric: true });

/** @param {string | number} a @param {string | number} b */
function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : collator.compare(`${a}`, `${b}`);
}
