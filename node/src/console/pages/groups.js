// The list of consumer groups.

import { get } from "../core/api.js";
import { count, duration, sum } from "../core/format.js";
import { Poll } from "../core/poll.js";
import { NameFilter } from "../ui/form.js";
import { live } from "../ui/live.js";
import { column, numberColumn, Sheet, textColumn } from "../ui/table.js";
import { badge, card, code, empty, heading, link, none, topicLinks } from "../ui/widgets.js";

/** @import { Column } from "../ui/table.js" */

export const AGE = "Oldest unfinished";

/** @param {Api.Group} group */
export const unackedOf = (group) => sum(group.topics, (topic) => topic.unacked);
/** @param {number} seconds */
export const age = (seconds) => (seconds > 0 ? duration(seconds * 1000) : none());
/** @param {Api.Group} group */
export const groupMarks = ({ fifo, paused }) => [fifo && badge("FIFO"), " ", paused && badge("paused", "warn")];

/** @type {Column<Api.Group>[]} */
const COLUMNS = [
  textColumn("Group", (group) => group.name, {
    cell: (group) => [
      link("groups", group.name),
      " ",
      groupMarks(group),
      group.unavailable && badge("unavailable", "bad"),
    ],
    style: "name",
  }),
  column("Topics", (group) => topicLinks(group.topics.map(({ topic }) => topic)), "minor wrap"),
  numberColumn("Members", (group) => group.members.length, { style: "minor" }),
  numberColumn("Lag", (group) => group.lag),
  numberColumn(AGE, (group) => group.lag_seconds, { format: age }),
  numberColumn("Unacked", unackedOf, { style: "minor" }),
  numberColumn("Dead letters", (group) => group.dead_letters, {
    format: (letters) => (letters > 0 ? badge(count(letters), "bad") : "0"),
  }),
];

/** @param {AbortSignal} signal */
export function groupsPage(signal) {
  const [filter, sheet] = [new NameFilter(), new Sheet(AGE)];
  /** @type {Poll<{groups: Api.Group[]}>} */
  const poll = new Poll(signal, () => get("v1/groups"));
  const list = live(
    signal,
    poll,
    ({ groups }) => {
      const nothing = filter.isSet
        ? empty("No group matches")
        : empty(
            "No groups yet",
            "A group appears with its first consumer: ",
            code("holdfast consume orders --group billing"),
          );
      return card(
        null,
        sheet.draw(
          COLUMNS,
          groups.filter(({ name }) => filter.admits(name)),
          nothing,
        ),
      );
    },
    { filter: filter.element },
  );
  return [heading("Groups", { actions: filter.element }), list];
}
