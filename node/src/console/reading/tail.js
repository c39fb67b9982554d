// Follows a topic. Each message that arrives is either tested against the filter, or counted in a gap.
//
// It asks for the queues' ends and reads those that have grown: a held pull for each queue would take all of a
// browser's connections.

import { get, path } from "../core/api.js";
import { sum } from "../core/format.js";
import { byAge, checkFilter, inTurns, isLookUp, read } from "./queue.js";

/** @import { Filter, Row } from "./queue.js" */
/** @typedef {{gap: number, cause: string}} Gap */

const MAX_ROWS = 1000;
/** How far it may fall behind before it skips ahead. The node searches far faster than a browser reads. */
const MAX_BACKLOG = { inBrowser: 5000, inNode: 1_000_000 };
const ROUND_MS = 1000;

export class Tail {
  /** Newest first. @type {(Row | Gap)[]} */
  entries = [];
  matched = 0;
  /** The size of all gaps, those that are no longer listed too. */
  missed = 0;
  behind = 0;
  wasMadeAnew = false;
  /** @type {number | undefined} */
  #topicId;
  /** @type {Map<number, number>} */
  #cursors = new Map();
  #source;
  #queue;

  /** @param {{topic: string, filter: Filter, signal: AbortSignal}} source @param {number} [queue] */
  constructor(source, queue) {
    this.#source = source;
    this.#queue = queue;
  }

  /** Reads what has arrived. After a failure, the next call goes on where this one ended. */
  async advance() {
    /** @type {Api.Topic} */
    const topic = await get(path`v1/topics/${this.#source.topic}`, {}, this.#source.signal);
    const queues = topic.queues.filter(({ queue }) => this.#queue === undefined || queue === this.#queue);
    if (queues.length === 0) throw new Error(`topic ${topic.name} has no queue ${this.#queue}`);
    if (this.#topicId === undefined) {
      await checkFilter(this.#source, queues[0]);
      this.#cursors = new Map(queues.map(({ queue, max_offset }) => [queue, max_offset]));
    } else if (this.#topicId !== topic.id) {
      Object.assign(this, { entries: [], matched: 0, missed: 0, wasMadeAnew: true });
      this.#cursors.clear();
    }
    this.#topicId = topic.id;
    this.#skip(queues, (queue) => queue.min_offset, "deleted before the tail had read them");
    const { filter } = this.#source;
    if (this.#backlog(queues) > (filter.text === "" || isLookUp(filter) ? MAX_BACKLOG.inBrowser : MAX_BACKLOG.inNode)) {
      const share = Math.ceil(MAX_ROWS / 2 / queues.length);
      this.#skip(queues, (queue) => queue.max_offset - share, "passed over, since they came too fast to read");
    }
    await this.#catchUp(queues);
    this.behind = this.#backlog(queues);
    return this;
  }

  /** @param {Api.Queue} queue */
  #cursor({ queue }) {
    return this.#cursors.get(queue) ?? 0;
  }

  /** @param {Api.Queue[]} queues */
  #backlog(queues) {
    return sum(queues, (queue) => queue.max_offset - this.#cursor(queue));
  }

  /** @param {Api.Queue[]} queues @param {(queue: Api.Queue) => number} target @param {string} cause */
  #skip(queues, target, cause) {
    const passed = queues.filter((queue) => target(queue) > this.#cursor(queue));
    this.#markGap(
      sum(passed, (queue) => target(queue) - this.#cursor(queue)),
      cause,
    );
    for (const queue of passed) this.#cursors.set(queue.queue, target(queue));
  }

  /** @param {number} gap @param {string} cause */
  #markGap(gap, cause) {
    if (gap === 0) return;
    this.missed += gap;
    this.entries.unshift({ gap, cause });
  }

  /** @param {Api.Queue[]} queues */
  async #catchUp(queues) {
    const deadline = Date.now() + ROUND_MS;
    /** @type {Row[]} */
    const found = [];
    try {
      await inTurns(queues, async (queue) => {
        // Each queue gets one read, however late it is, so that a busy one cannot starve the others.
        while (this.#cursor(queue) < queue.max_offset) {
          const stretch = { from: this.#cursor(queue), to: queue.max_offset, max: MAX_ROWS };
          const { rows, next, deleted } = await read(this.#source, queue.queue, stretch);
          this.#markGap(deleted, "deleted before the tail had read them");
          this.#cursors.set(queue.queue, next);
          found.push(...rows);
          if (Date.now() > deadline) break;
        }
      });
    } finally {
      this.matched += found.length;
      this.entries = [...found.sort(byAge).reverse(), ...this.entries].slice(0, MAX_ROWS);
    }
  }
}
