// Asks for a token. It is kept for this browser tab alone, and never put in a URL.

import { hasToken } from "../api.js";
import { h } from "../dom.js";
import { link, message, notice } from "../parts.js";

let tries = 0;

export function tokenPage(refusal, signIn) {
  const onsubmit = (event) => {
    event.preventDefault();
    tries += 1;
    signIn(event.target.querySelector("input").value.trim());
    event.target.reset();
  };
  // A header cannot carry other characters.
  const allowed = { required: true, pattern: "\\s*[!-~]+\\s*", title: "Letters, digits and ASCII punctuation" };
  const input = h("input", { type: "password", autocomplete: "off", autofocus: true, ...allowed });
  const reason = refusal.status === 401 ? "This token is not known here." : refusal.message;
  const again = tries > 1 ? ` That was try ${tries}.` : "";
  return message(
    "This server needs a token",
    h(
      "p",
      null,
      "The read right lets you look, and the admin right lets you change things. ",
      "With the review right alone, use the link to a model's Review screen. A token is kept in this browser tab only.",
    ),
    hasToken() && h("div", { role: "alert", "data-key": tries }, notice(reason + again, "bad")),
    h(
      "form",
      { class: "row", onsubmit },
      h("label", { class: "field grow" }, h("span", null, "Token"), input),
      h("button", { class: "primary" }, "Sign in"),
    ),
    refusal.status === 403 && h("p", null, link({}, "See the models that this token may read")),
  );
}
