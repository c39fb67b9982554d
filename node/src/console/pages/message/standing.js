// Where a message stands in a group.

import { count } from "../../core/format.js";
import { badge, when } from "../../ui/widgets.js";

/** @type {Record<string, [label: string, tone: string]>} */
const STATES = {
  waiting: ["waiting", ""],
  filtered: ["filtered out", ""],
  in_flight: ["in flight", "accent"],
  retrying: ["retrying", "warn"],
  done: ["done", "good"],
  dead: ["dead", "bad"],
};

/** @param {Api.Standing} standing */
export function stateBadge({ state, skipped }) {
  return state === "filtered" && skipped ? badge("skipped", "warn") : badge(...(STATES[state] ?? [state, ""]));
}

/** @param {Api.Holder} holder */
export function holderOf({ member, address }) {
  return member && address ? `${member} (${address})` : (member ?? address);
}

/** For `facts`. @param {Api.Standing} standing */
export function standingFacts(standing) {
  return {
    State: [stateBadge(standing), standing.since && [" since ", when(standing.since)]],
    [standing.state === "in_flight" ? "Held by" : "Consumer"]: holderOf(standing),
    Attempts: standing.attempts > 0 && count(standing.attempts),
    "Lease ends": when(standing.lease_ends_at),
    "Next retry": when(standing.next_retry_at),
    "Last error": standing.last_error,
  };
}
