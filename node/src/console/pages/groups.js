// The list of consumer groups.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, sum } from "../format.js";
import { badge, card, empty, heading, link, none, searchable, table } from "../widgets.js";

export const lagOf = (group) => sum(group.topics, (topic) => sum(topic.queues, (queue) => queue.lag));
export const unackedOf = (group) => sum(group.topics, (topic) => topic.unacked);

export function groupsPage(signal) {
  const { box, list } = searchable(signal, async () => (await get("v1/groups")).groups, view);
  return [heading("Groups", { actions: box }), list];
}

function view(groups, search) {
  const topics = (group) => group.topics.map(({ topic }, n) => [n > 0 && ", ", link("topics", topic)]);
  const columns = [
    ["Group", (group) => [link("groups", group.name), " ", group.fifo && badge("FIFO")], "name"],
    ["Topics", (group) => (group.topics.length > 0 ? topics(group) : none())],
    ["Members", (group) => count(group.members.length), "number"],
    ["Lag", (group) => count(lagOf(group)), "number"],
    ["Unacked", (group) => count(unackedOf(group)), "number"],
    ["Dead letters", (group) => (group.dead_letters > 0 ? badge(count(group.dead_letters), "bad") : "0"), "number"],
  ];
  const hint = [
    "A group appears with its first consumer: ",
    h("code", null, "holdfast consume orders --group billing"),
  ];
  return card(null, table(columns, groups, search ? empty("No group matches") : empty("No groups yet", hint)));
}
