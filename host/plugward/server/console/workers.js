// The workers on the store, with their services and jobs.

import { h } from "./dom.js";
import { lines } from "./text.js";
import * as ui from "./widgets.js";

export const described = (name, description, aside) =>
  h("p.described", h("code.chip", name), h("span", description), aside && h("span.muted", aside));

export const diagnostic = ({ code, message }, lead) =>
  h("p.notice.wary", h("span", lead, lines(message)), ui.code(code));

export const names = (list) => list.length > 0 && list.map((name, at) => [at > 0 && ", ", ui.code(name)]);

export const serviceLine = (service, name = service.id) =>
  h(
    "p.described",
    h("code.chip", name),
    ui.badge(service.state),
    service.recovered && ui.badge("recovered"),
    service.restarts > 0 && h("span", ui.plural(service.restarts, "restart")),
    service.last_error &&
      h(
        "span.muted",
        "last crashed ",
        service.last_error_at && ui.clock(service.last_error_at),
        `: ${service.last_message ?? service.last_error}`,
      ),
  );

export const workerName = ({ machine, pid }) => `${machine}:${pid}`;

export function workerPanel(worker, ownFingerprint) {
  const services = worker.services.map((each) => serviceLine(each, `${each.plugin_id}/${each.id}`));
  return h(
    "section.panel.worker",
    h(
      "header",
      h("h2", workerName(worker)),
      worker.fingerprint !== ownFingerprint && ui.badge("degraded", "another config"),
      h("span.muted", "seen ", ui.moment(worker.seen_at)),
    ),
    worker.answer?.error && diagnostic({ message: worker.answer.error }, "Its last reload failed: "),
    worker.diagnostics.map((found) => diagnostic(found, `${found.plugin_id}: `)),
    ui.facts({
      Config: [ui.code(worker.fingerprint), " ", h("span.muted", worker.config)],
      Plugins: names(worker.plugins) || "none",
      Services: services.length > 0 && services,
      Jobs: names(worker.jobs),
    }),
  );
}

export function jobsPanel({ queues, failing }) {
  const queue = ([name, { length, dropped }]) =>
    described(name, `${length.toLocaleString()} queued`, dropped > 0 && `${dropped} dropped`);
  const failure = (job) =>
    h(
      "p.described",
      h("code.chip", job.queue),
      ui.badge(job.status === "failed" ? "error" : "restarting", job.status),
      h("span", ui.plural(job.attempts, "attempt")),
      h("span.muted", job.error),
    );
  const rows = [...Object.entries(queues).map(queue), ...failing.map(failure)];
  return rows.length > 0 && ui.panel("Jobs", h("div", rows));
}
