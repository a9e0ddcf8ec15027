// Which classes are taken for which, and each class's figures.

import { get, modelPath } from "../api.js";
import { h } from "../dom.js";
import { METRICS, count, percent, ratio } from "../format.js";
import { card, link, metric, scroller, table } from "../parts.js";

const MOST_IN_HEATMAP = 20;
// Steep at first, so that small confusions stand out from none.
const heat = (share) => 0.6 * Math.min(3 * share, 0.5 + share / 2);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export async function classesSection({ model, view, scope }) {
  const { classes, confusion } = await get(modelPath(model.name, "metrics"), { ...scope, class: undefined });
  const rows = Object.entries(classes).sort(([, one], [, other]) => (one.recall ?? 2) - (other.recall ?? 2));
  const columns = [
    ["Class", ([name]) => link({ ...view, tab: undefined, class: name }, name)],
    ["Support", ([, quality]) => count(quality.support)],
    ...["recall", "precision", "f1", "average_precision", "roc_auc"].map((name) => [
      METRICS[name],
      ([, quality]) => shaded(quality, name),
    ]),
  ];
  return [
    confusion && heatmap(confusion),
    card("Classes", "Lowest recall first. The redder, the further from 1.", table("Classes", columns, rows)),
  ];
}

function shaded(quality, name) {
  if (quality[name] == null) return metric(quality, name);
  return h("span", { class: "chip heat wrong", style: `--heat:${0.6 * (1 - quality[name])}` }, ratio(quality[name]));
}

function heatmap({ labels, matrix }) {
  const errors = labels.map((_, at) => sum(matrix[at]) + sum(matrix.map((row) => row[at])) - 2 * matrix[at][at]);
  const places = [...labels.keys()]
    .sort((one, other) => errors[other] - errors[one])
    .slice(0, MOST_IN_HEATMAP)
    .sort((one, other) => one - other);
  const heading = (at, scope) => h("th", { scope, title: labels[at] }, labels[at]);
  const line = (actual) => {
    const total = sum(matrix[actual]);
    const cell = (predicted) => {
      const amount = matrix[actual][predicted];
      const share = total && amount / total;
      const look = { class: `heat ${actual === predicted ? "right" : "wrong"}`, style: `--heat:${heat(share)}` };
      return h("td", look, h("strong", null, count(amount)), amount > 0 && percent(share));
    };
    return h("tr", null, heading(actual, "row"), places.map(cell));
  };
  const head = h(
    "thead",
    null,
    h(
      "tr",
      null,
      h("td"),
      places.map((at) => heading(at, "col")),
    ),
  );
  const grid = h(
    "table",
    { class: "matrix dense", style: `--columns:${places.length}` },
    head,
    h("tbody", null, places.map(line)),
  );
  const cut =
    places.length < labels.length ? ` The ${places.length} classes with most errors, of ${count(labels.length)}.` : "";
  const note = `Rows are actual classes, columns predicted ones; shares are of the row.${cut}`;
  return card("Confusion between classes", note, scroller("Confusion between classes", grid));
}
