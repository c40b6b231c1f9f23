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

export function approvalsView({ inbox, identity, signal, id: linked }) {
  const cards = new Map();
  const list = h("div.cards");
  const calm = ui.empty("Nothing is waiting", "A call that needs approval appears here by itself.");
  const more = h("button.more", { type: "button", onclick: () => inbox.showMore() }, "Show more");
  const closedRows = h("div.rows");
  const closed = h("section.closed", { hidden: true }, h("h2", "Just closed"), closedRows);
  const lost = h("div.lost");

  /** Make a change. A card also moves when the page gets shorter and scrolls by itself. */
  function carefully(change) {
    const place = (card) => `${[...list.children].indexOf(card)} ${card.getBoundingClientRect().y}`;
    const before = new Map([...list.children].map((card) => [card, place(card)]));
    change();
    const moved = [...list.children].filter((card) => before.get(card) !== place(card));
    moved.forEach(holdBack);
  }

  /** An answer that did not count must stay in sight after its card has gone. */
  function noteLost(text, error) {
    const onclick = () => carefully(() => notice.remove());
    const notice = ui.problem({ message: `${text}: ${error.message}` });
    notice.append(h("button", { type: "button", onclick }, "Dismiss"));
    carefully(() => lost.append(notice));
  }

  function update() {
    calm.hidden = inbox.items?.length !== 0;
    more.hidden = !inbox.hasMore;
    const waiting = new Set(inbox.items?.map(({ id }) => id));
    let focusAt = -1;
    for (const [id, card] of cards) {
      if (waiting.has(id)) continue;
      if (card.contains(document.activeElement)) focusAt = [...list.children].indexOf(card);
      card.remove();
      card.dispatchEvent(new Event("gone"));
      cards.delete(id);
      noteClosed(id);
    }
    for (const approval of inbox.items ?? []) {
      const old = cards.get(approval.id);
      if (old?.dataset.votes === String(approval.votes.length)) continue;
      const fresh = card(approval, identity, inbox, noteLost);
      fresh.dataset.votes = approval.votes.length;
      cards.set(approval.id, fresh);
      old ? old.replaceWith(fresh) : list.append(fresh);
    }
    if (list.isConnected && cards.has(linked)) {
      cards.get(linked).focus();
      linked = null;
    }
    if (focusAt >= 0) (list.children[focusAt] ?? list.lastChild ?? list.closest("main")).focus();
  }

  async function noteClosed(id) {
    const approval = await get(`approvals/${id}`).catch(() => null);
    if (!approval || approval.status === "pending") return;
    carefully(() => {
      closedRows.prepend(closedRow(approval));
      closedRows.children[MOST_CLOSED]?.remove();
      closed.hidden = false;
    });
  }

  inbox.addEventListener("change", () => carefully(update), { signal });
  inbox.addEventListener("link", () => linked && carefully(update), { signal });
  carefully(update);
  const about = "An approval is good for one run, with exactly these params.";
  return [ui.heading("Approvals", about, nameField(identity)), lost, list, calm, more, closed];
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

function card(approval, identity, inbox, noteLost) {
  let failure = null;
  const trouble = h("div");
  const note = h("input", {
    "aria-label": "Note",
    placeholder: "Note (a denied agent sees it)",
    maxlength: 2000,
  });

  const answer = (allow) => (event) => {
    if (event.currentTarget.ariaDisabled === "true" || event.detail > 1) return;
    ui.attempt(footer, trouble, async () => {
      const body = { allow, reason: note.value.trim() || null, by: statedName(identity) };
      failure = null;
      try {
        const { revision } = approval;
        const { status } = await post(`approvals/${approval.id}/resolve`, { ...body, revision });
        if (status === "pending") return say(`Counted; ${approval.tool} needs more votes`);
      } catch (error) {
        failure = [`Your ${allow ? "Allow" : "Deny"} of ${approval.tool} failed`, error];
        if (!article.isConnected) return noteLost(...failure);
        if (error.code === "approval_closed") return inbox.answered(approval.id);
        throw error;
      }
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
    Attributes: ui.attrs(approval.attrs),
    Session: ui.sessionLink(approval.session_key),
    "Call id": ui.code(approval.call_id),
    Decision: ui.decisionLink(approval.decision_id),
    Agreed: agreed(approval),
  };
  const article = h(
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
  article.addEventListener("gone", () => failure && noteLost(...failure));
  return article;
}

const question = (ask) =>
  h(
    "div.question",
    h("strong", ask.title),
    ask.description && h("p", lines(ask.description)),
    h("p.muted", "Asked by ", ui.code(ui.guardName(ask.plugin_id, ask.policy_id))),
    (ask.quorum > 1 || ask.approvers.length > 0 || ask.not_requester) && h("p.muted", terms(ask)),
  );

const terms = ({ quorum, approvers, not_requester }) =>
  `Needs ${quorum} of: ${approvers.join(", ") || "anyone"}${not_requester ? ", not the requester" : ""}`;

const agreed = ({ votes, revision }) =>
  votes
    .filter((vote) => vote.revision === revision)
    .map((vote) => vote.by)
    .join(", ") || null;

const warnings = (approval) => [
  approval.repeats &&
    h("p.notice.wary", "This same call was allowed before and never reported. It may have run."),
  approval.edited_by && h("p.notice.wary", `These params are an edit by ${approval.edited_by}.`),
];

function closedRow(approval) {
  return h(
    "a.row.ending",
    { href: `#/decisions/${approval.used_by ?? approval.decision_id}` },
    ui.badge(approval.status, ENDINGS[approval.status]),
    h("span.line", h("b", approval.tool), " ", h("code.muted", ui.preview(approval.params))),
    h("span.muted.line", approval.by && `by ${approval.by}`),
  );
}
