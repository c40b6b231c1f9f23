// Small pieces that several views share.

import { search } from "./api.js";
import { fill, h } from "./dom.js";
import { stringify } from "./json.js";
import { lines } from "./text.js";

const TONES = {
  good: ["allow", "granted", "used", "ok", "running"],
  bad: ["deny", "refused", "fault", "error"],
  wary: ["pending", "ask", "degraded", "restarting"],
  accent: ["rewrite", "replace", "shadow"],
};

export const toneOf = (word) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";

export const badge = (word, label = word) => h(`span.badge.${toneOf(word)}`, label);

export const heading = (title, about, ...controls) =>
  h("div.heading", h("div", h("h1", title), about && h("p.muted", about)), controls);

export const back = (href, label) => h("a.back", { href }, `← ${label}`);

export const panel = (title, ...content) => h("section.panel", h("h2", title), content);

export const empty = (title, hint) => h("div.empty", h("strong", title), h("p.muted", hint));

export const field = (label, control) => h("label.field", h("span", label), control);

export const problem = (error) =>
  h("p.notice.bad", { role: "alert" }, lines(error.message), error.code && h("code", error.code));

/** A list of names and values. One without a value is left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export const code = (text) => text && h("code", text);

export const sessionHref = (key) => `#/session${search({ key })}`;

export const sessionLink = (key) => key && h("a", { href: sessionHref(key) }, code(key));

export const decisionLink = (id) => id && h("a", { href: `#/decisions/${id}` }, code(id));

export const guardName = (pluginId, id) => pluginId && `${pluginId} / ${id}`;

/** For a row of a list only. Whatever is judged or approved is shown with `jsonView`. */
export function preview(value, length = 160) {
  const text = stringify(value);
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

export const attrs = (all) => Object.keys(all ?? {}).length > 0 && code(stringify(all));

export const plural = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const fullTime = (iso) =>
  new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

/** "3 min ago" or "in 14 min". `keepTime` moves it on. */
export const moment = (iso) => h("time", { datetime: iso, title: fullTime(iso) }, fromNow(iso));

export function keepTime() {
  for (const element of document.querySelectorAll("time")) {
    const text = fromNow(element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
}

function fromNow(iso) {
  const seconds = (new Date(iso) - Date.now()) / 1000;
  const units = [
    [86_400, "d"],
    [3600, "h"],
    [60, "min"],
    [1, "s"],
  ];
  const [size, unit] = units.find(([size]) => Math.abs(seconds) >= size) ?? [];
  if (!unit) return "now";
  const amount = `${Math.floor(Math.abs(seconds) / size)} ${unit}`;
  return seconds > 0 ? `in ${amount}` : `${amount} ago`;
}

/** Run `work` for a control, once at a time, and show its error in `output`. */
export async function attempt(control, output, work) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  fill(output);
  try {
    await work();
  } catch (error) {
    fill(output, problem(error));
  } finally {
    control.ariaBusy = "false";
  }
}

/** A list that grows by pages. `fetchPage(cursor)` gives the API's page, and `row` an item's link. */
export function pagedList(fetchPage, row, whenEmpty) {
  const rows = h("div.rows");
  const trouble = h("div");
  const more = h("button.more", { type: "button", onclick: () => attempt(more, trouble, extend) });
  let next = null;

  function append(page) {
    const added = page.items.map(row);
    rows.append(...added);
    next = page.next;
    more.hidden = !next;
    return added;
  }

  async function extend() {
    append(await fetchPage(next))[0]?.focus();
  }

  function reset(page) {
    fill(rows, !page.items.length && whenEmpty);
    append(page);
  }

  return { element: h("div", rows, trouble, fill(more, "Show more")), rows, reset };
}

/** A form whose fields are the query of the view at `path`, so that a filter can be linked to. */
export function filterForm(path, ...fields) {
  function apply(event) {
    event.preventDefault();
    location.hash = path + search(Object.fromEntries(new FormData(form)));
  }
  const onchange = (event) => event.target.matches("select, [type=checkbox]") && apply(event);
  const submit = h("button", { name: "apply" }, "Filter");
  const form = h("form.filters", { role: "search", onsubmit: apply, onchange }, fields, submit);
  return form;
}

export const textInput = (name, value, placeholder) =>
  h("input", { name, value, placeholder, autocomplete: "off", autocapitalize: "off" });

export const select = (name, chosen, labels) =>
  h(
    "select",
    { name },
    labels.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
