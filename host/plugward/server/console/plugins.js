// The loaded plugins, their health, and the reload.

import { get, post, search } from "./api.js";
import { fill, h } from "./dom.js";
import { lines } from "./text.js";
import * as ui from "./widgets.js";

export async function pluginsView() {
  const output = h("div", { role: "status" });
  const content = fill(h("div"), overview(await get("plugins")));
  const onclick = ({ currentTarget }) =>
    ui.attempt(currentTarget, output, async () => {
      const reloaded = await post("reload");
      fill(content, overview(reloaded));
      fill(
        output,
        h("p.notice.good", "The plugins were reloaded."),
        warning("These no longer guard", reloaded.removed_guards),
        warning("These changes need a restart", reloaded.needs_restart),
      );
    });
  const reload = h("button", { type: "button", onclick }, "Reload plugins");
  return [
    ui.heading("Plugins", "As loaded in the host that serves this page.", reload),
    output,
    content,
  ];
}

const warning = (title, names) =>
  names.length > 0 && h("p.notice.wary", `${title}: ${names.join(", ")}.`);

function overview({ items, skipped, fingerprint, writer, workers }) {
  const strangers = workers.filter((worker) => worker.fingerprint !== fingerprint);
  const host = {
    Config: ui.code(fingerprint),
    "Queued writes": writer.queued_writes.toLocaleString(),
    Commits: writer.commits.toLocaleString(),
    Conflicts: writer.conflicts.toLocaleString(),
  };
  return [
    skipped.map((found) => diagnostic(found, `${found.plugin_id} is not loaded: `)),
    strangers.length > 0 &&
      h(
        "p.notice.wary",
        `Another config runs in ${ui.plural(strangers.length, "worker")} on this store.`,
      ),
    items.length
      ? items.map(pluginPanel)
      : ui.empty("No plugins are loaded", "Nothing guards the calls, so each one is allowed."),
    h("section.panel.host", h("h2", "This host"), ui.facts(host)),
    workers.length > 0 && ui.panel("Workers that run services", workers.map(workerLine)),
  ];
}

function pluginPanel({ plugin, health, services, diagnostics }) {
  const names = (list) => list.length > 0 && list.map((name) => [ui.code(name), " "]);
  const rows = (list, row) => list.length > 0 && list.map(row);
  const origin = [`version ${plugin.version}`, plugin.origin, plugin.trusted && "trusted"];
  return h(
    "section.panel.plugin",
    h(
      "header",
      h("h2", plugin.id),
      ui.badge(health),
      plugin.mode === "shadow" && ui.badge("shadow"),
      h("span.muted", origin.filter(Boolean).join(" · ")),
      h("a", { href: `#/decisions${search({ plugin_id: plugin.id })}` }, "Decisions"),
    ),
    diagnostics.map((found) => diagnostic(found)),
    ui.facts({
      Guards: rows(plugin.guards, ({ id, kind, description, tools }) =>
        described(id, description, `${kind} on ${tools?.join(", ") ?? "every tool"}`),
      ),
      State: rows(plugin.extensions, ({ namespace, description, slot_key }) =>
        described(namespace, description, slot_key && `slot ${slot_key}`),
      ),
      Services: rows(services, serviceLine),
      Tools: names(plugin.tools),
      Actions: names(plugin.actions),
      Commands: names(plugin.commands),
      Grants: names(plugin.grants),
    }),
  );
}

const described = (name, description, aside) =>
  h("p.described", h("code.chip", name), h("span", description), aside && h("span.muted", aside));

const diagnostic = ({ code, message }, lead) =>
  h("p.notice.wary", h("span", lead, lines(message)), ui.code(code));

const serviceLine = ({ id, state, restarts, last_error }) =>
  h(
    "p.described",
    h("code.chip", id),
    ui.badge(state),
    restarts > 0 && h("span", ui.plural(restarts, "restart")),
    last_error && h("span.muted", last_error),
  );

const workerLine = ({ machine, pid, fingerprint, seen_at }) =>
  described(`${machine}:${pid}`, ["seen ", ui.moment(seen_at)], `config ${fingerprint}`);
