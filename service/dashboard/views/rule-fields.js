// A rule as the fields of a form, and back.

import { h } from "../dom.js";
import { METRICS, byName, isWeighable, secondsIn } from "../format.js";
import { DURATION, NUMBER, SHARE, choice, fields, input, tick } from "../forms.js";
import { notice } from "../parts.js";

const NUMBERS = ["drop", "below", "above", "factor", "gap", "threshold", "min_rows", "false_alarms_per_year"];
const FILTERS = ["version", "segment", "class"];
const SCOPE = ["for_each", ...FILTERS];
const TIMING = ["for", "keep_firing_for"];
const BURSTS = [
  ["", "Timeline only"],
  ["notify", "Notify"],
];
const WEIGHS = [
  ["", "By count"],
  ["amount", "By amount"],
];
const QUALITY = Object.keys(METRICS).filter((name) => !/_silence$|^score_shift$|^data$/.test(name));
const COMPARABLE = QUALITY.filter((name) => name !== "balanced_accuracy" && name !== "mcc");

// For each kind of rule: its words, its metrics and its fields.
const KINDS = {
  drop: {
    text: "A metric falls under its usual level",
    metrics: ["recall", "precision"],
    own: ["drop", "baseline", "false_alarms_per_year", "bursts", "threshold", ...SCOPE],
  },
  factor: {
    text: "Far more, or far fewer, events are flagged",
    metrics: ["flag_rate"],
    own: ["factor", "bursts", "threshold", ...SCOPE],
  },
  limit: {
    text: "A metric passes a fixed limit",
    metrics: QUALITY,
    own: ["below", "above", "window", "min_rows", "threshold", ...SCOPE],
  },
  gap: {
    text: "A metric differs between segments",
    metrics: COMPARABLE,
    own: ["by", "gap", "window", "min_rows", "threshold", ...FILTERS],
  },
  baseline_version: {
    text: "A version differs from another",
    metrics: COMPARABLE,
    own: ["baseline_version", "below", "above", "window", "min_rows", "threshold", ...FILTERS],
  },
  shift: { text: "The scores shift", metrics: ["score_shift"], own: ["above", "window", "min_rows", ...SCOPE] },
  silence: { text: "Predictions or labels stop", metrics: ["prediction_silence", "label_silence"], own: ["quiet"] },
  data: { text: "The data has a lasting problem", metrics: ["data"], own: [] },
};

function kindOf(rule) {
  if (rule.metric.endsWith("_silence")) return "silence";
  if (rule.metric === "data") return "data";
  if (rule.metric === "score_shift") return "shift";
  return ["drop", "factor", "gap", "baseline_version"].find((name) => rule[name] != null) ?? "limit";
}

function fieldsOf({ kind, metric }) {
  const scoped = kind === "silence" && metric !== "label_silence";
  return [...KINDS[kind].own, ...(scoped ? SCOPE : []), ...(isWeighable(metric) ? ["weigh"] : []), ...TIMING];
}

const metricOf = ({ kind, metric }) => (KINDS[kind].metrics.includes(metric) ? metric : KINDS[kind].metrics[0]);

export function valuesFrom(rule) {
  const plain = Object.entries(rule).filter(
    ([, value]) => value != null && typeof value !== "object" && value !== "0s",
  );
  const kind = kindOf(rule);
  const [unit, size] = Object.entries({ d: 86_400, h: 3600, m: 60 }).find(([, one]) => rule.above % one === 0) ?? [
    "s",
    1,
  ];
  return {
    ...Object.fromEntries(plain.map(([name, value]) => [name, String(value)])),
    ...(kind === "silence" && { above: "", quiet: `${Math.ceil(rule.above / size)}${unit}` }),
    kind,
    segment: rule.segment?.length ? JSON.stringify([rule.segment].flat()) : "",
    bursts: rule.bursts === "notify" ? "notify" : "",
    receivers: rule.receivers ?? [],
  };
}

/** What `stored` says beyond the form's fields is kept, as long as the kind of rule stays. */
export function ruleFrom(values, stored) {
  const metric = metricOf(values);
  const rule = { ...(stored && kindOf(stored) === values.kind && stored), metric };
  for (const name of [...SCOPE, "weigh"]) delete rule[name];
  for (const name of fieldsOf({ ...values, metric })) {
    const text = values[name] || undefined;
    if (name === "quiet") rule.above = text && secondsIn(text);
    else if (name === "segment") rule.segment = text && JSON.parse(text);
    else if (name === "baseline") rule.baseline = text ? Number(text) : rule.baseline?.start && rule.baseline;
    else rule[name] = text && NUMBERS.includes(name) ? Number(text) : text;
  }
  // An empty list, which tells nobody, cannot be ticked but is kept.
  rule.receivers = values.receivers.length ? values.receivers : stored?.receivers?.length === 0 ? [] : undefined;
  return rule;
}

/** Returns why the model cannot have this kind of rule yet, or null if it can. */
export function whyUnavailable(model, { kind, by, version, baseline_version: other }) {
  if (kind === "gap" && !by && !Object.keys(model.segments).length) {
    return "This model has no segments to compare. Send events with segments, such as a country, first.";
  }
  if (kind === "baseline_version" && !(version && other) && model.versions.length < 2) {
    return "This model does not have two versions to compare. Send events with a version first.";
  }
  return null;
}

export function ruleFields(model, values, receivers) {
  const { kind } = values;
  const metric = metricOf(values);
  const compares = kind === "baseline_version";
  const has = (name) => fieldsOf({ kind, metric }).includes(name);
  const typed = (label, name, attributes, hint) => has(name) && input(label, name, values[name], attributes, hint);
  const chosen = (label, name, options, attributes) =>
    has(name) &&
    (options.length > 1 || Boolean(values[name])) &&
    choice(label, name, options, values[name], null, attributes);
  const unavailable = whyUnavailable(model, values);
  const needed = { required: !unavailable };
  const named = (first, names) => [["", first], ...names.toSorted(byName).map((name) => [name, name])];
  const kinds = Object.entries(KINDS).map(([name, { text }]) => [name, text]);
  const metrics = KINDS[kind].metrics.map((name) => [name, METRICS[name]]);
  const keys = [
    ...Object.keys(model.segments),
    model.versions.length && "version",
    model.seen_classes.length && "class",
  ];
  const pairs = Object.entries(model.segments).flatMap(([key, all]) => all.map((value) => `${key}:${value}`));
  const lists = new Set([...pairs.sort(byName).map((pair) => JSON.stringify([pair])), values.segment].filter(Boolean));
  const segments = [...lists].map((list) => [list, JSON.parse(list).join(", ")]);
  const receiver = (name) => tick("checkbox", "receivers", name, values.receivers.includes(name), name);
  const known = [...new Set([...receivers, ...values.receivers])];
  return [
    choice("Fire when", "kind", kinds, kind),
    unavailable && notice(unavailable),
    h(
      "div",
      { "data-key": kind },
      fields(
        kind !== "data" && choice("Metric", "metric", metrics, metric),
        (model.has_amounts || Boolean(values.weigh)) && chosen("Measured", "weigh", WEIGHS),
        typed("Falls by", "drop", { ...SHARE, required: true }, "The least fall that matters, such as 0.05"),
        typed("By a factor of", "factor", { ...NUMBER, min: 1.1, required: true }, "Either way. It needs no labels."),
        chosen("Between values of", "by", named("Choose…", Object.keys(model.segments)), needed),
        typed("By more than", "gap", { ...SHARE, required: true }),
        compares && chosen("Of version", "version", named("Choose…", model.versions), needed),
        chosen("Less that of version", "baseline_version", named("Choose…", model.versions), needed),
        typed("Is below", "below", NUMBER, compares && "Such as -0.02"),
        typed("Is above", "above", NUMBER, kind === "shift" && "0 is the same scores, and 1 no overlap"),
        typed("Over the last", "window", { ...DURATION, placeholder: "Such as 6h" }),
        typed("For longer than", "quiet", { ...DURATION, required: true, placeholder: "15m" }),
        chosen("Judge apart each", "for_each", named("No: all together", keys.filter(Boolean))),
      ),
    ),
    h(
      "details",
      null,
      h("summary", null, "Which events, timing and receivers"),
      fields(
        chosen("Segment", "segment", [["", "All"], ...segments]),
        !compares && chosen("Version", "version", named(model.primary_version ? "The primary" : "All", model.versions)),
        chosen("Class", "class", named("All", model.seen_classes)),
        typed("At threshold", "threshold", { ...NUMBER, placeholder: "The model's" }),
        typed("Usual level", "baseline", { ...SHARE, placeholder: "Learned" }),
        typed("False alarms a year", "false_alarms_per_year", { ...NUMBER, min: 0, placeholder: "1" }),
        chosen("A short burst", "bursts", BURSTS),
        typed("Fewest events to judge", "min_rows", { type: "number", min: 1 }),
        typed("Wait before firing", "for", { ...DURATION, placeholder: "0s" }),
        typed("Wait before resolving", "keep_firing_for", { ...DURATION, placeholder: "0s" }),
      ),
      known.length > 0 &&
        h("fieldset", null, h("legend", null, "Tell these, in place of the default receivers"), known.map(receiver)),
    ),
  ];
}
