// One waiting call, whole, with the ways to answer it.

import { ApiError, isInDoubt, post } from "./api.js";
import { fill, h, say } from "./dom.js";
import { statedName } from "./identity.js";
import { isContainer, parse, stringify } from "./json.js";
import { jsonView, lines, visibleJson } from "./text.js";
import * as ui from "./widgets.js";

const SPANS = { 900: "15 minutes", 3600: "1 hour", 28_800: "8 hours", 86_400: "24 hours" };

/** Vote on the revision that was shown. Says whether that has closed the approval. */
export async function vote({ id, revision }, identity, answer) {
  const body = { ...answer, revision, by: statedName(identity) };
  return (await post(`approvals/${id}/resolve`, body)).status !== "pending";
}

/** `onAnswered` is told when it is closed by us, and `onLost` of an answer that went wrong. */
export function card(approval, identity, { tick, onAnswered, onLost }) {
  const trouble = h("div");
  const extras = h("div.extras");
  const note = h("input", {
    "aria-label": "Note",
    placeholder: "Note (a denied agent sees it)",
    maxlength: 2000,
  });

  /** `more` gives the edit or the standing grant, and may throw. */
  const answer = (allow, more = () => ({})) =>
    ui.deliberate(() =>
      ui.attempt(footer, trouble, async () => {
        const body = { allow, reason: note.value.trim() || null, ...more() };
        try {
          if (!(await vote(approval, identity, body))) {
            return say(`Counted; ${approval.tool} needs more votes`);
          }
          say(`${allow ? "Allowed" : "Denied"} ${approval.tool}`);
        } catch (error) {
          const mayGo = ["approval_closed", "approval_edited"].includes(error.code) || isInDoubt(error);
          if (article.isConnected && !mayGo) throw error;
          onLost(`Your ${allow ? "Allow" : "Deny"} of ${approval.tool}`, [error]);
          if (error.code !== "approval_closed") return;
        }
        onAnswered();
      }),
    );

  // While a form is open, the plain Allow goes, so that nobody takes it to send the form.
  const allow = h("button.allow", { type: "button", onclick: answer(true) }, "Allow");
  function toggle(form) {
    const isOpen = extras.dataset.form === form.name;
    extras.dataset.form = isOpen ? "" : form.name;
    allow.hidden = !isOpen;
    fill(extras, !isOpen && form(approval, (more) => answer(true, more)));
    extras.querySelector("textarea, select")?.focus();
  }
  const opener = (label, form) =>
    h("button.quiet", { type: "button", onclick: () => toggle(form) }, label);

  const { asks } = approval;
  const footer = h(
    "footer",
    note,
    h("button.deny", { type: "button", onclick: answer(false) }, "Deny"),
    allow,
  );
  const others = h(
    "div.others",
    asks.every((ask) => ask.allow_edit) && opener("Edit…", editForm),
    asks.every((ask) => ask.allow_remember && ask.quorum === 1) && opener("Remember…", grantForm),
    h("a", { href: `#/approvals/${approval.id}` }, "Link"),
  );
  const [asked, expires] = [approval.requested_at, approval.expires_at].map(ui.moment);
  const article = h(
    "article.approval",
    { tabindex: -1, "aria-labelledby": `tool-${approval.id}` },
    h(
      "header",
      h("div.named", tick, h("h2", { id: `tool-${approval.id}` }, approval.tool)),
      h("p.muted", "asked ", asked, " · expires ", expires),
    ),
    callView(approval),
    trouble,
    h("div.foot", footer, others),
    extras,
  );
  return Object.assign(article, { note });
}

export function callView(approval) {
  const agreed = approval.votes.filter((each) => each.allow && each.revision === approval.revision);
  const call = {
    Principal: approval.principal,
    Attributes: ui.attrs(approval.attrs),
    Session: ui.sessionLink(approval.session_key),
    "Call id": ui.code(approval.call_id),
    Decision: ui.decisionLink(approval.decision_id),
    Agreed: agreed.map(({ by, reason }) => (reason ? `${by} (${reason})` : by)).join(", "),
  };
  return h(
    "div.body",
    h("div.why", approval.asks.map(question), ui.facts(call)),
    h(
      "div.what",
      approval.repeats &&
        h("p.notice.wary", "This same call was allowed before and never reported. It may have run."),
      approval.edited_by && h("p.notice.wary", `These params are an edit by ${approval.edited_by}.`),
      jsonView(approval.params),
      approval.edited_by &&
        h("details", h("summary", "As the agent sent them"), jsonView(approval.original_params)),
    ),
  );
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

function editForm({ params }, allowWith) {
  const pairs = Object.entries(params).map(([key, item]) => `  ${stringify(key)}: ${stringify(item)}`);
  const editor = h("textarea", { rows: Math.min(pairs.length + 3, 16), spellcheck: "false" });
  editor.value = `{\n${pairs.map(visibleJson).join(",\n")}\n}`;

  function edit() {
    let edited;
    try {
      edited = parse(editor.value, { unique: true });
    } catch (error) {
      throw new ApiError(null, `The params are not valid JSON: ${error.message}`);
    }
    if (isContainer(edited) && !Array.isArray(edited)) return { params: edited };
    throw new ApiError(null, "The params must be a JSON object");
  }

  const onclick = allowWith(edit);
  return [
    ui.field("The params that will run, once every policy has judged them", editor),
    h("button.allow", { type: "button", onclick }, "Allow with this edit"),
  ];
}

/** A grant can be given only in the form whose meaning the server has put into words. */
function grantForm({ id, params }, allowWith) {
  const calls = h("input", { type: "number", min: 1, placeholder: "any number" });
  const span = ui.select("span", "3600", Object.entries(SPANS));
  const boxes = Object.keys(params).map((key) => [key, h("input", { type: "checkbox", checked: true })]);
  const covers = h("div", { role: "status" });
  let [described, latest] = [null, null];

  async function describe() {
    const same = boxes.filter(([, box]) => box.checked).map(([key]) => key);
    const remember = (latest = {
      calls: calls.value ? Number(calls.value) : null,
      seconds: Number(span.value),
      same: same.length === boxes.length ? null : same,
    });
    give.disabled = true;
    const words = await post(`approvals/${id}/covers`, { remember }).catch((error) => error);
    if (remember !== latest) return;
    described = words.covers && remember;
    fill(covers, described ? h("p.notice.wary", words.covers) : ui.problem(words));
    give.disabled = !described;
  }

  const onclick = allowWith(() => ({ remember: described }));
  const give = h("button.allow", { type: "button", onclick }, "Allow and remember");
  describe();
  return h(
    "div.grant",
    { oninput: describe },
    h("div.filters", ui.field("Further calls", calls), ui.field("For", span)),
    boxes.length > 0 &&
      h(
        "fieldset",
        h("legend", "Params that must stay the same"),
        boxes.map(([key, box]) => h("label", box, ui.code(key))),
      ),
    covers,
    give,
  );
}
