// Answering a chosen set of calls, after one confirmation that shows each of them whole.

import { isInDoubt } from "./api.js";
import { callView, vote } from "./card.js";
import { fill, h } from "./dom.js";
import * as ui from "./widgets.js";

/** The set is fixed here. A call that is edited meanwhile is refused for its revision. */
export function confirmAll(approvals, allow, identity, { onAnswered, onLost }) {
  const verb = allow ? "Allow" : "Deny";
  const title = `${verb} ${ui.plural(approvals.length, "call")}`;
  const note = h("input", { "aria-label": "Note for all", placeholder: "Note", maxlength: 2000 });
  const progress = h("span.muted", { role: "status" });

  async function answerAll() {
    const [answer, failures] = [{ allow, reason: note.value.trim() || null }, []];
    for (const [done, approval] of approvals.entries()) {
      if (!dialog.open) break;
      fill(progress, `${done} of ${approvals.length}`);
      try {
        onAnswered(approval.id, await vote(approval, identity, answer));
      } catch (error) {
        failures.push(error);
      }
    }
    dialog.close();
    for (const errors of [failures.filter(isInDoubt), failures.filter((each) => !isInDoubt(each))]) {
      if (errors.length) onLost(`Your ${verb} of ${ui.plural(errors.length, "call")}`, errors);
    }
  }

  const onclick = ui.deliberate(({ currentTarget }) => ui.attempt(currentTarget, progress, answerAll));
  const footer = h(
    "footer",
    note,
    progress,
    h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel"),
    h(allow ? "button.allow" : "button.deny", { type: "button", onclick }, title),
  );
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h("h1", `${title}?`),
    h(
      "div.chosen",
      approvals.map((each) => h("section.approval", h("header", h("h2", each.tool)), callView(each))),
    ),
    footer,
  );
  document.querySelector("main").append(dialog);
  dialog.showModal();
  ui.holdBack(footer);
}
