// The form that stands in for any page while the service wants a token.

import { keepToken, request, session } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { note } from "../ui/parts.js";
import { logo } from "../ui/shell.js";

const REFUSED = "The service does not know this token.";

let problem = null;

async function signIn(form, signedIn) {
  const token = form.elements.token.value.trim();
  try {
    if (/[^\x20-\xff]/.test(token)) throw new Error(REFUSED); // No header can hold it.
    await request("v1/me", { token });
    keepToken(token, form.elements.stay.checked);
    problem = null;
    signedIn();
  } catch (error) {
    problem = error.status === 401 ? REFUSED : sentence(error.message);
    redraw();
  }
}

export function signInForm(signedIn) {
  document.title = "Sign in · metavmc";
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target, signedIn);
  };
  const warning = problem ?? (session.token && "Your token is no longer accepted.");
  const token = {
    name: "token",
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "current-password",
  };
  return h(
    "form.card.sign-in",
    { onsubmit },
    logo(),
    h("h1", "Sign in to metavmc"),
    h(
      "p.muted",
      "Use the service's ",
      h("code", "METAVMC_TOKEN"),
      ", or a token that its operator made for you.",
    ),
    warning && note("bad", null, warning),
    h("label.field", h("span", "Token"), h("input", token)),
    h("label.check", h("input", { name: "stay", type: "checkbox" }), "Stay signed in on this device"),
    h("button.button.primary", "Sign in"),
  );
}
