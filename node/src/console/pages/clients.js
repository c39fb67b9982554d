// Who is connected, over all nodes.

import { change, get, path } from "../core/api.js";
import { bytes, count, rounded } from "../core/format.js";
import { Poll } from "../core/poll.js";
import { rightsTo } from "../core/rights.js";
import { ask, openDialog } from "../ui/dialog.js";
import { h } from "../ui/dom.js";
import { NameFilter } from "../ui/form.js";
import { live } from "../ui/live.js";
import { column, numberColumn, Sheet, textColumn } from "../ui/table.js";
import {
  badge,
  button,
  card,
  empty,
  facts,
  heading,
  muted,
  paragraph,
  topicLinks,
  warning,
  when,
} from "../ui/widgets.js";

/** @import { Column } from "../ui/table.js" */

const MAX_CLIENTS = 4096;
const PAUSE_MS = 2000;

/** @type {Column<Api.Client>[]} */
const COLUMNS = [
  textColumn("Address", (client) => client.address, {
    cell: (client) => button(client.address, () => showClient(client), "plain link"),
    style: "mono",
  }),
  textColumn("Protocol", (client) => client.protocol, { cell: (client) => badge(client.protocol), style: "minor" }),
  textColumn("Version", (client) => client.version, { style: "minor short" }),
  textColumn("User", (client) => client.user, { style: "minor short" }),
  numberColumn("Node", (client) => client.node, { style: "minor" }),
  column("Topics", (client) => topicLinks(client.topics), "minor short"),
  numberColumn("Requests/s", (client) => client.requests_per_second, { format: rounded, style: "minor" }),
  numberColumn("Sent/s", (client) => client.messages_sent_per_second, { format: rounded }),
  numberColumn("Read/s", (client) => client.messages_received_per_second, { format: rounded, style: "minor" }),
];

/** @type {Column<Api.Client>} */
const DISCONNECT = column("", (client) => button("Disconnect", () => disconnect(client), "small danger"), "controls");

/** @param {AbortSignal} signal */
export function clientsPage(signal) {
  const [filter, sheet] = [new NameFilter(), new Sheet("Sent/s")];
  /** @type {Poll<[Api.Clients, Api.Rights]>} */
  const poll = new Poll(signal, () => Promise.all([get("v1/clients", { max: MAX_CLIENTS }), rightsTo({})]), PAUSE_MS);
  const list = live(
    signal,
    poll,
    ([{ clients, total, silent_nodes }, { administer }]) => {
      const wanted = clients.filter((it) =>
        filter.admits(it.address, it.protocol, it.version, it.name, it.user, ...it.topics),
      );
      return [
        h(
          "div",
          { class: "stack" },
          silent_nodes.map((node) => warning(`Node ${node} did not answer, so its clients are missing.`)),
          total > clients.length &&
            warning(`These are the busiest ${count(clients.length)} of ${count(total)} connections.`),
        ),
        card(
          administer ? "Connections" : "Your own connections",
          sheet.draw(administer ? [...COLUMNS, DISCONNECT] : COLUMNS, wanted, empty("No client matches")),
          muted("Messages, over the last 5 to 10 seconds"),
        ),
      ];
    },
    { filter: filter.element },
  );
  return [heading("Clients", { actions: filter.element }), list];
}

/** @param {Api.Client} client */
function clientFacts(client) {
  /** @param {number} messages @param {number} size */
  const rate = (messages, size) => `${rounded(messages)} messages and ${bytes(size)} a second`;
  return facts({
    Id: client.id,
    Address: client.address,
    Name: client.name,
    User: client.user,
    Protocol: client.protocol,
    Version: client.version,
    Connected: [when(client.connected_at), `, to node ${client.node}`],
    Sends: client.sends_to.length > 0 && [
      topicLinks(client.sends_to),
      ": ",
      rate(client.messages_sent_per_second, client.bytes_sent_per_second),
    ],
    Reads: client.reads.length > 0 && [
      topicLinks(client.reads),
      ": ",
      rate(client.messages_received_per_second, client.bytes_received_per_second),
    ],
  });
}

/** @param {Api.Client} client */
function showClient(client) {
  const { element, close } = openDialog("Connection");
  element.append(
    h("div", { class: "stack" }, clientFacts(client), h("div", { class: "actions" }, button("Close", close))),
  );
  element.showModal();
}

/** @param {Api.Client} client */
function disconnect(client) {
  ask("Disconnect this client?", {
    label: "Disconnect",
    tone: "danger",
    content: [
      clientFacts(client),
      paragraph("Its requests under way fail. Most clients connect again at once; to keep one out, change its user."),
    ],
    async act() {
      await change("DELETE", path`v1/clients/${client.id}`);
      return `Disconnected ${client.address}`;
    },
  });
}
