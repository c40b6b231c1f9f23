// The frame around the views: signing in, routing, the theme, and the state of the inbox.

import { get, token } from "./api.js";
import { approvalsView } from "./approvals.js";
import { decisionsView } from "./decisions.js";
import { fill, h, say } from "./dom.js";
import { explainView } from "./explain.js";
import { signInView } from "./identity.js";
import { Inbox } from "./inbox.js";
import { pluginsView } from "./plugins.js";
import { sessionView, sessionsView } from "./sessions.js";
import * as ui from "./widgets.js";

const ROUTES = [
  [/^\/decisions\/(\w+)$/, "decisions", explainView],
  [/^\/decisions$/, "decisions", decisionsView],
  [/^\/sessions$/, "sessions", sessionsView],
  [/^\/session$/, "sessions", sessionView],
  [/^\/plugins$/, "plugins", pluginsView],
  [/^\/approvals\/(\w+)$/, "approvals", approvalsView],
  [/^/, "approvals", approvalsView],
];

const $ = (selector) => document.querySelector(selector);
const main = $("main");

let visit = null; // while signed in: { identity, inbox, ending }
let view = new AbortController();
let shownPath = null;

async function start() {
  const linked = location.hash.match(/^#token=([!-~]+)$/);
  if (linked) {
    token.set(linked[1]);
    history.replaceState(null, "", "#/approvals"); // out of the address bar
  }
  end();
  try {
    visit = { identity: await get("identity"), inbox: new Inbox(), ending: new AbortController() };
  } catch (error) {
    if (["unauthorized", "forbidden"].includes(error.code)) return signOut();
    return fill(main, ui.problem(error), h("button", { onclick: start }, "Try again"));
  }
  const {
    inbox,
    ending: { signal },
  } = visit;
  inbox.addEventListener("change", () => showCount(inbox), { signal });
  inbox.addEventListener("link", () => showLink(inbox.error), { signal });
  inbox.watch(signal);
  $("nav").hidden = false;
  $("#sign-out").hidden = !token.get();
  route();
}

function end() {
  view.abort();
  visit?.ending.abort();
  visit = null;
  for (const part of ["nav", "#link", "#sign-out", "#outage"]) $(part).hidden = true;
  document.title = "Plugward";
}

function signOut() {
  end();
  token.forget();
  fill(main, signInView(start));
  $("main input").focus();
}

async function route() {
  if (location.hash.startsWith("#token=")) return start();
  if (!visit) return;
  const [, path, search] = location.hash.match(/^#?([^?]*)(.*)$/);
  const [pattern, tab, build] = ROUTES.find(([pattern]) => pattern.test(path));
  for (const link of $("nav").children) link.ariaCurrent = link.hash === `#/${tab}` ? "page" : null;
  view.abort();
  const { signal } = (view = new AbortController());
  const query = Object.fromEntries(new URLSearchParams(search));
  main.ariaBusy = "true";
  let content;
  try {
    content = await build({ ...visit, id: path.match(pattern)[1], query, signal });
  } catch (error) {
    content = [ui.back(`#/${tab}`, "Back"), ui.problem(error)];
  }
  if (signal.aborted && visit) return;
  main.ariaBusy = "false";
  if (visit) show(path, content);
}

/** A changed filter keeps the focus where it was. Another view starts at its top. */
function show(path, content) {
  const focused = path === shownPath && document.activeElement.name;
  fill(main, content);
  const control = focused && $("form.filters")?.elements[focused];
  (control || main).focus({ preventScroll: true });
  if (!control) scrollTo(0, 0);
  shownPath = path;
}

function showCount({ items, hasMore }) {
  const count = `${items.length}${hasMore ? "+" : ""}`;
  const grew = items.length > parseInt($("#waiting").textContent);
  fill($("#waiting"), count).hidden = !items.length;
  document.title = items.length ? `(${count}) Plugward` : "Plugward";
  if (grew) say(`${count} waiting for approval`);
}

function showLink(error) {
  Object.assign(fill($("#link"), error ? "Offline" : "Live"), {
    hidden: false,
    className: error ? "bad" : "good",
  });
  const message = error ? `This page may be out of date: ${error.message}. Trying again.` : "";
  if ($("#outage").textContent !== message) fill($("#outage"), message).hidden = !error;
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
setInterval(ui.keepTime, 1000);
addEventListener("hashchange", route);
addEventListener("plugward:unauthorized", () => visit && signOut());
$("#sign-out").onclick = signOut;
start();
