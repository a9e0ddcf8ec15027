// Charts over time.

import { METRICS, count, iso, period, range, ratio } from "../format.js";
import { groupName } from "../rules.js";
import { isProvisional, runsOf } from "../series.js";
import { currentView, go } from "../view.js";
import { axis, chart, colour, faded, plain, shortened } from "./chart.js";

const LEAST_SPAN = 0.2;
const MOST_MARKS = 50;

// Plotly takes times without a zone, and shows them as they are.
const stamp = (time) => iso(time).slice(0, 19);
const centre = ({ start, end }) => stamp((Date.parse(start) + Date.parse(end)) / 2);
const middle = ({ start, end }) => centre({ start, end: endSoFar(start, end) });

/** The last step of a series reaches into the future, where nothing should be drawn. */
function endSoFar(start, end) {
  const now = Math.ceil(Date.now() / 60_000) * 60_000;
  return Date.parse(start) < now && now < Date.parse(end) ? iso(now) : end;
}

/** One metric with its interval, the periods that still wait for labels, and the times when rules fired. */
export function metricChart(series, name, firings, size) {
  const { points } = series;
  const data = [...band(points, name), line(points, name, name, METRICS[name])];
  if (name === "recall" && points.some(projectionOf)) data.push(projection(points));
  const marks = firings.filter(({ start, end }) => overlaps(series, start, end)).slice(0, MOST_MARKS);
  const unsettled = runsOf(
    points.filter((point) => point.rows),
    isProvisional,
  );
  if (unsettled.length) data.push(legendEntry("Provisional", faded("pending", 0.3), "square"));
  if (marks.length) data.push(firingMarkers(series, marks));
  const shapes = [
    ...unsettled.map((run) => shade(run[0].start, run.at(-1).end, faded("pending", 0.09))),
    ...marks.flatMap((mark) => firingShapes(series, mark)),
  ];
  return timeChart(`${METRICS[name]} over time`, series, data, { shapes, yaxis: shareAxis(data) }, size);
}

/** Groups are [name, series]. */
export function groupsChart(groups, name) {
  const data = groups.map(([group, { points }], at) => line(points, name, `series-${at}`, plain(shortened(group))));
  return timeChart(`${METRICS[name]} over time, by group`, groups[0][1], data, { yaxis: shareAxis(data) });
}

/** Layers are [name, colour, amount of a point]. */
export function stackedChart(label, series, layers, size) {
  const { points } = series;
  const data = layers
    .filter(([, , amount]) => points.some(amount))
    .map(([name, tint, amount]) => ({
      type: "bar",
      name,
      x: points.map(centre),
      y: points.map(amount),
      width: points.map(({ start, end }) => 0.78 * (Date.parse(end) - Date.parse(start))),
      marker: { color: faded(tint, 0.75), line: { width: 0 } },
      hovertext: points.map((point) => `${period(point.start, point.end)}<br>${name}: ${count(amount(point))}`),
      hoverinfo: "text",
    }));
  return timeChart(label, series, data, { barmode: "stack", yaxis: axis(null, { rangemode: "tozero" }) }, size);
}

function timeChart(label, series, data, layout, size) {
  const ends = [stamp(series.start), stamp(series.end)];
  // With the year, as plotly writes them, two dates run into each other on a phone.
  const tickformatstops = [{ dtickrange: [60_000, 43_200_000], value: "%H:%M\n%b %-d" }];
  const ticks = { showgrid: false, tickangle: 0, tickformatstops };
  const xaxis = axis(null, { type: "date", range: ends, fixedrange: false, ...ticks });
  const onRange = (start, end) => {
    const [first, last] = [start, end].map((text) => text.slice(0, 16).replace(" ", "T"));
    const whole = (text) => `${text}${"0000-01-01T00:00".slice(text.length)}:00Z`;
    if (first !== last) go({ ...currentView(), window: undefined, start: whole(first), end: whole(last) });
  };
  const yaxis2 = { overlaying: "y", range: [0, 1], visible: false, fixedrange: true }; // for marks along the top
  const common = {
    xaxis,
    yaxis2,
    margin: { l: 40, r: 8, t: 0, b: 24 },
    showlegend: true,
    hovermode: "closest",
    hoverdistance: 60,
  };
  return chart(label, { data, layout: { ...common, ...layout }, onRange }, size);
}

/** Never so narrow that noise looks like a collapse. */
function shareAxis(data) {
  const values = data.filter((trace) => trace.mode !== "markers").flatMap(({ y }) => y.filter((one) => one != null));
  const high = Math.min(Math.max(...values, LEAST_SPAN) + 0.06, 1);
  const low = Math.max(Math.min(...values, high - LEAST_SPAN) - 0.04, 0);
  return axis(null, { range: [low - 0.01, high + 0.01], tickformat: ".2f", nticks: 6 });
}

function line(points, name, tint, label) {
  const y = points.map((point) => point[name]);
  const describe = (point) =>
    [
      period(point.start, point.end),
      `<b>${label}: ${point[name] == null ? "undefined" : ratio(point[name])}</b>`,
      point.intervals[name] && `95%: ${range(point.intervals[name])}`,
      isProvisional(point) && `Provisional: ${count(point.label_status.waiting)} waiting for a label`,
    ]
      .filter(Boolean)
      .join("<br>");
  return {
    name: label,
    mode: "lines+markers",
    x: points.map(middle),
    y,
    line: { color: colour(tint), width: 2 },
    // The last point of a stretch has a dot, since one on its own has no line.
    marker: { size: y.map((_, at) => (y[at + 1] == null ? 7 : 0)), opacity: 1, line: { width: 0 } },
    hovertext: points.map(describe),
    hoverinfo: "text",
  };
}

function band(points, name) {
  return runsOf(points, (point) => point.intervals[name]).map((run, at) => {
    const edge = (side) =>
      run.length > 1
        ? run.map((point) => [middle(point), point.intervals[name][side]])
        : [run[0].start, run[0].end].map((time) => [stamp(time), run[0].intervals[name][side]]);
    const outline = [...edge(1), ...edge(0).reverse()];
    return {
      name: "95% interval",
      mode: "none",
      x: outline.map(([x]) => x),
      y: outline.map(([, y]) => y),
      fill: "toself",
      fillcolor: faded(name, 0.15),
      hoverinfo: "skip",
      showlegend: at === 0,
      legendgroup: "interval",
      legendrank: 1001,
    };
  });
}

const projectionOf = (point) =>
  isProvisional(point) && point.maturity.projected_recall != null ? point.maturity : null;

function projection(points) {
  const projected = points.map(projectionOf);
  const describe = (maturity) =>
    `<b>Projected recall: ${ratio(maturity.projected_recall)}</b>` +
    (maturity.projected_interval ? `<br>95%: ${range(maturity.projected_interval)}` : "");
  return {
    name: "Projected",
    mode: "lines+markers",
    x: points.map(middle),
    y: projected.map((maturity) => maturity?.projected_recall ?? null),
    line: { color: colour("projected"), width: 2, dash: "dot" },
    marker: { size: projected.map((_, at) => (projected[at + 1] ? 0 : 7)), opacity: 1, line: { width: 0 } },
    hovertext: projected.map((maturity) => maturity && describe(maturity)),
    hoverinfo: "text",
  };
}

const overlaps = (series, start, end) =>
  new Date(start) < new Date(series.end) && new Date(end ?? series.end) > new Date(series.start);

function legendEntry(name, color, symbol) {
  return { name, mode: "markers", x: [null], y: [null], marker: { color, symbol, size: 11 }, legendrank: 1002 };
}

function shade(start, end, fillcolor) {
  const across = { x0: stamp(start), x1: stamp(endSoFar(start, end)), yref: "paper", y0: 0, y1: 1 };
  return { type: "rect", ...across, fillcolor, line: { width: 0 }, layer: "below" };
}

function firingShapes(series, { start, end }) {
  const edge = { ...shade(start, start), type: "line", line: { color: colour("firing"), width: 1.5 } };
  return [shade(start, end ?? series.end, faded("firing", 0.12)), edge];
}

function firingMarkers(series, marks) {
  const describe = ({ name, rule, group, start, end }) =>
    `<b>${plain(name)}</b>${rule.for_each ? `, ${plain(groupName(rule, group))}` : ""}<br>` +
    (end ? period(start, end) : `Firing since ${stamp(start).replace("T", " ")} UTC`);
  return {
    ...legendEntry("Alert", colour("firing"), "triangle-down"),
    x: marks.map(({ start }) => stamp(Math.max(Date.parse(start), Date.parse(series.start)))),
    y: marks.map(() => 1),
    yaxis: "y2",
    cliponaxis: false,
    hovertext: marks.map(describe),
    hoverinfo: "text",
  };
}
