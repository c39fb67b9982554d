// Builds the page from nodes. No string is ever parsed as markup, so what users stored stays text.

const SVG_TAGS = new Set(["svg", "path", "line", "rect"]);

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */

/** Makes an element. `on...` attributes are handlers; false and nullish attributes and children are left out.
 * @template {string} Tag
 * @param {Tag} tag @param {Record<string, unknown> | null} [attributes] @param {...Child} children
 * @returns {Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : Element} */
export function h(tag, attributes, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) Object.assign(element, { [name]: value });
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : `${value}`);
  }
  append(element, children);
  return /** @type {never} */ (element);
}

/** @param {Element} parent @param {Child} child */
function append(parent, child) {
  if (Array.isArray(child)) for (const each of child) append(parent, each);
  else if (isPresent(child)) parent.append(child instanceof Node ? child : `${child}`);
}

/** @param {unknown} value */
function isPresent(value) {
  return value !== false && value !== null && value !== undefined;
}

/** Gives `parent` these children, changing only what differs, so that a refresh keeps focus and selection.
 * Of their handlers, only `onclick` may differ from one call to the next.
 * @param {Element} parent @param {...Child} children */
export function show(parent, ...children) {
  patchChildren(parent, h("div", null, children));
}

/** @param {Node} parent @param {Node} model */
function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.appendChild(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (present instanceof Element && node instanceof Element) patch(present, node);
    else if (present.nodeValue !== node.nodeValue) present.nodeValue = node.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Element} element @param {Element} model */
function patch(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
  if (element instanceof HTMLElement && model instanceof HTMLElement) element.onclick = model.onclick;
  if (element instanceof HTMLInputElement) element.checked = model.hasAttribute("checked");
  patchChildren(element, model);
}

/** An element that `draw` fills with what `render` gives. A handler made by `redrawing` has that done again.
 * @param {() => Child} render */
export function canvas(render) {
  const element = h("div", { class: "stack" });
  const draw = () => show(element, render());
  element.addEventListener("redraw", draw);
  return { element, draw };
}

/** @param {() => unknown} change @returns {(event: Event) => void} */
export function redrawing(change) {
  return (event) => {
    change();
    event.target?.dispatchEvent(new Event("redraw", { bubbles: true }));
  };
}
