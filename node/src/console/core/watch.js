// Watches the node that served this page, whichever page is open.

import { get, request } from "./api.js";
import { reason } from "./format.js";
import { History } from "./history.js";
import { Poll } from "./poll.js";

const PROBE_MS = 1500;
const SAMPLE_MS = 1500;

export class Watch {
  history = new History();

  /** @param {AbortSignal} signal */
  constructor(signal) {
    /** The node's own view, which it gives even when it is cut off. @type {Poll<Api.Cluster>} */
    this.cluster = new Poll(signal, () => get("v1/cluster"));
    /** The node answers this only once a majority has confirmed that it is up to date. */
    this.rights = new Poll(signal, () => this.#sample());
    /** The other nodes that this browser can reach. Looked for only while there is trouble. */
    this.others = new Poll(signal, async () => (this.trouble ? this.#liveOthers() : []));
  }

  /** Why nothing that the node has said can be taken as current. @returns {{status: string, text: string} | null} */
  get trouble() {
    const { value: cluster, isFailing, failure } = this.cluster;
    if (isFailing) return { status: "Unknown", text: `${reason(failure ?? "the node does not answer")}.` };
    if (!cluster) return null;
    if (cluster.leader === null) return { status: "No leader", text: `Node ${cluster.node} has no leader.` };
    if (this.rights.isFailing)
      return { status: "Unknown", text: `Node ${cluster.node} gets no answer from a majority.` };
    return null;
  }

  /** @returns {Promise<Api.Rights>} */
  async #sample() {
    const began = Date.now();
    const rights = await get("v1/rights").catch((error) => {
      this.history.interrupt();
      throw error;
    });
    const metrics = await request("GET", "metrics").catch(() => null);
    // A node that froze between the two answers was up to date for the first, and is behind for the second.
    if (metrics !== null && Date.now() - began <= SAMPLE_MS) this.history.record(metrics);
    else this.history.interrupt();
    return rights;
  }

  /** @returns {Promise<Api.Node[]>} */
  async #liveOthers() {
    const cluster = this.cluster.value;
    const others = cluster?.nodes.filter((node) => node.id !== cluster.node && node.address) ?? [];
    const verdicts = await Promise.all(others.map(answers));
    return others.filter((_, index) => verdicts[index]);
  }
}

/** A page cannot read another origin's answer, but it can tell that one came. @param {Api.Node} node */
function answers({ address }) {
  const signal = AbortSignal.timeout(PROBE_MS);
  return fetch(`//${address}/healthz`, { mode: "no-cors", cache: "no-store", credentials: "omit", signal }).then(
    () => true,
    () => false,
  );
}
