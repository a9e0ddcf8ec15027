// An estimate over all of a window's events: the number of misses, and the share of positives.

import { h } from "../dom.js";
import { amount, range, rate, sentence, whole } from "../format.js";
import { tile, withInterval } from "../parts.js";
import { shortReason } from "../problems.js";

const missesName = (weigh) => (weigh ? "Estimated amount missed" : "Estimated misses");
const prevalenceName = (weigh) => (weigh ? "Prevalence by amount" : "Prevalence");

// Each returns [value, interval, reason, writer]. A reply's own `counts` are of labelled events, and are never used.
function misses({ estimate, problems }, weigh) {
  const reason = estimate?.undefined.counts;
  const write = weigh ? amount : whole;
  return [estimate?.counts?.fn, estimate?.intervals.fn, reason && shortReason(reason, problems), write];
}

function prevalence({ estimate, problems }) {
  const reason = estimate?.undefined.prevalence;
  return [estimate?.prevalence, estimate?.intervals.prevalence, reason && shortReason(reason, problems), rate];
}

function totalTile(label, [value, interval, reason, write], note) {
  if (value == null) return tile(label, h("span", { class: "undefined" }, "unknown"), reason && sentence(reason));
  return tile(label, h("span", { class: "amount" }, write(value)), interval && `95%: ${range(interval, write)}`, note);
}

export function missesTile(metrics) {
  const note = metrics.average ? "Summed over the classes" : "Among all events, labelled or not";
  return totalTile(missesName(metrics.weigh), misses(metrics, metrics.weigh), note);
}

/** A multiclass model has a prevalence only for each class. */
export function prevalenceTile(metrics) {
  if (metrics.task === "multiclass" && metrics.average) return null;
  const note = metrics.average ? "The mean of the classes" : "The share that is positive";
  return totalTile(prevalenceName(metrics.weigh), prevalence(metrics), note);
}

/** Returns a table's columns for both, whose rows are replies with an estimate. */
export const totalsColumns = (weigh) => [
  [missesName(weigh), (quality) => withInterval(...misses(quality, weigh))],
  [prevalenceName(weigh), (quality) => withInterval(...prevalence(quality))],
];
