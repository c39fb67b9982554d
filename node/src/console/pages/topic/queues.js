// A topic's queues, and the groups that consume it.

import { get } from "../../core/api.js";
import { sum } from "../../core/format.js";
import { Poll } from "../../core/poll.js";
import { address } from "../../core/route.js";
import { h } from "../../ui/dom.js";
import { live } from "../../ui/live.js";
import { column, numberColumn, Sheet, textColumn } from "../../ui/table.js";
import { card, code, empty, link } from "../../ui/widgets.js";
import { AGE, age, groupMarks } from "../groups.js";

/** @import { Column } from "../../ui/table.js" */
/** @import { Context } from "./page.js" */

/** @param {Context} context */
export function queuesTab({ signal, name, subject }) {
  const sheet = new Sheet("Queue");
  /** @param {Api.Queue} queue */
  const browse = ({ queue }) =>
    subject.value?.rights.consume ? h("a", { href: address("topics", name, "", { queue }) }, queue) : queue;
  /** @type {Column<Api.Queue>[]} */
  const columns = [
    textColumn("Queue", (queue) => `${queue.queue}`, { cell: browse }),
    numberColumn("Oldest offset", (queue) => queue.min_offset),
    numberColumn("Next offset", (queue) => queue.max_offset),
    numberColumn("Messages", (queue) => queue.max_offset - queue.min_offset),
    numberColumn("Shard", (queue) => queue.shard, { format: String, style: "minor" }),
  ];
  return [live(signal, subject, ({ topic }) => card(null, sheet.draw(columns, topic.queues, null)), { quiet: true })];
}

/** @type {Column<Api.GroupTopic & {group: Api.Group}>[]} */
const CONSUMERS = [
  textColumn("Group", ({ group }) => group.name, {
    cell: ({ group }) => [link("groups", group.name), " ", groupMarks(group)],
    style: "name",
  }),
  column("Filters", ({ filters }) => filters.map((filter) => [code(filter), " "]), "minor wrap"),
  numberColumn("Lag", ({ queues }) => sum(queues, (queue) => queue.lag)),
  numberColumn(AGE, (use) => use.lag_seconds, { format: age }),
  numberColumn("Unacked", (use) => use.unacked, { style: "minor" }),
];

/** @param {Context} context */
export function groupsTab({ signal, name }) {
  const sheet = new Sheet(AGE);
  const poll = new Poll(signal, async () => {
    /** @type {{groups: Api.Group[]}} */
    const { groups } = await get("v1/groups");
    return groups.flatMap((group) =>
      group.topics.filter(({ topic }) => topic === name).map((use) => ({ ...use, group })),
    );
  });
  return [
    live(signal, poll, (uses) =>
      card(null, sheet.draw(CONSUMERS, uses, empty("No group that you may see consumes this topic"))),
    ),
  ];
}
