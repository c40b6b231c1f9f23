// Lists that stay up to date, grow by pages, and are still there after Back.

import { fill, h } from "./dom.js";
import { stringify } from "./json.js";
import * as ui from "./widgets.js";

const MOST_REMEMBERED = 8;
const remembered = new Map();

/** What this address had loaded when it was last shown, or else `fresh`. Change it in place. */
export function recall(fresh) {
  const state = remembered.get(location.hash) ?? fresh;
  remembered.delete(location.hash);
  remembered.set(location.hash, state);
  if (remembered.size > MOST_REMEMBERED) remembered.delete(remembered.keys().next().value);
  return state;
}

export const forgetAll = () => remembered.clear();

/** Make `nodes` the children, and leave alone those that already are, with their focus. */
export function arrange(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let at = parent.firstChild;
  for (const node of nodes) node === at ? (at = at.nextSibling) : parent.insertBefore(node, at);
}

/** Returns a function that shows items in `parent`. Only the rows of those that changed are new. */
export function rowsIn(parent, row, whenEmpty) {
  const texts = new WeakMap();
  let built = new Map();
  return (items) => {
    for (const item of items) if (!texts.has(item)) texts.set(item, stringify(item));
    built = new Map(items.map((item) => [texts.get(item), built.get(texts.get(item)) ?? row(item)]));
    const nodes = items.length ? [...built.values()] : whenEmpty ? [whenEmpty] : [];
    ui.carefully(() => arrange(parent, nodes));
  };
}

/** A button that runs `work` once at a time, with a place for its error. */
export function moreButton(label, work) {
  const trouble = h("div");
  const onclick = () => ui.attempt(button, trouble, work);
  const button = h("button.more", { type: "button", onclick }, label);
  return h("div", trouble, button);
}

/**
 * A list whose items may change anywhere, so all that is shown is read again.
 * `fetchPage(cursor, limit)` gives the API's page. Call `refresh` to fill it.
 */
export function growingList(fetchPage, row, whenEmpty, state = { size: 50 }) {
  const rows = h("div.rows");
  const show = rowsIn(rows, row, whenEmpty);
  const step = (state.step ??= state.size);
  const more = moreButton("Show more", async () => {
    const first = rows.children.length;
    state.size += step;
    await refresh();
    rows.children[first]?.focus();
  });

  async function refresh() {
    const [items, size] = [[], state.size];
    let cursor = null;
    do {
      const page = await fetchPage(cursor, Math.min(1000, size - items.length));
      items.push(...page.items);
      cursor = page.next;
    } while (cursor && items.length < size);
    if (size !== state.size) return; // a longer one is on its way
    show(items);
    more.hidden = !cursor;
  }

  return { element: fill(h("div"), rows, more), refresh };
}
