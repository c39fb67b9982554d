// A group's settings.

import { change, path } from "../../core/api.js";
import { exact, TIME_UNITS } from "../../core/format.js";
import { parseDuration, parseList, parseWhole } from "../../core/parse.js";
import { live } from "../../ui/live.js";
import { editSettings, settingsCard, toggle } from "../../ui/settings.js";

/** @param {import("./page.js").Context} context */
export function settingsTab({ signal, name, subject }) {
  /** @param {Api.Group} group */
  const edit = (group) =>
    editSettings(`Settings of ${name}`, settingsOf(group), {
      save: (settings) => change("PATCH", path`v1/groups/${name}`, settings),
    });
  return live(
    signal,
    subject,
    ({ group, administer }) => settingsCard(settingsOf(group), administer && (() => edit(group))),
    { quiet: true },
  );
}

/** @param {Api.Group} group @returns {import("../../ui/settings.js").Setting[]} */
function settingsOf(group) {
  return [
    toggle("FIFO", "fifo", group.fifo, "Messages with one order key are leased one after the other."),
    {
      label: "Max attempts",
      text: `${group.max_attempts}`,
      parse: (text) => ({ max_attempts: parseWhole(text, "a number of attempts") }),
      hint: "After these, a message becomes a dead letter.",
    },
    {
      label: "Retry delays",
      text: group.retry_delays_ms.map((delay) => exact(delay, TIME_UNITS)).join(", "),
      parse: (text) => ({ retry_delays_ms: parseList(text).map(parseDuration) }),
      hint: "The last one repeats.",
    },
    {
      label: "Max rate",
      text: group.max_rate === 0 ? "none" : `${group.max_rate}`,
      parse: (text) => ({ max_rate: text === "none" ? 0 : parseWhole(text, 'a rate, or "none"') }),
      hint: 'Messages delivered in a second, or "none" for no limit.',
    },
  ];
}
