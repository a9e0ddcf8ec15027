// Makes or changes a rule, with a backtest beside it.

import { ApiError, change, get, modelPath } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { action, ask, choice, done, input, lockNote, valuesOf, whyLocked } from "../forms.js";
import { blank, card, link, message, notice, pair, redraw, row } from "../parts.js";
import { describeRule, watchesData } from "../rules.js";
import { go, onTab } from "../view.js";
import { backtest, backtestReport } from "./backtest.js";
import { ruleFields, ruleFrom, valuesFrom } from "./rule-fields.js";

const NEW_RULE = { metric: "recall", drop: 0.05 };
const NAME = {
  required: true,
  pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,99}",
  title: "Letters, digits, '_', '.' and '-'",
  placeholder: "recall-by-country",
};
const RANGES = [
  ["", "All the data"],
  ["1", "The last day"],
  ["7", "The last 7 days"],
  ["30", "The last 30 days"],
];
// A change to one of these makes a rule start afresh.
const SUBJECT = ["metric", "baseline", "for_each", "version", "segment", "class", "weigh"];
const RECEIVERS_LIFE_MS = 60_000;

// By model and rule: {values, days, trial, running, error}. They outlive a change of tab.
const drafts = new Map();

export async function ruleForm(context) {
  const { model, access, alerts, view } = context;
  const stored = alerts.find(({ name }) => name === view.rule);
  if (view.rule && !stored) return message(`There is no rule ${view.rule}`, link(onTab(view, "alerts"), "All rules"));
  // A token for some models only may not list the receivers.
  const { receivers } = access.every_model ? await get("v1/receivers", {}, RECEIVERS_LIFE_MS) : { receivers: [] };

  const key = JSON.stringify([model.name, view.rule]);
  const first = stored?.rule ?? { ...NEW_RULE, weigh: view.weigh };
  if (!drafts.has(key)) drafts.set(key, { values: valuesFrom(first), days: "" });
  const draft = drafts.get(key);
  const locked = whyLocked(access, access.declared_rules.includes(view.rule));
  const rule = () => ruleFrom(draft.values, stored?.rule);
  const leave = (name) => {
    go(onTab(view, "alerts", { rule: name }));
    drafts.delete(key);
  };
  const attempt = async (work) => {
    draft.error = null;
    try {
      await work();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      draft.error = error.message;
    } finally {
      draft.running = false;
      redraw();
    }
  };
  const oninput = ({ currentTarget: form }) => {
    Object.assign(draft.values, valuesOf(form), { receivers: new FormData(form).getAll("receivers") });
    redraw();
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (!locked) attempt(() => save(context, stored, draft.values.name, rule(), leave));
  };
  const run = () => {
    const controls = [...document.forms.rule.elements].filter(({ name }) => name !== "name");
    if (draft.running || !controls.every((control) => control.reportValidity())) return;
    draft.running = true;
    redraw();
    attempt(async () => (draft.trial = await backtest(model, view.rule ?? "draft", rule(), draft.days)));
  };
  const form = h(
    "form",
    { class: "stack", name: "rule", oninput, onsubmit },
    !stored && input("Name", "name", draft.values.name, NAME),
    ruleFields(
      model,
      draft.values,
      receivers.map(({ name }) => name),
    ),
    h("div", { role: "alert" }, draft.error && notice(sentence(draft.error), "bad")),
    row(
      locked ? action("Save the rule", locked) : h("button", { class: "primary" }, "Save the rule"),
      action("Cancel", null, () => leave(view.rule)),
    ),
    lockNote(locked),
  );
  const { trial } = draft;
  const backtestCard = card(
    "Backtest",
    "When would the rule in the form have fired? Nothing is stored, and nobody is told.",
    h(
      "div",
      { class: "row bottom", oninput: ({ target }) => (draft.days = target.value) },
      choice("Over", "days", RANGES, draft.days),
      h(
        "button",
        { onclick: run, "aria-busy": draft.running && "true" },
        draft.running ? "Running…" : "Run the backtest",
      ),
    ),
    h(
      "div",
      { class: "stack", "aria-live": "polite" },
      trial ? backtestReport(trial, JSON.stringify(trial.rule) !== JSON.stringify(rule())) : blank("not run yet"),
    ),
  );
  return pair(
    card(stored ? `Edit ${stored.name}` : "New rule", null, form),
    watchesData(rule()) ? card("No backtest", "This rule judges the feeds as they are now.") : backtestCard,
  );
}

async function save({ model, alerts }, stored, newName, rule, leave) {
  const name = stored?.name ?? newName;
  const run = async () => {
    await change("PUT", modelPath(model.name, "alerts", name), rule);
    leave(name);
    return `${name} is saved.`;
  };
  const old = alerts.find((alert) => alert.name === name)?.rule;
  const subject = (one) => JSON.stringify([one.drop == null, ...SUBJECT.map((field) => [one[field] ?? []].flat())]);
  if (!old || (stored && subject(old) === subject(rule))) return done(await run());
  const loss = stored ? "It watches something else, so it starts afresh, and resolves if it is firing." : "";
  return ask({
    title: `Replace ${name}?`,
    content: h("p", null, `“${describeRule(old)}” becomes “${describeRule(rule)}”. ${loss}`),
    confirm: "Replace the rule",
    grave: true,
    run,
  });
}
