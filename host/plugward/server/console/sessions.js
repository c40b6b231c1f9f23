// Sessions, and one session with its slots, its state and its actions.

import { actionForm } from "./actions.js";
import { get, search } from "./api.js";
import { decisionRow } from "./decisions.js";
import { fill, h } from "./dom.js";
import { jsonView } from "./text.js";
import * as ui from "./widgets.js";

export async function sessionsView({ query }) {
  const fetchPage = (cursor) => get("sessions", { prefix: query.prefix, limit: 50, cursor });
  const none = query.prefix
    ? ui.empty("No session matches", "The filter is the start of a key, in the same case.")
    : ui.empty("No sessions yet", "A session begins with its first call.");
  const list = ui.pagedList(fetchPage, sessionRow, none);
  list.reset(await fetchPage());
  return [
    ui.heading("Sessions", "Each with the slots that its plugins publish."),
    ui.filterForm("/sessions", ui.field("Key starts with", ui.textInput("prefix", query.prefix))),
    list.element,
  ];
}

function sessionRow(entry) {
  const slot = (name) =>
    h("span.line", h("span.muted", name), " ", h("code", ui.preview(entry.slots[name])));
  return h(
    "a.row.session",
    { href: ui.sessionHref(entry.key) },
    h("b", entry.key), // never cut: keys mostly differ at their end
    h("span.stack", Object.keys(entry.slots).sort().map(slot)),
    h("span.muted.when", ui.moment(entry.updated_at)),
  );
}

export async function sessionView({ query: { key }, identity }) {
  const [entry, actions] = await Promise.all([get("session", { key }), get("actions")]);
  const [state, about, recent] = [h("div"), h("div"), h("div.rows")];
  const show = (current) => {
    fill(state, statePanels(current));
    fill(about, ui.panel("Session", sessionFacts(current)));
  };
  const refresh = async () => show(await get("session", { key }));
  const forms = actions.items.map((action) => actionForm(action, key, identity, refresh));
  show(entry);
  // Not awaited: for a quiet session, this searches far back.
  get("decisions", { session_key: key, limit: 5 }).then(
    ({ items }) => fill(recent, items.length ? items.map(decisionRow) : ui.empty("No decisions")),
    (error) => fill(recent, ui.problem(error)),
  );
  return [
    ui.back("#/sessions", "Sessions"),
    ui.heading(h("code", key)),
    h(
      "div.columns",
      state,
      h(
        "div",
        about,
        ui.panel("Actions", forms.length ? forms : h("p.muted", "No plugin offers one.")),
      ),
    ),
    h(
      "div.subheading",
      h("h2", "Latest decisions"),
      h("a", { href: `#/decisions${search({ session_key: key })}` }, "See all"),
    ),
    recent,
  ];
}

function statePanels({ slots, extensions, fields }) {
  const named = (pairs) => pairs.map(([name, value]) => [h("h3", ui.code(name)), jsonView(value)]);
  const state = Object.entries(extensions).flatMap(([plugin, namespaces]) =>
    Object.entries(namespaces).map(([namespace, value]) => [`${plugin} / ${namespace}`, value]),
  );
  const [published, own] = [Object.entries(slots), Object.entries(fields)];
  return [
    ui.panel("Slots", published.length ? named(published) : h("p.muted", "None is set.")),
    ui.panel("Plugin state", state.length ? named(state) : h("p.muted", "None is stored.")),
    own.length > 0 && ui.panel("Fields", named(own)),
  ];
}

const sessionFacts = (entry) =>
  ui.facts({
    Id: ui.code(entry.session_id),
    Kind: entry.kind,
    Parent: ui.sessionLink(entry.parent),
    Updated: ui.moment(entry.updated_at),
  });
