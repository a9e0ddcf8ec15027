// Some of the misses or false alarms, by id, to look up in one's own tools.

import { change, get, modelPath } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { action, ask, input, whyLocked } from "../forms.js";
import { TEXT, blank, card, muted, row, table, warnings } from "../parts.js";
import { otherWarnings } from "../problems.js";

const LIMIT = 5;
const EXAMPLES_LIFE_MS = 15_000;
const HURT_BY_FALSE_ALARMS = ["precision", "fpr", "specificity"];

/** Of the kind of mistake that hurts `metric`. */
export async function examplesCard(context, scope, metric) {
  const { model } = context;
  const [kind, title] = HURT_BY_FALSE_ALARMS.includes(metric) ? ["fp", "false alarms"] : ["fn", "misses"];
  const found = await get(modelPath(model.name, "examples"), { ...scope, kind, limit: LIMIT }, EXAMPLES_LIFE_MS);
  const about = ({ class_name: name, prediction, label, segments }) =>
    [prediction ? `${label} taken for ${prediction}` : name, ...Object.entries(segments).map((pair) => pair.join(" "))]
      .filter(Boolean)
      .join(", ");
  const id = (one) => (one.url ? h("a", { href: one.url, target: "_blank", rel: "noreferrer" }, one.id) : one.id);
  const columns = [
    ["Id", id],
    found.examples.some(about) && ["About", (one) => muted(about(one)), TEXT],
    ["Score", ({ score }) => (score == null ? null : String(Number(score.toPrecision(3))))],
    ["Time (UTC)", ({ timestamp }) => moment(timestamp)],
  ].filter(Boolean);
  const none = model.examples
    ? `no ${title} that came with an id are kept for this period`
    : "this model keeps no examples";
  return card(
    `Examples of ${title}`,
    null,
    model.examples > 0 && warnings(otherWarnings(found)),
    found.examples.length ? table("Examples", columns, found.examples) : blank(none),
    row(exampleSettings(context)),
  );
}

export const exampleSettings = ({ model, access }) =>
  action("Example settings", whyLocked(access, access.declared_settings), () => askSettings(model));

function askSettings({ name, examples, example_url: template }) {
  const address = { placeholder: "https://example.com/payments/{id}" };
  ask({
    title: "Example settings",
    content: [
      input("Link each id to", "example_url", template, address, "{id} stands for the id."),
      input(
        "Misses and false alarms to keep, of each a day",
        "examples",
        examples ?? 0,
        { type: "number", min: 0, required: true },
        "Their ids are stored as text, as are those to review. 0 keeps none, and erases those that are kept.",
      ),
    ],
    confirm: "Save",
    deletes: (values) =>
      Number(values.examples) < examples &&
      `Of each day's stored examples, all but ${Number(values.examples)} of each kind will be deleted.`,
    run: async (values) => {
      const settings = { examples: Number(values.examples), example_url: values.example_url || null };
      await change("PATCH", modelPath(name), settings);
      return "The example settings are saved.";
    },
  });
}
