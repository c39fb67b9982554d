// Who changed what, newest first.

import { get } from "../core/api.js";
import { requeried } from "../core/route.js";
import { h } from "../ui/dom.js";
import { field, form, input, submitButton } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { column, table } from "../ui/table.js";
import { badge, card, empty, heading, muted, when } from "../ui/widgets.js";

/** @import { Column } from "../ui/table.js" */

const PAGE_ROWS = 50;

/** @type {Column<Api.AuditEvent>[]} */
const COLUMNS = [
  column("Time", (event) => when(event.at), "muted"),
  column("By", (event) => [event.user, " ", muted(event.address)], "minor"),
  column("Action", (event) => badge(event.action)),
  column("Target", (event) => event.target, "name"),
  column("Change", (event) => differences(event).join(", "), "minor wrap mono"),
];

/** @param {Api.AuditEvent} event */
function differences({ old: before, new: after }) {
  return Object.keys({ ...before, ...after }).flatMap((name) => {
    const values = [before?.[name], after?.[name]].filter((it) => it !== undefined).map((it) => JSON.stringify(it));
    return values[0] === values[1] ? [] : [`${name}: ${values.join(" → ")}`];
  });
}

/** @param {AbortSignal} signal @param {import("../core/route.js").Route} route */
export function auditPage(signal, { query: { user, action, target } }) {
  /** @param {number | undefined} before */
  const load = async (before) => {
    /** @type {{events: Api.AuditEvent[]}} */
    const { events } = await get("v1/audit", { user, action, target, before, max: PAGE_ROWS + 1 });
    return { items: events.slice(0, PAGE_ROWS), next: events[PAGE_ROWS] && events[PAGE_ROWS - 1].number };
  };
  const search = form(
    { class: "toolbar" },
    (values) => location.assign(requeried(values)),
    field("User", input("user", { value: user })),
    field("Action", input("action", { value: action, placeholder: "topic or topic.delete" })),
    field("Target", input("target", { value: target })),
    submitButton("Search"),
  );
  const list = paged(signal, load, (events, pager) =>
    card(null, [events.length > 0 ? table(COLUMNS, events) : empty("No events"), pager]),
  );
  return [heading("Audit"), h("div", { class: "card" }, search), list];
}
