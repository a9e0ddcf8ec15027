// Each value of a segment key, or each version: a table and a chart.

import { get, modelPath } from "../api.js";
import { groupsChart } from "../charts/timeline.js";
import { h } from "../dom.js";
import { METRICS, byName, count, period, range, signed } from "../format.js";
import { card, figure, gauge, link, metric, muted, table } from "../parts.js";
import { estimated, getSeries } from "../series.js";
import { narrowed, onTab } from "../view.js";

const MOST_LINES = 6;
const ORDER = "Those that fell come first, then those with most misses beyond what the others' recall would give.";
const POINTS = 26;
const LINE_LIFE_MS = 10_000;

/** Groups of lower `rank` come first. `column` is one more for the table, and `scope` its events. */
export async function breakdown(context, by, { rank = () => 0, column, scope = context.scored } = {}) {
  const { model, view, scored, metrics } = context;
  const whole = await get(modelPath(model.name, "breakdown"), { ...scope, by });
  const groups = whole.groups.map(estimated).sort((one, other) => rank(one) - rank(other));
  const drawn = groups.filter(({ value, recall }) => value != null && recall != null).slice(0, MOST_LINES);
  const lines = await Promise.all(
    drawn
      .map(({ value }) => value)
      .sort(byName)
      .map(async (value) => [value, await getSeries(model, narrowed(scored, by, value), metrics, POINTS, LINE_LIFE_MS)]),
  );
  const columns = [
    [by, ({ value }) => (value == null ? muted(`no ${by}`) : link(narrowed(onTab(view), by, value), value))],
    ["Recall", (group) => gauge(group, "recall")],
    column,
    ...["precision", "average_precision"].map((name) => [METRICS[name], (group) => metric(group, name)]),
    ["Events", ({ rows }) => count(rows)],
    by !== "version" && ["Excess misses", excess],
  ].filter(Boolean);
  const note =
    by === "version"
      ? "All at the same threshold"
      : `${period(whole.start, whole.end)}. ${ORDER}`;
  const cut = drawn.length === MOST_LINES && groups.length > MOST_LINES && `The first ${MOST_LINES} of the table`;
  return [
    card(`By ${by}`, note, table(`Metrics by ${by}`, columns, groups)),
    lines.length > 0 && card(`Recall by ${by}`, cut, groupsChart(lines, "recall")),
  ];
}

function excess({ excess_misses: misses, excess_misses_interval: interval }) {
  if (misses == null) return figure(null, "this group, or all the others, has no labelled positives");
  const whole = (number) => signed(Math.abs(number) < 10 ? Number(number.toFixed(1)) : Math.round(number), count);
  return h(
    "span",
    { class: interval?.[0] > 0 && "worse", title: interval && `95%: ${range(interval, whole)}` },
    whole(misses),
  );
}
