// The controls of a search, which are also the query of its address. One that would have no effect is not shown.

import { parseTime, parseWhole, TIME_HINT } from "../../core/parse.js";
import { h } from "../../ui/dom.js";
import { field, form, input, offer, queueOptions, select, submitButton, valuesOf } from "../../ui/form.js";

/** @import { Search } from "../../reading/search.js" */
/** @import { Options, Values } from "../../ui/form.js" */

/** @type {Options} */
const STARTS = [
  ["latest", "Latest"],
  ["earliest", "Earliest"],
  ["time", "A time"],
  ["offset", "An offset"],
];
/** @type {Options} */
const KINDS = [
  ["tag", "Tag filter"],
  ["sql", "SQL filter"],
  ["key", "Key"],
  ["id", "Message id"],
];
/** @type {Values} */
const EXAMPLES = { tag: "paid || shipped", sql: "region = 'eu' AND total > 100", key: "order-1042", id: "" };

/** Throws if the query makes no sense. @param {Values} query @returns {Search} */
export function searchOf({ queue, from, at = "", by = "tag", q = "" }) {
  if (by !== "tag" && by !== "sql" && by !== "key" && by !== "id") throw new Error(`there is no search by ${by}`);
  return {
    filter: { by, text: q.trim() },
    queue: queue ? parseWhole(queue, "a queue") : undefined,
    start: startOf(from, at),
  };
}

/** @param {string} from @param {string} at @returns {Search["start"]} */
function startOf(from, at) {
  if (from === "time") return { time: parseTime(at) };
  if (from === "offset") return { offset: parseWhole(at, "an offset") };
  return from === "earliest" ? from : "latest";
}

/** @param {Values} query @param {Api.Queue[]} queues @param {(query: Values) => void} onSearch */
export function searchForm(query, queues, onSearch) {
  let isTailing = query.tail === "on";
  const queue = select("queue", []);
  const [from, by] = [select("from", STARTS, query.from), select("by", KINDS, query.by)];
  const [at, text] = [input("at", { value: query.at }), input("q", { value: query.q, class: "mono" })];
  const fields = { queue: field("Queue", queue), from: field("From", from), at: field("At", at) };
  const tail = h("button", { type: "button", onclick: toggleTail }, "Tail");
  const element = form(
    { class: "toolbar", onchange: adapt },
    submit,
    Object.values(fields),
    field("Match by", by),
    h("div", { class: "grow" }, field("Value", text)),
    submitButton("Search"),
    tail,
  );

  function adapt() {
    const isLookUp = !isTailing && (by.value === "key" || by.value === "id");
    offer(from, isLookUp ? STARTS.slice(0, 2) : STARTS);
    fields.queue.hidden = isLookUp;
    fields.from.hidden = isTailing;
    fields.at.hidden = isTailing || (from.value !== "time" && from.value !== "offset");
    at.placeholder = from.value === "time" ? "2026-03-01 09:30:00" : "1,000";
    at.title = from.value === "time" ? TIME_HINT : "";
    text.placeholder = EXAMPLES[by.value];
    tail.ariaPressed = `${isTailing}`;
  }

  /** @returns {Values} */
  function current() {
    const values = { ...valuesOf(element), tail: isTailing ? "on" : "" };
    const unused = Object.entries(fields).filter(([, field]) => field.hidden);
    return { ...values, ...Object.fromEntries(unused.map(([name]) => [name, ""])) };
  }

  function submit() {
    onSearch(current());
  }

  function toggleTail() {
    isTailing = !isTailing;
    adapt();
    submit();
  }

  /** A chosen queue stays in the menu even if the topic lacks it, so that the search fails rather than widens.
   * @param {Api.Queue[]} queues */
  function offerQueues(queues, chosen = queue.value) {
    const options = queueOptions(queues);
    offer(queue, options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]], chosen);
  }

  offerQueues(queues, query.queue ?? "");
  adapt();
  return { element, current, offerQueues };
}
