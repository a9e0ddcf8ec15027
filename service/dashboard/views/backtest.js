// Tries a rule, or a changed copy of it, on the past. Nothing is stored.

import { modelPath, post } from "../api.js";
import { metricChart } from "../charts/timeline.js";
import { h } from "../dom.js";
import { count, duration, iso, moment, period, plural, sentence } from "../format.js";
import { card, figure, notice, redraw, table } from "../parts.js";
import { viewOf, writerOf } from "../rules.js";
import { getSeries } from "../series.js";
import { scopeOf } from "../view.js";

const RANGES = [
  ["", "All the data"],
  ["1", "The last day"],
  ["7", "The last 7 days"],
  ["30", "The last 30 days"],
];
const DAY_MS = 86_400_000;

// The latest backtest: {path, running, error, rule, result, series}.
let trial = {};

export function backtestCard(model, alert) {
  const path = modelPath(model.name, "alerts", alert.name, "backtest");
  const { running, error, result } = trial.path === path ? trial : {};
  const stated = Object.fromEntries(Object.entries(alert.rule).filter(([, value]) => value != null && value !== "0s"));
  const onsubmit = async (event) => {
    event.preventDefault();
    if (running) return;
    const { days, rule } = Object.fromEntries(new FormData(event.target));
    const own = (trial = { path, running: true });
    redraw();
    const outcome = await run(model, path, days, rule).catch((failure) => ({ error: failure.message }));
    Object.assign(own, outcome, { running: false });
    redraw();
  };
  const ranges = h(
    "select",
    { name: "days" },
    RANGES.map(([value, text]) => h("option", { value }, text)),
  );
  const editor = h("textarea", {
    name: "rule",
    rows: 8,
    spellcheck: "false",
    "aria-label": "Rule",
    value: JSON.stringify(stated, null, 2),
  });
  return card(
    "Backtest",
    "When would this rule have fired? Nothing is stored, and nobody is told.",
    h(
      "form",
      { class: "stack", onsubmit },
      h("details", null, h("summary", null, "Try a changed rule"), editor),
      h(
        "div",
        { class: "row" },
        h("label", { class: "field" }, h("span", null, "Over"), ranges),
        h(
          "button",
          { class: "primary", "aria-disabled": running && "true" },
          running ? "Running…" : "Run the backtest",
        ),
      ),
    ),
    h(
      "div",
      { class: "stack", "aria-live": "polite" },
      error && notice(sentence(error), "bad"),
      result && report(alert, trial),
    ),
  );
}

async function run(model, path, days, text) {
  let rule;
  try {
    rule = JSON.parse(text);
  } catch (error) {
    throw new Error(`the rule is not JSON: ${error.message}`);
  }
  const result = await post(path, { rule, start: days ? iso(Date.now() - days * DAY_MS) : undefined });
  if (!["recall", "precision"].includes(rule.metric)) return { rule, result };
  const scope = {
    ...scopeOf({ ...viewOf({ rule }), start: result.start, end: result.end }),
    threshold: rule.threshold,
  };
  return { rule, result, series: await getSeries(model, scope, result) };
}

function report({ name }, { rule, result, series }) {
  const { firings, judged, evaluations } = result;
  const columns = [
    ["Would have fired", ({ start }) => `${moment(start)} UTC`],
    rule.for_each && [rule.for_each, ({ group }) => group ?? "none"],
    ["Lasting", ({ start, end }) => (end ? duration((new Date(end) - new Date(start)) / 1000) : "to the end")],
    ["Value", ({ value }) => figure(value, null, writerOf(rule))],
  ].filter(Boolean);
  const coverage = `${count(judged)} of ${plural(evaluations, "evaluation")} had enough data`;
  return [
    h(
      "p",
      null,
      h("strong", null, plural(firings.length, "firing")),
      ` from ${period(result.start, result.end)}; ${coverage}.`,
    ),
    series &&
      metricChart(
        series,
        rule.metric,
        firings.map((firing) => ({ ...firing, name, rule })),
        "short",
      ),
    firings.length > 0 && table("Firings", columns, firings),
    h("p", { class: "muted" }, result.note),
  ];
}
