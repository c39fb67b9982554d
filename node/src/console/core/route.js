// Addresses within the console: `#/SECTION/NAME/TAB?QUERY`.

import { path, withQuery } from "./api.js";

/** @import { Query } from "./api.js" */
/** @typedef {{section: string, name: string, tab: string, query: Record<string, string>}} Route */

/** @returns {Route} */
export function currentRoute() {
  const [place, ...query] = location.hash.split("?");
  const [, section = "", name = "", tab = ""] = place.split("/");
  return { section, name: unescaped(name), tab, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** A name typed into the address bar, such as `%DLQ%billing`, may not be escaped at all. @param {string} text */
function unescaped(text) {
  if (/^%(DLQ|RETRY)%/.test(text)) return text;
  try {
    return decodeURIComponent(text).trim();
  } catch {
    return text;
  }
}

/** @param {"topics" | "groups"} section @param {string} name @param {string} tab @param {Query} query */
export function address(section, name, tab = "", query = {}) {
  return withQuery(path`#/${section}/${name}` + (tab && `/${tab}`), query);
}

/** With the id, since a topic that is made anew has another message in that place.
 * @param {string} topic @param {Api.Place & {id?: string}} message */
export function messageAddress(topic, { queue, offset, id }) {
  return address("topics", topic, "", { message: `${queue}-${offset}`, id });
}

/** This page, with another query. @param {Query} query */
export function requeried(query) {
  return withQuery(location.hash.split("?")[0], query);
}
