// One consumer group: its progress, members and dead letters.

import { call, get, path } from "../api.js";
import { h, show } from "../dom.js";
import { count, duration, plural } from "../format.js";
import {
  ask,
  badge,
  button,
  card,
  empty,
  field,
  figures,
  heading,
  link,
  live,
  none,
  problem,
  select,
  table,
  toast,
} from "../widgets.js";
import { lagOf, unackedOf } from "./groups.js";
import { clipped, messageTable } from "./messages.js";

const LETTERS_SHOWN = 20;
const REPLAY_BATCH = 1024;

export function groupPage(signal, name) {
  const url = path`v1/groups/${name}`;
  const content = live(signal, async () => {
    const group = await get(url);
    const letters = group.dead_letters > 0 ? (await get(`${url}/dead-letters`, { max: LETTERS_SHOWN })).messages : [];
    return [
      figures({
        Lag: count(lagOf(group)),
        Unacked: count(unackedOf(group)),
        Members: count(group.members.length),
        "Dead letters": count(group.dead_letters),
        Missed: count(group.missed),
        ...(group.max_rate > 0 && { "Max rate": `${count(group.max_rate)}/s` }),
      }),
      group.refusals.length > 0 &&
        h(
          "ul",
          { class: "problems" },
          group.refusals.map(({ reason }) => h("li", null, `A consumer was refused: ${reason}`)),
        ),
      h(
        "div",
        { class: "stack" },
        group.topics.map((topic) => progress(url, topic)),
      ),
      members(group),
      deadLetters(url, group, letters),
    ];
  });
  return [heading(name, { parent: "Groups", actions: button("Delete", () => remove(url, name), "danger") }), content];
}

function progress(url, { topic, queues, filters, holds_back }) {
  const worst = Math.max(1, ...queues.map((queue) => queue.lag));
  const columns = [
    ["Queue", (queue) => queue.queue],
    ["Owner", (queue) => queue.owner ?? none()],
    ["Offset", (queue) => offset(queue.offset), "number"],
    ["Next offset", (queue) => count(queue.max_offset), "number"],
    ["Lag", (queue) => [count(queue.lag), h("progress", { max: worst, value: queue.lag })], "number"],
  ];
  const inUse = filters
    .filter((filter) => filters.length > 1 || filter !== "*")
    .map((filter) => h("code", null, filter));
  const disagreement = filters.length > 1 && badge("filters differ", "warn");
  const holding = holds_back && badge("holds retention back", "warn");
  const seekButton = button("Seek", () => seek(url, topic));
  return card(["Topic ", link("topics", topic)], table(columns, queues), holding, disagreement, inUse, seekButton);
}

function offset(stored) {
  return stored === null ? none() : count(stored);
}

function members(group) {
  const columns = [
    ["Member", (member) => member.id],
    ["Protocol", (member) => badge(member.protocol)],
    ["Address", (member) => member.address, "mono"],
    ["Topics", (member) => member.topics.join(", ")],
  ];
  return card(
    "Members",
    table(columns, group.members, empty("No members", "Consumers that only lease messages are not listed.")),
  );
}

function deadLetters(url, group, letters) {
  const rule = `A message lands here after ${plural(group.max_attempts, "attempt")}; the first retry waits ${duration(group.retry_delays_ms[0])}.`;
  const source = ["Topic", (letter) => link("topics", letter.topic), "tight"];
  const rest =
    group.dead_letters > letters.length && h("p", { class: "note" }, `The oldest ${letters.length} are shown.`);
  const replayButton = letters.length > 0 && button("Replay", () => replay(url, group.dead_letters));
  return card(
    "Dead letters",
    [messageTable(letters.map(clipped), empty("No dead letters", rule), [source]), rest],
    replayButton,
  );
}

function seek(url, topic) {
  const to = select("to", [
    ["earliest", "The earliest message"],
    ["latest", "The end"],
    ["time", "A time"],
    ["offset", "An offset"],
  ]);
  const [time, number] = [
    h("input", { type: "datetime-local", step: 1 }),
    h("input", { type: "number", min: 0, value: 0 }),
  ];
  const [timeField, offsetField, preview] = [field("Time", time), field("Offset", number), h("div")];
  const target = () =>
    ({ time: time.value && new Date(time.value).toISOString(), offset: Number(number.value) })[to.value] ?? to.value;
  const columns = [
    ["Queue", (move) => move.queue],
    ["From", (move) => offset(move.before), "number"],
    ["To", (move) => count(move.after), "number"],
  ];
  const plan = async () => {
    [timeField.hidden, offsetField.hidden] = [to.value !== "time", to.value !== "offset"];
    const planned = target();
    if (planned === "") return show(preview);
    const outcome = await call("POST", `${url}/seek`, { topic, to: planned, dry_run: true }).then(
      ({ moves, forgotten, kept }) => [
        table(columns, moves),
        forgotten > 0 && h("p", { class: "note" }, `${plural(forgotten, "unacked message")} will be dropped.`),
        kept > 0 && h("p", { class: "note" }, `${plural(kept, "unacked message")} in no queue any more will stay.`),
      ],
      problem,
    );
    if (planned === target()) show(preview, outcome);
  };
  const warning = h(
    "p",
    null,
    "Messages are skipped or delivered again, and the group's leases and waiting retries in ",
    h("b", null, topic),
    " are dropped.",
  );
  ask(
    "Seek this group?",
    [warning, h("div", { class: "row", onchange: plan }, field("Move to", to), timeField, offsetField), preview],
    {
      label: "Seek",
      tone: "danger",
      async act() {
        const { moves } = await call("POST", `${url}/seek`, { topic, to: target() });
        toast(`Moved the group in ${plural(moves.length, "queue")}`);
      },
    },
  );
  plan();
}

function replay(url, total) {
  let replayed = 0;
  ask(
    "Replay the dead letters?",
    h("p", null, `${plural(total, "message")} will be delivered again, to this group alone.`),
    {
      label: "Replay",
      async act() {
        // Stops at the number agreed to, since those that fail again may already be coming back.
        while (replayed < total) {
          const done = await call("POST", `${url}/dead-letters/replay`, {
            max: Math.min(REPLAY_BATCH, total - replayed),
          });
          if (done.replayed === 0) break;
          replayed += done.replayed;
        }
        toast(`Replayed ${plural(replayed, "message")}`);
      },
    },
  );
}

function remove(url, name) {
  const warning = h(
    "p",
    null,
    "This deletes ",
    h("b", null, name),
    " with its offsets and leases. Its consumers would start over.",
  );
  ask("Delete this group?", warning, {
    label: "Delete group",
    tone: "danger",
    async act() {
      await call("DELETE", url);
      location.hash = "#/groups";
    },
  });
}
