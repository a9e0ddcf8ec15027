// Segments: first those whose recall changed, then each value of one key.

import { get, modelPath } from "../api.js";
import { h } from "../dom.js";
import { count, moment, period, range, ratio, signed } from "../format.js";
import { answer, card, figure, link, message, muted, notice, pills, row, table } from "../parts.js";
import { begunIn, concerns, getFirings } from "../rules.js";
import { inSegment, onTab, overPeriod } from "../view.js";
import { breakdown } from "./breakdown.js";

const MOST_FALLS = 8;
const NEW_VALUES = " A new value is set against all the earlier events.";
const CHANGES_LIFE_MS = 5000;

export async function segmentsSection(context) {
  const { model, alerts, view, scored, metrics } = context;
  const keys = Object.keys(model.segments);
  if (!keys.length) {
    const example = h("code", null, '"segments": {"country": "BR"}');
    return message("No segments yet", h("p", null, "Add ", example, " to events, to see where the misses are."));
  }
  // Over the whole window, a collapse of the last hour would hardly show.
  const firings = (await getFirings(alerts)).filter((one) => concerns(view, one));
  // The end that was asked for stays as it is, while that of the reply moves as fine buckets expire.
  const began = begunIn(firings, { start: metrics.start, end: scored.end ?? metrics.end })?.began;
  const since = began ? overPeriod(scored, began, scored.end) : scored;
  const moved = await get(modelPath(model.name, "changes", "segments"), since, CHANGES_LIFE_MS);
  const falls = moved.segments.filter(({ fell }) => fell);
  // A key that a filter has fixed has nothing to split.
  const free = keys.filter((key) => view.segment.filter((pair) => pair.startsWith(`${key}:`)).length !== 1);
  const by = [view.by, falls[0]?.key].find((key) => free.includes(key)) ?? free[0];
  const choices = free.map((key) => [key, { ...view, by: key }, key === by]);
  const named = ({ key, value }) =>
    value ? link(inSegment(onTab(view), key, value), `${key} ${value}`) : `events with no ${key}`;
  const columns = [
    ["Segment", named],
    ["Before", ({ before }) => ratio(before)],
    ["After", ({ after }) => ratio(after)],
    ["Change", changeOf],
    [scored.weigh ? "Amount lost" : "Hits lost", ({ lost_hits: lost }) => count(Math.round(lost))],
  ];
  const periods = `${period(moved.start, moved.end)}, against ${period(moved.baseline_start, moved.baseline_end)}.`;
  const widened =
    Date.parse(moved.start) < Date.parse(began) &&
    `Events of that age are stored coarsely, so the comparison starts before the likely start, ${moment(began)} UTC.`;
  // The events without a key have the value "" here, and null in a breakdown.
  const changes = new Map(moved.segments.filter(({ key }) => key === by).map((one) => [one.value || null, one]));
  const rank = ({ value }) => (changes.get(value)?.fell ? falls.indexOf(changes.get(value)) : falls.length);
  const change = ({ value }) =>
    changes.has(value) ? changeOf(changes.get(value)) : figure(null, "labels do not tell its recall in both periods");
  // The table is about the same period as a headline that names a fall.
  const scope = falls.length ? overPeriod(scored, moved.start, moved.end) : scored;
  return [
    answer(
      falls.length ? "warn" : "",
      moved.summary,
      h("p", { class: "muted" }, began && "Since the alert's likely start: ", periods, falls.length > 0 && NEW_VALUES),
      widened && notice(widened, "info"),
      falls.length > 0 && table("Segments whose recall fell", columns, falls.slice(0, MOST_FALLS)),
    ),
    free.length > 1 && row(muted("Split by"), pills("Split by", choices)),
    by
      ? await breakdown(context, by, { rank, scope, column: [`Change since ${moment(moved.start)}`, change] })
      : card("Nothing to split", "The filters fix every segment key."),
  ];
}

function changeOf({ before, after, interval, fell }) {
  return h("span", { class: fell && "worse", title: `95%: ${range(interval, signed)}` }, signed(after - before));
}
