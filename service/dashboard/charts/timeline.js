// Charts over time.

import { METRICS, count, metricName, period, range, ratio, totalWords } from "../format.js";
import { estimated, isProvisional, partialPoints, runsOf } from "../series.js";
import { currentView, go, overPeriod } from "../view.js";
import { axis, chart, colour, faded, plain, shortened } from "./chart.js";
import { changeMarks, entryMarks, firingMarks, provisionalMarks } from "./marks.js";
import { centre, middle, stamp } from "./times.js";

const LEAST_SPAN = 0.1;

const labelOf = (name, { points }) => metricName(name, points[0]?.weigh);
const tintOf = (name) => (name === "precision" ? name : "recall");

/** One metric with its interval. It may be marked with {firings, entries of the timeline, lasting changes}. */
export function metricChart(series, name, { firings = [], entries = [], changes = [] }, size) {
  const points = series.points.map(estimated);
  const partial = partialPoints(points);
  const whole = points.filter((point) => !partial.has(point));
  const lines = [
    ...band(whole, name),
    ...line(points, name, tintOf(name), METRICS[name]),
    ...labelledLine(points, name),
  ];
  const marks = [
    provisionalMarks(points),
    entryMarks(series, entries),
    firingMarks(series, firings),
    changeMarks(series, changes, name),
  ];
  const all = (part) => marks.flatMap((mark) => mark[part] ?? []);
  const layout = { shapes: all("shapes"), annotations: all("annotations"), yaxis: shareAxis(lines) };
  return timeChart(`${labelOf(name, series)} over time`, series, [...lines, ...all("data")], layout, size);
}

/** Groups are [name, series]. */
export function groupsChart(groups, name) {
  const data = groups.flatMap(([group, { points }], at) =>
    line(points.map(estimated), name, `series-${at}`, plain(shortened(group)), `group-${at}`),
  );
  const [[, series]] = groups;
  return timeChart(`${labelOf(name, series)} over time, by group`, series, data, { yaxis: shareAxis(data) });
}

/** Layers are [name, colour, height at a point]. */
export function stackedChart(label, series, layers, size) {
  const { points } = series;
  const data = layers
    .filter(([, , height]) => points.some(height))
    .map(([name, tint, height]) => ({
      type: "bar",
      name,
      x: points.map(centre),
      y: points.map(height),
      width: points.map(({ start, end }) => 0.78 * (Date.parse(end) - Date.parse(start))),
      marker: { color: faded(tint, 0.75), line: { width: 0 } },
      hovertext: points.map((one) => `${period(one.start, one.end)}<br>${name}: ${totalWords(height(one), one.weigh)}`),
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
    if (first !== last) go(overPeriod(currentView(), whole(first), whole(last)));
  };
  const yaxis2 = { overlaying: "y", range: [0, 1], visible: false, fixedrange: true }; // for marks along the top
  const common = {
    xaxis,
    yaxis2,
    margin: { l: 40, r: 8, t: 8, b: 24 },
    showlegend: true,
    hovermode: "closest",
    hoverdistance: 60,
  };
  return chart(label, { data, layout: { ...common, ...layout }, onRange }, size);
}

/** Never so narrow that noise looks like a collapse. */
function shareAxis(data) {
  const values = data.flatMap(({ y }) => y.filter((one) => one != null));
  const [least, most] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  const margin = Math.max((LEAST_SPAN - (most - least)) / 2, 0.15 * (most - least));
  const low = least < 0 ? least - margin : Math.max(least - margin, 0);
  return axis(null, {
    range: [low - 0.005, Math.min(most + margin, 1) + 0.03 * (most - least) + 0.005],
    tickformat: ".2f",
    nticks: 6,
  });
}

/** The whole points as a line. A partial one is a hollow dot with its interval, at the end of a dotted line. */
function line(points, name, tint, label, legendgroup) {
  const partial = partialPoints(points);
  const describe = (point) =>
    [
      period(point.start, point.end),
      `<b>${label}: ${point[name] == null ? "unknown" : ratio(point[name])}</b>`,
      point.intervals[name] && `95%: ${range(point.intervals[name])}`,
      partial.has(point) && `Partial: only ${count(point.rows)} events`,
      isProvisional(point) && `Provisional: ${totalWords(point.label_status.waiting, point.weigh)} waiting for a label`,
    ]
      .filter(Boolean)
      .join("<br>");
  const color = colour(tint);
  const common = { mode: "lines+markers", x: points.map(middle), hovertext: points.map(describe), hoverinfo: "text" };
  const y = points.map((point) => (partial.has(point) ? null : point[name]));
  // The last point of a stretch has a dot, since one on its own has no line.
  const marker = { size: y.map((_, at) => (y[at + 1] == null ? 6 : 0)), opacity: 1, line: { width: 0 } };
  const solid = { ...common, name: label, legendgroup, y, line: { color, width: 2 }, marker };
  if (![...partial].some((point) => point[name] != null)) return [solid];
  const isNear = (at) => [at - 1, at, at + 1].some((place) => partial.has(points[place]));
  const hollow = { color: colour("card"), opacity: 1, line: { color, width: 1.5 } };
  const reach = (side) =>
    points.map((point) => (partial.has(point) ? Math.abs(point.intervals[name]?.[side] - point[name]) : null));
  const dotted = {
    ...common,
    name: legendgroup ? `${label}, partial` : "Partial",
    legendgroup,
    showlegend: !legendgroup,
    error_y: { visible: !legendgroup, array: reach(1), arrayminus: reach(0), color: faded(tint, 0.3), width: 0 },
    y: points.map((point, at) => (isNear(at) ? point[name] : null)),
    line: { color: faded(tint, 0.6), width: 1.5, dash: "dot" },
    marker: { ...hollow, size: points.map((point) => (partial.has(point) ? 8 : 0)) },
  };
  return [solid, dotted];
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
      uid: `band${at}`,
      mode: "none",
      x: outline.map(([x]) => x),
      y: outline.map(([, y]) => y),
      fill: "toself",
      fillcolor: faded(tintOf(name), 0.15),
      hoverinfo: "skip",
      showlegend: at === 0,
      legendgroup: "interval",
      legendrank: 1001,
    };
  });
}

/** Only where it differs visibly from the estimate, or there is no estimate. */
function labelledLine(points, name) {
  const apart = ({ labelled, [name]: value }) =>
    labelled[name] != null && (value == null || Math.abs(labelled[name] - value) > 0.005);
  if (!points.some(apart)) return [];
  const y = points.map((point) => (apart(point) ? point.labelled[name] : null));
  const trace = {
    name: "Labelled rows alone",
    mode: "markers",
    x: points.map(middle),
    y,
    marker: { color: colour("projected"), size: 5 },
    hovertext: y.map((value) => value != null && `Labelled rows alone: ${ratio(value)}`),
    hoverinfo: "text",
  };
  return [trace];
}
