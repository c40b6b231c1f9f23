// A list of decisions that grows at both ends, and never drops what it has loaded.

import { get } from "./api.js";
import { ENDINGS } from "./answers.js";
import { h } from "./dom.js";
import { moreButton, rowsIn } from "./lists.js";
import * as ui from "./widgets.js";

const PAGE = 50;
const MOST_ROWS = 2000; // beyond that, new decisions wait for a click
const MOST_RECHECKED = 20;

/** `state.items` are records, newest first, and a `{ gap: cursor }` wherever more can be loaded. */
export function timeline(filters, whenEmpty, inbox, state) {
  const rows = h("div.rows");
  const fetchPage = (cursor) => get("decisions", { ...filters, limit: PAGE, cursor });
  const row = (item) => (item.id ? decisionRow(item) : gapRow(item));
  const show = rowsIn(rows, row, whenEmpty);
  const older = moreButton("Show more", () => fillIn(state.items.at(-1)));
  const newer = moreButton("Show newer", () => refresh(true));

  function draw() {
    older.hidden = !state.items.at(-1)?.gap;
    show(older.hidden ? state.items : state.items.slice(0, -1));
  }

  /** A page, as far as it lies above `below`, and a gap if it does not reach there. */
  function above({ items, next }, below) {
    const fresh = items.filter(({ position }) => position > (below?.position ?? 0));
    return next && fresh.length === items.length ? [...fresh, { gap: next }] : fresh;
  }

  async function fillIn(gap) {
    const page = await fetchPage(gap.gap);
    const at = state.items.indexOf(gap);
    if (at >= 0) state.items.splice(at, 1, ...above(page, state.items[at + 1]));
    draw();
    rows.children[at]?.focus({ preventScroll: true });
  }

  const gapRow = (gap) =>
    h("div.row.gap", moreButton("Show those in between", () => fillIn(state.items.find((each) => each.gap === gap.gap))));

  async function refresh(always = false) {
    const page = await fetchPage();
    const current = new Map(page.items.map((record) => [record.id, record]));
    const waiting = new Set(inbox.items.map(({ id }) => id));
    const answered = state.items.filter(
      ({ id, approval_id, approval_status }) =>
        approval_status === "pending" && !waiting.has(approval_id) && !current.has(id),
    );
    for (const { id } of answered.slice(0, MOST_RECHECKED)) {
      current.set(id, await get(`decisions/${id}`).catch(() => undefined));
    }
    const fresh = above(page, state.items[0]);
    newer.hidden = always || !fresh.length || state.items.length < MOST_ROWS;
    const kept = state.items.map((item) => current.get(item.id) ?? item);
    state.items = newer.hidden ? [...fresh, ...kept] : kept;
    draw();
    return answered.length > MOST_RECHECKED;
  }

  return { element: h("div", newer, rows, older), refresh };
}

export function decisionRow(record) {
  const ending = record.outcome === "pending" && ENDINGS[record.approval_status];
  const why = ending
    ? `held for approval, and then ${ending}`
    : (record.reason ?? (record.approver && `approved by ${record.approver}`));
  return h(
    "a.row.decision",
    { href: `#/decisions/${record.id}` },
    ending ? ui.badge("closed") : ui.badge(record.fault ? "fault" : record.outcome),
    h(
      "span.stack",
      h("span.line", h("b", record.tool), " ", h("code.muted", ui.preview(record.params))),
      why && h("span.line.muted", why),
    ),
    h("code.line.muted.where", record.session_key),
    h("span.muted.when", ui.clock(record.at)),
  );
}
