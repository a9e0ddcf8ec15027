// Finds the threshold that meets a goal.

import { ApiError, get, modelPath } from "../api.js";
import { h } from "../dom.js";
import { count, metricName, sentence } from "../format.js";
import { NUMBER, SHARE, choice, fields, input, valuesOf } from "../forms.js";
import { notice, redraw, row } from "../parts.js";

// Each with the parameters of `operating-point` that it asks for or sets.
const GOALS = {
  min_recall: ["Reach a recall", ["min_recall"]],
  min_precision: ["Reach a precision", ["min_precision"]],
  max_flag_rate: ["Flag no more than a share", ["max_flag_rate"]],
  f1: ["The best F1", [], "f1"],
  f_beta: ["The best F-beta", ["beta"], "f_beta"],
  recall: ["The best recall", [], "recall"],
  precision: ["The best precision", [], "precision"],
  cost: ["The least cost", ["cost_fn", "cost_fp"]],
};
const COST = { ...NUMBER, min: 0 };
// By parameter: its label, its attributes and its hint.
const fieldsFor = (weigh) => ({
  min_recall: [`${metricName("recall", weigh)} of at least`, { ...SHARE, placeholder: "0.9" }],
  min_precision: [`${metricName("precision", weigh)} of at least`, { ...SHARE, placeholder: "0.8" }],
  max_flag_rate: ["Share flagged of at most", { ...SHARE, placeholder: "0.02" }, weigh && "Of events, not of amount"],
  beta: ["Times that recall outweighs precision", { ...NUMBER, min: 0, placeholder: "2" }],
  cost_fn: ["Cost of a miss", COST],
  cost_fp: ["Cost of a false alarm", COST],
  cost_fn_amount: ["Cost per unit of amount missed", COST, "1 if the whole amount is lost"],
  cost_fp_amount: ["Cost per unit wrongly flagged", COST, "0.01 if 1% of the amount is lost"],
});
// Each error needs a cost: for each event, for each unit of amount, or both, which are then added.
const COST_PAIRS = [
  ["cost_fn", "cost_fn_amount"],
  ["cost_fp", "cost_fp_amount"],
];
const LIMITS = ["min_recall", "min_precision", "max_flag_rate"];

// What was typed for each model, by its name. It outlives a change of tab.
const typed = new Map();
let outcome = null;

/** `threshold` is the one on show, and `choose` is given the one that is found. */
export function goalForm(model, scope, threshold, choose) {
  if (!typed.has(model.name)) typed.set(model.name, { goal: "min_recall" });
  const values = typed.get(model.name);
  const [, parameters, maximize] = GOALS[values.goal];
  const pairs = values.goal === "cost" && model.has_amounts ? COST_PAIRS : [];
  const needs = pairs.length ? pairs.flat() : parameters;
  const isRequired = (name) => !pairs.find((both) => both.includes(name))?.some((one) => values[one]);
  const about = JSON.stringify([model.name, scope]);
  const field = (name, required) => {
    const [label, attributes, hint] = fieldsFor(scope.weigh)[name];
    return input(label, name, values[name], { ...attributes, required }, hint);
  };
  const needed = (names) => names.map((name) => field(name, isRequired(name)));
  const oninput = ({ target }) => {
    // What was typed for one goal must not become a hidden limit of the next.
    if (target.name === "goal") for (const name of LIMITS) delete values[name];
    values[target.name] = target.value;
    outcome = null;
    redraw();
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    const given = Object.entries(valuesOf(event.target)).filter(([name, value]) => name !== "goal" && value);
    try {
      const point = await get(modelPath(model.name, "operating-point"), {
        ...scope,
        ...Object.fromEntries(given),
        maximize,
      });
      outcome = { about, point, refusal: point.reason };
      if (point.found) choose(point.threshold);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      outcome = { about, refusal: error.message };
    }
    redraw();
  };
  const goals = Object.entries(GOALS).map(([name, [text]]) => [name, text]);
  const { point, refusal } = outcome?.about === about ? outcome : {};
  const found = point?.found && point.threshold === threshold;
  const cost = found && point.cost != null ? ` The total cost is ${count(point.cost)}.` : "";
  const further = LIMITS.filter((name) => !needs.includes(name));
  const inForce = further.filter((name) => values[name]).length;
  return h(
    "form",
    { class: "stack", oninput, onsubmit },
    fields(choice("Goal", "goal", goals, values.goal), !pairs.length && needed(needs)),
    pairs.map((both) => h("div", { class: "wide" }, fields(needed(both)))),
    h(
      "details",
      { "data-key": values.goal },
      h("summary", null, "Further limits", inForce > 0 && ` (${inForce} set)`),
      fields(further.map((name) => field(name, false))),
    ),
    row(
      h("button", null, "Find the threshold"),
      h(
        "div",
        { class: "grow", "aria-live": "polite" },
        found ? `${threshold} meets the goal best.${cost}` : refusal && notice(sentence(refusal)),
      ),
    ),
  );
}
