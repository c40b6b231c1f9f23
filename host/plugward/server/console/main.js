// The frame around the views: signing in, routing, the theme, and the state of the inbox.

import { auditView } from "./answers.js";
import { get, token } from "./api.js";
import { approvalsView } from "./approvals.js";
import { decisionsView } from "./decisions.js";
import { fill, h, say } from "./dom.js";
import { explainView } from "./explain.js";
import { haltsView, scopeOf } from "./halts.js";
import { signInView, whyRefused } from "./identity.js";
import { Inbox } from "./inbox.js";
import { forgetAll } from "./lists.js";
import { staleness } from "./live.js";
import { pluginsView } from "./plugins.js";
import { sessionView, sessionsView } from "./sessions.js";
import * as ui from "./widgets.js";

const ROUTES = [
  [/^\/decisions\/(\w+)$/, "decisions", explainView],
  [/^\/decisions$/, "decisions", decisionsView],
  [/^\/sessions$/, "sessions", sessionsView],
  [/^\/session$/, "sessions", sessionView],
  [/^\/plugins$/, "plugins", pluginsView],
  [/^\/audit$/, "plugins", auditView],
  [/^\/halt$/, "plugins", haltsView],
  [/^\/approvals\/(\w+)$/, "approvals", approvalsView],
  [/^/, "approvals", approvalsView],
];

const $ = (selector) => document.querySelector(selector);
const main = $("main");

let visit = null; // while signed in: { identity, inbox, lost, ending }
let view = new AbortController();
let shownPath = null;
let shownHash = null;
const places = new Map(); // how far each address was scrolled

async function start() {
  const linked = location.hash.match(/^#token=([!-~]+)$/);
  if (linked) {
    token.set(linked[1]);
    history.replaceState(null, "", "#/approvals"); // out of the address bar
  }
  end();
  const [inbox, ending] = [new Inbox(), new AbortController()];
  const { signal } = ending;
  inbox.addEventListener("change", () => showCount(inbox), { signal });
  inbox.addEventListener("halts", () => ui.carefully(() => showHalts(inbox.halts)), { signal });
  try {
    const identity = await get("identity");
    await inbox.watch(signal);
    visit = { identity, inbox, lost: h("div.lost"), ending }; // its notices outlive a view
  } catch (error) {
    if (error.code === "unauthorized") return signOut(token.get() && whyRefused());
    if (error.code === "forbidden") return signOut(error.message);
    return fill(main, ui.problem(error), h("button", { onclick: start }, "Try again"));
  }
  showCount(inbox);
  showLink();
  $("#halt").hidden = visit.identity.role !== "operator";
  $("nav").hidden = false;
  $("#sign-out").hidden = !token.get();
  route();
}

function end() {
  view.abort();
  visit?.ending.abort();
  visit = null;
  for (const part of ["nav", "#link", "#sign-out", "#outage", "#halt", "#halted"]) {
    $(part).hidden = true;
  }
  forgetAll();
  document.title = "Plugward";
}

function signOut(why) {
  end();
  token.forget();
  fill(main, signInView(start, why));
  $("main input").focus();
}

async function route() {
  if (location.hash.startsWith("#token=")) return start();
  if (!visit) return;
  const [, path, search] = location.hash.match(/^#?([^?]*)(.*)$/);
  const [pattern, tab, build] = ROUTES.find(([pattern]) => pattern.test(path));
  for (const link of $("nav").children) link.ariaCurrent = link.hash === `#/${tab}` && build !== haltsView ? "page" : null;
  if (shownHash) places.set(shownHash, scrollY);
  shownHash = null;
  if (path === `/${tab}`) ui.lastVisited.set(`#/${tab}`, location.hash);
  view.abort();
  const { signal } = (view = new AbortController());
  const query = Object.fromEntries(new URLSearchParams(search));
  main.ariaBusy = "true";
  let content;
  try {
    content = await build({ ...visit, id: path.match(pattern)[1], query, signal });
  } catch (error) {
    content = [ui.back(`#/${tab}`, "Back"), ui.problem(error)];
    if (error.code === "unreachable") setTimeout(() => signal.aborted || route(), 2000);
  }
  if (signal.aborted && visit) return;
  main.ariaBusy = "false";
  if (visit) show(path, content);
}

/** A changed filter keeps the focus where it was. Another view starts where it was left. */
function show(path, content) {
  const focused = path === shownPath && document.activeElement.name;
  ui.carefully(() => fill(main, content));
  const control = focused && $("form.filters")?.elements[focused];
  (control || main).focus({ preventScroll: true });
  if (!control) scrollTo(0, places.get(location.hash) ?? 0);
  $("[data-start]")?.focus();
  [shownPath, shownHash] = [path, location.hash];
}

function showCount({ items, hasMore }) {
  const count = `${items.length}${hasMore ? "+" : ""}`;
  const grew = items.length > parseInt($("#waiting").textContent);
  fill($("#waiting"), count).hidden = !items.length;
  document.title = items.length ? `(${count}) Plugward` : "Plugward";
  if (grew) say(`${count} waiting for approval`);
}

function showHalts(halts) {
  const text = halts.map((halt) => `${scopeOf(halt)} (${halt.reason})`).join("; ");
  const link = h("a", { href: "#/halt" }, "Review");
  fill($("#halted"), h("b", "Halted: "), text, " ", link).hidden = !halts.length;
}

function showLink() {
  const why = staleness();
  const message = why ? `This page may be out of date: ${why}. Trying again.` : "";
  if ($("#outage").textContent === message && !$("#link").hidden) return;
  fill($("#outage"), message).hidden = !why;
  Object.assign(fill($("#link"), why ? "Stale" : "Live"), {
    hidden: false,
    className: why ? "bad" : "good",
  });
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const preferred = () => (system.matches ? "dark" : "light");
  const other = () => (document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  const apply = () => {
    document.documentElement.dataset.theme = localStorage.getItem("plugward.theme") || preferred();
    fill($("#theme"), other() === "dark" ? "Dark" : "Light").ariaLabel = `Use the ${other()} theme`;
  };
  $("#theme").onclick = () => {
    localStorage.setItem("plugward.theme", other() === preferred() ? "" : other());
    apply();
  };
  system.onchange = apply;
  apply();
}

setUpTheme();
history.scrollRestoration = "manual";
setInterval(ui.keepTime, 1000);
setInterval(() => visit && showLink(), 250);
addEventListener("hashchange", route);
addEventListener("plugward:unauthorized", () => visit && signOut(whyRefused(visit.identity)));
$("#sign-out").onclick = () => signOut();
start();
