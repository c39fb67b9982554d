// The list of topics.

import { change, get, path } from "../core/api.js";
import { bytes, duration, sum } from "../core/format.js";
import { parseWhole } from "../core/parse.js";
import { Poll } from "../core/poll.js";
import { rightsTo } from "../core/rights.js";
import { address } from "../core/route.js";
import { ask } from "../ui/dialog.js";
import { h, show } from "../ui/dom.js";
import { field, input, NameFilter } from "../ui/form.js";
import { live } from "../ui/live.js";
import { column, numberColumn, Sheet, textColumn } from "../ui/table.js";
import { badge, button, card, code, empty, heading, link } from "../ui/widgets.js";

/** @import { Column } from "../ui/table.js" */

/** @param {Api.Topic} topic */
export const messagesIn = (topic) => sum(topic.queues, (queue) => queue.max_offset - queue.min_offset);

/** @param {Api.Topic} topic */
export const permissionMark = ({ permission }) => permission !== "read-write" && badge(permission, "warn");

/** @param {Api.Topic} topic */
export function retention({ retention_ms, retention_default, retention_bytes }) {
  const age = retention_ms && duration(retention_ms) + (retention_default ? " and read" : "");
  return [age, retention_bytes && bytes(retention_bytes)].filter(Boolean).join(" or ") || "forever";
}

/** @param {(topic: Api.Topic) => number} value @returns {(topic: Api.Topic) => number | null} */
const ifAvailable = (value) => (topic) => (topic.unavailable ? null : value(topic));

/** @type {Column<Api.Topic>[]} */
const COLUMNS = [
  textColumn("Topic", (topic) => topic.name, {
    cell: (topic) => [
      link("topics", topic.name),
      " ",
      permissionMark(topic),
      topic.unavailable && badge("unavailable", "bad"),
    ],
    style: "name",
  }),
  numberColumn("Queues", (topic) => topic.queues.length, { style: "minor" }),
  numberColumn("Messages", ifAvailable(messagesIn)),
  numberColumn(
    "Pending",
    ifAvailable(({ pending }) => pending.delayed + pending.half),
    { style: "minor" },
  ),
  numberColumn(
    "Size",
    ifAvailable((topic) => topic.stored_bytes),
    { format: bytes },
  ),
  column("Retention", retention, "number minor"),
];

/** @param {AbortSignal} signal */
export function topicsPage(signal) {
  const [filter, sheet, creation] = [new NameFilter(), new Sheet("Topic"), h("div")];
  /** @type {Poll<{topics: Api.Topic[]}>} */
  const poll = new Poll(signal, () => get("v1/topics"));
  const rights = new Poll(signal, () => rightsTo({}));
  rights.watch(signal, () =>
    show(creation, rights.value?.administer && button("New topic", () => createTopic(), "primary")),
  );
  const list = live(
    signal,
    poll,
    ({ topics }) => {
      const nothing = filter.isSet
        ? empty("No topic matches")
        : empty("No topics yet", "A topic appears with its first message: ", code("holdfast produce orders hello"));
      return card(
        null,
        sheet.draw(
          COLUMNS,
          topics.filter(({ name }) => filter.admits(name)),
          nothing,
        ),
      );
    },
    { filter: filter.element },
  );
  return [heading("Topics", { actions: [filter.element, creation] }), list];
}

export function createTopic(suggestion = "") {
  ask("New topic", {
    label: "Create",
    content: [
      field("Name", input("name", { required: true, value: suggestion })),
      field(
        "Queues",
        input("queues", { value: 4, inputmode: "numeric" }),
        "Queues can be added later, but not removed.",
      ),
      field(
        "Shards",
        input("shards", { value: 1, inputmode: "numeric" }),
        "How many the queues are spread over, for good.",
      ),
    ],
    async act({ name, queues, shards }) {
      if (name === "") throw new Error("give a name");
      /** @type {{topics: Api.Topic[]}} */
      const { topics } = await get("v1/topics");
      // The PUT alone would pass for a creation if the topic existed with as many queues.
      if (topics.some((topic) => topic.name === name)) throw new Error(`topic ${name} already exists`);
      await change("PUT", path`v1/topics/${name}`, {
        queues: parseWhole(queues, "a number of queues"),
        shards: parseWhole(shards, "a number of shards"),
        create_only: true,
      });
      location.hash = address("topics", name);
      return `Created topic ${name}`;
    },
  });
}
