// A group's dead letters, oldest first.

import { get, path } from "../../core/api.js";
import { previewOf } from "../../core/body.js";
import { count, plural } from "../../core/format.js";
import { rightsTo } from "../../core/rights.js";
import { messageAddress } from "../../core/route.js";
import { h, redrawing } from "../../ui/dom.js";
import { paged } from "../../ui/live.js";
import { column, table } from "../../ui/table.js";
import { button, card, empty, link, muted, when } from "../../ui/widgets.js";
import { showMessage } from "../message/detail.js";
import { deadLetterTopic, drop, replay } from "./letter-actions.js";

/** @import { Column } from "../../ui/table.js" */

const PAGE_ROWS = 50;

/** A letter's own queue and offset are those in the dead-letter topic. @param {Api.DeadLetter} letter */
function originOf({ topic, origin_queue: queue, origin_offset: offset, id, properties }) {
  if (queue === null || offset === null) return [link("topics", topic), muted(", place unknown")];
  // A classic consumer's letter is a copy, which need not have the original's id.
  const place = { queue, offset, id: properties?.ORIGIN_MESSAGE_ID ? undefined : id };
  return h("a", { href: messageAddress(topic, place) }, `${topic}, queue ${queue}, offset ${count(offset)}`);
}

/** @param {string} group @param {Api.DeadLetter} letter */
function showLetter(group, letter) {
  const more = {
    Origin: originOf(letter),
    "Dead since": when(letter.stored_at),
    Attempts: letter.attempts || null,
    "Last error": letter.last_error,
  };
  showMessage("Dead letter", letter, more, messageAddress(deadLetterTopic(group), letter));
}

/** @param {import("./page.js").Context} context */
export function lettersTab({ signal, name, subject }) {
  /** Offsets, on the page that is shown: nothing out of sight is acted on. @type {Set<number>} */
  let chosen = new Set();
  let mayDrop = false;
  /** @param {number | undefined} offset @param {number} max @returns {Promise<Api.DeadLetter[]>} */
  const list = async (offset, max) => (await get(path`v1/groups/${name}/dead-letters`, { offset, max })).messages;
  /** @param {number | undefined} offset */
  const load = async (offset) => {
    mayDrop = (await rightsTo({ topic: deadLetterTopic(name) })).administer;
    const items = await list(offset, PAGE_ROWS);
    const last = items.at(-1);
    // A page of large letters ends early, so its length does not tell whether it is the last.
    return { items, next: last && (await list(last.offset + 1, 1)).at(0)?.offset };
  };
  /** @param {string} label @param {Api.DeadLetter[]} letters */
  const checkbox = (label, letters) => {
    const checked = letters.every(({ offset }) => chosen.has(offset));
    const toggle = () => {
      for (const { offset } of letters) chosen[checked ? "delete" : "add"](offset);
    };
    return h("input", { type: "checkbox", "aria-label": label, checked, onclick: redrawing(toggle) });
  };
  /** @type {Column<Api.DeadLetter>[]} */
  const columns = [
    column("Letter", (letter) => count(letter.offset), "number minor"),
    column("Dead since", (letter) => when(letter.stored_at), "muted minor"),
    column("Origin", originOf),
    column("Keys or id", (letter) => letter.keys?.join(", ") || letter.id, "minor short mono"),
    column("Attempts", (letter) => letter.attempts || null, "number minor"),
    column("Last error", (letter) => letter.last_error, "minor short"),
    column("Body", (letter) => button(previewOf(letter), () => showLetter(name, letter), "plain mono"), "rest"),
  ];
  return paged(signal, load, (letters, pager) => {
    const picked = letters.filter(({ offset }) => chosen.has(offset));
    chosen = new Set(picked.map(({ offset }) => offset));
    if (letters.length === 0) {
      const attempts =
        subject.value && `A message lands here after ${plural(subject.value.group.max_attempts, "attempt")}.`;
      return card(null, empty("No dead letters", attempts));
    }
    if (!subject.value?.administer) return card("Oldest first", [table(columns, letters), pager]);
    const [choice, which] = picked.length > 0 ? [picked, `${count(picked.length)} chosen`] : [undefined, "all"];
    const boxes = column(
      checkbox("Choose this page", letters),
      (/** @type {Api.DeadLetter} */ letter) => checkbox(`Choose letter ${letter.offset}`, [letter]),
      "box",
    );
    return card(
      "Oldest first",
      [table([boxes, ...columns], letters), pager],
      button(`Replay ${which}`, () => replay(name, choice)),
      mayDrop && button(`Drop ${which}`, () => drop(name, choice), "danger"),
    );
  });
}
