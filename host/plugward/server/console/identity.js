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

/** Why the server no longer takes a credential that it took before. */
export function whyRefused(identity) {
  let expiry = null;
  try {
    const claims = token.get().split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
    expiry = new Date(JSON.parse(atob(claims)).exp * 1000);
  } catch {} // it is no JWT
  if (expiry && expiry < new Date()) return `Your token expired at ${ui.fullTime(expiry)}.`;
  if (!token.get()) return "Your sign-in has ended.";
  return identity?.name
    ? `The token of ${identity.name} no longer works: it was removed or replaced.`
    : "Your token no longer works. A server that makes its own tokens has new ones after a restart.";
}

export function signInView(onSignedIn, why) {
  const trouble = h("div", why && ui.problem({ message: why }));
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
