// What surrounds every page: the menu, who is signed in, and the banner for trouble with the node.

import { user } from "../core/api.js";
import { currentRoute } from "../core/route.js";
import { h, show } from "../ui/dom.js";
import { badge, button, paragraph } from "../ui/widgets.js";

/** @import { Watch } from "../core/watch.js" */

const SECTIONS = {
  "": "Cluster",
  topics: "Topics",
  groups: "Groups",
  clients: "Clients",
  usage: "Usage",
  audit: "Audit",
};

/** An element of `index.html`. @param {string} selector */
export function part(selector) {
  return /** @type {Element} */ (document.querySelector(selector));
}

/** @param {AbortSignal} signal @param {Watch} watch */
export function drawFrame(signal, watch) {
  const [nav, session, alarm] = ["header nav", "#session", "#banner"].map(part);
  const draw = () => {
    show(nav, menu(watch.rights.value));
    show(session, identity(watch));
    show(alarm, banner(watch));
  };
  for (const poll of [watch.cluster, watch.rights, watch.others]) poll.watch(signal, draw);
  window.addEventListener("hashchange", draw, { signal });
  signal.addEventListener("abort", () => {
    for (const element of [nav, session, alarm]) show(element);
  });
}

/** @param {Api.Rights | undefined} rights */
function menu(rights) {
  const current = currentRoute().section;
  return Object.entries(SECTIONS)
    .filter(([section]) => section !== "audit" || rights?.administer)
    .map(([section, label]) => h("a", { href: `#/${section}`, "aria-current": section === current && "page" }, label));
}

/** @param {Watch} watch */
function identity({ cluster, trouble }) {
  const login = user.get();
  return [
    cluster.value && badge(`Node ${cluster.value.node}`, trouble ? "bad" : ""),
    login && [h("span", null, login.accessKey), button("Sign out", signOut)],
  ];
}

function signOut() {
  user.set(null);
  location.reload();
}

/** @param {Watch} watch */
function banner({ trouble, others }) {
  const links = (others.value ?? []).map((node) => [
    " ",
    h("a", { href: `//${node.address}/${location.hash}` }, `node ${node.id}`),
  ]);
  return trouble && paragraph(trouble.text, " Trying again.", links.length > 0 && [" Open the console on", links]);
}
