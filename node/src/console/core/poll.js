// Keeps asking for something, and knows how old the last answer is.

import { events, isPassing } from "./api.js";

/** An answer that is this much overdue makes the last one old. A frozen node refuses nothing; it is only late. */
const GRACE_MS = 2500;
const TICK_MS = 500;

/** Runs `step` again and again until `signal` aborts, resting while the tab is hidden.
 * @param {AbortSignal} signal @param {() => Promise<unknown>} step @param {number} pauseMs
 * @returns {() => void} Has the next step begin as soon as the present one ends. */
export function repeat(signal, step, pauseMs) {
  let isDue = false;
  /** @type {(value?: unknown) => void} */
  let wake = () => {};
  const hurry = () => {
    isDue = true;
    wake();
  };
  document.addEventListener("visibilitychange", hurry, { signal });
  queueMicrotask(async () => {
    while (!signal.aborted) {
      isDue = false;
      if (!document.hidden) await step();
      if (isDue) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, pauseMs);
      });
    }
  });
  return hurry;
}

/** @template T */
export class Poll {
  /** The last answer. It outlasts an outage, but not a refusal such as "no such topic". @type {T | undefined} */
  value;
  /** When that came, or else when the asking began. */
  at = Date.now();
  /** Why the last try failed, if it did. @type {unknown} */
  failure;
  #changes = new EventTarget();
  #askingSince = Infinity;
  #pauseMs;

  /** @param {AbortSignal} signal @param {() => Promise<T>} load */
  constructor(signal, load, pauseMs = 1000) {
    this.#pauseMs = pauseMs;
    this.refresh = repeat(signal, () => this.#step(load), pauseMs);
    events.addEventListener("changed", this.refresh, { signal });
    const ticker = setInterval(() => this.isOld && this.#announce(), TICK_MS);
    signal.addEventListener("abort", () => clearInterval(ticker));
  }

  /** Whether the last try failed, or the present one is overdue. */
  get isFailing() {
    return this.failure !== undefined || Date.now() - this.#askingSince > GRACE_MS;
  }

  /** An answer also grows old while the tab is hidden, through no fault of the node's. */
  get isOld() {
    return this.isFailing || Date.now() - this.at > this.#pauseMs + GRACE_MS;
  }

  /** Calls `listener` now, after each try, and as an old answer ages.
   * @param {AbortSignal} signal @param {() => void} listener */
  watch(signal, listener) {
    this.#changes.addEventListener("change", listener, { signal });
    listener();
  }

  /** @param {() => Promise<T>} load */
  async #step(load) {
    this.#askingSince = Date.now();
    try {
      this.value = await load();
      this.at = Date.now();
      this.failure = undefined;
    } catch (error) {
      this.failure = error;
      if (!isPassing(error)) this.value = undefined;
    }
    this.#askingSince = Infinity;
    this.#announce();
  }

  #announce() {
    this.#changes.dispatchEvent(new Event("change"));
  }
}
