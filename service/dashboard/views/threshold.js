// Chooses a threshold, by goal or by hand, with the PR and ROC curves.

import { change, get, modelPath } from "../api.js";
import { prChart, rocChart } from "../charts/curves.js";
import { h } from "../dom.js";
import { METRICS, count, ratio, sentence } from "../format.js";
import { action, ask, lockNote, tick, whyLocked } from "../forms.js";
import { blank, card, metricTile, notice, pair, row, tiles } from "../parts.js";
import { estimated } from "../series.js";
import { adjust, currentView } from "../view.js";
import { goalForm } from "./goal.js";

const STOPS = 200;
// The slider's stops are the curve's points, and should not shift under a hand that is moving it.
const CURVE_LIFE_MS = 20_000;

export async function thresholdSection({ model, access, view, scope: chosen, metrics: decided }) {
  // A multiclass model decides by the top score, so only one class at a time has a threshold.
  const className = chosen.class ?? (model.task === "multiclass" ? model.seen_classes[0] : undefined);
  const scope = { ...chosen, class: className };
  const curve = await get(modelPath(model.name, "curve"), { ...scope, max_points: STOPS }, CURVE_LIFE_MS);
  if (!curve.points.length) return [notice(sentence(`no curves: ${curve.reason}`), "info"), outcomes(decided)];

  const version = ownVersion(model, chosen.version);
  const own = thresholdOf(model, version, className);
  const thresholdIn = ({ threshold }) => (threshold && Number.isFinite(Number(threshold)) ? Number(threshold) : own);
  const [metrics, best] = await Promise.all([
    get(modelPath(model.name, "metrics"), { ...scope, threshold: thresholdIn(view), average: "micro" }),
    get(modelPath(model.name, "operating-point"), { ...scope, maximize: "f1" }, CURVE_LIFE_MS),
  ]);
  const pooled = model.task === "multilabel" ? "All classes pooled, at one threshold. " : "";
  const subject = className ? `Class ${className} against the rest. ` : pooled;
  const basis = (name) => (metrics.estimate[name] === metrics[name] ? "" : ", of the labelled rows");
  const plot = (title, name, draw) =>
    metrics[name] == null
      ? card(title, null, blank(`unknown: ${metrics.undefined[name]}`))
      : card(
          title,
          `${METRICS[name]} ${ratio(metrics[name])}${basis(name)}`,
          draw(curve.points, metrics),
        );
  const threshold = thresholdIn(currentView());
  const isOwn = (value) => value === own && model.task !== "multiclass";
  const choose = (value) => adjust({ class: className, threshold: isOwn(value) ? undefined : String(value) });
  const locked =
    model.task === "multiclass"
      ? "A multiclass model decides by the top score, so it has no threshold to set."
      : whyLocked(access, access.declared_settings);
  const apply = () => askToApply(model, version, className, own, threshold);

  return [
    pair(
      card("Choose by goal", null, goalForm(model, scope, threshold, choose)),
      card(
        "Try a threshold",
        `${subject}A score at or above it is flagged. The other tabs follow it too.`,
        controls([...curve.points, best.found && best, { threshold: own }], threshold, choose),
        !metrics.threshold_exact &&
          notice(`Scores are not stored that finely, so these counts are for ${metrics.threshold_used}.`, "info"),
        row(
          action("Apply to the model", locked ?? (threshold === own && "It is the model's already."), apply, "primary"),
          best.found && h("button", { onclick: () => choose(best.threshold) }, "Best F1"),
          h("button", { onclick: () => adjust({ threshold: undefined }) }, `Reset to ${own}`),
        ),
        lockNote(locked),
      ),
    ),
    outcomes(metrics),
    pair(plot("Precision-recall curve", "average_precision", prChart), plot("ROC curve", "roc_auc", rocChart)),
  ];
}

function controls(points, threshold, choose) {
  const stops = [...new Set([...points.filter(Boolean).map((point) => point.threshold), threshold])].sort(
    (a, b) => a - b,
  );
  const at = stops.indexOf(threshold);
  const slider = h("input", {
    type: "range",
    class: "grow",
    min: 0,
    max: stops.length - 1,
    value: at,
    "aria-label": "Threshold",
    "aria-valuetext": threshold,
    oninput: ({ target }) => choose(stops[target.valueAsNumber]),
  });
  // Not a number field, whose arrows could only step evenly.
  const exact = h("input", {
    class: "exact",
    pattern: "-?\\d*\\.?\\d+([eE][+\\-]?\\d+)?",
    required: true,
    value: threshold,
    "aria-label": "Exact threshold",
    onchange: ({ target }) => target.reportValidity() && choose(Number(target.value)),
    onkeydown: (event) => {
      const next = stops[at + { ArrowUp: 1, ArrowDown: -1 }[event.key]];
      if (next === undefined) return;
      event.preventDefault();
      choose(next);
    },
  });
  return h("div", { class: "row slider" }, slider, exact);
}

const entryOf = (mapping, key) => (Object.hasOwn(mapping, key) ? mapping[key] : undefined);

/** The version whose own threshold is shown and applied: one that has its own, or one that is not the primary. */
function ownVersion(model, chosen) {
  if (chosen === "*") return undefined;
  const version = chosen ?? model.primary_version;
  const isApart = version !== model.primary_version || entryOf(model.version_thresholds, version) != null;
  return isApart ? version : undefined;
}

export function thresholdOf(model, version, className) {
  const own = entryOf(model.version_thresholds, version) ?? {};
  return typeof own === "number" ? own : (entryOf({ ...model.thresholds, ...own }, className) ?? model.threshold);
}

function settingsFor(model, version, className, threshold) {
  if (!version) return className ? { thresholds: { ...model.thresholds, [className]: threshold } } : { threshold };
  const own = entryOf(model.version_thresholds, version) ?? {};
  const others = typeof own === "number" ? Object.fromEntries(model.seen_classes.map((name) => [name, own])) : own;
  return { version_thresholds: { [version]: className ? { ...others, [className]: threshold } : threshold } };
}

function askToApply(model, version, className, own, threshold) {
  const others = !version && !className && Object.keys(model.thresholds).length > 0;
  const whose = `${className ? ` of ${className}` : ""}${version ? ` in ${version}` : ""}`;
  ask({
    title: `Change the threshold${whose} from ${own} to ${threshold}?`,
    content: [
      h("p", null, "Set the same one in your own serving code.", others && " Classes with their own keep them."),
      tick("radio", "since", "now", true, "It is served from now on", "Earlier figures stay as they are."),
      tick("radio", "since", "always", false, "It has always been served", "Earlier figures are worked out again."),
    ],
    confirm: "Apply",
    grave: true,
    run: async ({ since }) => {
      await change("PATCH", `${modelPath(model.name)}?since=${since}`, settingsFor(model, version, className, threshold));
      adjust({ threshold: undefined });
      return `The threshold is ${threshold}.`;
    },
  });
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
    h("div", { class: "beside" }, tiles(names.map((name) => metricTile(estimated(metrics), name)))),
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
