// What alerts mean: their order, their wording, and where in the data they point.

import { get, modelPath } from "./api.js";
import { METRICS, duration, ratio } from "./format.js";
import { narrowed } from "./view.js";

const WORST_FIRST = ["firing", "pending", "stale", "ok", "insufficient_data"];
const WINDOWS = [
  ["1h", 1],
  ["6h", 6],
  ["24h", 24],
  ["7d", 168],
  ["30d", 720],
  ["90d", 2160],
];

export const severity = (alert) => (alert ? WORST_FIRST.indexOf(alert.state) : WORST_FIRST.length);
export const worstFirst = (alerts) => alerts.toSorted((one, other) => severity(one) - severity(other));
export const writerOf = (rule) => (rule.metric.endsWith("_silence") ? duration : ratio);
export const groupName = (rule, group) => (group == null ? `no ${rule.for_each}` : `${rule.for_each} ${group}`);

export function describeRule(rule) {
  const write = rule.metric.endsWith("_silence") ? duration : String;
  const limits = ["below", "above"].filter((side) => rule[side] != null).map((side) => `${side} ${write(rule[side])}`);
  const condition = rule.drop == null ? `is ${limits.join(" or ")}` : `drops by ${rule.drop}`;
  return [
    `${METRICS[rule.metric] ?? rule.metric} ${condition}${rule.window ? ` over ${rule.window}` : ""}`,
    rule.for_each && `for each ${rule.for_each}`,
    ...[rule.segment ?? []].flat().map((segment) => `in ${segment}`),
    rule.version && `version ${rule.version}`,
    rule.class && `class ${rule.class}`,
    rule.threshold != null && `at threshold ${rule.threshold}`,
    rule.for !== "0s" && `lasting ${rule.for}`,
  ]
    .filter(Boolean)
    .join(", ");
}

/** Such as "Recall for country BR has dropped to 0.310, from a baseline of 0.802". */
export function describeFiring({ rule, groups, value, baseline, reason }) {
  if (value == null) return reason ?? describeRule(rule);
  const scope = groups.length ? ` for ${groupName(rule, groups[0].group)}` : "";
  const now = writerOf(rule)(value);
  const limited = `is ${now}${rule.window ? ` over the last ${rule.window}` : ""}`;
  const news = baseline ? `has dropped to ${now}, from a baseline of ${ratio(baseline.value)}` : limited;
  const others = groups.slice(1).filter(({ state }) => state === "firing").length;
  const more = others ? `; ${others} more ${others === 1 ? "is" : "are"} firing` : "";
  return `${METRICS[rule.metric] ?? rule.metric}${scope} ${news}${more}`;
}

/** The view of the events that a rule judges. With `since`, over a window that also shows the time before. */
export function viewOf({ model, rule }, group, since) {
  const hours = (Date.now() - new Date(since)) / 3_600_000;
  const window = since && (WINDOWS.find(([, length]) => length > 2 * hours)?.[0] ?? "all");
  const view = { model, window, version: rule.version, class: rule.class, segment: [rule.segment ?? []].flat() };
  return rule.for_each && group != null ? narrowed(view, rule.for_each, group) : view;
}

export const getHistory = (alert) => get(modelPath(alert.model, "alerts", alert.name, "history"));

/** Each time that a rule fired, as {name, rule, group, start, end}. `end` is null while it lasts. */
export function firingsOf(alert, history) {
  const key = (group, start) => JSON.stringify([group, new Date(start)]);
  const firings = new Map();
  const note = (group, start, end) =>
    firings.set(key(group, start), { name: alert.name, rule: alert.rule, group, start, end });
  for (const change of history) if (change.state === "resolved") note(change.group, change.started_at, change.at);
  for (const { state, group, since } of alert.groups.length ? alert.groups : [alert]) {
    if (state === "firing") note(group ?? null, since, null);
  }
  return [...firings.values()];
}

/** False if the firing is about other events than the view's, such as another country's. */
export function concerns(view, { rule, group }) {
  const own = viewOf({ rule }, group);
  const differs = (name) => own[name] && view[name] && view[name] !== "*" && own[name] !== view[name];
  const excluded = (pair) =>
    !view.segment.includes(pair) && view.segment.some((chosen) => chosen.split(":")[0] === pair.split(":")[0]);
  return !differs("version") && !differs("class") && !own.segment.some(excluded);
}
