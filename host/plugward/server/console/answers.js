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
const ANSWERS = { allow: "granted", refuse: "refused" };

export const endingOf = ({ status, by, reason }) => [
  ui.badge(status, ENDINGS[status]),
  by && ` by ${by}`,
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
  const status = Object.hasOwn(ANSWERS, act) && ANSWERS[act];
  return h(
    href ? "a.row.ending" : "div.row.ending",
    { href },
    status ? ui.badge(status, ENDINGS[status]) : ui.badge(act),
    h("span.line", h("b", detail), " ", session_key && h("code.muted", session_key)),
    h("span.muted.line", by && `by ${by}`),
    h("span.muted.when", ui.clock(at)),
  );
}
