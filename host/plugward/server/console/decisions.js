// The decisions, with their filters and their chart.

import { get, getter } from "./api.js";
import { RANGES, chart, rangeBetween } from "./chart.js";
import { fill, h } from "./dom.js";
import { recall } from "./lists.js";
import { keepFresh } from "./live.js";
import { timeline } from "./timeline.js";
import * as ui from "./widgets.js";

const FILTERS = ["outcome", "tool", "session_key", "plugin_id", "principal", "call_id", "attr"];

export async function decisionsView({ query, signal, inbox }) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]?.trim()]));
  if (filters.outcome === "fault") Object.assign(filters, { outcome: null, fault: true });
  const [since, until] = [query.since, query.until].map((text) => text && new Date(text));
  const chosen = Object.hasOwn(RANGES, query.range) ? RANGES[query.range] : RANGES[""];
  const range = since || until ? rangeBetween(since, until, chosen) : chosen;
  Object.assign(filters, { since: since?.toISOString(), until: until?.toISOString() });
  const none = Object.values(filters).some(Boolean)
    ? ui.empty("No decision matches", "Loosen the filters. A tool can be a pattern, such as pay*.")
    : ui.empty("No decisions yet", "Each check of a tool call is recorded here.");
  // The chart comes later than the list. Its last drawing keeps the list in place meanwhile.
  const kept = recall({ items: [], figure: h("figure.panel.chart") });
  const list = timeline(filters, none, inbox, kept);
  const { figure } = kept;

  // A filter may have to search far back, so it runs again only when something has happened.
  function onNews(work) {
    const getLatest = getter();
    let seen = [];
    return async () => {
      const bucket = Math.floor(Date.now() / 1000 / range.step);
      const news = [await getLatest("decisions", { limit: 1 }), inbox.items, bucket];
      if (news.some((each, at) => each !== seen[at])) seen = (await work()) ? [] : news;
    };
  }

  const refresh = onNews(list.refresh);
  const count = onNews(async () => {
    const { step, buckets } = range;
    fill(figure, chart(await get("outcomes", { ...filters, step, buckets }), range));
  });
  await refresh();
  count().catch(() => {}); // the list need not wait for it
  keepFresh(refresh, { signal, slow: true });
  keepFresh(count, { signal, slow: true, pause: 2000, thrift: 8 });
  const about = "Every check, newest first. Open one to see why.";
  return [ui.heading("Decisions", about), filterForm(query), figure, list.element];
}

function filterForm(query) {
  const outcomes = [
    ["", "Any"],
    ["allow", "Allowed"],
    ["deny", "Denied"],
    ["pending", "Held"],
    ["fault", "Faults"],
  ];
  const ranges = Object.entries(RANGES).map(([value, { label }]) => [value, label]);
  const time = (name) => h("input", { type: "datetime-local", name, value: query[name] });
  return ui.filterForm(
    "/decisions",
    ui.field("Outcome", ui.select("outcome", query.outcome, outcomes)),
    ui.field("Tool", ui.textInput("tool", query.tool, "name or pattern")),
    ui.field("Session", ui.textInput("session_key", query.session_key)),
    ui.field("Principal", ui.textInput("principal", query.principal)),
    ui.field("Call id", ui.textInput("call_id", query.call_id)),
    ui.field("Plugin", ui.textInput("plugin_id", query.plugin_id)),
    ui.field("Attribute", ui.textInput("attr", query.attr, "name=value")),
    ui.field("From", time("since")),
    ui.field("Until", time("until")),
    ui.field("Chart", ui.select("range", query.range, ranges)),
  );
}
