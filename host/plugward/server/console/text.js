// Showing text that an agent wrote. It is never markup, and it can hide nothing: controls,
// direction marks and blank glyphs are spelled out, as `plugward.sdk.text.visible` does.

import { isContainer } from "./json.js";

const HIDDEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
const SHORT_FORMS = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
const MOST_SPANS = 10_000; // beyond that, the rest is shown as plain text, and still whole

function spell(char) {
  const hex = char.codePointAt(0).toString(16);
  return SHORT_FORMS[char] ?? (hex.length > 4 ? `\\u{${hex}}` : `\\u${hex.padStart(4, "0")}`);
}

export const visible = (text) => text.replace(HIDDEN, spell);

/** The same for JSON that is to be edited, in escapes that JSON reads back. */
export const visibleJson = (text) => text.replace(HIDDEN, (char) => char.split("").map(spell).join(""));

function span(className, ...content) {
  const element = Object.assign(document.createElement("span"), { className });
  element.append(...content);
  return element;
}

/** `text` with what it would hide spelled out and marked. A line may break after each `\n`. */
export function marked(text, { breaks = false, budget = { spans: MOST_SPANS } } = {}) {
  const fragment = document.createDocumentFragment();
  let from = 0;
  for (const { 0: char, index } of text.matchAll(HIDDEN)) {
    if (budget.spans-- <= 0) break;
    const mark = span(char in SHORT_FORMS ? "escape" : "escape suspect", spell(char));
    fragment.append(text.slice(from, index), mark, breaks && char === "\n" ? "\n" : "");
    from = index + char.length;
  }
  fragment.append(visible(text.slice(from)));
  return fragment;
}

/** Prose or a traceback: its lines are kept, but a run of empty ones cannot push things away. */
export function lines(text) {
  const kept = text
    .trimEnd()
    .replace(/\n(?: *\n)+/g, "\n\n")
    .split("\n");
  return span("lines", ...kept.flatMap((line, index) => [index ? "\n" : "", marked(line)]));
}

/** A JSON value, indented and whole. */
export function jsonView(value) {
  const view = Object.assign(document.createElement("pre"), { className: "json" });
  const budget = { spans: MOST_SPANS };
  let plain = "";

  function token(kind, text, end, indent = "") {
    if (budget.spans-- <= 0) {
      plain += visible(text) + end;
    } else {
      const breaks = kind === "string" && text.includes("\n");
      // The lines of a string stay in a block of their own, so that none can pass for a param.
      const element = span(kind, marked(text, { breaks, budget }));
      const block = breaks ? span("tall", element, end) : element;
      if (breaks) block.style.setProperty("--indent", `${indent.length}ch`);
      view.append(plain, block);
      plain = breaks ? "" : end;
    }
  }

  const quoted = (text) => `"${text.replace(/["\\]/g, "\\$&")}"`;

  function write(item, indent, end) {
    if (typeof item === "string") return token("string", quoted(item), end, indent);
    if (!isContainer(item)) return token("scalar", String(item), end);
    const isList = Array.isArray(item);
    const entries = Object.entries(item);
    const inline = !entries.length || (isList && item.every(isShort));
    plain += isList ? "[" : "{";
    entries.forEach(([key, child], index) => {
      plain += inline ? (index ? " " : "") : `\n${indent}  `;
      if (!isList) token("key", quoted(key), ": ");
      write(child, `${indent}  `, index < entries.length - 1 ? "," : "");
    });
    plain += (inline ? "" : `\n${indent}`) + (isList ? "]" : "}") + end;
  }

  write(value, "", "");
  view.append(plain);
  return view;
}

const isShort = (item) => !isContainer(item) && String(item).length <= 24;
