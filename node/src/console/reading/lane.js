// One queue's part in a search: its matches in order, forwards or backwards from an offset.

import { read } from "./queue.js";

/** @import { Filter, Row } from "./queue.js" */
/** @typedef {{topic: string, filter: Filter, signal: AbortSignal}} Source */

/** Offsets that one step searches at most, so that progress shows and a stop takes effect. */
const MAX_SPAN = 16_384;
const MAX_MATCHES = 256;
/** Going backwards, a stretch that takes more replies is given up for a shorter one. */
const MAX_REPLIES = 4;

export class Lane {
  /** Matches that are found and not yet taken, the next one first. @type {Row[]} */
  found = [];
  /** The last message that was searched. Whatever is still to be found lies beyond it. @type {Row | undefined} */
  #edge;
  #source;
  #queue;
  #cursor;
  #end;
  #span;

  /** Offsets lie between messages here: from 10 to 0 covers the messages 9 to 0.
   * @param {Source} source @param {number} queue @param {{from: number, to: number, span: number}} range */
  constructor(source, queue, { from, to, span }) {
    this.#source = source;
    this.#queue = queue;
    this.#cursor = from;
    this.#end = to;
    this.#span = span;
    this.isBackward = to < from;
  }

  get isDone() {
    return this.found.length === 0 && this.#cursor === this.#end;
  }

  /** No match that it has yet to give comes before this. Absent if that is not known. */
  get bound() {
    return this.found.at(0) ?? this.#edge;
  }

  /** Up to where every match has been taken. */
  get position() {
    const next = this.found.at(0);
    return next ? next.offset + (this.isBackward ? 1 : 0) : this.#cursor;
  }

  /** Searches the next stretch. A failure leaves nothing out. @param {boolean} needsBound */
  async step(needsBound) {
    const stretch = this.isBackward ? await this.#readBackward() : await this.#readForward();
    if (!stretch) return;
    this.found = stretch.rows;
    this.#cursor = stretch.next;
    this.#edge = stretch.rows.at(-1);
    if (stretch.rows.length < MAX_MATCHES / 8) this.#span = Math.min(MAX_SPAN, this.#span * (this.#edge ? 2 : 8));
    if (this.#edge || this.isDone || !needsBound) return;
    const from = this.isBackward ? this.#cursor : this.#cursor - 1;
    const { rows } = await read({ ...this.#source, filter: undefined }, this.#queue, { from, to: from + 1, max: 1 });
    this.#edge = rows.at(0);
  }

  #readForward() {
    const to = Math.min(this.#end, this.#cursor + this.#span);
    return read(this.#source, this.#queue, { from: this.#cursor, to, max: MAX_MATCHES });
  }

  /** A pull only goes forwards, so a stretch is of use only once it is read to its end. */
  async #readBackward() {
    const [start, to] = [Math.max(this.#end, this.#cursor - this.#span), this.#cursor];
    const rows = [];
    let from = start;
    for (let replies = 0; from < to; replies++) {
      if (replies === MAX_REPLIES || rows.length >= MAX_MATCHES) {
        this.#span = Math.ceil(Math.min(this.#span, to - from) / 2);
        return null;
      }
      const reply = await read(this.#source, this.#queue, { from, to, max: MAX_MATCHES });
      rows.push(...reply.rows);
      from = reply.next;
    }
    return { rows: rows.reverse(), next: start };
  }
}
