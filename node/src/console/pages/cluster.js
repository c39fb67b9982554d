// The cluster, as the node that serves this page sees it.

import { bytes, count, duration, rounded, sentence, sum } from "../core/format.js";
import { chart } from "../ui/chart.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { column, Sheet, table } from "../ui/table.js";
import { badge, bold, card, code, figures, heading, muted, none, note, warning } from "../ui/widgets.js";
import { shardsCard } from "./shards.js";

/** @import { Sample } from "../core/history.js" */
/** @import { Watch } from "../core/watch.js" */
/** @import { Child } from "../ui/dom.js" */
/** @import { Column } from "../ui/table.js" */

/** @param {AbortSignal} signal @param {Watch} watch */
export function clusterPage(signal, watch) {
  const shards = new Sheet("Shard");
  return [heading("Cluster"), live(signal, watch.cluster, (cluster) => view(cluster, watch, shards))];
}

/** @param {Api.Cluster} cluster @param {Watch} watch @param {Sheet} shards */
function view(cluster, { trouble, history }, shards) {
  const { leader, nodes, problems, warnings } = cluster;
  const [status, tone] = trouble
    ? [trouble.status, "bad"]
    : problems.length > 0
      ? ["Degraded", "warn"]
      : ["Healthy", "good"];
  return [
    figures({
      Status: h("span", { class: `status ${tone}` }, status),
      Leader: trouble ? none() : `Node ${leader}`,
      Term: count(cluster.term),
      "Held pulls": trouble ? none() : count(sum(nodes, (node) => node.held_pulls)),
      "Cluster id": cluster.cluster_id === null ? none() : code(cluster.cluster_id),
    }),
    h(
      "div",
      { class: "stack" },
      [...problems, ...warnings].map((text) => warning(sentence(text))),
    ),
    card(null, nodes.length > 0 ? nodeTable(cluster, !trouble) : note("This node has not joined a cluster yet.")),
    h("div", { class: "charts" }, charts(history.samples, cluster.node)),
    !trouble && cluster.shards.length > 0 && shardsCard(cluster, shards),
  ];
}

/** @param {Api.Cluster} cluster @param {boolean} isKnown Whether what the node says of the others is current. */
function nodeTable(cluster, isKnown) {
  /** @param {(node: Api.Node) => Child} cell @returns {(node: Api.Node) => Child} */
  const ifHeard = (cell) => (node) => (isKnown && node.reachable ? cell(node) : null);
  /** @param {Api.Node} node */
  const role = (node) => {
    if (!isKnown) return badge("unknown");
    return node.reachable ? badge(node.role, node.role === "leader" ? "accent" : "") : badge("unreachable", "bad");
  };
  /** @type {Column<Api.Node>} */
  const zone = column("Zone", (node) => node.zone || null, "minor");
  /** @param {(shard: Api.Shard) => boolean} test */
  const shards = (test) => count(cluster.shards.filter(test).length);
  /** @type {Column<Api.Node>[]} */
  const columns = [
    column("Node", (node) => [bold(`Node ${node.id}`), node.id === cluster.node && muted(" · this one")]),
    column("Role", (node) => [role(node), node.draining && [" ", badge("draining", "warn")]]),
    ...(cluster.nodes.some((node) => node.zone) ? [zone] : []),
    column("Client address", (node) => node.address || null, "mono minor"),
    column("Peer address", (node) => node.peer_address || null, "mono minor"),
    column(
      "Version",
      ifHeard((node) => node.version),
      "minor",
    ),
    column("Replicas", ({ id }) => shards((shard) => shard.replicas.includes(id)), "number minor"),
    column(
      "Leads",
      ifHeard(({ id }) => shards((shard) => shard.leader === id)),
      "number minor",
    ),
    column(
      "Replica lag",
      ifHeard((node) => count(node.lag)),
      "number",
    ),
    column(
      "Held pulls",
      ifHeard((node) => count(node.held_pulls)),
      "number minor",
    ),
  ];
  return table(columns, cluster.nodes);
}

/** @param {Sample[]} samples @param {number} node */
function charts(samples, node) {
  const [stored, read] = [`stored on node ${node}`, `read from node ${node}`];
  return [
    chart("Messages a second", samples, { [stored]: (it) => it.stored, [read]: (it) => it.delivered }, rounded),
    chart(
      "Bytes a second",
      samples,
      { [stored]: (it) => it.storedBytes, [read]: (it) => it.deliveredBytes },
      bytes,
      1024,
    ),
    chart(`Send latency on node ${node}`, samples, { p50: (it) => it.send.p50, p99: (it) => it.send.p99 }, duration),
    chart(`Commit to wake on node ${node}`, samples, { p50: (it) => it.wake.p50, p99: (it) => it.wake.p99 }, duration),
  ];
}
