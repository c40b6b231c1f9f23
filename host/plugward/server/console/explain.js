// One decision: what was asked, what each hook and policy said, and what came of it.

import { ENDINGS as ANSWERS, afterEdit } from "./answers.js";
import { getter } from "./api.js";
import { fill, h } from "./dom.js";
import { stringify } from "./json.js";
import { keepFresh } from "./live.js";
import { jsonView, lines } from "./text.js";
import * as ui from "./widgets.js";

const KINDS = { hook: "hook", policy: "policy", after: "after-hook" };
const ENDINGS = {
  ok: "The tool ran.",
  error: "The tool failed.",
  not_run: "The tool did not run.",
  cancelled: "The call was cancelled. The tool may have had its effect.",
};

export async function explainView({ id, signal }) {
  const [content, getRecord, getApproval] = [h("div"), getter(), getter()];
  let shown = [];
  async function refresh() {
    const record = await getRecord(`decisions/${id}`);
    const approval =
      record.approval_id && (await getApproval(`approvals/${record.approval_id}`).catch(() => null));
    if (record !== shown[0] || approval !== shown[1]) fill(content, explained(record, approval));
    shown = [record, approval];
  }
  await refresh();
  keepFresh(refresh, { signal, pause: 2000 });
  return content;
}

function explained(record, approval) {
  const steps = record.steps ?? [];
  const chain = steps.length
    ? stepList(steps, record.outcome === "allow")
    : h("p.muted", "No hook or policy ran.");
  return [
    ui.back("#/decisions", "Decisions"),
    ui.heading(h("code", record.tool), ui.fullTime(record.at)),
    verdict(record, approval),
    record.dropped && h("p.notice.wary", `Effects were dropped: ${record.dropped}.`),
    h(
      "div.columns",
      h("div", ui.panel("Hooks and policies", chain), params(record), outcome(record)),
      h("div", ui.panel("Call", call(record)), approval && approvalPanel(approval)),
    ),
  ];
}

function verdict(record, approval) {
  const guard = ui.guardName(record.plugin_id, record.policy_id);
  const ending = record.outcome === "pending" && ANSWERS[record.approval_status];
  const title = {
    allow: record.approver ? `Allowed, with the approval of ${record.approver}` : "Allowed",
    pending: ending ? `Held for approval, and then ${ending}` : "Held for approval",
    deny: record.fault ? "Denied, because something failed" : "Denied",
  }[record.outcome];
  const by = record.code === "denied" && guard && ` by ${guard}`;
  return h(
    `div.verdict.${ending ? "plain" : ui.toneOf(record.outcome)}`,
    h("strong", title, by, ending && afterEdit(approval?.edited_by)),
    record.reason && !ending && h("p", record.reason),
  );
}

function stepList(steps, committed) {
  return h(
    "ol.steps",
    steps.map((step) =>
      h(
        "li",
        ui.badge(step.verdict ?? "none", step.verdict ?? "pass"),
        h(
          "div",
          h(
            "p",
            ui.code(ui.guardName(step.plugin_id, step.id)),
            " ",
            step.shadow && ui.badge("shadow"),
          ),
          h(
            "p.muted.small",
            `${KINDS[step.kind]} · version ${step.plugin_version} · ${duration(step.micros ?? 0)}`,
          ),
          step.reason && h("p", step.reason),
          step.effects?.map((change) => effect(change, committed && !step.shadow)),
          step.traceback &&
            h("details", h("summary", "Traceback"), h("pre.json", lines(step.traceback))),
        ),
      ),
    ),
  );
}

function effect({ namespace, key, value, unset }, committed) {
  const verb = committed ? (unset ? "removed" : "set") : `proposed to ${unset ? "remove" : "set"}`;
  const target = ui.code(key ? `${namespace}[${stringify(key)}]` : namespace);
  return h("p.effect.small", `${verb} `, target, !unset && [" to ", ui.code(stringify(value))]);
}

const duration = (micros) => (micros < 1000 ? `${micros} µs` : `${(micros / 1000).toFixed(1)} ms`);

function params(record) {
  const notes = [
    record.redacted && "Secrets were taken out of this record.",
    record.cut && "The params were too large to keep whole.",
  ].filter(Boolean);
  return ui.panel(
    "Params",
    jsonView(record.params),
    record.original_params && [
      h("h3", record.editor ? `Before ${record.editor} edited them` : "Before a hook rewrote them"),
      jsonView(record.original_params),
    ],
    notes.length > 0 && h("p.muted.small", notes.join(" ")),
  );
}

function outcome({ outcome, report }) {
  if (outcome !== "allow") return null;
  if (!report) return ui.panel("Outcome", h("p.muted", "Not reported. The tool may have run."));
  return ui.panel(
    "Outcome",
    h("p", ENDINGS[report.status], " ", h("span.muted", "Reported ", ui.moment(report.at), ".")),
    report.error && h("pre.json", lines(report.error)),
    report.withheld && h("p.notice.wary", "Its result was withheld, because an after-hook failed."),
    report.dropped && h("p.notice.wary", `Effects were dropped: ${report.dropped}.`),
    report.steps && stepList(report.steps, !report.dropped),
  );
}

const call = (record) =>
  ui.facts({
    Session: ui.sessionLink(record.session_key),
    Parent: ui.sessionLink(record.parent),
    Principal: record.principal,
    Attributes: ui.attrs(record.attrs),
    Kind: record.kind === "model" && "a call to a model",
    "Call id": ui.code(record.call_id),
    Code: ui.code(record.code),
    Decision: ui.code(record.id),
    Config: ui.code(record.fingerprint),
    State: record.edited && `was also written outside a check, by ${record.edited}`,
  });

const approvalPanel = (approval) =>
  ui.panel(
    "Approval",
    ui.facts({
      Status: ui.badge(approval.status),
      By: approval.by,
      Note: approval.reason,
      Answered: approval.resolved_at && ui.moment(approval.resolved_at),
      "Opened by": ui.decisionLink(approval.decision_id),
      "Used by": ui.decisionLink(approval.used_by),
    }),
    approval.status === "pending" && h("a", { href: `#/approvals/${approval.id}` }, "Answer it in the inbox"),
  );
