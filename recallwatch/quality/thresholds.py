"""Choosing the best threshold for a goal, on the observed curve or on the estimated one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import Invalid
from recallwatch.counts import grid
from recallwatch.counts.confusion import REASONS
from recallwatch.counts.histogram import ThresholdCurve
from recallwatch.quality.estimate import summary
from recallwatch.quality.estimate.sides import Filled, resplit
from recallwatch.quality.estimate.summary import Estimated
from recallwatch.quality.estimate.window import WindowQuality, as_observed
from recallwatch.quality.figures import DECIDED, NO_SCORES, RANKING, Figure
from recallwatch.quality.observed import MetricOptions, WindowCounts, assess

_NOT_CARRIED = "labels are incomplete, and what was known at the model's own threshold does not carry over to this one"

Objective = Literal["f1", "f_beta", "precision", "recall"]


@dataclass(frozen=True)
class Goal:
    """Limits that a threshold must meet, and what to make best among those that do."""

    min_recall: float | None = None
    min_precision: float | None = None
    max_flag_rate: float | None = None
    maximize: Objective | None = None
    cost_fp: float | None = None
    cost_fn: float | None = None
    beta: float = 1.0

    def __post_init__(self) -> None:
        if (self.cost_fp is None) != (self.cost_fn is None):
            raise Invalid("give both cost_fp and cost_fn", "cost_fp" if self.cost_fp is None else "cost_fn")
        if self.cost_fp is not None and self.maximize:
            raise Invalid("give either costs or `maximize`, not both", "maximize")
        if {self.min_recall, self.min_precision, self.max_flag_rate, self.maximize, self.cost_fp} == {None}:
            raise Invalid(
                "say what is best: min_recall, min_precision, max_flag_rate, maximize, or cost_fp and cost_fn"
            )

    def cost_at(self, curve: ThresholdCurve, threshold: float) -> float | None:
        if self.cost_fp is None or self.cost_fn is None:
            return None
        points = int((curve.threshold >= threshold).sum())
        fp, fn = np.append(0, curve.fp)[points], np.append(curve.tp[0] + curve.fn[0], curve.fn)[points]
        return float(self.cost_fp * fp + self.cost_fn * fn)


def check_tunable(window: WindowCounts, class_name: str | None) -> None:
    if window.model.task == "multiclass" and class_name is None:
        raise Invalid("a multiclass model decides by argmax; name a `class` to choose its threshold", "class")


@dataclass(frozen=True)
class Choice:
    """The quality at the best threshold; or, with a `reason`, at the model's own, since none meets the goal."""

    quality: WindowQuality
    cost: float | None = None
    reason: str | None = None


def choose_threshold(own: WindowQuality, goal: Goal, options: MetricOptions) -> Choice:
    """Meet a goal on the estimated curve. `own` is the quality at the model's own threshold, under `options`."""
    window, name, estimated = own.observed.window, own.observed.class_name, own.estimated
    curve = window.histogram(name).curve()
    curve = estimated_curve(curve, estimated.by_score) if estimated.adjusted else curve
    threshold = None
    if curve.threshold.size and not window.has_hard_predictions:
        threshold = best_threshold(curve, goal, above_all=grid.ceilings()[grid.cells_of(curve.threshold[:1])[0]])
    if threshold is not None:
        observed = assess(window, name, replace(options, threshold=threshold))
        estimated = at_threshold(estimated, threshold) if estimated.adjusted else as_observed(observed, estimated)
        return Choice(replace(own, observed=observed, estimated=estimated), goal.cost_at(curve, threshold))

    reason = NO_SCORES if window.has_hard_predictions else "no threshold meets the limits on this data"
    if not window.has_hard_predictions and not np.any(curve.tp + curve.fn):
        reason = estimated.unknown or estimated.figures["average_precision"].reason or REASONS["recall"]
    figures = {**estimated.figures, **dict.fromkeys(DECIDED, Figure(None, reason=reason))}
    return Choice(replace(own, estimated=replace(estimated, figures=figures)), reason=reason)


def best_threshold(curve: ThresholdCurve, goal: Goal, above_all: float) -> float | None:
    """Return the best threshold for a goal. Ties go to the best recall, then precision, then the highest.

    `above_all` is a threshold that flags nothing, which can be the cheapest choice.
    """
    if not curve.threshold.size:
        return None
    threshold, tp, fp = np.append(above_all, curve.threshold), np.append(0, curve.tp), np.append(0, curve.fp)
    fn = np.append(curve.tp[0] + curve.fn[0], curve.fn)
    beta = goal.beta if goal.maximize == "f_beta" else 1
    with np.errstate(invalid="ignore"):
        precision, recall = tp / (tp + fp), tp / (tp + fn)
        f_beta = (1 + beta**2) * tp / ((1 + beta**2) * tp + beta**2 * fn + fp)
    flag_rate = np.append(0, curve.flag_rate)

    allowed = np.isfinite(threshold)
    if goal.cost_fp is not None and goal.cost_fn is not None:
        merit = -(goal.cost_fp * fp + goal.cost_fn * fn)
        allowed &= fp[-1] + fn[0] > 0  # with nothing labelled, every threshold would look free
    else:
        allowed[0] = False
        objective = goal.maximize or ("precision" if goal.min_recall is not None else "recall")
        merit = {"precision": precision, "recall": recall}.get(objective, f_beta)
    if not (tp + fn).any() and goal.max_flag_rate is not None and goal.maximize is None and goal.cost_fp is None:
        merit = flag_rate  # a review capacity can be filled before any label has come
    allowed &= ~np.isnan(merit)
    if goal.min_recall is not None:
        allowed &= recall >= goal.min_recall
    if goal.min_precision is not None:
        allowed &= precision >= goal.min_precision
    if goal.max_flag_rate is not None:
        allowed &= flag_rate <= goal.max_flag_rate
    if not allowed.any():
        return None
    order = np.lexsort([column[allowed] for column in (threshold, -fp, tp, merit)])
    return float(threshold[allowed][order[-1]])


def estimated_curve(observed: ThresholdCurve, parts: Sequence[Filled]) -> ThresholdCurve:
    """Put the estimated counts on the observed curve. Without `parts`, it is as if nothing had a label."""
    if not parts:
        nothing = np.zeros(observed.threshold.size)
        return replace(observed, tp=nothing, fp=nothing, fn=nothing, tn=nothing)
    _, whole = resplit(parts, -np.inf)
    flagged_bins = np.searchsorted(-whole.floor, -observed.threshold, side="right")

    def above_and_below(weight: Floats) -> tuple[Floats, Floats]:
        so_far = np.append(0, np.cumsum(weight))
        return so_far[flagged_bins], so_far[-1] - so_far[flagged_bins]

    (tp, fn), (fp, tn) = above_and_below(whole.positives.weight), above_and_below(whole.negatives.weight)
    return replace(observed, tp=tp, fp=fp, fn=fn, tn=tn)


def at_threshold(estimated: Estimated, threshold: float) -> Estimated:
    """Return the figures of that point of `estimated_curve`, for each class as well."""
    classes = {name: at_threshold(one, threshold) for name, one in estimated.classes.items()}
    if not estimated.by_score:
        figures = summary.unknown(estimated.unknown or _NOT_CARRIED)
        return replace(estimated, figures=figures, projected=None, classes=classes)
    below, above = resplit(estimated.by_score, threshold)
    moved: dict[str, Figure] = summary.decided([below], [above])
    if classes:  # these have no meaning for classes that are pooled
        moved |= {name: estimated.figures[name] for name in ("accuracy", "balanced_accuracy", "mcc")}
    return replace(estimated, figures=moved | {name: estimated.figures[name] for name in RANKING}, classes=classes)
