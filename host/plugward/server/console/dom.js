// Building elements. Every string child passes through `marked`, so no view can forget to.

import { marked } from "./text.js";

const SVG_TAGS = new Set(["svg", "g", "rect", "title"]);

/** `h("a.row", { href }, "text")`. Attributes are optional, and those named `on…` are listeners. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (!isNothing(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** Replace the children. `null`, `undefined` and `false` are skipped. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (!isNothing(child)) element.append(child instanceof Node ? child : marked(String(child)));
  }
  return element;
}

const isNothing = (value) => value === null || value === undefined || value === false;

/** Tell a screen reader. */
export const say = (text) => fill(document.getElementById("spoken"), text);
