// Pages of a topic's messages. A page is the true next part of one order, with no holes, however long that takes.

import { get, path } from "../core/api.js";
import { count, sum } from "../core/format.js";
import { Lane } from "./lane.js";
import { byAge, checkFilter, inTurns, isLookUp, rowOf } from "./queue.js";

/** @import { Filter, Row } from "./queue.js" */
/** @import { Source } from "./lane.js" */

const PAGE_ROWS = 50;

/** @typedef {{filter: Filter, queue?: number, start: "latest" | "earliest" | {offset: number} | {time: string}}} Search */
/** @typedef {Map<number, number>} Cut An offset in each queue. */
/** @typedef {(page: Page, signal: AbortSignal, onProgress: () => void) => Promise<void>} Filler */

/** Grows while it is being filled, and holds whatever was found if that stops early. */
export class Page {
  /** Oldest first. @type {Row[]} */
  rows = [];
  /** How many messages were looked at, of those that lie in its direction. */
  progress = { searched: 0, total: 0 };
  /** Fill the pages on either side, where there is more to search. @type {{older?: Filler, newer?: Filler}} */
  beside = {};
}

/** @param {string} topic @param {Search} search @returns {Filler} */
export function firstPage(topic, search) {
  const isBackward = search.start === "latest";
  return isLookUp(search.filter) ? lookUp(topic, search.filter, isBackward) : scan(topic, search, isBackward);
}

/** @param {string} name @param {Filter} filter @param {boolean} isBackward @param {string} [after] @returns {Filler} */
function lookUp(name, filter, isBackward, after) {
  return async (page, signal) => {
    const query = { [filter.by]: filter.text, order: isBackward ? "newest" : "oldest", max: PAGE_ROWS };
    /** @type {Api.Found} */
    let found = { messages: [], next: after };
    do {
      found = await get(path`v1/topics/${name}/messages`, { ...query, after: found.next }, signal);
    } while (found.messages.length === 0 && found.next);
    const rows = found.messages.map(rowOf);
    const onward = found.next ? lookUp(name, filter, isBackward, found.next) : undefined;
    const back = after ? lookUp(name, filter, !isBackward, found.previous) : undefined;
    page.rows = isBackward ? rows.reverse() : rows;
    page.beside = isBackward ? { older: onward, newer: back } : { older: back, newer: onward };
  };
}

/** @param {string} name @param {Search} search @param {boolean} isBackward @param {Cut} [cut] @returns {Filler} */
function scan(name, search, isBackward, cut) {
  return async (page, signal, onProgress) => {
    /** @type {Api.Topic} */
    const topic = await get(path`v1/topics/${name}`, {}, signal);
    const queues = topic.queues.filter(({ queue }) => search.queue === undefined || queue === search.queue);
    if (queues.length === 0) throw new Error(`topic ${name} has no queue ${search.queue}`);
    const source = { topic: name, filter: search.filter, signal };
    await checkFilter(source, queues[0]);
    const begin = cut ?? (await startOf(source, queues, search.start));
    const ranges = queues.map(({ queue, min_offset, max_offset }) => {
      const from = Math.min(Math.max(begin.get(queue) ?? 0, min_offset), max_offset);
      return { from, to: isBackward ? min_offset : max_offset, span: Math.ceil(PAGE_ROWS / queues.length) + 1 };
    });
    const lanes = queues.map(({ queue }, index) => new Lane(source, queue, ranges[index]));
    const hasBehind = queues.some(
      (queue, index) => ranges[index].from !== (isBackward ? queue.max_offset : queue.min_offset),
    );
    const note = () => {
      const reached = new Map(queues.map(({ queue }, index) => [queue, lanes[index].position]));
      const onward = lanes.every((lane) => lane.isDone) ? undefined : scan(name, search, isBackward, reached);
      const back = hasBehind ? scan(name, search, !isBackward, begin) : undefined;
      page.beside = isBackward ? { older: onward, newer: back } : { older: back, newer: onward };
      page.progress = {
        searched: sum([...lanes.entries()], ([index, lane]) => Math.abs(lane.position - ranges[index].from)),
        total: sum(ranges, ({ from, to }) => Math.abs(to - from)),
      };
      onProgress();
    };
    await merge(lanes, isBackward, page.rows, note).finally(note);
  };
}

/** Takes a match only once no other lane can have an earlier one.
 * @param {Lane[]} lanes @param {boolean} isBackward @param {Row[]} rows @param {() => void} onStep */
async function merge(lanes, isBackward, rows, onStep) {
  while (rows.length < PAGE_ROWS) {
    const open = lanes.filter((lane) => !lane.isDone);
    if (open.length === 0) return;
    const foremost = foremostOf(open, isBackward);
    const row = foremost.length === 1 ? foremost[0].found.shift() : undefined;
    if (row) rows.splice(isBackward ? 0 : rows.length, 0, row);
    else await inTurns(foremost, (lane) => lane.step(open.length > 1).then(onStep));
  }
}

/** The lanes that may have the next match: those about which nothing is known, or else the one with the first bound.
 * @param {Lane[]} lanes @param {boolean} isBackward */
function foremostOf(lanes, isBackward) {
  const unknown = lanes.filter((lane) => !lane.bound);
  if (unknown.length > 0) return unknown;
  /** @param {Lane} a @param {Lane} b */
  const isBefore = (a, b) => a.bound && b.bound && byAge(a.bound, b.bound) < 0 !== isBackward;
  return [lanes.reduce((first, lane) => (isBefore(lane, first) ? lane : first))];
}

/** @param {Source} source @param {Api.Queue[]} queues @param {Search["start"]} start @returns {Promise<Cut>} */
async function startOf({ topic, signal }, queues, start) {
  if (typeof start === "string") {
    return new Map(queues.map((each) => [each.queue, start === "latest" ? each.max_offset : each.min_offset]));
  }
  if ("offset" in start) {
    if (!queues.some(({ min_offset, max_offset }) => min_offset <= start.offset && start.offset <= max_offset)) {
      const [{ queue, min_offset, max_offset }] = queues;
      throw new Error(
        `there is no offset ${count(start.offset)}: queue ${queue} goes from ${count(min_offset)} to ${count(max_offset)}`,
      );
    }
    return new Map(queues.map(({ queue, max_offset }) => [queue, Math.min(start.offset, max_offset)]));
  }
  const cut = new Map();
  await inTurns(queues, async ({ queue }) => {
    cut.set(queue, (await get(path`v1/topics/${topic}/queues/${queue}/offset`, { at: start.time }, signal)).offset);
  });
  return cut;
}
