// Sessions, and one session with its slots, its state, its family and its actions.

import { actionForm } from "./actions.js";
import { get, getter, search } from "./api.js";
import { fill, h } from "./dom.js";
import { isContainer, stringify } from "./json.js";
import { growingList, recall, rowsIn } from "./lists.js";
import { keepFresh, showFresh } from "./live.js";
import { jsonView } from "./text.js";
import { decisionRow } from "./timeline.js";
import * as ui from "./widgets.js";

export async function sessionsView({ query, signal }) {
  const filters = { prefix: query.prefix, search: query.search, slot: query.slot };
  const isFiltered = Object.values(filters).some(Boolean);
  const none = isFiltered
    ? ui.empty("No session matches", "The search takes any part of a key.")
    : ui.empty("No sessions yet", "A session begins with its first call.");
  const fetchPage = (cursor, limit) => get("sessions", { ...filters, cursor, limit });
  const list = growingList(fetchPage, sessionRow, none, recall({ size: 50 }));
  const [{ items, workers }] = await Promise.all([get("plugins"), list.refresh()]);
  keepFresh(list.refresh, { signal, pause: 2000, thrift: 8, slow: isFiltered });
  const slot = ui.select("slot", "", [["", "Any"]]);
  const own = items.flatMap(({ plugin }) => plugin.extensions.map((each) => each.slot_key));
  ui.offerMore(slot, [query.slot, ...own, ...workers.flatMap(({ slots }) => Object.keys(slots))]);
  slot.value = query.slot ?? "";
  const key = ui.textInput("search", query.search, "any part of it");
  return [
    ui.heading("Sessions", "Each with the slots that its plugins publish."),
    ui.filterForm("/sessions", ui.field("Key", key), ui.field("Has the slot", slot)),
    list.element,
  ];
}

/** For a slot such as a budget's, whose every entry has `used` and `limit`: those, in words. */
function usages(value) {
  const entries = isContainer(value) ? Object.entries(value) : [];
  const isUsage = (each) => isContainer(each) && "used" in each && "limit" in each;
  if (!entries.length || !entries.every(([, each]) => isUsage(each))) return null;
  const plain = (number) => String(number).replace(/\.0$/, "");
  return entries.map(([name, { used, limit }]) => [name, `${plain(used)} of ${plain(limit)} used`]);
}

function sessionRow({ key, slots, inherited, updated_at }) {
  const line = (name, value, isInherited) =>
    h(
      "span.line",
      h("span.muted", name, isInherited && " (inherited)"),
      " ",
      usages(value)?.map(([, words]) => words).join(", ") ?? h("code", ui.preview(value)),
    );
  const lines = (all, isInherited) =>
    Object.keys(all).sort().map((name) => line(name, all[name], isInherited));
  return h(
    "a.row.session",
    { href: ui.sessionHref(key) },
    h("b", key), // never cut: keys mostly differ at their end
    h("span.stack", lines(slots), inherited && lines(inherited.slots, true)),
    h("span.muted.when", ui.moment(updated_at)),
  );
}

export async function sessionView({ query: { key }, identity, signal }) {
  const [state, about, recent] = [h("div"), h("div"), h("div.rows")];
  const [getSession, getRecent] = [getter(), getter()];
  let [shown, forms] = [null, []];
  function show(entry) {
    if (entry === shown) return;
    const states = () => forms.map((form) => stringify(seenOf(form.dataset.plugin)));
    const before = states();
    fill(state, statePanels((shown = entry)));
    // A state that has only just appeared has not been seen.
    states().forEach((each, at) => each === before[at] || ui.holdBack(forms[at]));
    fill(about, ui.panel("Session", sessionFacts(entry)));
  }
  const load = () => getSession("session", { key });
  const seenOf = (id) => ({ ...shown.inherited?.extensions[id], ...shown.extensions[id] });
  const fetchChildren = (cursor, limit) => get("sessions", { parent: key, cursor, limit });
  const children = growingList(fetchChildren, sessionRow, null, { size: 10, step: 50 });
  const family = h("section", h("div.subheading", h("h2", "Children")), children.element);
  async function showChildren() {
    await children.refresh();
    family.hidden = !family.querySelector(".row");
  }
  const [actions] = await Promise.all([get("actions"), showFresh(load, show, { signal }), showChildren()]);
  keepFresh(showChildren, { signal, pause: 2000 });
  const onDone = () => load().then(show);
  forms = actions.items.map((action) => actionForm(action, { key, identity, seenOf, onDone }));
  // Not awaited: in a store without an index, this searches far back.
  const showRecent = rowsIn(recent, decisionRow, ui.empty("No decisions"));
  showFresh(
    () => getRecent("decisions", { session_key: key, limit: 5 }),
    ({ items }) => showRecent(items),
    { signal, pause: 2000, thrift: 8, slow: true },
  ).catch((error) => fill(recent, ui.problem(error)));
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
    family,
    h(
      "div.subheading",
      h("h2", "Latest decisions"),
      h("a", { href: `#/decisions${search({ session_key: key })}` }, "See all"),
    ),
    recent,
  ];
}

function statePanels({ slots, extensions, fields, inherited }) {
  const named = (pairs, view) => pairs.map(([name, value]) => [h("h3", ui.code(name)), view(value)]);
  const slotView = (value) =>
    usages(value)?.map(([name, words]) => h("p", h("b", words), " ", h("span.muted", name))) ??
    jsonView(value);
  const stateOf = (all) =>
    Object.entries(all).flatMap(([plugin, namespaces]) =>
      Object.entries(namespaces).map(([namespace, value]) => [`${plugin} / ${namespace}`, value]),
    );
  const [published, state, own] = [Object.entries(slots), stateOf(extensions), Object.entries(fields)];
  const shared = stateOf(inherited?.extensions ?? {});
  const none = (text) => h("p.muted", inherited ? "None of its own." : text);
  return [
    shared.length > 0 &&
      ui.panel(
        ["Inherited from ", ui.sessionLink(inherited.key)],
        named(Object.entries(inherited.slots), slotView),
        h("details", h("summary", "The state behind it"), named(shared, jsonView)),
      ),
    ui.panel("Slots", published.length ? named(published, slotView) : none("None is set.")),
    ui.panel("Plugin state", state.length ? named(state, jsonView) : none("None is stored.")),
    own.length > 0 && ui.panel("Fields", named(own, jsonView)),
  ];
}

const sessionFacts = (entry) =>
  ui.facts({
    Id: ui.code(entry.session_id),
    Kind: entry.kind,
    Parent: ui.sessionLink(entry.parent),
    Updated: ui.moment(entry.updated_at),
  });
