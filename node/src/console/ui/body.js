// Shows a message's body, whole.

import { bytesOf, formattedJson, hexDump } from "../core/body.js";
import { bytes, plural } from "../core/format.js";
import { canvas, h, redrawing } from "./dom.js";
import { button, copyButton, muted } from "./widgets.js";

/** The browser lays out only the blocks that are in view. */
const BLOCK = /(?:[^\n]*\n){1,500}|[^\n]+/g;

/** @param {Api.Content} message */
export function bodyViewer(message) {
  const { body, body_base64 = "" } = message;
  const raw = bytesOf(message);
  const json = body && formattedJson(body);
  /** @type {Record<string, () => string>} */
  const views = {
    ...(json && { JSON: () => json }),
    ...(body !== undefined && { Text: () => body }),
    Hex: () => hexDump(raw),
    ...(body === undefined && { Base64: () => body_base64 }),
  };
  let [chosen] = Object.keys(views);
  /** @param {string} name */
  const choice = (name) => {
    const onclick = redrawing(() => {
      chosen = name;
    });
    return h("button", { type: "button", "aria-pressed": `${name === chosen}`, onclick }, name);
  };
  const size = plural(raw.length, "byte") + (raw.length >= 1024 ? ` (${bytes(raw.length)})` : "");
  const { element, draw } = canvas(() => {
    const text = views[chosen]();
    const actions = [
      h("div", { class: "choices" }, Object.keys(views).map(choice)),
      copyButton("Copy", () => text),
      button("Download", () => download(raw, message.id)),
    ];
    return [
      h("div", { class: "heading" }, h("h3", null, "Body ", muted(size)), h("div", { class: "actions" }, actions)),
      h(
        "pre",
        { class: chosen.toLowerCase(), tabindex: 0 },
        text.match(BLOCK)?.map((block) => h("span", null, block)),
      ),
    ];
  });
  draw();
  return element;
}

/** @param {BlobPart} content @param {string} id */
function download(content, id) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: `${id.replace(/[^\w-]/g, "_")}.bin` }).click();
  URL.revokeObjectURL(href);
}
