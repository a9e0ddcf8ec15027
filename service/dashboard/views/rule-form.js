// Makes or changes a rule, with a backtest beside it.

import { ApiError, change, forget, get, modelPath } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { action, ask, choice, done, input, lockNote, unfold, valuesOf, whyLocked } from "../forms.js";
import { blank, card, link, message, notice, pair, redraw, row } from "../parts.js";
import { describeRule, watchesData } from "../rules.js";
import { go, onTab } from "../view.js";
import { backtest, backtestReport } from "./backtest.js";
import { ruleFields, ruleFrom, valuesFrom, whyUnavailable } from "./rule-fields.js";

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
const PRECONDITION_FAILED = 412;

// By model and rule: {base, values, days, trial, running, error}. They outlive a change of tab. `base` is the stored
// alert that the values started from, which a new rule lacks.
const drafts = new Map();

/** Returns the draft's values that differ from those of the rule it started from. */
function editsOf({ base, values }) {
  const before = valuesFrom(base.rule);
  return Object.entries(values).filter(([name, value]) => String(value) !== String(before[name] ?? ""));
}

/** Moves a draft onto a later state of its rule, and keeps what was edited. */
function rebase(draft, stored) {
  draft.values = { ...valuesFrom(stored.rule), ...Object.fromEntries(editsOf(draft)) };
  draft.base = stored;
}

export async function ruleForm(context) {
  const { model, access, alerts, view } = context;
  const stored = alerts.find(({ name }) => name === view.rule);
  if (view.rule && !stored) return message(`There is no rule ${view.rule}`, link(onTab(view, "alerts"), "All rules"));
  // A token for some models only may not list the receivers.
  const { receivers } = access.every_model ? await get("v1/receivers", {}, RECEIVERS_LIFE_MS) : { receivers: [] };

  const key = JSON.stringify([model.name, view.rule]);
  const first = stored?.rule ?? { ...NEW_RULE, weigh: view.weigh };
  if (!drafts.has(key)) drafts.set(key, { base: stored, values: valuesFrom(first), days: "" });
  const draft = drafts.get(key);
  if (stored && stored.etag !== draft.base.etag && !editsOf(draft).length) rebase(draft, stored);
  const locked = whyLocked(access, access.declared_rules.includes(view.rule));
  const rule = () => ruleFrom(draft.values, draft.base?.rule);
  const leave = (name) => {
    go(onTab(view, "alerts", { rule: name }));
    drafts.delete(key);
  };
  const attempt = async (work) => {
    draft.error = whyUnavailable(model, draft.values);
    try {
      if (!draft.error) await work();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      draft.error = pointAtField(error);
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
    if (!locked) attempt(() => save(context, draft, rule(), leave));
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
    { class: "stack", name: "rule", "data-key": draft.base?.etag, oninput, onsubmit },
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

/** Unfolds and focuses the field that a refusal is about, if the form has it. Returns the refusal in the form's words. */
function pointAtField({ field = "", message: words }) {
  const name = field.replace(/^rule\./, ""); // a backtest nests the rule
  const control = document.forms.rule?.querySelector(`.entry [name="${CSS.escape(name)}"]`);
  if (!control) return words;
  unfold(control);
  control.focus();
  return `${control.labels[0].firstChild.textContent}: ${words.replace(`${field}: `, "")}`;
}

async function save({ model, alerts }, draft, rule, leave) {
  const stored = draft.base;
  const name = stored?.name ?? draft.values.name;
  const path = modelPath(model.name, "alerts", name);
  const { rule: old, etag } = stored ?? alerts.find((alert) => alert.name === name) ?? {};
  const run = async () => {
    try {
      await change("PUT", path, rule, etag ? { "if-match": etag } : { "if-none-match": "*" });
    } catch (error) {
      if (error.status !== PRECONDITION_FAILED || !stored) throw error;
      forget();
      rebase(draft, await get(path));
      draft.error =
        `Nothing was saved: someone changed this rule after you opened it, to “${describeRule(draft.base.rule)}”. ` +
        "The form now holds their version with your edits. Check it, and save again.";
      redraw();
      return;
    }
    leave(name);
    done(`${name} is saved.`);
  };
  const subject = (one) => JSON.stringify([one.drop == null, ...SUBJECT.map((field) => [one[field] ?? []].flat())]);
  if (!old || (stored && subject(old) === subject(rule))) return run();
  const loss = stored ? "It watches something else, so it starts afresh, and resolves if it is firing." : "";
  return ask({
    title: `Replace ${name}?`,
    content: h("p", null, `“${describeRule(old)}” becomes “${describeRule(rule)}”. ${loss}`),
    confirm: "Replace the rule",
    grave: true,
    run,
  });
}
