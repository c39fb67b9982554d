// What fills the disks.

import { get } from "../core/api.js";
import { bytes, rounded, sum } from "../core/format.js";
import { Poll } from "../core/poll.js";
import { live } from "../ui/live.js";
import { numberColumn, Sheet, textColumn } from "../ui/table.js";
import { card, empty, figures, heading, link, muted } from "../ui/widgets.js";

/** @import { Column } from "../ui/table.js" */

/** @type {Column<Api.Use>} */
const STORED = numberColumn("Stored", (use) => use.stored_bytes, { format: bytes });

/** @type {Column<Api.Use>[]} */
const RATES = [
  numberColumn("Messages/s", (use) => use.messages_per_second, { format: rounded, style: "minor" }),
  numberColumn("Bytes/s", (use) => use.bytes_per_second, { format: bytes }),
];

/** @type {Column<Api.TopicUse>[]} */
const TOPICS = [
  textColumn("Topic", (topic) => topic.name, { cell: (topic) => link("topics", topic.name), style: "name" }),
  STORED,
  numberColumn("Pending", (topic) => topic.pending_bytes, { format: bytes, style: "minor" }),
  numberColumn("Held back", (topic) => topic.held_back_bytes, { format: bytes, style: "minor" }),
  ...RATES,
];

/** @type {Column<Api.UserUse>[]} */
const USERS = [textColumn("User", (user) => user.access_key, { style: "name" }), STORED, ...RATES];

/** @param {AbortSignal} signal */
export function usagePage(signal) {
  const [topicSheet, userSheet] = [new Sheet("Stored"), new Sheet("Stored")];
  /** @type {Poll<Api.Usage>} */
  const poll = new Poll(signal, () => get("v1/usage"));
  const content = live(signal, poll, ({ topics, users }) => [
    figures({
      "Stored in these topics": bytes(sum(topics, (topic) => topic.stored_bytes)),
      "Pending: delayed or half": bytes(sum(topics, (topic) => topic.pending_bytes)),
      "Held back for a group": bytes(sum(topics, (topic) => topic.held_back_bytes)),
      "Coming in": `${bytes(sum(topics, (topic) => topic.bytes_per_second))}/s`,
    }),
    card(
      "Topics",
      topicSheet.draw(TOPICS, topics, empty("No topics yet")),
      muted("On each node. Rates are over the last minute"),
    ),
    users.length > 0 && card("Users", userSheet.draw(USERS, users, null)),
  ]);
  return [heading("Usage"), content];
}
