// Charts on the unit square: the PR, ROC and reliability curves.

import { metricName, range, ratio, totalWords } from "../format.js";
import { axis, chart, colour, faded } from "./chart.js";

const unitAxis = (title) => axis(title, { range: [-0.02, 1.02], dtick: 0.2 });

export function prChart(points, chosen) {
  // In steps, as average precision sums it: a straight line between two points would promise too much.
  const origin = (first) => [0, first.precision];
  return curveChart("Precision-recall curve", points, chosen, ["recall", "precision"], origin, "vh");
}

export function rocChart(points, chosen) {
  return curveChart("ROC curve", points, chosen, ["fpr", "recall"], () => [0, 0], "linear", [diagonal()]);
}

function curveChart(label, points, chosen, [x, y], originOf, shape, shapes = []) {
  const defined = points.filter((point) => point[x] != null && point[y] != null);
  const [across, up] = [x, y].map((name) => metricName(name, chosen.weigh));
  const describe = (point) =>
    `<b>Threshold ${point.threshold}</b><br>${across} ${ratio(point[x])}<br>${up} ${ratio(point[y])}`;
  const trace = (some) => ({
    x: some.map((point) => point[x]),
    y: some.map((point) => point[y]),
    hovertext: some.map(describe),
    hoverinfo: "text",
  });
  const line = { color: colour(y), width: 2, shape };
  const marker = { size: 13, color: colour("text"), line: { color: colour("card"), width: 3 } };
  const curve = trace(defined);
  if (defined.length) {
    const [left, height] = originOf(defined[0]);
    Object.assign(curve, { x: [left, ...curve.x], y: [height, ...curve.y], hovertext: ["", ...curve.hovertext] });
  }
  const data = [
    { ...curve, mode: "lines", line, fill: "tozeroy", fillcolor: faded(y, 0.08) },
    { ...trace(chosen[x] != null && chosen[y] != null ? [chosen] : []), mode: "markers", marker },
  ];
  return chart(label, { data, layout: { xaxis: unitAxis(across), yaxis: unitAxis(up), shapes } });
}

export function reliabilityChart(bins, weigh) {
  const reach = (side) => bins.map((bin) => Math.abs((bin.interval?.[side] ?? bin.positive_rate) - bin.positive_rate));
  const describe = (bin) =>
    `<b>Scores ${range([bin.low, bin.high], String)}</b><br>` +
    `${ratio(bin.positive_rate)} of ${totalWords(bin.count, weigh)} positive`;
  const trace = {
    mode: "lines+markers",
    x: bins.map((bin) => bin.mean_score),
    y: bins.map((bin) => bin.positive_rate),
    error_y: { array: reach(1), arrayminus: reach(0), color: faded("recall", 0.5), thickness: 1.5, width: 4 },
    line: { color: colour("recall"), width: 2 },
    marker: { size: 7 },
    hovertext: bins.map(describe),
    hoverinfo: "text",
  };
  const layout = { xaxis: unitAxis("Mean score"), yaxis: unitAxis("Share positive"), shapes: [diagonal()] };
  return chart("Reliability curve", { data: [trace], layout }, "tall");
}

function diagonal() {
  const line = { color: faded("muted", 0.6), width: 1, dash: "dash" };
  return { type: "line", x0: 0, y0: 0, x1: 1, y1: 1, line, layer: "below" };
}
