// Segments and versions, side by side.

import { get, modelPath } from "../api.js";
import { groupsChart } from "../charts/timeline.js";
import { h } from "../dom.js";
import { METRICS, count, range, signed } from "../format.js";
import { TEXT, card, figure, gauge, link, message, metric, muted, pills, select, table } from "../parts.js";
import { getSeries, isProvisional } from "../series.js";
import { currentView, go, inSegment } from "../view.js";

const MOST_LINES = 6;
const POINTS = 16;
const LINE_LIFE_MS = 10_000;

export async function segmentsSection(context) {
  const { model, view } = context;
  const keys = Object.keys(model.segments);
  if (!keys.length) {
    const example = h("code", null, '"segments": {"country": "BR"}');
    return message("No segments yet", h("p", null, "Add ", example, " to events, to see where the misses are."));
  }
  const by = keys.includes(view.by) ? view.by : keys[0];
  const choices = keys.map((key) => [key, { ...view, by: key }, key === by]);
  return [
    keys.length > 1 && h("div", { class: "row" }, muted("Split by"), pills("Split by", choices)),
    await split(context, by),
  ];
}

export const versionsSection = (context) => Promise.all([split(context, "version"), comparison(context)]);

async function split({ model, view, scope: chosen }, by) {
  const pick = (target, value) => (by === "version" ? { ...target, version: value } : inSegment(target, by, value));
  const scope = pick(chosen);
  const breakdown = await get(modelPath(model.name, "breakdown"), { ...scope, by });
  const { groups } = breakdown;
  const drawn = groups.filter(({ value, recall }) => value != null && recall != null).slice(0, MOST_LINES);
  const lines = await Promise.all(
    drawn
      .map(({ value }) => value)
      .sort()
      .map(async (value) => [value, await getSeries(model, pick(scope, value), breakdown, POINTS, LINE_LIFE_MS)]),
  );
  const projects = groups.some((group) => isProvisional(group) && group.maturity.projected_recall != null);
  const columns = [
    [by, ({ value }) => (value == null ? muted("none") : link(pick({ ...view, tab: undefined }, value), value))],
    ["Events", ({ rows }) => count(rows)],
    ["Recall", (group) => gauge(group, "recall")],
    projects && ["Projected", ({ maturity }) => figure(maturity.projected_recall, maturity.reason)],
    ...["precision", "average_precision"].map((name) => [METRICS[name], (group) => metric(group, name)]),
    ["Excess misses", excess],
  ].filter(Boolean);
  const note = "Excess misses are those beyond what the other groups' recall would give. The most come first.";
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

async function comparison({ model, view, scope }) {
  const baseline = model.versions.includes(model.primary_version) ? model.primary_version : model.versions[0];
  const others = model.versions.filter((version) => version !== baseline);
  if (!others.length) return null;
  const version = others.includes(view.version) ? view.version : others.at(-1);
  const compared = await get(modelPath(model.name, "compare"), { ...scope, version, baseline_version: baseline });
  const side =
    (metrics) =>
    ([name]) =>
      name === "projected_recall" ? figure(metrics.maturity[name], metrics.maturity.reason) : metric(metrics, name);
  const columns = [
    ["Metric", ([name]) => METRICS[name] ?? name],
    [baseline, side(compared.baseline)],
    [version, side(compared.candidate)],
    ["Difference", ([, { value }]) => figure(value, "one side is undefined", signed)],
    ["95% interval", ([, { interval }]) => interval && range(interval, signed)],
    ["Verdict", verdict, TEXT],
  ];
  const rows = Object.entries(compared.differences).filter(
    ([name, { value }]) => name !== "projected_recall" || value != null,
  );
  const choose = (chosen) => go({ ...currentView(), version: chosen });
  return card(
    `${version} against ${baseline}`,
    compared.note,
    others.length > 1 &&
      h(
        "div",
        { class: "row" },
        select(
          "Compare",
          others.map((name) => [name, name]),
          version,
          choose,
        ),
      ),
    table("Comparison of versions", columns, rows),
  );
}

function verdict([name, { interval }]) {
  if (!interval || name === "flag_rate") return null;
  if (interval[0] > 0) return h("span", { class: "better" }, "Better");
  return interval[1] < 0 ? h("span", { class: "worse" }, "Worse") : muted("No clear difference");
}
