// The parts that pages are made of.

import { repeat } from "./api.js";
import { h, show } from "./dom.js";
import { sentence } from "./format.js";

const TOAST_MS = 5000;
/** A longer table is cut, so that a refresh stays quick. */
const MAX_ROWS = 1024;

export function heading(title, { parent, actions } = {}) {
  const crumb = parent && [h("a", { href: `#/${parent.toLowerCase()}` }, parent), h("span", { class: "muted" }, " / ")];
  return h("div", { class: "heading" }, h("h1", null, crumb, title), h("div", { class: "actions" }, actions));
}

export function card(title, content, ...actions) {
  const head = title && h("div", { class: "card-head" }, h("h2", null, title), h("div", { class: "actions" }, actions));
  return h("section", { class: "card" }, head, content);
}

export function figures(entries) {
  const figure = ([label, value]) => h("div", { class: "card" }, h("dt", null, label), h("dd", null, value));
  return h("dl", { class: "figures" }, Object.entries(entries).map(figure));
}

export function badge(text, tone = "") {
  return h("span", { class: `badge ${tone}` }, text);
}

export function button(label, onclick, tone = "") {
  return h("button", { type: "button", class: tone, onclick }, label);
}

export function empty(title, ...hint) {
  return h("div", { class: "empty" }, h("strong", null, title), h("p", null, hint));
}

export function link(kind, name) {
  return h("a", { href: `#/${kind}/${encodeURIComponent(name)}` }, name);
}

export const none = () => h("span", { class: "muted" }, "–");

/** Each column is `[title, cell(row), class]`. */
export function table(columns, rows, whenEmpty) {
  if (rows.length === 0) return whenEmpty;
  const head = columns.map(([title, , style]) => h("th", { class: style, scope: "col" }, title));
  const line = (row) =>
    h(
      "tr",
      null,
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    );
  const body = h("tbody", null, rows.slice(0, MAX_ROWS).map(line));
  return h(
    "div",
    { class: "scroll" },
    h("table", null, h("thead", null, h("tr", null, head)), body),
    rows.length > MAX_ROWS && h("p", { class: "note" }, `The first ${MAX_ROWS} of ${rows.length} are shown.`),
  );
}

export function field(label, control, hint) {
  return h("label", { class: "field" }, h("span", null, label), control, hint && h("small", null, hint));
}

export function select(name, options) {
  return h(
    "select",
    { name },
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

export function problem(error) {
  return h("p", { class: "problem", role: "alert" }, sentence(error.message));
}

export function toast(text) {
  const note = h("div", { class: "toast" }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/** A form that runs `submit` with its values, and shows what that throws. */
export function form(content, buttons, submit) {
  const outcome = h("div");
  const onsubmit = async (event) => {
    event.preventDefault();
    const submitter = event.target.querySelector("[type=submit]");
    submitter.disabled = true;
    show(outcome);
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
    } catch (error) {
      show(outcome, problem(error));
    }
    submitter.disabled = false;
  };
  return h("form", { onsubmit }, content, outcome, h("div", { class: "actions" }, buttons));
}

export function dialog(title, content) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, h("h2", null, title));
  element.append(content(() => element.close()));
  document.body.append(element);
  element.showModal();
}

/** Asks before acting. The dialog stays open if `act` fails. */
export function ask(title, content, { label, tone = "primary", act }) {
  dialog(title, (close) =>
    form(content, [button("Cancel", close), h("button", { type: "submit", class: tone }, label)], async (values) => {
      await act(values);
      close();
    }),
  );
}

/** An element that `render` refills each second. Through an election it keeps what it last showed. */
export function live(signal, render) {
  const element = h("div", { class: "stack" });
  repeat(signal, async () => {
    try {
      show(element, await render());
    } catch (error) {
      if (!error.passing || !element.hasChildNodes()) show(element, card(null, empty(sentence(error.message))));
    }
  });
  return element;
}

/** A list with a box that narrows it by name. `view` gets the items that are left, and the text typed. */
export function searchable(signal, load, view) {
  let items = [];
  const narrowed = () =>
    view(
      items.filter(({ name }) => name.toLowerCase().includes(box.value.toLowerCase())),
      box.value,
    );
  const oninput = () => show(list, narrowed());
  const box = h("input", { type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput });
  const list = live(signal, async () => {
    items = await load();
    return narrowed();
  });
  return { box, list };
}
