// Was it consumed? The traces of the messages with a key or an id.

import { messageAddress } from "../../core/route.js";
import { h } from "../../ui/dom.js";
import { paged } from "../../ui/live.js";
import { card, empty, facts, when } from "../../ui/widgets.js";
import { placeOf } from "../message/detail.js";
import { groupTraces, loadTraces, senderOf } from "../message/trace.js";
import { lookUpForm, lookUpOf } from "./lookup.js";

const PAGE_TRACES = 10;

/** @param {import("./page.js").Context} context */
export function traceTab({ signal, name, query }) {
  const [controls, lookUp] = [lookUpForm(query, "Find"), lookUpOf(query)];
  if (!lookUp)
    return [
      controls,
      card(null, empty("Was it consumed?", "Give a key or an id to see what each group did with the message.")),
    ];
  /** @param {string | undefined} after */
  const load = async (after) => {
    const { messages, next } = await loadTraces(name, { ...lookUp, order: "newest", max: PAGE_TRACES, after });
    return { items: messages, next };
  };
  const list = paged(signal, load, (traces, pager) => [
    traces.length === 0 && card(null, empty("No message matches", "A trace is kept as long as its message.")),
    traces.map((trace) => traceCard(name, trace)),
    pager && card(null, pager),
  ]);
  return [controls, list];
}

/** @param {string} topic @param {Api.Trace} trace */
function traceCard(topic, trace) {
  const { id, queue, offset } = trace;
  const pending = trace.due_at ? "Delayed" : "Half message, undecided";
  const title =
    offset === null
      ? pending
      : h("a", { href: messageAddress(topic, { id, queue, offset }) }, placeOf({ queue, offset }));
  const about = facts({
    Id: id,
    Keys: trace.keys.join(", ") || null,
    Stored: when(trace.stored_at),
    "Sent by": senderOf(trace),
    Due: when(trace.due_at),
  });
  return card(title, h("div", { class: "stack padded" }, about, groupTraces(trace)));
}
