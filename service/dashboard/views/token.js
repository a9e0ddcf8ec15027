// Asks for a token. It is kept for this browser tab alone, and never put in a URL.

import { hasToken } from "../api.js";
import { h } from "../dom.js";
import { link, message, notice } from "../parts.js";

export function tokenPage(refusal, signIn) {
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(event.target.querySelector("input").value.trim());
  };
  // A header cannot carry other characters.
  const allowed = { required: true, pattern: "\\s*[!-~]+\\s*", title: "Letters, digits and ASCII punctuation" };
  const input = h("input", { type: "password", autocomplete: "off", autofocus: true, ...allowed });
  return message(
    "This server needs a token",
    h("p", null, "Any token with the read right will do. It is kept in this browser tab only."),
    hasToken() && h("div", { role: "alert" }, notice(refusal.message, "bad")),
    h(
      "form",
      { class: "row", onsubmit },
      h("label", { class: "field grow" }, h("span", null, "Token"), input),
      h("button", { class: "primary" }, "Sign in"),
    ),
    refusal.status === 403 && h("p", null, link({}, "See the models that this token may read")),
  );
}
