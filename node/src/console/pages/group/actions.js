// Pausing a group, moving it, having it skip a message, and deleting it.

import { change, dryRun, get, path } from "../../core/api.js";
import { count, plural, sum, time } from "../../core/format.js";
import { parseTime, parseWhole, TIME_HINT } from "../../core/parse.js";
import { ask } from "../../ui/dialog.js";
import { field, input, queueOptions, row, select } from "../../ui/form.js";
import { column, table } from "../../ui/table.js";
import { bold, facts, paragraph, warning } from "../../ui/widgets.js";
import { unackedOf } from "../groups.js";
import { placeOf } from "../message/detail.js";
import { standingFacts } from "../message/standing.js";

/** @import { Column } from "../../ui/table.js" */

/** @param {string} group @param {boolean} paused */
export function setPaused(group, paused) {
  const label = paused ? "Pause" : "Resume";
  const effect = paused
    ? "Its consumers stay connected, and are given nothing until it is resumed."
    : "Its consumers go on where they were.";
  ask(`${label} ${group}?`, {
    label,
    content: paragraph(effect),
    async act() {
      await change("PATCH", path`v1/groups/${group}`, { paused });
      return `${label}d the group`;
    },
  });
}

/** @param {Api.Move} move */
const distance = ({ before, after }) => (before === null ? 0 : after - before);

/** @param {Api.Move} move */
function effectOf(move) {
  if (move.before === null) return "starts there";
  if (distance(move) === 0) return "stays";
  return distance(move) > 0 ? `skips ${count(distance(move))}` : `repeats ${count(-distance(move))}`;
}

/** @type {Column<Api.Move>[]} */
const MOVES = [
  column("Queue", (move) => move.queue),
  column("From", (move) => (move.before === null ? null : count(move.before)), "number"),
  column("To", (move) => count(move.after), "number"),
  column("Effect", effectOf, "number"),
];

/** @param {string} group @param {string} topic @param {{queue: number}[]} queues */
export function seek(group, topic, queues) {
  const url = path`v1/groups/${group}/seek`;
  const targets = select("to", [
    ["earliest", "The earliest message"],
    ["latest", "The end"],
    ["time", "A time"],
    ["offset", "An offset"],
  ]);
  const [timeField, offsetField] = [
    field("Time", input("time"), TIME_HINT),
    field("Offset", input("offset", { inputmode: "numeric" })),
  ];
  ask(`Move ${group} in ${topic}?`, {
    label: "Seek",
    tone: "danger",
    content: [
      row(field("Move to", targets), field("Queue", select("queue", queueOptions(queues)))),
      timeField,
      offsetField,
    ],
    async preview(values) {
      timeField.hidden = values.to !== "time";
      offsetField.hidden = values.to !== "offset";
      const plan = { topic, queue: values.queue ? parseWhole(values.queue) : null, to: targetOf(values), strict: true };
      /** @type {Api.Sought} */
      const { moves, forgotten, kept } = await dryRun(url, { ...plan, dry_run: true });
      const [skipped, repeated] = [1, -1].map((sign) => sum(moves, (move) => Math.max(0, sign * distance(move))));
      const summary = [
        paragraph(
          values.to === "time" && `To ${time(plan.to)}. `,
          `It skips ${plural(skipped, "message")}, and gets ${count(repeated)} again.`,
        ),
        table(
          MOVES,
          moves.toSorted((a, b) => Math.abs(distance(b)) - Math.abs(distance(a))),
        ),
        forgotten > 0 &&
          warning(`It forgets ${plural(forgotten, "unacked message")}: leases, retries and what waits behind them.`),
        kept > 0 && paragraph(`${plural(kept, "unacked message")} in no queue any more will stay.`),
      ];
      return { plan, summary };
    },
    async act(plan) {
      const { moves } = await change("POST", url, plan);
      return `Moved the group in ${plural(moves.length, "queue")}`;
    },
  });
}

/** @param {Record<string, string>} values */
function targetOf({ to, time, offset }) {
  if (to === "time") return parseTime(time);
  return to === "offset" ? parseWhole(offset, "an offset") : to;
}

/** @param {string} group @param {string} topic @param {Api.Place & {id: string}} message */
export function skip(group, topic, message) {
  const url = path`v1/groups/${group}/skip`;
  const fates = select("fate", [
    ["keep", "Keep it as a dead letter"],
    ["drop", "Give it up for good"],
  ]);
  ask(`Have ${group} skip this message?`, {
    label: "Skip",
    tone: "danger",
    content: [paragraph("The group goes on without it. Other groups are not affected."), field("Afterwards", fates)],
    async preview({ fate }) {
      const plan = { topic, queue: message.queue, offset: message.offset, dead_letter: fate === "keep" };
      const standing = await dryRun(url, { ...plan, dry_run: true });
      return {
        plan,
        summary: facts({ Topic: topic, Message: placeOf(message), Id: message.id, ...standingFacts(standing) }),
      };
    },
    async act(plan) {
      await change("POST", url, plan);
      return plan.dead_letter ? "Made the message a dead letter" : "Skipped the message";
    },
  });
}

/** @param {string} name */
export function remove(name) {
  const url = path`v1/groups/${name}`;
  ask("Delete this group?", {
    label: "Delete group",
    tone: "danger",
    content: paragraph(
      "This deletes ",
      bold(name),
      " with its settings. Its consumers would start over. Its retry and dead-letter topics stay.",
    ),
    async preview() {
      /** @type {Api.Group} */
      const group = await get(url);
      const summary = [
        warning(
          `It loses its place in ${plural(group.topics.length, "topic")}, and ${plural(unackedOf(group), "unacked message")}.`,
        ),
        group.members.length > 0 && warning(`It still has ${plural(group.members.length, "member")}.`),
      ];
      return { plan: null, summary };
    },
    async act() {
      await change("DELETE", url);
      location.hash = "#/groups";
      return "Deleted the group";
    },
  });
}
