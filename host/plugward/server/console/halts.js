// Stopping calls on every worker, and letting them go on.

import { ApiError, post } from "./api.js";
import { fill, h } from "./dom.js";
import { nameField, statedName } from "./identity.js";
import { rowsIn } from "./lists.js";
import * as ui from "./widgets.js";

export function scopeOf({ tools, principal, attrs, marks }) {
  const named = [principal, ...Object.entries(attrs).map((pair) => pair.join("="))].filter(Boolean);
  const callers = named.join(", ") || (marks.length ? "an erased subject" : "");
  return (tools.join(", ") || "every call") + (callers && ` by ${callers}`);
}

export function haltsView({ inbox, identity, signal }) {
  const [trouble, rows] = [h("div"), h("div.rows")];
  const send = (control, path, body) =>
    ui.attempt(control, trouble, async () => {
      await post(path, { ...body(), by: statedName(identity) });
      if (control === form) form.reset();
      await inbox.refresh().catch(() => {}); // it is done, even if we cannot see that yet
    });

  function row(halt) {
    const onclick = ui.deliberate((e) => send(e.currentTarget, "resume", () => ({ id: halt.id })));
    const about = h("span.muted", `by ${halt.by}, `, ui.moment(halt.at), `: ${halt.reason}`);
    const resume = h("button", { type: "button", onclick }, "Resume");
    return h("div.row.standing", h("span.stack", h("b", scopeOf(halt)), about), resume);
  }

  function order() {
    const given = (name) => form.elements[name].value.trim();
    const [, name, value] = given("attr").match(/^([^=]+)=(.*)$/) ?? [];
    if (given("attr") && !name) throw new ApiError(null, "Write the attribute as name=value");
    return {
      reason: given("reason"),
      tools: given("tools").split(/[\s,]+/).filter(Boolean),
      principal: given("principal") || null,
      attrs: name ? { [name.trim()]: value.trim() } : {},
    };
  }

  const onsubmit = (event) => (event.preventDefault(), send(form, "halt", order));
  const form = h(
    "form.panel",
    { onsubmit },
    ui.field("Reason, which the agents are told", h("input", { name: "reason", required: true })),
    h(
      "div.filters",
      ui.field("Only these tools", ui.textInput("tools", "", "all, or patterns such as pay*")),
      ui.field("Only this principal", ui.textInput("principal", "", "everyone")),
      ui.field("Only this attribute", ui.textInput("attr", "", "name=value")),
    ),
    h("button.stop", "Halt now"),
  );
  const show = rowsIn(rows, row, ui.empty("Nothing is halted"));
  inbox.addEventListener("halts", () => show(inbox.halts), { signal });
  show(inbox.halts);
  const about = "Deny calls on every worker, from their next check. Running tools go on.";
  return [ui.heading("Halt", about, nameField(identity)), form, trouble, fill(h("div"), rows)];
}
