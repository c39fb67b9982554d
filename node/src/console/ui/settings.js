// Shows and edits settings, from one description of each.

import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { field, input, select } from "./form.js";
import { button, card, facts, muted } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Setting
 * @property {string} label
 * @property {string} text Its present value, as it would be typed.
 * @property {(text: string) => Api.Settings} parse The request that sets it.
 * @property {string[]} [choices]
 * @property {string} [hint]
 */

/** @param {string} label @param {string} key @param {boolean} isOn @param {string} hint @returns {Setting} */
export function toggle(label, key, isOn, hint) {
  return {
    label,
    text: isOn ? "on" : "off",
    choices: ["on", "off"],
    parse: (text) => ({ [key]: text === "on" }),
    hint,
  };
}

/** @param {Setting[]} settings @param {(() => void) | false} edit */
export function settingsCard(settings, edit) {
  const entries = settings.map(({ label, text, hint }) => [label, [text, hint && h("small", null, hint)]]);
  return card("Settings", facts(Object.fromEntries(entries)), edit && button("Edit", edit));
}

/** Sends only what was edited, so that it undoes nobody else's change.
 * @param {string} title @param {Setting[]} settings
 * @param {{save: (change: Api.Settings) => Promise<unknown>, losses?: (change: Api.Settings) => Promise<Child>}} calls */
export function editSettings(title, settings, { save, losses }) {
  const fields = settings.map(({ label, text, choices, hint }) => {
    const control = choices
      ? select(
          label,
          choices.map((choice) => [choice, choice]),
          text,
        )
      : input(label, { value: text });
    return field(label, control, hint);
  });
  ask(title, {
    label: "Save",
    content: h("div", { class: "columns" }, fields),
    async preview(values) {
      const edited = settings.filter(({ label, text }) => values[label] !== text);
      /** @type {Api.Settings} */
      const plan = Object.assign({}, ...edited.map(({ label, parse }) => parse(values[label])));
      if (edited.length === 0) return { plan, summary: muted("Nothing is changed yet.") };
      const changes = edited.map(({ label, text }) => [label, `${text} → ${values[label]}`]);
      return { plan, summary: [facts(Object.fromEntries(changes)), await losses?.(plan)] };
    },
    async act(change) {
      if (Object.keys(change).length === 0) return "Nothing was changed";
      await save(change);
      return "Saved the settings";
    },
  });
}
