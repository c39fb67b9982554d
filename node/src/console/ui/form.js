// Controls, and reading them.

import { h, show } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {Record<string, string>} Values */
/** @typedef {[value: string, label: string][]} Options */

/** @param {string} label @param {Element} control @param {string} [hint] */
export function field(label, control, hint) {
  return h("label", { class: "field" }, h("span", null, label), control, hint && h("small", null, hint));
}

/** @param {...Child} fields */
export const row = (...fields) => h("div", { class: "row" }, fields);

/** @param {string} name @param {Record<string, unknown>} attributes */
export function input(name, attributes = {}) {
  return h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });
}

/** @param {string} name @param {Options} options @param {string} [value] */
export function select(name, options, value) {
  const element = h("select", { name });
  offer(element, options, value);
  return element;
}

/** Keeps the choice, if it is still among the options.
 * @param {HTMLSelectElement} element @param {Options} options */
export function offer(element, options, value = element.value) {
  show(
    element,
    options.map(([value, label]) => h("option", { value }, label)),
  );
  const index = Math.max(
    0,
    options.findIndex(([each]) => each === value),
  );
  if (element.selectedIndex !== index) element.selectedIndex = index;
}

/** @param {{queue: number}[]} queues @returns {Options} */
export function queueOptions(queues, all = "All") {
  return [["", all], ...queues.map(({ queue }) => /** @type {Options[0]} */ ([`${queue}`, `${queue}`]))];
}

/** Trimmed, since what is pasted often comes with a space. A text area's content is taken as it is.
 * @param {HTMLFormElement} form @returns {Values} */
export function valuesOf(form) {
  const lines = [...form.querySelectorAll("input"), ...form.querySelectorAll("select")];
  const areas = [...form.querySelectorAll("textarea")];
  return Object.fromEntries([
    ...lines.map(({ name, value }) => [name, value.trim()]),
    ...areas.map(({ name, value }) => [name, value]),
  ]);
}

/** @param {Record<string, unknown>} attributes @param {(values: Values) => unknown} submit @param {...Child} content
 * @returns {HTMLFormElement} */
export function form(attributes, submit, ...content) {
  const element = h("form", attributes, content);
  element.onsubmit = (event) => {
    event.preventDefault();
    submit(valuesOf(element));
  };
  return element;
}

/** @param {string} label */
export const submitButton = (label, tone = "primary") => h("button", { type: "submit", class: tone }, label);

/** A box that narrows a list by what is typed. */
export class NameFilter {
  element = input("filter", { type: "search", placeholder: "Filter", "aria-label": "Filter" });

  get isSet() {
    return this.element.value.trim() !== "";
  }

  /** @param {...(string | null)} texts */
  admits(...texts) {
    const wanted = this.element.value.trim().toLowerCase();
    return texts.some((text) => text?.toLowerCase().includes(wanted));
  }
}
