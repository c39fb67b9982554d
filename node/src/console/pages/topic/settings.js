// A topic's settings.

import { change, dryRun } from "../../core/api.js";
import { BYTE_UNITS, exact, TIME_UNITS } from "../../core/format.js";
import { parseBytes, parseDuration, parseWhole } from "../../core/parse.js";
import { live } from "../../ui/live.js";
import { editSettings, settingsCard, toggle } from "../../ui/settings.js";
import { muted, warning } from "../../ui/widgets.js";
import { lost, stillThere } from "./actions.js";

/** @import { Setting } from "../../ui/settings.js" */

/** @param {import("./page.js").Context} context */
export function settingsTab({ signal, subject }) {
  return [
    live(
      signal,
      subject,
      ({ topic, rights }) => settingsCard(settingsOf(topic), rights.administer && (() => edit(topic))),
      { quiet: true },
    ),
  ];
}

/** @param {Api.Topic} topic */
function edit(topic) {
  editSettings(`Settings of ${topic.name}`, settingsOf(topic), {
    save: async (settings) => change("PATCH", await stillThere(topic), settings),
    async losses(settings) {
      /** @type {Api.Loss} */
      const loss = await dryRun(`${await stillThere(topic)}/preview`, settings);
      return loss.messages > 0 ? warning(`This deletes ${lost(loss)} at once.`) : muted("No message is deleted.");
    },
  });
}

/** @param {Api.Topic} topic @returns {Setting[]} */
function settingsOf(topic) {
  /** @param {string} label @param {"read_queues" | "write_queues"} key @param {string} hint @returns {Setting} */
  const share = (label, key, hint) => ({
    label,
    text: topic[key] === topic.queues.length ? "all" : `${topic[key]}`,
    parse: (text) => ({ [key]: text === "all" ? 0 : parseWhole(text, 'a number of queues, or "all"') }),
    hint,
  });
  const age = topic.retention_ms === 0 ? "forever" : exact(topic.retention_ms, TIME_UNITS);
  return [
    {
      label: "Retention time",
      text: topic.retention_default ? "default" : age,
      parse: (text) =>
        text === "default"
          ? { retention_default: true }
          : { retention_ms: text === "forever" ? 0 : parseDuration(text) },
      hint: 'Such as "7 d", or "forever". "default" is 72 hours, and then until every group has read a message.',
    },
    {
      label: "Retention size",
      text: topic.retention_bytes === 0 ? "none" : exact(topic.retention_bytes, BYTE_UNITS),
      parse: (text) => ({ retention_bytes: text === "none" ? 0 : parseBytes(text) }),
      hint: 'Such as "10 GiB", or "none" for no limit.',
    },
    {
      label: "Queues",
      text: `${topic.queues.length}`,
      parse: (text) => ({ queues: parseWhole(text, "a number of queues") }),
      hint: "Can grow, never shrink.",
    },
    {
      label: "Permission",
      text: topic.permission,
      choices: ["read-write", "read-only", "write-only", "closed"],
      parse: (permission) => ({ permission }),
    },
    share("Read queues", "read_queues", "How many of the queues groups are given."),
    share("Write queues", "write_queues", "How many of the queues messages are spread over."),
    {
      label: "Deduplication",
      text: topic.dedup_window_ms === 0 ? "off" : exact(topic.dedup_window_ms, TIME_UNITS),
      parse: (text) => ({ dedup_window_ms: text === "off" ? 0 : parseDuration(text) }),
      hint: 'For how long a resend is stored only once, or "off".',
    },
    toggle("Deduplicate classic", "dedup_classic", topic.dedup_classic, "Applies that to classic RocketMQ sends too."),
    toggle("Priorities", "priorities", topic.priorities, "Receives take from the last queue first."),
  ];
}
