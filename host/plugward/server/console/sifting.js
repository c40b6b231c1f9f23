// Searching, filtering and grouping the waiting calls.

import { stringify } from "./json.js";
import * as ui from "./widgets.js";

const askers = ({ asks }) => asks.map((ask) => ui.guardName(ask.plugin_id, ask.policy_id));

const GROUPS = new Map([
  ["tool", ({ tool }) => tool],
  ["session", ({ session_key }) => session_key],
  ["principal", ({ principal }) => principal ?? "no principal"],
  ["policy", (approval) => askers(approval).join(", ")],
]);

function textOf(approval) {
  const { id, tool, session_key, principal, call_id, attrs, params, asks } = approval;
  const words = [id, tool, session_key, principal, call_id, stringify(attrs), stringify(params)];
  return [...words, ...asks.map((ask) => ask.title)].join("\n").toLowerCase();
}

/** The calls that match, by the name of their group, which is `""` without grouping. */
export function sift(approvals, { search = "", tool, policy, group }) {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const groups = new Map();
  for (const approval of approvals) {
    if ((tool && approval.tool !== tool) || (policy && !askers(approval).includes(policy))) continue;
    const text = words.length && textOf(approval);
    if (!words.every((word) => text.includes(word))) continue;
    const name = GROUPS.get(group)?.(approval) ?? "";
    groups.has(name) ? groups.get(name).push(approval) : groups.set(name, [approval]);
  }
  return groups;
}

/** Returns the form, and a function that offers the tools and policies of the calls that wait. */
export function siftingForm(query) {
  const [tool, policy] = ["tool", "policy"].map((name) => ui.select(name, "", [["", "Any"]]));
  const groups = [["", "Nothing"], ...[...GROUPS.keys()].map((name) => [name, `By ${name}`])];

  function offer(approvals) {
    ui.offerMore(tool, [query.tool, ...approvals.map((approval) => approval.tool)]);
    ui.offerMore(policy, [query.policy, ...approvals.flatMap(askers)]);
  }

  offer([]);
  [tool.value, policy.value] = [query.tool ?? "", query.policy ?? ""];
  const form = ui.filterForm(
    "/approvals",
    ui.field("Search", ui.textInput("search", query.search, "any text of the call")),
    ui.field("Tool", tool),
    ui.field("Asked by", policy),
    ui.field("Group", ui.select("group", query.group, groups)),
  );
  return [form, offer];
}
