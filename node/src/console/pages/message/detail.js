// One message in a dialog, with its whole body.

import { get, path } from "../../core/api.js";
import { count } from "../../core/format.js";
import { Poll } from "../../core/poll.js";
import { messageAddress } from "../../core/route.js";
import { bodyViewer } from "../../ui/body.js";
import { openDialog } from "../../ui/dialog.js";
import { h } from "../../ui/dom.js";
import { live } from "../../ui/live.js";
import { button, copyButton, facts, note, problem, when } from "../../ui/widgets.js";
import { groupTraces, senderOf, traceOf } from "./trace.js";

/** @import { Child } from "../../ui/dom.js" */

const TRACE_PAUSE_MS = 2000;

/** @param {Api.Place} place */
export const placeOf = ({ queue, offset }) => `Queue ${queue}, offset ${count(offset)}`;

/** @param {Api.Content} message @param {Record<string, Child>} more */
function contentOf(message, more) {
  const { id, tag, keys, order_key, priority, properties } = message;
  return [
    facts({ Id: id, ...more, Tag: tag, Keys: keys?.join(", "), "Order key": order_key, Priority: priority }),
    properties && [h("h3", null, "Properties"), facts(properties)],
    bodyViewer(message),
  ];
}

/** @param {string} title @param {Child} content @param {Child} [actions] */
function open(title, content, actions) {
  const dialog = openDialog(title, "wide");
  const buttons = h("div", { class: "actions corner" }, actions, button("Close", dialog.close));
  dialog.element.append(buttons, h("div", { class: "stack" }, content));
  dialog.element.showModal();
  return dialog.signal;
}

/** @param {string} href */
const linkButton = (href) => copyButton("Copy link", () => new URL(href, location.href).href);

/** One that is at hand. @param {string} title @param {Api.Content} message @param {Record<string, Child>} more
 * @param {string} [href] */
export function showMessage(title, message, more, href) {
  open(title, contentOf(message, more), href && linkButton(href));
}

/** One that has to be read first, with its trace.
 * @param {string} topic @param {Api.Place & {id?: string}} place @returns {AbortSignal} Aborts when it closes. */
export function showStored(topic, place) {
  const content = h("div", { class: "stack" }, note("Loading…"));
  const signal = open(placeOf(place), content, linkButton(messageAddress(topic, place)));
  /** @param {Api.Message} message */
  const fill = (message) => {
    const poll = new Poll(signal, () => traceOf(topic, message), TRACE_PAUSE_MS);
    const trace = live(signal, poll, (trace) => [facts({ "Sent by": senderOf(trace) }), groupTraces(trace)]);
    return h(
      "div",
      { class: "stack" },
      contentOf(message, { Stored: when(message.stored_at) }),
      h("h3", null, "Trace"),
      trace,
    );
  };
  readStored(topic, place)
    .then(fill, problem)
    .then((element) => content.replaceChildren(element));
  return signal;
}

/** @param {string} topic @param {Api.Place & {id?: string}} place */
async function readStored(topic, { queue, offset, id }) {
  const query = { offset, before_offset: offset + 1, max: 1, wait_ms: 0 };
  /** @type {Api.Pulled} */
  const { messages } = await get(path`v1/topics/${topic}/queues/${queue}/messages`, query);
  const message = messages.find((it) => it.offset === offset && (id === undefined || it.id === id));
  if (!message) throw new Error(`topic ${topic} does not have this message, or no longer`);
  return message;
}
