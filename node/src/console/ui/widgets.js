// The small parts that pages are made of.

import { reason, time } from "../core/format.js";
import { address } from "../core/route.js";
import { h } from "./dom.js";

/** @import { Child } from "./dom.js" */

const TOAST_MS = 6000;

/** @param {string} title @param {{parent?: string, marks?: Child, actions?: Child}} parts */
export function heading(title, { parent, marks, actions } = {}) {
  const crumb = parent && [h("a", { href: `#/${parent.toLowerCase()}` }, parent), muted(" / ")];
  return h(
    "div",
    { class: "heading" },
    h("h1", null, crumb, title, " ", marks),
    h("div", { class: "actions" }, actions),
  );
}

/** @param {"topics" | "groups"} section @param {string} name @param {string} current
 * @param {[tab: string, label: string, shown?: boolean][]} entries */
export function tabs(section, name, current, entries) {
  const links = entries.map(
    ([tab, label, shown = true]) =>
      shown && h("a", { href: address(section, name, tab), "aria-current": tab === current && "page" }, label),
  );
  return h("nav", { class: "tabs" }, links);
}

/** @param {Child} title @param {Child} content @param {...Child} extras */
export function card(title, content, ...extras) {
  const head = title && h("div", { class: "card-head" }, h("h2", null, title), h("div", { class: "actions" }, extras));
  return h("section", { class: "card" }, head, content);
}

/** @param {Record<string, Child>} entries */
export function figures(entries) {
  const cards = Object.entries(entries).map(([label, value]) =>
    h("div", { class: "card" }, h("dt", null, label), h("dd", null, value)),
  );
  return h("dl", { class: "figures" }, cards);
}

/** Leaves out those that have no value. @param {Record<string, Child>} entries */
export function facts(entries) {
  const known = Object.entries(entries).filter(([, value]) => value !== undefined && value !== null && value !== false);
  return h(
    "dl",
    { class: "facts" },
    known.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

/** @param {string} text */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
/** @param {Child} text */
export const muted = (text) => h("span", { class: "muted" }, text);
export const none = () => muted("–");
/** @param {...Child} text */
export const paragraph = (...text) => h("p", null, text);
/** @param {string} text */
export const bold = (text) => h("b", null, text);
/** @param {string} text */
export const code = (text) => h("code", null, text);
/** @param {...Child} text */
export const note = (...text) => h("p", { class: "note" }, text);
/** @param {...Child} text */
export const warning = (...text) => h("p", { class: "warning" }, text);
/** @param {unknown} error */
export const problem = (error) => h("p", { class: "problem", role: "alert" }, reason(error));
/** @param {string | null | undefined} moment */
export const when = (moment) => (moment ? h("time", { datetime: moment }, time(moment)) : null);

/** @param {string} label @param {((event: Event) => unknown) | false} onclick False disables it. */
export function button(label, onclick, tone = "") {
  return h("button", { type: "button", class: tone, onclick: onclick || null, disabled: !onclick }, label);
}

/** @param {string} title @param {...Child} hint */
export function empty(title, ...hint) {
  return h("div", { class: "empty" }, h("strong", null, title), h("p", null, hint));
}

/** @param {"topics" | "groups"} section @param {string} name */
export const link = (section, name) => h("a", { href: address(section, name) }, name);

/** @param {string[]} names */
export function topicLinks(names) {
  return names.length > 0 ? names.map((name, index) => [index > 0 && ", ", link("topics", name)]) : none();
}

/** @param {string} text */
export function toast(text) {
  const element = h("div", { class: "toast" }, text);
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/** Says "Copied" in itself, since a dialog covers the toasts. @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  return button(label, async ({ target }) => {
    const isCopied = await copy(text());
    if (!(target instanceof Element)) return;
    target.textContent = isCopied ? "Copied" : "Not allowed to copy";
    setTimeout(() => target.replaceChildren(label), TOAST_MS / 4);
  });
}

/** @param {string} text */
async function copy(text) {
  if (navigator.clipboard)
    return navigator.clipboard.writeText(text).then(
      () => true,
      () => false,
    );
  // Without TLS, a page has only the old way.
  document.oncopy = (event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  return isCopied;
}
