// How a judge's verdicts compare with the labels, and whether that has changed.

import { count, period } from "../format.js";
import { card, muted, notice, table, withInterval } from "../parts.js";

const SIDES = { flagged: "Flagged by the model", unflagged: "Not flagged" };
const CHANGED =
  "The judge has changed since the period before, by more than chance explains. Check its prompt and its model.";

export function judgeCard(judge, model) {
  const { before, changed } = judge;
  const rows = Object.entries(SIDES).flatMap(([side, name]) => [
    [name, judge[side]],
    ...(before ? [[muted(`${name}, the period before`), before[side]]] : []),
  ]);
  const share = (name) => ([, errors]) => withInterval(errors[name], errors.intervals[name], "too few labels to tell");
  const columns = [
    ["Events", ([name]) => name],
    ["The judge's recall", share("recall")],
    ["The judge's precision", share("precision")],
    ["Labels", ([, errors]) => count(errors.labels)],
  ];
  const pooled = model.seen_classes.length > 0 ? " · all classes together" : "";
  return card(
    "The judge's own errors",
    `Against the labels, with 95% intervals · ${period(judge.start, judge.end)}${pooled}`,
    changed && notice(CHANGED),
    table("The judge's errors", columns, rows),
    muted("A poor judge widens the estimate's interval, but does not bias it."),
  );
}
