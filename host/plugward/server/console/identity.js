// Signing in, and the name that goes on record.

import { get, token } from "./api.js";
import { h } from "./dom.js";
import * as ui from "./widgets.js";

const NAME = "plugward.name";

// Each tab keeps its own name. The latest from any tab is only what a new tab starts with.
sessionStorage.setItem(NAME, sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME) ?? "");

/** A shared token names nobody, so its holders state who they are. */
export const statedName = (identity) => (!identity.name && sessionStorage.getItem(NAME)) || null;

export function nameField(identity) {
  if (identity.name) return h("p.muted", "Signed in as ", h("b", identity.name));
  const oninput = ({ target }) => {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(NAME, target.value.trim());
  };
  const value = statedName(identity);
  const input = h("input", { value, oninput, placeholder: "operator", maxlength: 200 });
  return ui.field("Your name, for the record", input);
}

export function signInView(onSignedIn) {
  const trouble = h("div");
  const input = h("input", {
    type: "password",
    autocomplete: "current-password",
    required: true,
    pattern: " *[!-~]+ *",
  });

  function onsubmit(event) {
    event.preventDefault();
    ui.attempt(event.target, trouble, async () => {
      token.set(input.value.trim());
      try {
        await get("identity");
      } catch (error) {
        token.forget();
        throw error;
      }
      onSignedIn();
    });
  }

  return h(
    "form.panel.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p.muted",
      "Use your own token, the one that ",
      ui.code("plugward serve"),
      " printed, or the value of ",
      ui.code("PLUGWARD_OPERATOR_TOKEN"),
      ".",
    ),
    ui.field("Operator token", input),
    trouble,
    h("button.primary", "Sign in"),
  );
}
