// The inbox: the waiting calls, then the standing grants and the latest answers.

import { get, isInDoubt } from "./api.js";
import { answersPanel, endingOf, grantsPanel } from "./answers.js";
import { confirmAll } from "./bulk.js";
import { callView, card } from "./card.js";
import { fill, h } from "./dom.js";
import { nameField } from "./identity.js";
import { arrange, recall } from "./lists.js";
import { sift, siftingForm } from "./sifting.js";
import * as ui from "./widgets.js";

const PAGE = 50;
const FEW = 2; // so few calls need no filters
const TIDY_EVERY = 5000;

export async function approvalsView({ inbox, identity, lost, signal, query, id: linked }) {
  const state = recall({ size: PAGE });
  /** By id: `{ approval, element, tick }`. A card stays for a while after its call has closed. */
  const cards = new Map();
  const [headings, chosen] = [new Map(), new Set()];
  const [list, bar] = [h("div.cards"), h("div.bar")];
  const [filters, offer] = siftingForm(query);
  const isSifted = Object.values(query).some(Boolean);
  const calm = isSifted
    ? ui.empty("No waiting call matches", "Loosen the filters.")
    : ui.empty("Nothing is waiting", "A call that needs approval appears here by itself.");
  const more = h("button.more", { type: "button", onclick: showMore }, "Show more");
  const [count, choosing] = [h("span.muted"), h("span.choosing")];
  let matching = [];

  /** An answer that went wrong must stay in sight after its card has gone. */
  function onLost(answer, [error, ...others]) {
    const fate = isInDoubt(error) ? "may have counted" : "failed";
    const text = `${answer} ${fate}${others.length ? "; the first" : ""}`;
    const onclick = () => ui.carefully(() => notice.remove());
    const notice = ui.problem({ message: `${text}: ${error.message}` });
    notice.append(h("button", { type: "button", onclick }, "Dismiss"));
    ui.carefully(() => lost.append(notice));
  }

  function onAnswered(id, isClosed = true) {
    chosen.delete(id);
    if (!isClosed) return showChosen();
    const at = [...list.children].indexOf(cards.get(id)?.element);
    const hadFocus = list.contains(document.activeElement);
    cards.delete(id);
    inbox.answered(id);
    tidy();
    const next = [...list.children].slice(at).find((element) => element.matches("article"));
    if (hadFocus) (next ?? list.lastChild ?? list.closest("main")).focus();
  }

  function tidy() {
    for (const [id, { element }] of cards) if (element.matches(".over")) cards.delete(id);
    ui.carefully(update);
  }

  function showMore() {
    state.size += PAGE;
    ui.carefully(update);
  }

  function build(approval) {
    const [{ id }, old] = [approval, cards.get(approval.id)];
    if (old?.approval.votes.length === approval.votes.length) return old;
    if (old?.approval.revision === approval.revision) {
      // Only the votes differ, so a form that is open stays open.
      old.element.querySelector(".body").replaceWith(callView(approval));
      return Object.assign(old, { approval });
    }
    const onchange = () => choose([approval], tick.checked);
    const tick = h("input", { type: "checkbox", "aria-label": "Choose this call", onchange });
    const element = card(approval, identity, { tick, onAnswered: () => onAnswered(id), onLost });
    element.note.value = old?.element.note.value ?? "";
    return cards.set(id, { approval, element, tick }).get(id);
  }

  /** A colleague's answer must not move the cards below, so this one keeps its room for now. */
  async function close({ approval, element }) {
    const ending = h("p.outcome.muted", "Closed");
    element.style.height = `${element.getBoundingClientRect().height}px`;
    element.classList.add("over");
    element.querySelector(".foot").replaceWith(ending);
    element.querySelector(".extras").remove();
    const closed = await get(`approvals/${approval.id}`).catch(() => null);
    if (closed) fill(ending, endingOf(closed));
  }

  function update() {
    const waiting = new Set(inbox.items.map(({ id }) => id));
    const over = [...cards.values()].filter(({ approval }) => !waiting.has(approval.id));
    over.filter(({ element }) => !element.matches(".over")).forEach(close);
    const known = [...inbox.items, ...over.map(({ approval }) => approval)];
    const groups = sift(known.sort((a, b) => (a.id < b.id ? -1 : 1)), query);
    const nodes = [];
    let room = state.size;
    matching = [];
    for (const [name, members] of groups) {
      const open = members.filter(({ id }) => waiting.has(id));
      const shown = members.filter(({ id }) => cards.has(id) | (waiting.has(id) && room-- > 0) | (id === linked));
      matching.push(...open);
      if (name) nodes.push(groupHeading(name, open, shown.length));
      nodes.push(...shown.map((each) => (waiting.has(each.id) ? build(each) : cards.get(each.id)).element));
    }
    filters.hidden = bar.hidden = filters.hidden && known.length <= FEW;
    list.classList.toggle("few", bar.hidden);
    arrange(list, nodes);
    offer(inbox.items);
    calm.hidden = nodes.length > 0;
    more.hidden = matching.every(({ id }) => cards.has(id));
    const total = `${inbox.items.length.toLocaleString()}${inbox.hasMore ? "+" : ""} waiting`;
    fill(count, matching.length < inbox.items.length ? `${matching.length.toLocaleString()} of ${total}` : total);
    showChosen();
  }

  function groupHeading(name, members, shown) {
    if (!headings.has(name)) headings.set(name, h("div.group"));
    const onclick = () => choose(members, true);
    return fill(
      headings.get(name),
      h("h2", name),
      h("span.muted", members.length.toLocaleString(), shown < members.length && `, ${shown} shown`),
      h("button.quiet", { type: "button", onclick }, "Choose these"),
    );
  }

  function choose(approvals, isChosen) {
    for (const { id } of approvals) isChosen ? chosen.add(id) : chosen.delete(id);
    showChosen();
  }

  const picked = () => matching.filter(({ id }) => chosen.has(id));

  function showChosen() {
    const { length } = picked();
    for (const [id, { tick }] of cards) tick.checked = chosen.has(id);
    for (const button of choosing.children) button.disabled = !length;
    fill(choosing.children[1], `Deny ${length || ""} chosen…`.replace("  ", " "));
    fill(choosing.children[2], `Allow ${length || ""} chosen…`.replace("  ", " "));
  }

  const button = (selector, onclick, label) => h(selector, { type: "button", onclick }, label);
  const confirm = (allow) => () => confirmAll(picked(), allow, identity, { onAnswered, onLost });
  fill(
    choosing,
    button("button.quiet", () => choose(matching, false), "Choose none"),
    button("button.deny", confirm(false)),
    button("button", confirm(true)),
  );
  fill(bar, count, button("button.quiet", () => choose(matching, true), "Choose all"), choosing);
  filters.hidden = !isSifted;

  // Cards are cleared away only while nobody aims at the list.
  const timer = setInterval(() => list.matches(":hover, :focus-within") || tidy(), TIDY_EVERY);
  signal.addEventListener("abort", () => clearInterval(timer));
  const panels = await Promise.all([grantsPanel(identity, signal), answersPanel(inbox, signal)]);
  const closed = linked && (await closedPanel(linked, inbox));
  inbox.addEventListener("change", () => ui.carefully(update), { signal });
  update();
  cards.get(linked)?.element.setAttribute("data-start", "");
  const about = "An approval is good for one run, with exactly these params.";
  const heading = ui.heading("Approvals", about, nameField(identity));
  return [heading, closed, filters, bar, lost, list, calm, more, panels];
}

/** A notice's link may be followed after its call has been answered. */
async function closedPanel(id, inbox) {
  const approval = await get(`approvals/${id}`).catch((error) => error);
  if (approval instanceof Error) return ui.problem(approval);
  if (approval.status === "pending") return inbox.refresh();
  const header = h("header", h("h2", approval.tool), h("p", endingOf(approval)));
  return h("section.approval.linked", header, callView(approval));
}
