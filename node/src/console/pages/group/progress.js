// How far a group is in each topic, what it is stuck on, and its members.

import { count, plural } from "../../core/format.js";
import { messageAddress } from "../../core/route.js";
import { h } from "../../ui/dom.js";
import { live } from "../../ui/live.js";
import { column, footer, numberColumn, Sheet, textColumn } from "../../ui/table.js";
import { badge, button, card, code, empty, facts, link, topicLinks, when } from "../../ui/widgets.js";
import { placeOf } from "../message/detail.js";
import { standingFacts } from "../message/standing.js";
import { seek, skip } from "./actions.js";

/** @import { Column } from "../../ui/table.js" */

/** @type {Column<Api.Member>[]} */
const MEMBERS = [
  textColumn("Member", (member) => member.id, { style: "wrap" }),
  textColumn("Protocol", (member) => member.protocol, { cell: (member) => badge(member.protocol) }),
  textColumn("Address", (member) => member.address, { style: "mono minor" }),
  column("Topics", (member) => topicLinks(member.topics), "minor wrap"),
];

/** Whether it is the retry topic that a classic consumer also reads. @param {Api.GroupTopic} use */
const isRetries = ({ topic }) => topic.startsWith("%RETRY%");

/** @param {Api.GroupQueue} queue */
const hasMoreLagThanOffsets = ({ lag, offset, max_offset }) => lag > max_offset - (offset ?? 0);

/** @param {import("./page.js").Context} context */
export function progressTab({ signal, name, subject }) {
  const members = new Sheet("Member");
  /** @type {Map<string, Sheet>} */
  const sheets = new Map();
  /** @param {string} topic */
  const sheetOf = (topic) => {
    const sheet = sheets.get(topic) ?? new Sheet("Lag");
    sheets.set(topic, sheet);
    return sheet;
  };
  return live(
    signal,
    subject,
    ({ group, administered }) => {
      const worstFirst = group.topics.toSorted(
        (a, b) => b.lag_seconds - a.lag_seconds || Number(isRetries(a)) - Number(isRetries(b)),
      );
      return [
        h(
          "div",
          { class: "stack" },
          worstFirst.map((use) => topicCard(name, use, sheetOf(use.topic), administered.has(use.topic))),
        ),
        card(
          "Members",
          members.draw(
            MEMBERS,
            group.members,
            empty("No members", "Consumers that only lease messages are not listed."),
          ),
        ),
      ];
    },
    { quiet: true },
  );
}

/** @param {string} group @param {Api.GroupTopic} use @param {Sheet} sheet @param {boolean} mayAdminister */
function topicCard(group, { topic, queues, filters, holds_back, oldest }, sheet, mayAdminister) {
  const worst = Math.max(1, ...queues.map((queue) => queue.lag));
  /** @type {Column<Api.GroupQueue>[]} */
  const columns = [
    textColumn("Queue", (queue) => `${queue.queue}`),
    textColumn("Owner", (queue) => queue.owner, { style: "minor" }),
    numberColumn("Offset", (queue) => queue.offset),
    numberColumn("Next offset", (queue) => queue.max_offset, { style: "minor" }),
    numberColumn("Lag", (queue) => queue.lag, {
      format: (lag) => [count(lag), h("progress", { max: worst, value: lag })],
    }),
  ];
  return card(
    ["Topic ", link("topics", topic)],
    [
      h("div", null, oldest && unfinished(group, topic, oldest, mayAdminister)),
      sheet.draw(columns, queues, null),
      queues.some(hasMoreLagThanOffsets) && footer("Lag includes the messages that wait behind an order key."),
    ],
    holds_back && badge("holds retention back", "warn"),
    filters.length > 1 && badge("filters differ", "warn"),
    filters.filter((filter) => filters.length > 1 || filter !== "*").map(code),
    mayAdminister && button("Seek", () => seek(group, topic, queues)),
  );
}

/** @param {string} group @param {string} topic @param {Api.Unfinished} oldest @param {boolean} mayAdminister */
function unfinished(group, topic, oldest, mayAdminister) {
  const action = mayAdminister && button("Skip", () => skip(group, topic, oldest), "small danger");
  return h(
    "div",
    { class: "stack padded unfinished" },
    h("div", { class: "heading" }, h("h3", null, "Oldest unfinished message"), action),
    facts({
      Message: [h("a", { href: messageAddress(topic, oldest) }, placeOf(oldest)), ", stored ", when(oldest.stored_at)],
      ...standingFacts(oldest),
      "Behind it": oldest.behind > 0 && plural(oldest.behind, "message"),
    }),
  );
}
