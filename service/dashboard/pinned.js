// Says what has changed in a pinned period since its link was made.

import { h } from "./dom.js";
import { count, period, ratio } from "./format.js";
import { link, notice } from "./parts.js";
import { recordedFacts } from "./view.js";

const MINUTE_MS = 60_000;

const counted = (text) => count(Number(text));
// Several versions or thresholds in one period, or none, are recorded as an empty text.
const named = (text, noun) => (text ? `${noun} ${text}` : `no single ${noun}`);
// By recorded fact, the words for a change of it. Causes come before their effects.
const CHANGES = {
  minutes: (before, now, { start, end }) =>
    `Events of that age are stored more coarsely, so the period has widened to ${period(start, end)}.`,
  version: (before, now) => `The period now counts ${named(now, "version")}; it was ${named(before, "version")}.`,
  threshold: (before, now) => `It is now judged at ${named(now, "threshold")}; it was ${named(before, "threshold")}.`,
  primary: (before, now) => `The primary version has changed from ${before || "none"} to ${now || "none"}.`,
  setting: (before, now) => `This section uses today's threshold, which has changed from ${before} to ${now}.`,
  events: (before, now) => `It has ${counted(now)} events; it had ${counted(before)}.`,
  labels: (before, now, { weigh }) => `Labels${weigh ? " or amounts" : ""} have been added, changed or removed.`,
  flagged: (before, now) => `The share that is flagged is ${now || "unknown"}; it was ${before || "unknown"}.`,
};

/** `settings` are today's `primary` version and threshold `setting`, for a section whose figures depend on them. */
export function pinnedNotice(view, metrics, settings) {
  if (!view.start || !view.end) return null;
  const { tp, fn, fp, tn } = metrics.counts;
  const facts = {
    minutes: (Date.parse(metrics.end) - Date.parse(metrics.start)) / MINUTE_MS,
    version: metrics.version ?? "",
    threshold: metrics.threshold ?? "",
    ...settings,
    events: metrics.rows,
    labels: `${Math.round(tp + fn)}-${Math.round(fp + tn)}`,
    flagged: metrics.flag_rate == null ? "" : ratio(metrics.flag_rate),
  };
  const recorded = recordedFacts(view, facts) ?? {};
  const differs = (name) => name in recorded && recorded[name] !== String(facts[name]);
  // Other events have other labels, which is no news; nor is a wider period that holds the same events.
  const unremarkable = differs("events") ? "labels" : "minutes";
  const changed = Object.keys(facts).filter((name) => differs(name) && name !== unremarkable);
  if (!changed.length) return null;
  const lines = changed.map((name) => h("li", null, CHANGES[name](recorded[name], String(facts[name]), metrics)));
  const earlier = changed.includes("setting") && view.tab === "threshold" && { ...view, threshold: recorded.setting };
  return h(
    "section",
    { "aria-label": "Changes since the link was made" },
    notice([
      h("p", null, h("strong", null, "The figures have changed since this link was made")),
      h("ul", null, lines),
      earlier && h("p", null, link(earlier, `Show them at ${recorded.setting}`)),
    ]),
  );
}
