// The cluster, as the node that serves this page sees it.

import { get } from "../api.js";
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { bytes, count, duration, rounded, sentence, sum } from "../format.js";
import { samples } from "../history.js";
import { badge, card, figures, heading, live, none, table } from "../widgets.js";

export function clusterPage(signal) {
  return [heading("Cluster"), live(signal, async () => view(await get("v1/cluster")))];
}

function view(cluster) {
  const { leader, nodes, problems, warnings } = cluster;
  const [health, tone] =
    leader === null ? ["No leader", "bad"] : problems.length ? ["Degraded", "warn"] : ["Healthy", "good"];
  return [
    figures({
      Status: h("span", { class: `status ${tone}` }, health),
      Leader: leader === null ? none() : `Node ${leader}`,
      Term: count(cluster.term),
      "Held pulls": count(sum(nodes, (node) => node.held_pulls)),
      "Cluster id": cluster.cluster_id === null ? none() : h("code", null, cluster.cluster_id),
    }),
    problems.length + warnings.length > 0 &&
      h(
        "ul",
        { class: "problems" },
        [...problems, ...warnings].map((text) => h("li", null, sentence(text))),
      ),
    card(null, nodeTable(cluster)),
    h("div", { class: "charts" }, charts(cluster.node)),
  ];
}

function nodeTable(cluster) {
  const ifReachable = (cell) => (node) => (node.reachable ? cell(node) : none());
  const role = (node) =>
    node.reachable ? badge(node.role, node.role === "leader" ? "accent" : "") : badge("unreachable", "bad");
  const columns = [
    [
      "Node",
      (node) => [
        h("b", null, `Node ${node.id}`),
        node.id === cluster.node && h("span", { class: "muted" }, " · this one"),
      ],
    ],
    ["Role", role],
    ["Client address", (node) => node.address || none(), "mono"],
    ["Peer address", (node) => node.peer_address || none(), "mono"],
    ["Version", ifReachable((node) => node.version)],
    ["Replica lag", ifReachable((node) => count(node.lag)), "number"],
    ["Held pulls", ifReachable((node) => count(node.held_pulls)), "number"],
  ];
  return table(columns, cluster.nodes, h("p", { class: "note" }, "This node has not joined a cluster yet."));
}

function charts(node) {
  const flow = (stored, delivered) => [
    ["stored", (sample) => sample[stored]],
    [`read from node ${node}`, (sample) => sample[delivered]],
  ];
  const percentiles = (name) => ["p50", "p99"].map((share) => [share, (sample) => sample[name][share]]);
  return [
    chart("Messages a second", samples, flow("stored", "delivered"), rounded),
    chart("Bytes a second", samples, flow("storedBytes", "deliveredBytes"), bytes, 1024),
    chart(`Send latency on node ${node}`, samples, percentiles("send"), duration),
    chart(`Commit to wake on node ${node}`, samples, percentiles("wake"), duration),
  ];
}
