// Sending to a topic, purging it and deleting it.

import { change, dryRun, get, path } from "../../core/api.js";
import { hex } from "../../core/body.js";
import { count, plural, time } from "../../core/format.js";
import { parseDuration, parseList, parseProperties, parseTime, parseWhole, TIME_HINT } from "../../core/parse.js";
import { ask } from "../../ui/dialog.js";
import { h } from "../../ui/dom.js";
import { field, input, queueOptions, row, select } from "../../ui/form.js";
import { bold, facts, paragraph, warning } from "../../ui/widgets.js";

/** The topic's path, unless it has been deleted since the page showed it. A send would create it again, and anything
 * else might hit its successor. @param {Api.Topic} topic */
export async function stillThere({ name, id }) {
  const url = path`v1/topics/${name}`;
  if ((await get(url)).id !== id) throw new Error(`topic ${name} has been deleted and made anew meanwhile`);
  return url;
}

/** @param {Api.Loss} loss */
export const lost = ({ messages, and_more }) => (and_more ? "more than " : "") + plural(messages, "message");

/** @param {Api.Topic} topic */
export function send(topic) {
  // Fixed for the dialog, so that pressing Send again after an unknown outcome stores one copy.
  const id = `console-${hex(crypto.getRandomValues(new Uint8Array(8)))}`;
  ask(`Send a message to ${topic.name}`, {
    label: "Send",
    content: [
      field("Body", h("textarea", { name: "body", rows: 6, autofocus: true })),
      row(field("Tag", input("tag")), field("Keys", input("keys", { placeholder: "order-2, cust-7" }))),
      row(
        field("Queue", select("queue", queueOptions(topic.queues.slice(0, topic.write_queues), "Any"))),
        field("Order key", input("order_key")),
        field("Delay", input("delay", { placeholder: "5 min" })),
      ),
      field(
        "Properties",
        h("textarea", { name: "properties", rows: 2, placeholder: "region=eu" }),
        "One name=value on each line.",
      ),
    ],
    async act({ body, tag, keys, queue, order_key, delay, properties }) {
      const message = {
        id,
        body,
        tag,
        order_key,
        keys: parseList(keys),
        queue: queue ? parseWhole(queue) : null,
        delay_ms: (delay && parseDuration(delay)) || null,
        properties: parseProperties(properties),
      };
      const [stored] = (await change("POST", `${await stillThere(topic)}/messages`, { messages: [message] })).results;
      if (stored.offset === null) return `Stored, to be delivered in ${delay}`;
      return `Stored in queue ${stored.queue} at offset ${count(stored.offset)}`;
    },
  });
}

/** @param {Api.Topic} topic */
export function purge(topic) {
  const before = field("Stored before", input("before"), TIME_HINT);
  const scope = select("scope", [
    ["all", "All messages"],
    ["before", "Those before a time"],
  ]);
  ask(`Purge ${topic.name}?`, {
    label: "Purge",
    tone: "danger",
    content: [
      paragraph("This deletes messages for good, read or not. The topic and its half messages stay."),
      field("Delete", scope),
      before,
    ],
    async preview(values) {
      before.hidden = values.scope === "all";
      const plan = { before: before.hidden ? undefined : parseTime(values.before) };
      /** @type {Api.Purged} */
      const purged = await dryRun(`${await stillThere(topic)}/purge`, { ...plan, dry_run: true });
      const unfinished = Object.entries(purged.unfinished).map(([group, messages]) =>
        warning(`Group ${group} has not finished ${count(messages)} of them.`),
      );
      const losses = facts({
        "Stored before": plan.before && time(plan.before),
        Deletes: plural(purged.messages, "message"),
        And: purged.delayed > 0 && plural(purged.delayed, "delayed message"),
        "Takes from groups": purged.unacked > 0 && plural(purged.unacked, "unacked message"),
      });
      return { plan, summary: [losses, unfinished] };
    },
    async act(plan) {
      /** @type {Api.Purged} */
      const { messages, delayed } = await change("POST", `${await stillThere(topic)}/purge`, plan);
      return `Purged ${plural(messages + delayed, "message")}`;
    },
  });
}

/** @param {Api.Topic} topic */
export function remove(topic) {
  ask("Delete this topic?", {
    label: "Delete topic",
    tone: "danger",
    content: paragraph(
      "This deletes ",
      bold(topic.name),
      " for good, with its pending messages and every group's place in it.",
    ),
    async preview() {
      /** @type {Api.Loss} */
      const loss = await get(`${await stillThere(topic)}/preview-deletion`);
      const unacked = loss.unacked ? `, and ${count(loss.unacked)} more that a group has yet to finish` : "";
      return { plan: null, summary: warning(`It deletes ${lost(loss)}${unacked}.`) };
    },
    async act() {
      await change("DELETE", await stillThere(topic));
      location.hash = "#/topics";
      return "Deleted the topic";
    },
  });
}
