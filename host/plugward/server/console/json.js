// Reading JSON without changing it. `JSON.parse` would round 9007199254740993 to its neighbour,
// and an approver must see the number that will run.

/** A number that JavaScript would spell differently. */
export class Exact {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

const SCALAR = /[^\s,\]}]+/y;

/** For what a person typed, pass `unique`: of two equal keys, the first would be lost unseen. */
export function parse(text, { unique = false } = {}) {
  JSON.parse(text); // it throws on anything malformed, so what follows need not
  let at = 0;

  function peek() {
    while (" \t\r\n,:".includes(text[at])) at++;
    return text[at];
  }

  function string() {
    const start = at++;
    while (text[at] !== '"') at += text[at] === "\\" ? 2 : 1;
    return JSON.parse(text.slice(start, ++at));
  }

  function scalar() {
    SCALAR.lastIndex = at;
    const [token] = SCALAR.exec(text);
    at += token.length;
    const parsed = JSON.parse(token);
    return String(parsed) === token ? parsed : new Exact(token);
  }

  function keyFor(found) {
    const key = string();
    if (unique && key in found) throw new SyntaxError(`the key ${stringify(key)} is given twice`);
    return key;
  }

  function value() {
    const first = peek();
    if (first === '"') return string();
    if (first !== "[" && first !== "{") return scalar();
    const found = first === "[" ? [] : Object.create(null); // so `__proto__` is a key like any other
    for (at++; peek() !== "]" && peek() !== "}";) {
      if (first === "[") found.push(value());
      else found[keyFor(found)] = value();
    }
    at++;
    return found;
  }

  return value();
}

export const isContainer = (value) =>
  typeof value === "object" && value !== null && !(value instanceof Exact);

/** JSON on one line, for a request or a preview. */
export function stringify(value) {
  if (!isContainer(value)) return typeof value === "string" ? JSON.stringify(value) : String(value);
  if (Array.isArray(value)) return `[${value.map(stringify).join(", ")}]`;
  const pairs = Object.entries(value).map(([key, item]) => `${stringify(key)}: ${stringify(item)}`);
  return `{${pairs.join(", ")}}`;
}
