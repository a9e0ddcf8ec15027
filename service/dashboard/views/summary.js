// The main figures, and how they moved.

import { metricChart } from "../charts/timeline.js";
import { h } from "../dom.js";
import { METRICS, count, period, ratio, sentence } from "../format.js";
import { blank, card, metric, metricTile, pair, table, tile, tiles, warnings } from "../parts.js";
import { concerns, firingsOf, getHistory } from "../rules.js";
import { getSeries, isProvisional, pointsFor } from "../series.js";
import { labelStatusChart } from "./labels.js";

const MOST_RULES_MARKED = 10;

export async function summarySection({ model, alerts, view, scope, metrics }) {
  const marked = alerts.slice(0, MOST_RULES_MARKED);
  const [series, ...histories] = await Promise.all([
    getSeries(model, scope, metrics, pointsFor(metrics)),
    ...marked.map(getHistory),
  ]);
  const firings = marked.flatMap((alert, at) => firingsOf(alert, histories[at].history));
  const relevant = firings.filter((firing) => concerns(view, firing));
  const plot = (name, size) =>
    metrics[name] == null ? blank(`undefined: ${metrics.undefined[name]}`) : metricChart(series, name, relevant, size);
  const waiting = isProvisional(metrics) && `${count(metrics.label_status.waiting)} waiting for a label`;

  return [
    tiles(
      metricTile(metrics, "recall", projectionNote(metrics)),
      metricTile(metrics, "precision"),
      metricTile(metrics, "f1"),
      metricTile(metrics, "average_precision"),
      metricTile(metrics, "roc_auc"),
      tile("Events", count(metrics.rows), waiting),
    ),
    warnings(metrics.maturity.warnings),
    card("Recall", `${decision(metrics)} · ${period(metrics.start, metrics.end)}`, plot("recall")),
    pair(card("Precision", null, plot("precision", "short")), card("Events", null, labelStatusChart(model, series))),
    h("details", { class: "card" }, h("summary", null, "These charts as a table"), seriesTable(series)),
  ];
}

function decision({ task, threshold, average, undefined: reasons }) {
  const scoreless = reasons.average_precision?.includes("hard predictions");
  const rule = task === "multiclass" ? "By the top score" : "At each class's threshold";
  const how = scoreless ? "From hard predictions" : threshold == null ? rule : `At threshold ${threshold}`;
  return average ? `${how}, ${average} average` : how;
}

function projectionNote(metrics) {
  if (!isProvisional(metrics) || metrics.recall == null) return null;
  const { projected_recall: projected, reason } = metrics.maturity;
  const text = projected == null ? "Provisional" : `Projected: ${ratio(projected)}`;
  const why = projected == null ? reason : "what recall is expected to be once all labels have come";
  return h("span", { class: "projected", tabindex: why && 0, "data-reason": why && sentence(why) }, text);
}

function seriesTable({ points }) {
  const columns = [
    ["Period", (point) => period(point.start, point.end)],
    ["Events", (point) => count(point.rows)],
    ...["recall", "precision", "f1"].map((name) => [METRICS[name], (point) => metric(point, name)]),
    ["Waiting for a label", (point) => count(point.label_status.waiting)],
  ];
  return table("Metrics over time", columns, points.toReversed());
}
