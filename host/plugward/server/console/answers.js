// What has been answered: the standing grants, and the record of answers and other acts.

import { get, getter, post } from "./api.js";
import { h } from "./dom.js";
import { statedName } from "./identity.js";
import { growingList, recall } from "./lists.js";
import { keepFresh } from "./live.js";
import * as ui from "./widgets.js";

export const ENDINGS = {
  granted: "allowed",
  used: "allowed",
  refused: "denied",
  void: "withdrawn",
  expired: "expired",
};
// The record has each vote, and one that agrees may fall short of a quorum.
const VOTES = { allow: ["granted", "agreed"], refuse: ["refused", "denied"] };

/** What was answered may not be the params that are shown beside the answer. */
export const afterEdit = (editor) => editor && `, after an edit by ${editor}`;

export const endingOf = ({ status, by, edited_by, reason }) => [
  ui.badge(status, ENDINGS[status]),
  by && ` by ${by}`,
  afterEdit(edited_by),
  reason && `: ${reason}`,
];

/** A section that is hidden while its list is empty. */
async function livePanel(className, title, list, signal) {
  const section = h(`section.${className}`, h("div.subheading", title), list.element);
  async function refresh() {
    await list.refresh();
    section.hidden = !section.querySelector(".row");
  }
  await refresh();
  keepFresh(refresh, { signal });
  return section;
}

export function grantsPanel(identity, signal) {
  function row({ id, by, covers, calls_left, expires_at }) {
    const trouble = h("div");
    const onclick = ui.deliberate(({ currentTarget }) =>
      ui.attempt(currentTarget, trouble, async () => {
        await post(`grants/${id}/revoke`, { by: statedName(identity) });
        await list.refresh();
      }),
    );
    const left = calls_left && ` · ${ui.plural(calls_left, "call")} left`;
    const about = h("span.muted", `by ${by}`, left, " · ends ", ui.moment(expires_at));
    const revoke = h("button", { type: "button", onclick }, "Revoke");
    const words = h("span.stack", h("span", covers), about, trouble);
    return h("div.row.standing", { "data-id": id }, words, revoke);
  }
  const fetch = getter();
  const list = growingList((cursor, limit) => fetch("grants", { cursor, limit }), row);
  return livePanel("grants", h("h2", "Standing grants"), list, signal);
}

export function answersPanel(inbox, signal) {
  const fetch = getter();
  let last = null;
  async function fetchPage(cursor, limit) {
    const page = await fetch("audit", { cursor, limit, answers: true });
    if (last && page !== last) await inbox.refresh(); // so that no call is both answered and open
    return (last = page);
  }
  const list = growingList(fetchPage, auditRow, null, { size: 10, step: 50 });
  const title = [h("h2", "Latest answers"), h("a", { href: "#/audit" }, "Everything on record")];
  return livePanel("closed", title, list, signal);
}

export async function auditView({ signal }) {
  const none = ui.empty("Nothing is on record", "Answers, actions, halts and reloads appear here.");
  const fetchPage = (cursor, limit) => get("audit", { cursor, limit });
  const list = growingList(fetchPage, auditRow, none, recall({ size: 50 }));
  await list.refresh();
  keepFresh(list.refresh, { signal });
  return [ui.heading("Audit", "What operators did, newest first."), list.element];
}

function auditRow({ act, by, at, detail, session_key, approval_id }) {
  const href = approval_id ? `#/approvals/${approval_id}` : session_key && ui.sessionHref(session_key);
  return h(
    href ? "a.row.ending" : "div.row.ending",
    { href },
    Object.hasOwn(VOTES, act) ? ui.badge(...VOTES[act]) : ui.badge(act),
    h("span.line", h("b", detail), " ", session_key && h("code.muted", session_key)),
    h("span.muted.line", by && `by ${by}`),
    h("span.muted.when", ui.clock(at)),
  );
}
