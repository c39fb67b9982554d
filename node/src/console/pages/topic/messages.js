// Browsing, searching and tailing a topic. The address always says what is on the page.

import { currentRoute, requeried } from "../../core/route.js";
import { h } from "../../ui/dom.js";
import { problem } from "../../ui/widgets.js";
import { showStored } from "../message/detail.js";
import { searchResults, tailResults } from "./results.js";
import { searchForm, searchOf } from "./search-form.js";

/** @import { Values } from "../../ui/form.js" */

/** @param {import("./page.js").Context} context */
export function messagesTab(context) {
  const { signal, name, query, subject } = context;
  const results = h("div");
  let search = new AbortController();
  const controls = searchForm(query, subject.value?.topic.queues ?? [], (values) => {
    if (requeried(values) !== location.hash) history.pushState(null, "", requeried(values));
    run(values);
  });
  subject.watch(signal, () => subject.value && controls.offerQueues(subject.value.topic.queues));

  /** @param {Values} values */
  function run(values) {
    search.abort();
    search = new AbortController();
    const scope = { ...context, signal: AbortSignal.any([signal, search.signal]), open };
    try {
      results.replaceChildren((values.tail ? tailResults : searchResults)(scope, searchOf(values)));
    } catch (error) {
      results.replaceChildren(problem(error));
    }
  }

  /** @param {Api.Place & {id?: string}} place */
  function open(place) {
    /** @param {string} [message] @param {string} [id] */
    const note = (message, id) => history.replaceState(null, "", requeried({ ...currentRoute().query, message, id }));
    note(`${place.queue}-${place.offset}`, place.id);
    showStored(name, place).addEventListener("abort", () => note(), { signal });
  }

  run(controls.current());
  const [, queue, offset] = query.message?.match(/^(\d+)-(\d+)$/) ?? [];
  if (offset) open({ queue: Number(queue), offset: Number(offset), id: query.id });
  return [h("div", { class: "card" }, controls.element), results];
}
