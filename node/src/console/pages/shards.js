// Where each shard is kept, and which replicas are moving.

import { bytes, count } from "../core/format.js";
import { column, numberColumn, textColumn } from "../ui/table.js";
import { badge, card } from "../ui/widgets.js";

/** @import { Column, Sheet } from "../ui/table.js" */

/** @param {number[]} nodes */
const named = (nodes) => `node ${nodes.join(", ")}`;

/** @param {Api.Shard} shard */
function move({ joining, leaving }) {
  if (joining.length === 0) return leaving.length > 0 ? `leaving ${named(leaving)}` : null;
  return leaving.length > 0 ? `from ${named(leaving)} to ${named(joining)}` : `copying to ${named(joining)}`;
}

/** @type {Column<Api.Shard>[]} */
const COLUMNS = [
  textColumn("Shard", (shard) => `${shard.id}`),
  textColumn("Led by", ({ leader }) => `${leader ?? ""}`, {
    cell: ({ leader }) => (leader === null ? badge("no majority", "bad") : named([leader])),
  }),
  column("Replicas", (shard) => shard.replicas.join(", ") || null),
  textColumn("Move", move),
  numberColumn("Topics", (shard) => shard.topics, { style: "minor" }),
  numberColumn("Size", (shard) => shard.stored_bytes, { format: bytes, style: "minor" }),
];

/** @param {Api.Cluster} cluster @param {Sheet} sheet */
export function shardsCard({ shards, copies }, sheet) {
  const moving = shards.filter(move).length;
  const title = `Shards: ${count(copies)} ${copies === 1 ? "copy" : "copies"} of each`;
  return card(moving > 0 ? `${title}, ${count(moving)} moving` : title, sheet.draw(COLUMNS, shards, null));
}
