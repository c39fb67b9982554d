// Turns successive readings of `/metrics` into rates and percentiles.

import { request } from "./api.js";

export const SPAN_MS = 120_000;

/** Oldest first. */
export const samples = [];

let previous = null;

export async function record() {
  const reading = { at: performance.now(), values: parse(await (await request("GET", "metrics")).text()) };
  if (previous) samples.push(between(previous, reading));
  while (samples[0]?.at < reading.at - SPAN_MS) samples.shift();
  previous = reading;
}

function parse(text) {
  const lines = text.split("\n").map((line) => line.match(/^holdfast_(\S+) (\S+)$/));
  return new Map(lines.filter(Boolean).map(([, series, value]) => [series, Number(value)]));
}

function between(before, after) {
  // A counter that has fallen belongs to a node that has restarted.
  const growth = (series) => Math.max(0, after.values.get(series) - before.values.get(series)) || 0;
  const rate = (series) => (growth(series) * 1000) / (after.at - before.at);
  const percentiles = (name) => {
    const prefix = `${name}_seconds_bucket{le="`;
    const bounds = [...after.values.keys()].filter((series) => series.startsWith(prefix));
    const buckets = bounds.map((series) => [1000 * Number(series.slice(prefix.length, -2)), growth(series)]);
    return { p50: quantile(buckets, 0.5), p99: quantile(buckets, 0.99) };
  };
  return {
    at: after.at,
    stored: rate("stored_messages_total"),
    delivered: rate("delivered_messages_total"),
    storedBytes: rate("stored_bytes_total"),
    deliveredBytes: rate("delivered_bytes_total"),
    send: percentiles("send"),
    wake: percentiles("commit_to_wake"),
  };
}

/** Interpolates within cumulative `[bound, count]` buckets, as Prometheus does. The last bound is infinite. */
function quantile(buckets, share) {
  const rank = share * (buckets.at(-1)?.[1] ?? 0);
  if (rank === 0) return null;
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, within]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return index === buckets.length - 1 ? low : low + ((high - low) * (rank - below)) / (within - below);
}
