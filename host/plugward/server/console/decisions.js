// The timeline of decisions.

import { get, getter, repeat } from "./api.js";
import { RANGES, chart } from "./chart.js";
import { fill, h } from "./dom.js";
import * as ui from "./widgets.js";

const FILTERS = ["outcome", "tool", "session_key", "plugin_id", "principal", "attr"];
const PAGE = 50;
const MOST_ROWS = 1000;

export async function decisionsView({ query, signal }) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
  if (filters.outcome === "fault") Object.assign(filters, { outcome: null, fault: true });
  const range = Object.hasOwn(RANGES, query.range) ? RANGES[query.range] : RANGES[""];
  const fetchPage = (cursor) => get("decisions", { ...filters, limit: PAGE, cursor });
  const none = FILTERS.some((name) => query[name])
    ? ui.empty("No decision matches", "Loosen the filters. A tool can be a pattern, such as pay*.")
    : ui.empty("No decisions yet", "Each check of a tool call is recorded here.");
  const list = ui.pagedList(fetchPage, decisionRow, none);
  const figure = h("figure.panel.chart");
  const getLatest = getter();
  let shown = { latest: null, position: 0, bucket: 0 };

  // A filter may have to search far back, so it runs again only when something was decided.
  async function refresh() {
    const latest = await getLatest("decisions", { limit: 1 });
    const bucket = Math.floor(Date.now() / 1000 / range.step);
    if (latest === shown.latest && bucket === shown.bucket) return;
    const [page, outcomes] = await Promise.all([
      fetchPage(),
      get("outcomes", { ...filters, step: range.step, buckets: range.buckets }),
    ]);
    const fresh = page.items.filter(({ position }) => position > shown.position);
    const overfull = fresh.length && list.rows.children.length > MOST_ROWS;
    if (fresh.length === page.items.length || overfull) list.reset(page);
    else list.rows.prepend(...fresh.map(decisionRow));
    fill(figure, chart(outcomes, range));
    shown = { latest, position: page.items[0]?.position ?? 0, bucket };
  }

  await refresh();
  // Counting shares a process with the gate, so it is thrifty. The inbox reports any outage.
  repeat(() => document.hidden || refresh().catch(() => {}), { pause: 2000, thrift: 8, signal });
  const about = "Every check, newest first. Open one to see why.";
  return [ui.heading("Decisions", about), filterForm(query), figure, list.element];
}

function filterForm(query) {
  const outcomes = [
    ["", "Any"],
    ["allow", "Allowed"],
    ["deny", "Denied"],
    ["pending", "Pending"],
    ["fault", "Faults"],
  ];
  const ranges = Object.entries(RANGES).map(([value, { label }]) => [value, label]);
  return ui.filterForm(
    "/decisions",
    ui.field("Outcome", ui.select("outcome", query.outcome, outcomes)),
    ui.field("Tool", ui.textInput("tool", query.tool, "name or pattern")),
    ui.field("Session", ui.textInput("session_key", query.session_key)),
    ui.field("Plugin", ui.textInput("plugin_id", query.plugin_id)),
    ui.field("Principal", ui.textInput("principal", query.principal)),
    ui.field("Attribute", ui.textInput("attr", query.attr, "name=value")),
    ui.field("Chart", ui.select("range", query.range, ranges)),
  );
}

export function decisionRow(record) {
  const answered = record.approval_status && record.approval_status !== "pending";
  const why = answered
    ? `it waited, and its approval is now ${record.approval_status}`
    : (record.reason ?? (record.approver && `approved by ${record.approver}`));
  return h(
    "a.row.decision",
    { href: `#/decisions/${record.id}` },
    ui.badge(record.fault ? "fault" : record.outcome),
    h(
      "span.stack",
      h("span.line", h("b", record.tool), " ", h("code.muted", ui.preview(record.params))),
      why && h("span.line.muted", why),
    ),
    h("code.line.muted.where", record.session_key),
    h("span.muted.when", ui.moment(record.at)),
  );
}
