// Small pieces that several views share.

import { search } from "./api.js";
import { fill, h } from "./dom.js";
import { stringify } from "./json.js";
import { lines } from "./text.js";

const TONES = {
  good: ["allow", "granted", "used", "ok", "running", "recovered", "resume"],
  bad: ["deny", "refused", "fault", "error", "halt"],
  wary: ["pending", "ask", "degraded", "restarting"],
  accent: ["rewrite", "replace", "shadow"],
};

export const toneOf = (word) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";

export const badge = (word, label = word) => h(`span.badge.${toneOf(word)}`, label);

export const heading = (title, about, ...controls) =>
  h("div.heading", h("div", h("h1", title), about && h("p.muted", about)), controls);

/** For each list, such as `#/decisions`, its address with the filters that it had last. */
export const lastVisited = new Map();

export const back = (list, label) =>
  h("a.back", { href: lastVisited.get(list) ?? list }, `← ${label}`);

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
export const moment = (iso) => h("time.relative", { datetime: iso, title: fullTime(iso) }, fromNow(iso));

/** The time of day, with the date unless that is today's. */
export function clock(iso) {
  const date = new Date(iso);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = !isToday && date.toLocaleDateString(undefined, { month: "short", day: "numeric" });
  const time = date.toLocaleTimeString(undefined, { hourCycle: "h23", timeStyle: "medium" });
  return h("time", { datetime: iso, title: fullTime(iso) }, day ? `${day}, ${time}` : time);
}

export function keepTime() {
  for (const element of document.querySelectorAll("time.relative")) {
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
  carefully(() => fill(output));
  try {
    await work();
  } catch (error) {
    carefully(() => fill(output, problem(error)));
  } finally {
    control.ariaBusy = "false";
  }
}

// For this long after buttons have appeared or moved, a click was aimed at something else.
const SETTLING = 700;
const settling = new WeakMap();

export function holdBack(element) {
  const disable = (state) => {
    for (const button of element.querySelectorAll("button")) button.ariaDisabled = state;
  };
  disable("true");
  clearTimeout(settling.get(element));
  settling.set(
    element,
    setTimeout(() => disable("false"), SETTLING),
  );
}

/** When cards or rows move, a click that was aimed at one must not land on another. */
export function carefully(change) {
  const all = () => [...document.querySelectorAll(".cards > *, .standing")];
  const name = (element) => element.dataset.id ?? element; // a row may be built anew in its place
  const place = (element) => Math.round(element.getBoundingClientRect().y);
  const before = new Map(all().map((each) => [name(each), place(each)]));
  change();
  all().filter((each) => before.get(name(each)) !== place(each)).forEach(holdBack);
}

/** A listener that ignores a button that is held back, and the second click of a double-click. */
export const deliberate = (listener) => (event) =>
  event.currentTarget.ariaDisabled === "true" || event.detail > 1
    ? event.preventDefault()
    : listener(event);

/** A form whose fields are the query of the view at `path`, so that a filter can be linked to. */
export function filterForm(path, ...fields) {
  function apply(event) {
    event.preventDefault();
    const given = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    location.hash = path + search(Object.fromEntries(given));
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

/** Add the choices that a `select` lacks. None is taken away, as its list may be open. */
export function offerMore(element, values) {
  const known = new Set([...element.options].map(({ value }) => value));
  const fresh = [...new Set(values)].filter((value) => value && !known.has(value)).sort();
  element.append(...fresh.map((value) => h("option", { value }, value)));
}
