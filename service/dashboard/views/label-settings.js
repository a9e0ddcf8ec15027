// Asks how a model's labels come, which decides how events without one are counted.

import { change, modelPath } from "../api.js";
import { h } from "../dom.js";
import { duration, secondsIn } from "../format.js";
import { action, ask, choice, fields, input, lockNote, tick, whyLocked } from "../forms.js";
import { answer, muted, row } from "../parts.js";

const WAYS = {
  ignore: ["Every event gets a label, sooner or later.", "Events that have none yet are left out."],
  negative: ["We only hear about the positives.", "As with chargebacks. An event with no label counts as a negative."],
  sampled: [
    "Only some events are reviewed.",
    "They are picked at random, or by their score. Reviewed events stand in for the others of like score.",
  ],
};
const UNITS = { w: "weeks", d: "days", h: "hours", m: "minutes", s: "seconds" };

export function labelSettings({ model, access }) {
  const { unlabelled, horizon } = model.labels;
  const [way, meaning] = WAYS[unlabelled];
  const locked = whyLocked(access, access.declared_settings);
  return answer(
    "",
    "How do your labels come?",
    h("p", null, h("strong", null, way), ` ${meaning} A label may take up to ${duration(secondsIn(horizon))}.`),
    row(
      action("Change the answer", locked, () => askWay(model)),
      lockNote(locked),
    ),
  );
}

function askWay({ name, task, labels }) {
  const seconds = secondsIn(labels.horizon);
  const unit = ["d", "h", "m", "s"].find((one) => seconds % secondsIn(`1${one}`) === 0);
  const ways = Object.entries(WAYS)
    .filter(([way]) => way !== "negative" || task !== "multiclass")
    .map(([way, words]) => tick("radio", "unlabelled", way, way === labels.unlabelled, ...words));
  ask({
    title: "How do your labels come?",
    content: [
      h("fieldset", { "aria-labelledby": "asked" }, ways),
      fields(
        input("A label can take up to", "number", seconds / secondsIn(`1${unit}`), {
          type: "number",
          min: 1,
          required: true,
        }),
        choice("Unit", "unit", Object.entries(UNITS), unit),
      ),
      muted("Past figures are read the new way too. A label that comes later than this is lost, so be generous."),
    ],
    confirm: "Save",
    deletes: ({ number, unit: chosen }) => {
      const shorter = secondsIn(`${Number(number)}${chosen}`);
      return (
        shorter < seconds &&
        `The ids of events older than ${duration(shorter)} will be deleted, so their labels can no longer be counted.`
      );
    },
    run: async ({ unlabelled, number, unit: chosen }) => {
      await change("PATCH", modelPath(name), { labels: { unlabelled, horizon: `${Number(number)}${chosen}` } });
      return "The label settings are saved.";
    },
  });
}
