// The form of a tab that looks messages up by key or id. What it asks for stands in the address.

import { requeried } from "../../core/route.js";
import { h } from "../../ui/dom.js";
import { field, form, input, select, submitButton } from "../../ui/form.js";

/** @param {Record<string, string>} query @returns {{id: string} | {key: string} | undefined} */
export function lookUpOf({ by, q = "" }) {
  const text = q.trim();
  if (text === "") return undefined;
  return by === "id" ? { id: text } : { key: text };
}

/** @param {Record<string, string>} query @param {string} label */
export function lookUpForm({ by, q }, label) {
  const controls = form(
    { class: "toolbar" },
    (values) => location.assign(requeried(values)),
    field(
      "Match by",
      select(
        "by",
        [
          ["key", "Key"],
          ["id", "Message id"],
        ],
        by,
      ),
    ),
    h("div", { class: "grow" }, field("Value", input("q", { value: q, class: "mono" }))),
    submitButton(label),
  );
  return h("div", { class: "card" }, controls);
}
