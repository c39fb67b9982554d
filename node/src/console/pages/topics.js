// The list of topics.

import { ApiError, call, get, path } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, sum } from "../format.js";
import { ask, button, card, empty, field, heading, link, searchable, table } from "../widgets.js";

export const messagesIn = (topic) => sum(topic.queues, (queue) => queue.max_offset - queue.min_offset);

export function retention({ retention_ms, retention_default, retention_bytes }) {
  const age = retention_ms && duration(retention_ms) + (retention_default ? " and read" : "");
  const limits = [age, retention_bytes && bytes(retention_bytes)];
  return limits.filter(Boolean).join(" or ") || "forever";
}

export function topicsPage(signal) {
  const { box, list } = searchable(signal, async () => (await get("v1/topics")).topics, view);
  return [heading("Topics", { actions: [box, button("New topic", create, "primary")] }), list];
}

function view(topics, search) {
  const columns = [
    ["Topic", (topic) => link("topics", topic.name), "name"],
    ["Queues", (topic) => count(topic.queues.length), "number"],
    ["Messages", (topic) => count(messagesIn(topic)), "number"],
    ["Size", (topic) => bytes(topic.stored_bytes), "number"],
    ["Retention", retention, "number"],
  ];
  const hint = ["Create one here, or just send to it: ", h("code", null, "holdfast produce orders hello")];
  return card(null, table(columns, topics, search ? empty("No topic matches") : empty("No topics yet", hint)));
}

function create() {
  const fields = [
    field("Name", h("input", { name: "name", required: true })),
    field(
      "Queues",
      h("input", { name: "queues", type: "number", value: 4, min: 1, required: true }),
      "Queues can be added later, but not removed.",
    ),
  ];
  ask("New topic", fields, {
    label: "Create",
    async act({ name, queues }) {
      // The PUT alone would pass for a creation if the topic existed with as many queues.
      const { topics } = await get("v1/topics");
      if (topics.some((topic) => topic.name === name.trim())) {
        throw new ApiError("conflict", `topic ${name.trim()} already exists`);
      }
      await call("PUT", path`v1/topics/${name.trim()}`, { queues: Number(queues), create_only: true });
      location.hash = path`#/topics/${name.trim()}`;
    },
  });
}
