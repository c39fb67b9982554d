// What searching and tailing share: reading a stretch of one queue, and the order of messages across queues.

import { get, path } from "../core/api.js";
import { previewOf } from "../core/body.js";

/** A browser has six connections to a node, and the rest of the page needs some. */
const AT_ONCE = 3;

/** @typedef {{by: "tag" | "sql" | "key" | "id", text: string}} Filter Without text, it matches everything. */
/** @typedef {Api.Place & {id: string, stored_at: string, tag?: string, keys?: string[], preview: string}} Row */

/** Without the body, of which a long list would hold too much. @param {Api.Message} message @returns {Row} */
export function rowOf(message) {
  const { id, queue, offset, stored_at, tag, keys } = message;
  // A slice of a string keeps the whole of it alive, and a clone does not.
  return { id, queue, offset, stored_at, tag, keys, preview: structuredClone(previewOf(message)) };
}

/** Oldest first. A batch has one time and is dealt out over the queues, so offsets come next.
 * @param {Row} a @param {Row} b */
export function byAge(a, b) {
  return Date.parse(a.stored_at) - Date.parse(b.stored_at) || a.offset - b.offset || a.queue - b.queue;
}

/** A pull cannot filter by key or id. @param {Filter} filter */
export const isLookUp = ({ by, text }) => text !== "" && (by === "key" || by === "id");

/** One reply's worth of the matches from offset `from` up to `to`. It never waits for new messages.
 * @param {{topic: string, filter?: Filter, signal?: AbortSignal}} source
 * @param {number} queue @param {{from: number, to: number, max: number}} stretch
 * @returns {Promise<{rows: Row[], next: number, deleted: number}>} `deleted` counts those that retention took first. */
export async function read({ topic, filter, signal }, queue, { from, to, max }) {
  const query = {
    offset: from,
    before_offset: to,
    max,
    wait_ms: 0,
    ...(filter && !isLookUp(filter) && { [filter.by]: filter.text }),
  };
  /** @type {Api.Pulled} */
  const { status, messages, next_offset } = await get(path`v1/topics/${topic}/queues/${queue}/messages`, query, signal);
  if (next_offset < from) throw new Error(`topic ${topic} was made anew`);
  const next = Math.min(next_offset, to);
  const rows = messages.filter((message) => !filter || !isLookUp(filter) || hasName(message, filter)).map(rowOf);
  return { rows, next, deleted: status === "offset_moved" ? next - from : 0 };
}

/** @param {Api.Message} message @param {Filter} filter */
function hasName({ id, keys }, { by, text }) {
  return by === "id" ? id === text : keys?.includes(text);
}

/** Has the node check a filter, even if there is nothing to read.
 * @param {{topic: string, filter: Filter, signal?: AbortSignal}} source @param {Api.Queue} queue */
export async function checkFilter(source, { queue, max_offset }) {
  await read(source, queue, { from: max_offset, to: max_offset, max: 1 });
}

/** Works on a few items at a time. After a failure it starts no more, and throws once the others have ended.
 * @template T @param {T[]} items @param {(item: T) => Promise<unknown>} work */
export async function inTurns(items, work) {
  const left = items.toReversed();
  const worker = async () => {
    try {
      for (let item = left.pop(); item !== undefined; item = left.pop()) await work(item);
    } finally {
      left.length = 0;
    }
  };
  const outcomes = await Promise.allSettled(Array.from({ length: AT_ONCE }, worker));
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
}
