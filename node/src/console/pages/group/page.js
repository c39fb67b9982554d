// One consumer group: its figures, its actions and its tabs.

import { get, path } from "../../core/api.js";
import { count } from "../../core/format.js";
import { Poll } from "../../core/poll.js";
import { rightsTo } from "../../core/rights.js";
import { h } from "../../ui/dom.js";
import { live } from "../../ui/live.js";
import { button, figures, heading, tabs, warning, when } from "../../ui/widgets.js";
import { AGE, age, groupMarks, unackedOf } from "../groups.js";
import { remove, setPaused } from "./actions.js";
import { leasesTab } from "./leases.js";
import { lettersTab } from "./letters.js";
import { progressTab } from "./progress.js";
import { settingsTab } from "./settings.js";

/** @typedef {{group: Api.Group, administer: boolean, administered: Set<string>}} Subject The last two are the user's rights to the group, and to its topics in it. */
/** @typedef {{signal: AbortSignal, name: string, subject: Poll<Subject>}} Context */

/** @type {Record<string, (context: Context) => Element>} */
const TABS = { "": progressTab, leases: leasesTab, "dead-letters": lettersTab, settings: settingsTab };

/** @param {AbortSignal} signal @param {import("../../core/route.js").Route} route */
export function groupPage(signal, { name, tab }) {
  const current = Object.hasOwn(TABS, tab) ? tab : "";
  const subject = new Poll(signal, () => load(name));
  const content = h("div", { class: "stack" });
  subject.watch(signal, () => {
    content.hidden = !subject.value;
    if (subject.value && !content.hasChildNodes()) content.append(TABS[current]({ signal, name, subject }));
  });
  return [
    live(signal, subject, (value) => summary(value, current), { lead: () => heading(name, { parent: "Groups" }) }),
    content,
  ];
}

/** @param {string} name @returns {Promise<Subject>} */
async function load(name) {
  /** @type {Api.Group} */
  const group = await get(path`v1/groups/${name}`);
  const { administer } = await rightsTo({ group: name });
  const topics = group.topics.map(({ topic }) => topic);
  const verdicts = await Promise.all(topics.map((topic) => rightsTo({ topic, group: name })));
  return { group, administer, administered: new Set(topics.filter((_, index) => verdicts[index].administer)) };
}

/** @param {Subject} subject @param {string} tab */
function summary({ group, administer }, tab) {
  const { name, paused } = group;
  const actions = administer && [
    button(paused ? "Resume" : "Pause", () => setPaused(name, !paused), paused ? "primary" : ""),
    button("Delete", () => remove(name), "danger"),
  ];
  return [
    heading(name, { parent: "Groups", marks: groupMarks(group), actions }),
    figures({
      Lag: count(group.lag),
      [AGE]: age(group.lag_seconds),
      Unacked: count(unackedOf(group)),
      Members: count(group.members.length),
      "Dead letters": count(group.dead_letters),
      Missed: count(group.missed),
      ...(group.max_rate > 0 && { "Max rate": `${count(group.max_rate)}/s` }),
    }),
    h(
      "div",
      { class: "stack" },
      paused && warning("This group is paused: its consumers stay connected, and are given nothing."),
      group.refusals.map(({ reason, at }) => warning("A consumer was refused at ", when(at), `: ${reason}`)),
    ),
    tabs("groups", name, tab, [
      ["", "Progress"],
      ["leases", "Leases and retries"],
      ["dead-letters", `Dead letters (${count(group.dead_letters)})`],
      ["settings", "Settings"],
    ]),
  ];
}
