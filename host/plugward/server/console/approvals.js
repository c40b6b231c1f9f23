// The inbox: each waiting call, whole, with Allow and Deny beneath it.

import { get, post } from "./api.js";
import { fill, h, say } from "./dom.js";
import { nameField, statedName } from "./identity.js";
import { jsonView, lines } from "./text.js";
import * as ui from "./widgets.js";

// When cards move, a click that was aimed at one call must not land on another.
const SETTLING = 700;
const MOST_CLOSED = 10;
const ENDINGS = { granted: "allowed", used: "allowed", refused: "denied", void: "withdrawn" };

export function approvalsView({ inbox, identity, signal }) {
  const cards = new Map();
  const list = h("div.cards");
  const calm = ui.empty("Nothing is waiting", "A call that needs approval appears here by itself.");
  const more = h("button.more", { type: "button", onclick: () => inbox.showMore() }, "Show more");
  const closedRows = h("div.rows");
  const closed = h("section.closed", { hidden: true }, h("h2", "Just closed"), closedRows);

  function update() {
    calm.hidden = inbox.items?.length !== 0;
    more.hidden = !inbox.hasMore;
    const waiting = new Set(inbox.items?.map(({ id }) => id));
    const before = [...list.children];
    let lostFocus = false;
    for (const [id, card] of cards) {
      if (waiting.has(id)) continue;
      lostFocus ||= card.contains(document.activeElement);
      card.remove();
      cards.delete(id);
      noteClosed(id);
    }
    for (const approval of inbox.items ?? []) {
      if (cards.has(approval.id)) continue;
      cards.set(approval.id, card(approval, identity, inbox));
      list.append(cards.get(approval.id));
    }
    const moved = [...list.children].filter((card, index) => card !== before[index]);
    moved.forEach(holdBack);
    if (lostFocus) (moved[0] ?? list.lastChild ?? list.closest("main")).focus();
  }

  async function noteClosed(id) {
    const approval = await get(`approvals/${id}`).catch(() => null);
    if (!approval || approval.status === "pending") return;
    closedRows.prepend(closedRow(approval));
    closedRows.children[MOST_CLOSED]?.remove();
    closed.hidden = false;
  }

  inbox.addEventListener("change", update, { signal });
  update();
  const about = "An approval is good for one run, with exactly these params.";
  return [ui.heading("Approvals", about, nameField(identity)), list, calm, more, closed];
}

const settling = new WeakMap();

function holdBack(card) {
  const disable = (state) => {
    for (const button of card.querySelectorAll("button")) button.ariaDisabled = state;
  };
  disable("true");
  clearTimeout(settling.get(card));
  settling.set(
    card,
    setTimeout(() => disable("false"), SETTLING),
  );
}

function card(approval, identity, inbox) {
  const trouble = h("div");
  const note = h("input", {
    "aria-label": "Note",
    placeholder: "Note (a denied agent sees it)",
    maxlength: 2000,
  });

  const answer = (allow) => (event) => {
    if (event.currentTarget.ariaDisabled === "true") return;
    ui.attempt(footer, trouble, async () => {
      const body = { allow, reason: note.value.trim() || null, by: statedName(identity) };
      await post(`approvals/${approval.id}/resolve`, body);
      say(`${allow ? "Allowed" : "Denied"} ${approval.tool}`);
      inbox.answered(approval.id);
    });
  };

  const footer = h(
    "footer",
    note,
    h("button.deny", { type: "button", onclick: answer(false) }, "Deny"),
    h("button.allow", { type: "button", onclick: answer(true) }, "Allow"),
  );
  const [asked, expires] = [approval.requested_at, approval.expires_at].map(ui.moment);
  const times = ["asked ", asked, " · expires ", expires];
  const call = {
    Principal: approval.principal,
    Session: ui.sessionLink(approval.session_key),
    "Call id": ui.code(approval.call_id),
    Decision: ui.decisionLink(approval.decision_id),
  };
  return h(
    "article.approval",
    { tabindex: -1, "aria-labelledby": `tool-${approval.id}` },
    h("header", h("h2", { id: `tool-${approval.id}` }, approval.tool), h("p.muted", times)),
    h(
      "div.body",
      h("div.why", approval.asks.map(question), ui.facts(call)),
      h("div.what", warnings(approval), jsonView(approval.params)),
    ),
    trouble,
    footer,
  );
}

const question = (ask) =>
  h(
    "div.question",
    h("strong", ask.title),
    ask.description && h("p", lines(ask.description)),
    h("p.muted", "Asked by ", ui.code(ui.guardName(ask.plugin_id, ask.policy_id))),
  );

const warnings = (approval) =>
  approval.repeats &&
  h("p.notice.wary", "This same call was allowed before and never reported. It may have run.");

function closedRow(approval) {
  return h(
    "a.row.ending",
    { href: `#/decisions/${approval.used_by ?? approval.decision_id}` },
    ui.badge(approval.status, ENDINGS[approval.status]),
    h("span.line", h("b", approval.tool), " ", h("code.muted", ui.preview(approval.params))),
    h("span.muted.line", approval.by && `by ${approval.by}`),
  );
}
