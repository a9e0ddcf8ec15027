// The server's problems of the data in plain words, each with a link to the place where it is fixed.

import { h } from "./dom.js";
import { moment, sentence } from "./format.js";
import { link, muted, notice } from "./parts.js";
import { onTab } from "./view.js";

const LABELS = ["See the labels", "labels"];
const DATA_RULE = { rule: "data" };
// By code: the headline, and the link's text and tab where a screen helps.
const PROBLEMS = {
  events_stopped: ["Events have stopped", "See what has arrived", "labels"],
  labels_stopped: ["Labels have stopped", ...LABELS],
  amounts_stopped: ["Amounts have stopped"],
  source_failing: ["A source is failing", "See the sources", "labels"],
  labels_unmatched: ["Labels do not find their predictions", "See the ids and the label settings", "labels"],
  labels_selective: ["Only some events get a label", "Say how your labels come", "labels"],
  labels_overdue: ["Labels are overdue", ...LABELS],
  reviews_unanswered: ["Many reviews have no answer", "Review", "review"],
  ids_reused: ["Ids are reused", "See the ids", "labels"],
  versions_overlap: ["No version is primary", "Compare the versions", "versions"],
  rows_rejected: ["Rows were rejected", "See what has arrived", "labels"],
  score_scale: ["Scores are on another scale", "See the scores", "threshold"],
  over_limit: ["Events are over a limit", "See the segments", "segments"],
  amounts_missing: ["Some events have no amount"],
  backlog: ["Events wait to be counted"],
  uncounted: ["Some events could not be counted"],
  window_widened: ["The window is wider than you asked"],
  events_ahead: ["Events are dated in the future"],
  misread: ["Values may be misread"],
  query_mismatch: ["Check the filters"],
};
const STOPS = ["events_stopped", "labels_stopped", "source_failing", "amounts_stopped"];
const HEADLINE = ["recall", "precision", "flag_rate"];

export const problemTitle = (code) => PROBLEMS[code]?.[0] ?? "The data has a problem";
export const needsAttention = ({ code, affects }) => affects.some((name) => HEADLINE.includes(name)) || STOPS.includes(code);
export const concernsArrivals = ({ code }) => PROBLEMS[code]?.[2] === "labels";

/** Merges lists of problems, worst first. Two replies may word one problem a moment apart, so numbers are ignored. */
export function worstProblems(...lists) {
  const all = lists.flat().sort((one, other) => needsAttention(other) - needsAttention(one));
  const key = ({ code, text }) => code + text.replace(/[\d.,]+/g, "");
  return all.filter((one, at) => all.findIndex((other) => key(other) === key(one)) === at);
}

/** Returns the warnings of a reply that are not the text of one of its problems. */
export const otherWarnings = ({ warnings, problems }) =>
  warnings.filter((text) => !problems.some((problem) => problem.text === text));

/** A page gives each problem in full once, so a figure that it hides only names it. */
export function shortReason(reason, problems = []) {
  const cause = problems.find(({ text }) => reason.startsWith(text));
  return cause ? problemTitle(cause.code).toLowerCase() : reason;
}

/** Returns the links to where a problem is fixed or accepted, leaving out the page that `view` shows. */
export function problemLinks({ code, fix }, view) {
  const [, text, tab] = PROBLEMS[code] ?? [];
  const accepts = fix.includes("`data`") && view.rule !== DATA_RULE.rule;
  return [
    tab && tab !== view.tab && [" ", link(onTab(view, tab), text)],
    accepts && [" ", link(onTab(view, "alerts", DATA_RULE), "Accept it")],
  ];
}

export function problemNotices(problems, view) {
  const one = (problem) => {
    const { code, text, fix, since } = problem;
    const head = [h("strong", null, problemTitle(code)), since && muted(` since ${moment(since)} UTC`)];
    const body = [sentence(text), fix && ` ${sentence(fix)}`, problemLinks(problem, view)];
    return notice([h("p", null, head), h("p", null, body)], needsAttention(problem) ? "warn" : "info");
  };
  return problems.length > 0 && h("section", { class: "stack problems", "aria-label": "Problems" }, problems.map(one));
}
