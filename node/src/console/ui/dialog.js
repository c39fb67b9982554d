// Dialogs, and the one way in which the console asks before it acts.

import { events } from "../core/api.js";
import { count, reason } from "../core/format.js";
import { repeat } from "../core/poll.js";
import { h, show } from "./dom.js";
import { form, submitButton, valuesOf } from "./form.js";
import { button, muted, problem, toast } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Values } from "./form.js" */

const PREVIEW_PAUSE_MS = 2000;

/** Opens an empty dialog. The signal aborts once it has closed. @param {string} title */
export function openDialog(title, style = "") {
  const closing = new AbortController();
  const element = h("dialog", { "aria-label": title, class: style }, h("h2", { tabindex: -1 }, title));
  element.onclose = () => {
    element.remove();
    closing.abort();
  };
  document.body.append(element);
  return { element, signal: closing.signal, close: () => element.close() };
}

/** @typedef {{stop: AbortSignal, report: (done: number, total: number) => void}} Progress */

/**
 * @template Plan
 * @typedef {object} Action
 * @property {string} label
 * @property {string} [tone]
 * @property {Child} content
 * @property {(values: Values) => Promise<{plan: Plan, summary: Child}> | {plan: Plan, summary: Child}} [preview]
 *   What the action would do. It cannot be confirmed until this has answered for the present input.
 * @property {(plan: Plan, progress: Progress) => Promise<string>} act
 *   Is given the plan that was shown, or else the form's values. Returns what to tell the user.
 * @property {boolean} [stoppable] Whether `act` heeds `stop`. Otherwise nothing is offered that seems to cancel it.
 */

/** The dialog stays open if the action fails. @template [Plan=Values] @param {string} title @param {Action<Plan>} action */
export function ask(title, { label, tone = "primary", content, preview, act, stoppable }) {
  const { element, signal, close } = openDialog(title);
  const fields = h("fieldset", { class: "stack" }, content);
  const [summary, outcome, buttons] = [h("div", { class: "stack preview" }), h("div"), h("div", { class: "actions" })];
  /** @type {{plan: Plan} | undefined} */
  let shown;
  /** @type {AbortController | undefined} */
  let running;
  /** The input that the preview is for, as JSON. */
  let previewed = "";

  function drawButtons() {
    const stop = running;
    const confirm = submitButton(stop ? "Working…" : label, tone);
    confirm.disabled = Boolean(stop || (preview && !shown));
    const stopButton = stoppable && button("Stop", () => stop?.abort());
    show(buttons, stop ? stopButton : button("Cancel", close), confirm);
    fields.disabled = Boolean(stop);
    element.setAttribute("closedby", stop ? "none" : "closerequest");
  }

  async function plan() {
    if (!preview || running) return;
    const input = previewed;
    const attempt = async () => preview(valuesOf(body));
    const result = await attempt().catch((error) => ({ summary: problem(error) }));
    if (input !== previewed || running) return;
    shown = "plan" in result ? result : undefined;
    show(summary, result.summary);
    drawButtons();
  }

  function followInput() {
    const input = JSON.stringify(valuesOf(body));
    if (!preview || input === previewed) return;
    previewed = input;
    shown = undefined;
    show(summary, muted("Working out what this would do…"));
    drawButtons();
    hurry();
  }

  /** @param {Values} values */
  async function run(values) {
    followInput();
    if (running || (preview && !shown)) return;
    running = new AbortController();
    show(outcome);
    drawButtons();
    /** @type {Progress["report"]} */
    const report = (done, total) =>
      show(outcome, h("progress", { max: total, value: done }), `${count(done)} of ${count(total)}`);
    try {
      const stop = AbortSignal.any([running.signal, signal]);
      toast(await act(shown ? shown.plan : /** @type {Plan} */ (values), { stop, report }));
      close();
    } catch (error) {
      if (signal.aborted) toast(reason(error));
      show(outcome, problem(error));
    }
    running = undefined;
    previewed = "";
    drawButtons();
    followInput();
    events.dispatchEvent(new Event("changed"));
  }

  const body = form({ oninput: followInput, onchange: followInput }, run, fields, summary, outcome, buttons);
  const hurry = repeat(signal, plan, PREVIEW_PAUSE_MS);
  element.oncancel = () => !running;
  element.append(body);
  drawButtons();
  followInput();
  element.showModal();
}
