// The loaded plugins, the workers, and the reloads.

import { getter, post, search } from "./api.js";
import { fill, h } from "./dom.js";
import { statedName } from "./identity.js";
import { showFresh } from "./live.js";
import * as ui from "./widgets.js";
import * as fleet from "./workers.js";

const { described, diagnostic, names } = fleet;

export async function pluginsView({ identity, signal }) {
  const [output, content, jobs] = [h("div", { role: "status" }), h("div"), h("div")];
  const [getPlugins, getJobs] = [getter(), getter()];
  const show = (status) => fill(content, overview(status));
  await Promise.all([
    showFresh(() => getPlugins("plugins"), show, { signal, pause: 2000 }),
    showFresh(
      () => getJobs("jobs/summary"),
      (status) => fill(jobs, fleet.jobsPanel(status)),
      { signal, pause: 2000, thrift: 8, slow: true },
    ),
  ]);

  async function reloadHere() {
    const reloaded = await post("reload" + search({ by: statedName(identity) }));
    show(reloaded);
    fill(output, h("p.notice.good", "The plugins were reloaded."), warnings(reloaded));
  }

  async function reloadAll() {
    const { items } = await post("reload/all", { by: statedName(identity) });
    const notice = ({ worker, status, error }) =>
      h(
        status === "reloaded" ? "p.notice.good" : "p.notice.bad",
        `${fleet.workerName(worker)}: ${status.replace("_", " ")}${error ? `: ${error}` : ""}`,
      );
    fill(output, items.map((result) => [notice(result), warnings(result)]));
  }

  const button = (label, work) =>
    h("button", { type: "button", onclick: (e) => ui.attempt(e.currentTarget, output, work) }, label);
  const controls = h(
    "div.controls",
    h("a", { href: "#/audit" }, "Audit"),
    button("Reload plugins", reloadHere),
    button("Reload all workers", reloadAll),
  );
  const about = "As loaded in the host that serves this page, and then each worker on the store.";
  return [ui.heading("Plugins", about, controls), output, content, jobs];
}

const warnings = ({ removed_guards, needs_restart }) => [
  warning("These no longer guard", removed_guards),
  warning("These changes need a restart", needs_restart),
];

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
    h("div.subheading", h("h2", ui.plural(workers.length, "worker"))),
    workers.map((worker) => fleet.workerPanel(worker, fingerprint)),
  ];
}

function pluginPanel({ plugin, health, services, diagnostics }) {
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
      Services: rows(services, (service) => fleet.serviceLine(service)),
      Jobs: names(plugin.jobs),
      Tools: names(plugin.tools),
      Actions: names(plugin.actions),
      Commands: names(plugin.commands),
      Grants: names(plugin.grants),
    }),
  );
}
