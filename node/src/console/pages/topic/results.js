// What a search or a tail has found, and how complete that is.

import { events } from "../../core/api.js";
import { count, plural, time } from "../../core/format.js";
import { Poll } from "../../core/poll.js";
import { firstPage, Page } from "../../reading/search.js";
import { Tail } from "../../reading/tail.js";
import { canvas, h } from "../../ui/dom.js";
import { live } from "../../ui/live.js";
import { column, footer, Sheet, table } from "../../ui/table.js";
import { badge, button, card, code, empty, muted, note, problem, warning, when } from "../../ui/widgets.js";

/** @import { Row } from "../../reading/queue.js" */
/** @import { Filler, Search } from "../../reading/search.js" */
/** @import { Gap } from "../../reading/tail.js" */
/** @import { Column } from "../../ui/table.js" */
/** @typedef {import("./page.js").Context & {open: (row: Row) => void}} Scope */

const TAIL_PAUSE_MS = 500;
const MADE_ANEW = "This topic was deleted and made anew. Only messages of the new one are listed.";
const FILTER_NAMES = { tag: "tag", sql: "SQL", key: "key", id: "id" };

/** @param {Scope} scope @returns {Column<Row>[]} */
function columnsFor({ subject, open }) {
  /** @param {Row} row */
  const body = (row) => {
    const isDeleted = row.offset < (subject.value?.topic.queues[row.queue]?.min_offset ?? 0);
    return isDeleted ? badge("deleted since", "warn") : button(row.preview, () => open(row), "plain mono");
  };
  return [
    column("Stored", (row) => when(row.stored_at), "muted"),
    column("Queue", (row) => row.queue, "number minor"),
    column("Offset", (row) => count(row.offset), "number minor"),
    column("Tag", (row) => (row.tag ? badge(row.tag) : null), "short"),
    column("Keys", (row) => row.keys?.join(", "), "minor short"),
    column("Body", body, "rest"),
  ];
}

/** The controls may have been changed since, so the results say what they are of. @param {Search} search */
function subjectOf({ filter, queue }) {
  return [
    queue === undefined ? "All queues" : `Queue ${queue}`,
    filter.text && [`, ${FILTER_NAMES[filter.by]} `, code(filter.text)],
  ];
}

/** @param {Search} search */
function orderOf({ start }) {
  if (typeof start === "string") return start === "latest" ? "newest first" : "oldest first";
  return `oldest first from ${"time" in start ? time(start.time) : `offset ${count(start.offset)}`}`;
}

/** @typedef {{page: Page, fill: Filler, stop: AbortController, endedAt?: number, failure?: unknown}} Attempt */

/** @param {Scope} scope @param {Search} search */
export function searchResults(scope, search) {
  const { signal, name, subject } = scope;
  const [columns, first] = [columnsFor(scope), firstPage(name, search)];
  let wasMadeAnew = false;
  /** @type {Attempt} */
  let attempt;

  const { element, draw } = canvas(() => {
    const { page, fill, stop, endedAt, failure } = attempt;
    const isComplete = endedAt !== undefined && !failure && !stop.signal.aborted;
    const rows = search.start === "latest" ? page.rows.toReversed() : page.rows;
    const turns = /** @type {const} */ ([
      ["Newer", page.beside.newer],
      ["Older", page.beside.older],
    ]).map(([label, next]) => button(label, endedAt !== undefined && next !== undefined && (() => start(next))));
    if (search.start !== "latest") turns.reverse();
    const content = [
      h(
        "div",
        { role: "status" },
        wasMadeAnew && warning(MADE_ANEW),
        !isComplete && shortfall(attempt, () => start(fill)),
      ),
      rows.length > 0 ? table(columns, rows) : isComplete && empty(nothingFound(search, fill === first)),
      endedAt !== undefined &&
        footer(`${plural(rows.length, "message")} on this page, read at ${time(endedAt)}`, turns),
    ];
    return card([subjectOf(search), muted(`, ${orderOf(search)}`)], content);
  });

  /** @param {Filler} fill */
  async function start(fill) {
    attempt?.stop.abort();
    /** @type {Attempt} */
    const own = { page: new Page(), fill, stop: new AbortController() };
    attempt = own;
    draw();
    await fill(own.page, AbortSignal.any([signal, own.stop.signal]), draw).catch((error) => {
      if (!own.stop.signal.aborted) own.failure = error;
    });
    own.endedAt = Date.now();
    draw();
  }

  start(first);
  events.addEventListener("changed", () => attempt.fill === first && start(first), { signal });
  let topicId = subject.value?.topic.id;
  subject.watch(signal, () => {
    if (subject.value && subject.value.topic.id !== topicId) {
      topicId = subject.value.topic.id;
      wasMadeAnew = true;
      start(first);
    }
    draw();
  });
  return element;
}

/** Why a page is not complete. @param {Attempt} attempt @param {() => void} again */
function shortfall({ page, stop, endedAt, failure }, again) {
  const { searched, total } = page.progress;
  const share = total > 0 && `${count(searched)} of ${plural(total, "message")}`;
  if (endedAt === undefined) {
    const bar = h("progress", { max: total || 1, value: total > 0 && searched });
    return h(
      "div",
      { class: "searching" },
      bar,
      muted(share ? `Searched ${share}…` : "Searching…"),
      button("Stop", () => stop.abort(), "small"),
    );
  }
  const reach = share ? `after ${share}, so there may be more matches` : "before it had read anything";
  if (!failure) return warning(`Stopped ${reach}.`);
  return [problem(failure), note(share && `It ended ${reach}. `, button("Try again", again, "small"))];
}

/** @param {Search} search @param {boolean} isFirstPage */
function nothingFound({ filter, start }, isFirstPage) {
  if (!isFirstPage) return filter.text ? "No further message matches" : "No further messages";
  return (filter.text ? "No message matches" : "No messages") + (typeof start === "string" ? "" : " from there on");
}

/** @param {Scope} scope @param {Search} search */
export function tailResults(scope, search) {
  const { signal, name } = scope;
  const tail = new Tail({ topic: name, filter: search.filter, signal }, search.queue);
  const [sheet, columns] = [new Sheet(), /** @type {Column<Row | Gap>[]} */ (columnsFor(scope))];
  /** @param {Row | Gap} entry */
  const gapRow = (entry) => "gap" in entry && warning(`Gap: ${plural(entry.gap, "message")} ${entry.cause}.`);
  const poll = new Poll(signal, () => tail.advance(), TAIL_PAUSE_MS);
  return live(signal, poll, ({ entries, matched, missed, behind, wasMadeAnew }) => {
    const listed = entries.filter((entry) => !("gap" in entry)).length;
    const marks = [
      muted(plural(matched, "message") + (listed < matched ? `, of which the newest ${count(listed)} are listed` : "")),
      missed > 0 && badge(`${count(missed)} in gaps`, "warn"),
      behind > 0 && badge(`${count(behind)} behind`, "warn"),
      poll.isOld ? badge("interrupted", "bad") : badge("live", "good"),
    ];
    const waiting = empty("Waiting for messages", "Those that arrive from now on show here.");
    const list = sheet.draw(columns, entries, waiting, gapRow);
    return card(
      [subjectOf(search), muted(", newest first")],
      [h("div", null, wasMadeAnew && warning(MADE_ANEW)), list],
      marks,
    );
  });
}
