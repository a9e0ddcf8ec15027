// Asks how a model's labels come, which decides how events without one are counted.

import { change, modelPath } from "../api.js";
import { h } from "../dom.js";
import { duration, secondsIn } from "../format.js";
import { action, ask, choice, fields, input, lockNote, tick, whyLocked } from "../forms.js";
import { muted, row } from "../parts.js";

const WAYS = {
  ignore: ["Every event gets a label, sooner or later.", "Events that have none yet are left out."],
  negative: ["We only hear about the positives.", "As with chargebacks. An event with no label counts as a negative."],
  sampled: [
    "Only some events are reviewed.",
    "They are picked at random, or by their score. Reviewed events stand in for the others of like score.",
  ],
};
const AUTO_DAYS = 90; // The server holds ids for so long under the horizon `auto`.
const WHOLE_NUMBER = { type: "number", min: 1, required: true };
const UNITS = { w: "weeks", d: "days", h: "hours", m: "minutes", s: "seconds" };

export function labelSettings({ model, access }, { complete_after_seconds: complete }) {
  const { unlabelled, horizon } = model.labels;
  const [way, meaning] = WAYS[unlabelled];
  const locked = whyLocked(access, access.declared_settings);
  const wait =
    horizon === "auto"
      ? `A label may take up to ${AUTO_DAYS} d, and labels count as complete after ${duration(complete)}.`
      : `A label may take up to ${duration(secondsIn(horizon))}.`;
  return [
    h("p", null, "How do your labels come? ", h("strong", null, way), ` ${meaning} ${wait}`),
    row(
      action("Change the answer", locked, () => askWay(model)),
      lockNote(locked),
    ),
  ];
}

const horizonOf = ({ horizon, number, unit }) => (horizon === "auto" ? horizon : `${Number(number)}${unit}`);
const lifetime = (horizon) => secondsIn(horizon === "auto" ? `${AUTO_DAYS}d` : horizon);

function askWay({ name, task, labels }) {
  const seconds = lifetime(labels.horizon);
  const unit = ["d", "h", "m", "s"].find((one) => seconds % secondsIn(`1${one}`) === 0);
  const isAuto = labels.horizon === "auto";
  // Typing a time chooses it.
  const oninput = ({ target }) => (target.form.elements.horizon.value = "fixed");
  const ways = Object.entries(WAYS)
    .filter(([way]) => way !== "negative" || task !== "multiclass")
    .map(([way, words]) => tick("radio", "unlabelled", way, way === labels.unlabelled, ...words));
  ask({
    title: "How do your labels come?",
    content: [
      h("fieldset", { "aria-labelledby": "asked" }, ways),
      h(
        "fieldset",
        null,
        h("legend", null, "The label horizon"),
        tick("radio", "horizon", "auto", isAuto, "Auto", `Up to ${AUTO_DAYS} days, as far as the store has room.`),
        tick("radio", "horizon", "fixed", !isAuto, "A fixed time"),
        h(
          "div",
          { oninput },
          fields(
            input("A label can take up to", "number", seconds / secondsIn(`1${unit}`), WHOLE_NUMBER),
            choice("Unit", "unit", Object.entries(UNITS), unit),
          ),
        ),
      ),
      muted("Past figures are read the new way too. A label that comes later than this is lost, so be generous."),
    ],
    confirm: "Save",
    deletes: (values) => {
      const shorter = lifetime(horizonOf(values));
      return (
        shorter < seconds &&
        `The ids of events older than ${duration(shorter)} will be deleted, so their labels can no longer be counted.`
      );
    },
    run: async (values) => {
      await change("PATCH", modelPath(name), { labels: { unlabelled: values.unlabelled, horizon: horizonOf(values) } });
      return "The label settings are saved.";
    },
  });
}
