// One topic: its figures, its actions and its tabs.

import { ApiError, get, path } from "../../core/api.js";
import { bytes, count } from "../../core/format.js";
import { Poll } from "../../core/poll.js";
import { rightsTo } from "../../core/rights.js";
import { h } from "../../ui/dom.js";
import { live } from "../../ui/live.js";
import { button, figures, heading, tabs } from "../../ui/widgets.js";
import { createTopic, messagesIn, permissionMark, retention } from "../topics.js";
import { purge, remove, send } from "./actions.js";
import { messagesTab } from "./messages.js";
import { pendingTab } from "./pending.js";
import { groupsTab, queuesTab } from "./queues.js";
import { settingsTab } from "./settings.js";
import { traceTab } from "./trace.js";

/** @typedef {{topic: Api.Topic, rights: Api.Rights}} Subject */
/** @typedef {{signal: AbortSignal, name: string, query: Record<string, string>, subject: Poll<Subject>}} Context */

/** @type {Record<string, (context: Context) => Element[]>} */
const TABS = {
  "": messagesTab,
  trace: traceTab,
  delayed: (context) => pendingTab(context, "delayed"),
  half: (context) => pendingTab(context, "half"),
  queues: queuesTab,
  groups: groupsTab,
  settings: settingsTab,
};

/** @param {AbortSignal} signal @param {import("../../core/route.js").Route} route */
export function topicPage(signal, { name, tab, query }) {
  let mayCreate = false;
  const subject = new Poll(signal, async () => {
    const rights = await rightsTo({ topic: name });
    mayCreate = rights.administer;
    return { rights, topic: /** @type {Api.Topic} */ (await get(path`v1/topics/${name}`)) };
  });
  const current = () => (Object.hasOwn(TABS, tab) && (tab !== "" || subject.value?.rights.consume) ? tab : "queues");
  const content = h("div", { class: "stack" });
  /** @type {string | undefined} */
  let opened;
  subject.watch(signal, () => {
    // A tab lives on while the topic is gone, so that a tail misses nothing of one that is made anew.
    content.hidden = !subject.value;
    if (!subject.value || opened !== undefined) return;
    opened = current();
    content.append(...TABS[opened]({ signal, name, query, subject }));
  });
  const lead = () => {
    const isMissing = subject.failure instanceof ApiError && subject.failure.code === "topic_not_found";
    const actions = isMissing && mayCreate && button("Create it", () => createTopic(name));
    return heading(name, { parent: "Topics", actions });
  };
  return [live(signal, subject, (value) => summary(value, opened ?? tab), { lead }), content];
}

/** @param {Subject} subject @param {string} tab */
function summary({ topic, rights }, tab) {
  const { name, pending, permission } = topic;
  const takesMessages = permission === "read-write" || permission === "write-only";
  const actions = [
    rights.administer && [
      button("Purge", () => purge(topic), "danger"),
      button("Delete", () => remove(topic), "danger"),
    ],
    rights.produce && takesMessages && button("Send a message", () => send(topic), "primary"),
  ];
  return [
    heading(name, { parent: "Topics", marks: permissionMark(topic), actions }),
    figures({
      Messages: count(messagesIn(topic)),
      Pending: count(pending.delayed + pending.half),
      Size: bytes(topic.stored_bytes),
      Queues: count(topic.queues.length),
      Retention: retention(topic),
    }),
    tabs("topics", name, tab, [
      ["", "Messages", rights.consume],
      ["trace", "Trace", rights.consume],
      ["delayed", `Delayed (${count(pending.delayed)})`, rights.consume],
      ["half", `Half (${count(pending.half)})`, rights.consume && rights.produce],
      ["queues", "Queues"],
      ["groups", "Consumers", rights.consume],
      ["settings", "Settings"],
    ]),
  ];
}
