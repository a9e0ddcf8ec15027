// The PR and ROC curves, and a slider that tries other thresholds. It changes nothing on the server.

import { get, modelPath } from "../api.js";
import { prChart, rocChart } from "../charts/curves.js";
import { h } from "../dom.js";
import { METRICS, count, ratio, sentence } from "../format.js";
import { blank, card, metricTile, notice, pair, tiles } from "../parts.js";
import { adjust, currentView } from "../view.js";

const STOPS = 200;
// The slider's stops are the curve's points, and should not shift under a hand that is moving it.
const CURVE_LIFE_MS = 20_000;

export async function thresholdSection({ model, view, scope: chosen, metrics: decided }) {
  // A multiclass model decides by the top score, so only one class at a time has a threshold.
  const className = chosen.class ?? (model.task === "multiclass" ? model.seen_classes[0] : undefined);
  const scope = { ...chosen, class: className };
  const curve = await get(modelPath(model.name, "curve"), { ...scope, max_points: STOPS }, CURVE_LIFE_MS);
  if (!curve.points.length) return [notice(sentence(`no curves: ${curve.reason}`), "info"), outcomes(decided)];

  const own = Object.hasOwn(model.thresholds, className) ? model.thresholds[className] : model.threshold;
  const thresholdIn = ({ threshold }) => (threshold && Number.isFinite(Number(threshold)) ? Number(threshold) : own);
  const [metrics, best] = await Promise.all([
    get(modelPath(model.name, "metrics"), { ...scope, threshold: thresholdIn(view), average: "micro" }),
    get(modelPath(model.name, "operating-point"), { ...scope, maximize: "f1" }, CURVE_LIFE_MS),
  ]);
  const pooled = model.task === "multilabel" ? "All classes pooled, at one threshold. " : "";
  const subject = className ? `Class ${className} against the rest. ` : pooled;
  const plot = (title, name, draw) =>
    metrics[name] == null
      ? card(title, null, blank(`undefined: ${metrics.undefined[name]}`))
      : card(title, `${METRICS[name]} ${ratio(metrics[name])}`, draw(curve.points, metrics));

  return [
    card(
      "Try a threshold",
      `${subject}A score at or above it is flagged. The model's settings stay as they are.`,
      controls(curve.points, thresholdIn(currentView()), own, best),
      !metrics.threshold_exact &&
        notice(`Scores are not stored that finely, so these counts are for ${metrics.threshold_used}.`, "info"),
    ),
    outcomes(metrics),
    pair(plot("Precision-recall curve", "average_precision", prChart), plot("ROC curve", "roc_auc", rocChart)),
  ];
}

function controls(points, threshold, own, best) {
  const stops = [...new Set([...points.map((point) => point.threshold), own, threshold])].sort((a, b) => a - b);
  const choose = (value) => adjust({ threshold: value === own ? undefined : String(value) });
  const slider = h("input", {
    type: "range",
    class: "grow",
    min: 0,
    max: stops.length - 1,
    value: stops.indexOf(threshold),
    "aria-label": "Threshold",
    "aria-valuetext": threshold,
    oninput: ({ target }) => choose(stops[target.valueAsNumber]),
  });
  const exact = h("input", {
    type: "number",
    step: "any",
    value: threshold,
    "aria-label": "Exact threshold",
    onchange: ({ target }) => target.value && choose(target.valueAsNumber),
  });
  return h(
    "div",
    { class: "row slider" },
    slider,
    exact,
    best.found && h("button", { onclick: () => choose(best.threshold) }, "Best F1"),
    h("button", { onclick: () => choose(own) }, `Reset to ${own}`),
  );
}

function outcomes(metrics) {
  const names = ["recall", "precision", "f1", "fpr", "flag_rate", "accuracy"];
  const { unlabelled } = metrics.counts;
  const notes = [
    metrics.average && `Summed over the classes; metrics are ${metrics.average} averages`,
    unlabelled > 0 && `${count(unlabelled)} without a label`,
  ];
  return pair(
    card("Confusion matrix", notes.filter(Boolean).join(" · "), matrix(metrics.counts)),
    h("div", { class: "beside" }, tiles(names.map((name) => metricTile(metrics, name)))),
  );
}

function matrix(counts) {
  const row = (heading, ...cells) => {
    const total = cells.reduce((sum, [name]) => sum + counts[name], 0);
    const cell = ([name, text, tone]) =>
      h(
        "td",
        { class: `heat ${tone}`, style: `--heat:${total && (0.45 * counts[name]) / total}` },
        h("strong", { "data-count": name }, count(counts[name])),
        text,
      );
    return h("tr", null, h("th", { scope: "row" }, heading), cells.map(cell));
  };
  const head = h(
    "tr",
    null,
    h("td"),
    ["Flagged", "Not flagged"].map((text) => h("th", { scope: "col" }, text)),
  );
  return h(
    "table",
    { class: "matrix", "aria-label": "Confusion matrix" },
    h("thead", null, head),
    h(
      "tbody",
      null,
      row("Positive", ["tp", "true positives", "right"], ["fn", "false negatives", "wrong"]),
      row("Negative", ["fp", "false positives", "wrong"], ["tn", "true negatives", "right"]),
    ),
  );
}
