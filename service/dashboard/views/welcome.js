// What to send, for a server or a model that has no events yet.

import { hasToken, modelPath } from "../api.js";
import { h } from "../dom.js";
import { message } from "../parts.js";

const code = (text) => h("code", null, text);
const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

export function welcome(model) {
  const name = model?.name ?? "my-model";
  const url = new URL(modelPath(name, "events"), location.href).href;
  const token = hasToken() ? ' -H "Authorization: Bearer $RECALLWATCH_TOKEN"' : "";
  const server = new URL(".", location.href).href.replace(/\/$/, "");
  return message(
    model ? "This model has no events yet" : "Send your first prediction",
    h("p", null, model ? "Send one, and it shows here." : "The first event creates its model, and it shows here."),
    command(`curl ${quoted(url)}${token} -d ${quoted(JSON.stringify(sampleEvent(model)))}`),
    h("p", null, "Or load a file of scores and labels:"),
    command(`recallwatch import scores.csv --model ${quoted(name)} --url ${quoted(server)}`),
    h("p", null, "In a checkout, write ", code("scripts/run"), " in place of ", code("recallwatch"), "."),
    !model && h("p", null, "To look around first, run ", code("recallwatch demo --port 8001"), "."),
  );
}

function sampleEvent(model) {
  if (!model?.classes && (model?.task ?? "binary") === "binary")
    return { score: 0.93, label: model?.positive_label ?? 1 };
  const [first, second] = model.classes ?? ["cat", "dog"];
  const scores = Object.fromEntries([
    [first, 0.7],
    [second ?? first, 0.3],
  ]);
  return { scores, label: model.task === "multilabel" ? [first] : first };
}

function command(text) {
  const onclick = async ({ target }) => {
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  };
  // Browsers offer the clipboard only on localhost and over HTTPS.
  const copy = Boolean(navigator.clipboard) && h("button", { onclick }, "Copy");
  return h("div", { class: "command" }, h("pre", null, text), copy);
}
