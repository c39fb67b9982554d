// One topic: its queues and its messages.

import { call, get, path } from "../api.js";
import { h, show } from "../dom.js";
import { bytes, count } from "../format.js";
import { ask, button, card, field, figures, heading, live, table, toast } from "../widgets.js";
import { messageBrowser } from "./messages.js";
import { messagesIn, retention } from "./topics.js";

export function topicPage(signal, name) {
  const url = path`v1/topics/${name}`;
  const [messages, queues] = [h("div"), h("div")];
  let browser = null;
  const summary = live(signal, async () => {
    const topic = await get(url);
    if (!browser) {
      browser = messageBrowser(signal, url, topic.queues.length);
      messages.append(browser.element);
    }
    show(queues, card("Queues", queueTable(topic)));
    return figures({
      Messages: count(messagesIn(topic)),
      Pending: count(topic.pending.delayed + topic.pending.half),
      Size: bytes(topic.stored_bytes),
      Queues: count(topic.queues.length),
      Retention: retention(topic),
    });
  });
  const actions = [
    button("Delete", () => remove(url, name), "danger"),
    button("Send a message", () => send(url, () => browser?.readOn()), "primary"),
  ];
  return [heading(name, { parent: "Topics", actions }), summary, messages, queues];
}

function queueTable(topic) {
  const columns = [
    ["Queue", (queue) => queue.queue],
    ["Oldest offset", (queue) => count(queue.min_offset), "number"],
    ["Next offset", (queue) => count(queue.max_offset), "number"],
    ["Messages", (queue) => count(queue.max_offset - queue.min_offset), "number"],
  ];
  return table(columns, topic.queues);
}

function send(url, onSent) {
  // Fixed for the dialog, so that pressing Send again after an unknown outcome stores one copy.
  const random = crypto.getRandomValues(new Uint8Array(8));
  const id = `console-${Array.from(random, (byte) => byte.toString(16).padStart(2, "0")).join("")}`;
  const fields = [
    field("Body", h("textarea", { name: "body", rows: 5 })),
    h(
      "div",
      { class: "row" },
      field("Tag", h("input", { name: "tag" })),
      field("Key", h("input", { name: "key" })),
      field("Queue", h("input", { name: "queue", type: "number", min: 0, placeholder: "any" })),
    ),
    field(
      "Properties",
      h("textarea", { name: "properties", rows: 2, placeholder: "region=eu" }),
      "One name=value on each line.",
    ),
  ];
  ask("Send a message", fields, {
    label: "Send",
    async act({ body, tag, key, queue, properties }) {
      const message = {
        id,
        body,
        tag,
        keys: key ? [key] : [],
        queue: queue ? Number(queue) : null,
        properties: pairs(properties),
      };
      const [stored] = (await call("POST", `${url}/messages`, { messages: [message] })).results;
      toast(`Stored in queue ${stored.queue} at offset ${count(stored.offset)}`);
      onSent();
    },
  });
}

function pairs(text) {
  const pair = (line) => {
    const parts = line.match(/^([^=]+)=(.*)$/);
    if (!parts) throw new Error(`the property "${line}" is not name=value`);
    return [parts[1].trim(), parts[2].trim()];
  };
  return Object.fromEntries(
    text
      .split(/\r?\n/)
      .filter((line) => line.trim())
      .map(pair),
  );
}

function remove(url, name) {
  const warning = h(
    "p",
    null,
    "This deletes ",
    h("b", null, name),
    " with all its messages, pending ones and retries too, for good.",
  );
  ask("Delete this topic?", warning, {
    label: "Delete topic",
    tone: "danger",
    async act() {
      await call("DELETE", url);
      location.hash = "#/topics";
    },
  });
}
