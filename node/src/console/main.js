// The frame around the pages: routing, the login, and the state of the connection.

import { events, get, repeat, request, user } from "./api.js";
import { h, show } from "./dom.js";
import { record } from "./history.js";
import { clusterPage } from "./pages/cluster.js";
import { groupPage } from "./pages/group.js";
import { groupsPage } from "./pages/groups.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { badge, button, card, field, form } from "./widgets.js";

const main = document.querySelector("main");
const banner = document.getElementById("banner");
const session = document.getElementById("session");

let page = new AbortController();
let atLogin = false;
/** As last heard, for when this node stops answering. */
let cluster = null;

function open(title, build) {
  page.abort();
  page = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  document.title = `${title} · Holdfast`;
  main.replaceChildren(...build(page.signal));
}

function route() {
  if (atLogin) return;
  const [, section = "", escaped] = location.hash.split("/");
  const name = escaped && unescaped(escaped);
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${section}` ? "page" : null;
  }
  if (section === "topics") open(name || "Topics", (signal) => (name ? topicPage(signal, name) : topicsPage(signal)));
  else if (section === "groups")
    open(name || "Groups", (signal) => (name ? groupPage(signal, name) : groupsPage(signal)));
  else open("Cluster", clusterPage);
}

/** A name typed into the address bar, such as `%DLQ%billing`, may not be escaped at all. */
function unescaped(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function askForLogin() {
  if (atLogin) return;
  atLogin = true;
  user.set(null);
  show(session);
  show(banner);
  const fields = [
    h("p", { class: "muted" }, "Access control is on in this cluster."),
    field("Access key", h("input", { name: "accessKey", required: true, autocomplete: "username" })),
    field("Secret", h("input", { name: "secret", required: true, type: "password", autocomplete: "current-password" })),
  ];
  const login = form(fields, h("button", { type: "submit", class: "primary" }, "Sign in"), async (values) => {
    await request("GET", "v1/cluster", undefined, values);
    user.set(values);
    atLogin = false;
    route();
  });
  open("Sign in", () => [h("div", { class: "login" }, card("Sign in", login))]);
  login.accessKey.focus();
}

function signOut() {
  user.set(null);
  location.reload();
}

async function watchNode() {
  if (atLogin) return;
  try {
    [cluster] = await Promise.all([get("v1/cluster"), record()]);
    show(banner, cluster.leader === null && h("p", null, `Node ${cluster.node} has no leader. `, otherNodes()));
    const login = user.get();
    show(
      session,
      badge(`Node ${cluster.node}`),
      login && [h("span", null, login.accessKey), button("Sign out", signOut)],
    );
  } catch (error) {
    if (error.passing) show(banner, h("p", null, "This node does not answer; trying again. ", otherNodes()));
  }
}

function otherNodes() {
  const others = cluster?.nodes.filter((node) => node.id !== cluster.node && node.address) ?? [];
  const consoles = others.map((node) => h("a", { href: `//${node.address}/${location.hash}` }, `node ${node.id}`));
  return others.length > 0 && ["Open the console on", consoles];
}

events.addEventListener("unauthenticated", askForLogin);
window.addEventListener("hashchange", route);
route();
repeat(new AbortController().signal, watchNode);
