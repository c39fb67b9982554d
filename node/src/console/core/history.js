// Turns successive readings of `/metrics` into rates and percentiles.

export const SPAN_MS = 120_000;
/** What happened between two readings that are further apart is not known. */
export const MAX_STEP_MS = 3500;

/** @typedef {{at: number, values: Map<string, number>}} Reading */
/** @typedef {{p50: number | null, p99: number | null}} Percentiles */
/** @typedef {ReturnType<typeof between>} Sample */

export class History {
  /** Oldest first. One follows on another if its `from` is the other's `at`. @type {Sample[]} */
  samples = [];
  /** @type {Reading | undefined} */
  #previous;

  /** @param {string} metrics Of a node that has caught up, or its catching up would pass for traffic. */
  record(metrics) {
    const reading = { at: Date.now(), values: parse(metrics) };
    if (this.#previous && continues(this.#previous, reading)) this.samples.push(between(this.#previous, reading));
    this.samples = this.samples.filter((sample) => sample.at >= reading.at - SPAN_MS);
    this.#previous = reading;
  }

  interrupt() {
    this.#previous = undefined;
  }
}

/** @param {string} text */
function parse(text) {
  return new Map(Array.from(text.matchAll(/^holdfast_(\S+) (\S+)$/gm), ([, series, value]) => [series, Number(value)]));
}

/** @param {Reading} before @param {Reading} after @param {string} series */
const growth = (before, after, series) => (after.values.get(series) ?? 0) - (before.values.get(series) ?? 0);

/** A counter that has fallen belongs to a node that has restarted. @param {Reading} before @param {Reading} after */
function continues(before, after) {
  const step = after.at - before.at;
  const counters = ["stored_messages_total", "delivered_messages_total", "send_seconds_count"];
  return step > 0 && step <= MAX_STEP_MS && counters.every((series) => growth(before, after, series) >= 0);
}

/** @param {Reading} before @param {Reading} after */
function between(before, after) {
  /** @param {string} series */
  const rate = (series) => (growth(before, after, series) * 1000) / (after.at - before.at);
  /** @param {string} name @returns {Percentiles} */
  const percentiles = (name) => {
    const prefix = `${name}_seconds_bucket{le="`;
    const bounds = [...after.values.keys()].filter((series) => series.startsWith(prefix));
    const buckets = bounds.map((series) => [
      1000 * Number(series.slice(prefix.length, -2)),
      growth(before, after, series),
    ]);
    return { p50: quantile(buckets, 0.5), p99: quantile(buckets, 0.99) };
  };
  return {
    from: before.at,
    at: after.at,
    stored: rate("stored_messages_total"),
    delivered: rate("delivered_messages_total"),
    storedBytes: rate("stored_bytes_total"),
    deliveredBytes: rate("delivered_bytes_total"),
    send: percentiles("send"),
    wake: percentiles("commit_to_wake"),
  };
}

/** Interpolates within cumulative `[bound, count]` buckets, as Prometheus does. The last bound is infinite.
 * @param {number[][]} buckets @param {number} share */
function quantile(buckets, share) {
  const rank = share * (buckets.at(-1)?.[1] ?? 0);
  if (rank <= 0) return null;
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, within]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return index === buckets.length - 1 ? low : low + ((high - low) * (rank - below)) / (within - below);
}
