// The messages that a group has taken and not finished.

import { get, path } from "../../core/api.js";
import { previewOf } from "../../core/body.js";
import { count } from "../../core/format.js";
import { messageAddress } from "../../core/route.js";
import { paged } from "../../ui/live.js";
import { column, table } from "../../ui/table.js";
import { button, card, empty, link, when } from "../../ui/widgets.js";
import { placeOf, showMessage } from "../message/detail.js";
import { holderOf, standingFacts, stateBadge } from "../message/standing.js";
import { skip } from "./actions.js";

/** @import { Column } from "../../ui/table.js" */

const PAGE_ROWS = 50;

/** @type {Column<Api.Lease>[]} */
const COLUMNS = [
  column("State", stateBadge),
  column("Topic", (lease) => link("topics", lease.topic), "minor short"),
  column("Consumer", holderOf, "minor short"),
  column("Attempts", (lease) => count(lease.attempts), "number minor"),
  column("Lease end or next retry", (lease) => when(lease.lease_ends_at ?? lease.next_retry_at), "minor"),
  column("Behind it", (lease) => count(lease.behind), "number minor"),
  column("Body", (lease) => button(previewOf(lease), () => showLease(lease), "plain mono"), "rest"),
];

/** @param {Api.Lease} lease */
function showLease(lease) {
  const more = { Topic: lease.topic, Stored: when(lease.stored_at), ...standingFacts(lease) };
  showMessage(placeOf(lease), lease, more, messageAddress(lease.topic, lease));
}

/** @param {import("./page.js").Context} context */
export function leasesTab({ signal, name, subject }) {
  /** @param {string | undefined} after */
  const load = async (after) => {
    /** @type {{leases: Api.Lease[], next?: string}} */
    const { leases, next } = await get(path`v1/groups/${name}/leases`, { max: PAGE_ROWS, after });
    return { items: leases, next };
  };
  /** @param {Api.Lease} lease */
  const skipButton = (lease) =>
    Boolean(subject.value?.administered.has(lease.topic)) &&
    button("Skip", () => skip(name, lease.topic, lease), "small danger");
  const columns = [...COLUMNS, column("", skipButton, "controls")];
  const nothing = () =>
    empty("No leases or waiting retries", "What a consumer that keeps offsets is working on is not listed.");
  return paged(signal, load, (leases, pager) =>
    card(null, [leases.length > 0 ? table(columns, leases) : nothing(), pager]),
  );
}
