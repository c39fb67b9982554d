// What the user may do. The broker decides; the console only leaves out what would be refused.

import { get, withQuery } from "./api.js";

/** A group's page asks once for each of its topics, which is too much for every refresh. */
const KEEP_MS = 5000;

/** @type {Map<string, {rights: Api.Rights, until: number}>} */
const known = new Map();

/** With neither a topic nor a group, `administer` is the right to everything.
 * @param {{topic?: string, group?: string}} subject */
export async function rightsTo(subject) {
  const overall = await askFor({});
  return overall.administer ? overall : askFor(subject);
}

/** @param {{topic?: string, group?: string}} subject @returns {Promise<Api.Rights>} */
async function askFor(subject) {
  const url = withQuery("v1/rights", subject);
  const kept = known.get(url);
  if (kept && Date.now() < kept.until) return kept.rights;
  const rights = await get(url);
  known.set(url, { rights, until: Date.now() + KEEP_MS });
  return rights;
}
