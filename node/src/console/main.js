// Starts the console, and opens the page that the address names.

import { events, user } from "./core/api.js";
import { currentRoute } from "./core/route.js";
import { Watch } from "./core/watch.js";
import { auditPage } from "./pages/audit.js";
import { clientsPage } from "./pages/clients.js";
import { clusterPage } from "./pages/cluster.js";
import { drawFrame, part } from "./pages/frame.js";
import { groupPage } from "./pages/group/page.js";
import { groupsPage } from "./pages/groups.js";
import { loginPage } from "./pages/login.js";
import { topicPage } from "./pages/topic/page.js";
import { topicsPage } from "./pages/topics.js";
import { usagePage } from "./pages/usage.js";

/** @typedef {(signal: AbortSignal) => Element[]} Page */

/** Lasts until the node asks for a login. */
const session = new AbortController();
const watch = new Watch(session.signal);
let page = new AbortController();

/** @param {import("./core/route.js").Route} route @returns {[title: string, Page]} */
function pageFor(route) {
  switch (route.section) {
    case "topics":
      return route.name ? [route.name, (signal) => topicPage(signal, route)] : ["Topics", topicsPage];
    case "groups":
      return route.name ? [route.name, (signal) => groupPage(signal, route)] : ["Groups", groupsPage];
    case "clients":
      return ["Clients", clientsPage];
    case "usage":
      return ["Usage", usagePage];
    case "audit":
      return ["Audit", (signal) => auditPage(signal, route)];
    default:
      return ["Cluster", (signal) => clusterPage(signal, watch)];
  }
}

/** @param {string} title @param {Page} build */
function open(title, build) {
  page.abort();
  page = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  document.title = `${title} · Holdfast`;
  part("main").replaceChildren(...build(page.signal));
}

function askForLogin() {
  session.abort();
  user.set(null);
  open("Sign in", loginPage);
}

const follow = () => open(...pageFor(currentRoute()));

events.addEventListener("unauthenticated", askForLogin, { signal: session.signal });
window.addEventListener("hashchange", follow, { signal: session.signal });
drawFrame(session.signal, watch);
follow();
