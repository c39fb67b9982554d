// Browsing, filtering, finding and tailing a topic's messages.

import { get, repeat } from "../api.js";
import { h, show } from "../dom.js";
import { count, time } from "../format.js";
import { badge, button, card, dialog, empty, field, none, problem, select, table } from "../widgets.js";

const PAGE = 20;
const MAX_ROWS = 500;
/** How far back in each queue "latest" looks for what a filter matches. */
const FILTER_REACH = 1000;
const BODY_CHARACTERS = 65_536;
const TAIL_PAUSE_MS = 500;
const EXAMPLES = { tag: "paid || shipped", sql: "region = 'eu' AND total > 100", key: "order-1042", id: "" };

/** Reads a topic forwards, with a cursor in each queue. */
class Reading {
  rows = [];
  more = false;
  #cursors = new Map();

  constructor(url, { queue, from, at, kind, text }) {
    Object.assign(this, { url, queue, from: from === "at" ? at.trim() : from });
    this.isFiltered = text.trim() !== "";
    this.query = this.isFiltered ? { [kind]: text.trim() } : {};
    this.isLookUp = "id" in this.query || "key" in this.query;
  }

  async readOn() {
    const found = this.isLookUp ? await this.#lookUp() : await this.#pull();
    const rows = [...(this.isLookUp ? [] : this.rows), ...found.map(clipped)];
    rows.sort((a, b) => b.stored_at.localeCompare(a.stored_at) || b.offset - a.offset);
    this.rows = rows.slice(0, MAX_ROWS);
  }

  async #lookUp() {
    return (await get(`${this.url}/messages`, { ...this.query, max: MAX_ROWS })).messages;
  }

  /** The cursors move only once every queue has answered, so that a failure skips nothing. */
  async #pull() {
    const queues = (await get(this.url)).queues.filter(({ queue }) => this.queue === "" || `${queue}` === this.queue);
    const share = Math.ceil(PAGE / queues.length);
    const max = this.from === "latest" ? Math.ceil(MAX_ROWS / queues.length) : share;
    const [found, cursors] = [[], new Map(this.#cursors)];
    for (const queue of queues) {
      let offset = cursors.get(queue.queue) ?? (await this.#start(queue, share));
      // On a topic that is too fast to show whole, a tail skips ahead rather than fall behind.
      if (this.from === "latest") offset = Math.max(offset, queue.max_offset - (this.isFiltered ? FILTER_REACH : max));
      // The first pull is made even of an empty queue, to have the filter checked.
      if (offset < queue.max_offset || cursors.size === 0) {
        const reply = await get(`${this.url}/queues/${queue.queue}/messages`, {
          ...this.query,
          offset,
          max,
          wait_ms: 0,
        });
        found.push(...reply.messages);
        offset = reply.next_offset;
      }
      cursors.set(queue.queue, offset);
    }
    this.#cursors = cursors;
    this.more = queues.some((queue) => cursors.get(queue.queue) < queue.max_offset);
    return found;
  }

  async #start({ queue, min_offset, max_offset }, share) {
    const reach = this.isFiltered ? FILTER_REACH : share;
    if (this.from === "latest") return Math.max(min_offset, max_offset - reach);
    if (this.from === "earliest") return min_offset;
    return (await get(`${this.url}/queues/${queue}/offset`, { at: this.from })).offset;
  }
}

/** A message as it is kept for display: with one `body`, cut if it is very long. */
export function clipped({ body_base64, ...message }) {
  const body = message.body ?? body_base64;
  const shown = body.length > BODY_CHARACTERS ? `${body.slice(0, BODY_CHARACTERS)}…` : body;
  return { ...message, body: shown, binary: body_base64 !== undefined };
}

export function messageBrowser(signal, url, queueCount) {
  const results = h("div");
  const tail = h("input", { type: "checkbox", name: "tail" });
  const controls = searchForm(queueCount, () => {
    reading = new Reading(url, Object.fromEntries(new FormData(controls)));
    readOn();
  });
  let reading = new Reading(url, Object.fromEntries(new FormData(controls)));
  let turn = Promise.resolve();

  /** Reads take turns, so that none starts from cursors that another is about to move. */
  function readOn() {
    turn = turn.then(async () => {
      const current = reading;
      const error = await current.readOn().catch((error) => error);
      if (current !== reading) return;
      const nothing = !error && empty(current.isFiltered ? "No message matches" : "No messages");
      const more = current.more && h("p", { class: "note" }, button("Load newer", readOn));
      show(results, h("div", null, error && problem(error), more), messageTable(current.rows, nothing));
    });
    return turn;
  }

  readOn();
  repeat(signal, () => tail.checked && readOn(), TAIL_PAUSE_MS);
  return { element: card("Messages", [controls, results], h("label", { class: "switch" }, tail, "Tail")), readOn };
}

function searchForm(queueCount, search) {
  const queues = Array.from({ length: queueCount }, (_, queue) => [queue, queue]);
  const at = field("Offset or time", h("input", { name: "at", placeholder: "2026-03-01T09:30:00Z" }));
  const text = h("input", { name: "text", class: "mono", placeholder: EXAMPLES.tag });
  const kinds = [
    ["tag", "Tag filter"],
    ["sql", "SQL filter"],
    ["key", "Key"],
    ["id", "Message id"],
  ];
  at.hidden = true;
  const onchange = ({ currentTarget: { elements } }) => {
    at.hidden = elements.from.value !== "at";
    text.placeholder = EXAMPLES[elements.kind.value];
  };
  const onsubmit = (event) => {
    event.preventDefault();
    search();
  };
  return h(
    "form",
    { class: "toolbar", onchange, onsubmit },
    field("Queue", select("queue", [["", "All"], ...queues])),
    field(
      "From",
      select("from", [
        ["latest", "Latest"],
        ["earliest", "Earliest"],
        ["at", "Offset or time"],
      ]),
    ),
    at,
    field("Match by", select("kind", kinds)),
    h("div", { class: "grow" }, field("Value", text)),
    h("button", { type: "submit" }, "Search"),
  );
}

/** `leading` columns stand before the usual ones. */
export function messageTable(messages, whenEmpty, leading = []) {
  const preview = (message) => {
    const text = message.binary ? "(binary)" : message.body.slice(0, 200) || "(empty)";
    return button(text, () => showMessage(message), "plain mono");
  };
  const columns = [
    ...leading,
    ["Stored", (message) => time(message.stored_at), "tight muted"],
    ["Queue", (message) => message.queue, "tight number"],
    ["Offset", (message) => count(message.offset), "tight number"],
    ["Tag", (message) => (message.tag ? badge(message.tag) : none()), "tight"],
    ["Keys", (message) => message.keys?.join(", ") ?? none(), "tight"],
    ["Body", preview, "rest"],
  ];
  return table(columns, messages, whenEmpty);
}

function showMessage(message) {
  const facts = (entries) =>
    h(
      "dl",
      { class: "facts" },
      entries
        .filter(([, value]) => value !== undefined)
        .map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
    );
  const properties = Object.entries(message.properties ?? {});
  const { id, stored_at, tag, keys, order_key } = message;
  dialog(`Queue ${message.queue}, offset ${count(message.offset)}`, (close) =>
    h(
      "div",
      { class: "stack" },
      facts(
        Object.entries({ Id: id, Stored: time(stored_at), Tag: tag, Keys: keys?.join(", "), "Order key": order_key }),
      ),
      properties.length > 0 && [h("h3", null, "Properties"), facts(properties)],
      h("h3", null, message.binary ? "Body, in base64" : "Body"),
      h("pre", null, message.body),
      h("div", { class: "actions" }, button("Close", close)),
    ),
  );
}
