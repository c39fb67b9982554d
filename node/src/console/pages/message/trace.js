// What became of a message in each group.

import { get, path } from "../../core/api.js";
import { h } from "../../ui/dom.js";
import { facts, link, muted, when } from "../../ui/widgets.js";
import { holderOf, standingFacts } from "./standing.js";

/** @param {string} topic @param {import("../../core/api.js").Query} query
 * @returns {Promise<{messages: Api.Trace[], next?: string}>} */
export const loadTraces = (topic, query) => get(path`v1/topics/${topic}/trace`, query);

/** Several messages may have one id. @param {string} topic @param {Api.Message} message */
export async function traceOf(topic, { id, queue, offset }) {
  let after;
  do {
    const { messages, next } = await loadTraces(topic, { id, after });
    const trace = messages.find((it) => it.queue === queue && it.offset === offset);
    if (trace) return trace;
    after = next;
  } while (after);
  throw new Error("there is no trace of this message");
}

/** @param {Api.Trace} trace */
export const senderOf = ({ user, address }) => holderOf({ member: user, address });

/** @param {Api.Trace} trace */
export function groupTraces({ groups, offset }) {
  if (groups.length > 0) return groups.map(groupTrace);
  return muted(offset === null ? "No group can be given it yet." : "No group that you may see consumes this topic.");
}

/** @param {Api.GroupTrace} trace */
function groupTrace(trace) {
  const events = trace.events.map((event) => h("li", null, muted(when(event.at)), " ", describe(event)));
  return h(
    "div",
    { class: "trace" },
    facts({
      Group: link("groups", trace.group),
      ...standingFacts(trace),
      History: events.length > 0 && h("ol", null, events),
    }),
  );
}

/** @param {Api.TraceEvent} step */
function describe(step) {
  const { event, attempt, filter, error } = step;
  const details = [attempt && `attempt ${attempt}`, holderOf(step), filter && `filter ${filter}`, error];
  return [event.replace("_", " "), ...details.filter(Boolean)].join(" · ");
}
