// Parts of a page that follow a `Poll`, and say so when they no longer do.

import { duration, reason, time } from "../core/format.js";
import { Poll } from "../core/poll.js";
import { canvas, h } from "./dom.js";
import { footer } from "./table.js";
import { button, card, empty, note, warning } from "./widgets.js";

/** @import { Child } from "./dom.js" */

const LIST_PAUSE_MS = 2000;

/** `lead` stands in for the view's own heading while there is nothing to view.
 * `quiet` leaves the words to another region that follows the same poll. `filter` is a box that the view reads.
 * @template T @param {AbortSignal} signal @param {Poll<T>} poll @param {(value: T) => Child} view
 * @param {{lead?: () => Child, quiet?: boolean, filter?: Element}} options */
export function live(signal, poll, view, { lead, quiet, filter } = {}) {
  const { element, draw } = canvas(() => {
    const { value, isOld, failure, at } = poll;
    if (value === undefined) {
      return !quiet && [lead?.(), card(null, isOld ? empty(reason(failure ?? "no answer yet")) : note("Loading…"))];
    }
    const age = duration(Math.round((Date.now() - at) / 1000) * 1000);
    const notice =
      isOld &&
      !quiet &&
      warning(`Out of date: this is from ${time(at)}, ${age} ago. `, failure ? `${reason(failure)}.` : "");
    return [h("div", { role: "status" }, notice), h("div", { class: isOld ? "stack old" : "stack" }, view(value))];
  });
  filter?.addEventListener("input", draw, { signal });
  poll.watch(signal, draw);
  return element;
}

/** A live list that the node gives a page at a time. `view` places the pager.
 * @template Item, Cursor @param {AbortSignal} signal
 * @param {(after: Cursor | undefined) => Promise<{items: Item[], next?: Cursor}>} load
 * @param {(items: Item[], pager: Child) => Child} view */
export function paged(signal, load, view) {
  /** Where each page after the first began. @type {Cursor[]} */
  let wanted = [];
  /** @param {Cursor[]} trail @returns {Promise<{items: Item[], next?: Cursor, trail: Cursor[]}>} */
  const loadPage = async (trail) => {
    let page = await load(trail.at(-1));
    while (page.items.length === 0 && page.next !== undefined && !signal.aborted) page = await load(page.next);
    if (page.items.length > 0 || trail.length === 0) return { ...page, trail };
    // A last page that has emptied gives way to the one before.
    if (wanted === trail) wanted = trail.slice(0, -1);
    return loadPage(wanted);
  };
  const poll = new Poll(signal, () => loadPage(wanted), LIST_PAUSE_MS);
  /** @param {Cursor[]} trail */
  const goTo = (trail) => () => {
    wanted = trail;
    poll.refresh();
  };
  return live(signal, poll, ({ items, next, trail }) => {
    const previous = button("Previous", trail.length > 0 && goTo(trail.slice(0, -1)));
    const following = button("Next", next !== undefined && goTo([...trail, next]));
    const hasOthers = trail.length > 0 || next !== undefined;
    return view(items, hasOthers && footer(`Page ${trail.length + 1}`, previous, following));
  });
}
