"""Choosing the best threshold for a goal, on the observed curve or on the estimated one."""

from collections.abc import Mapping, Sequence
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
from recallwatch.quality.figures import DECIDED, NO_SCORES, Figure
from recallwatch.quality.observed import MetricOptions, assess
from recallwatch.quality.window_counts import WindowCounts
from recallwatch.schema.queries import Weigh

_NONE_MEETS = "no threshold meets the limits on this data"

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
    cost_fp_amount: float | None = None
    cost_fn_amount: float | None = None

    def __post_init__(self) -> None:
        lacks_fp, lacks_fn = ({*costs} == {None} for costs in zip(*self.costs.values(), strict=True))
        if lacks_fp != lacks_fn:
            detail = "give a cost for both errors: cost_fp or cost_fp_amount, and cost_fn or cost_fn_amount"
            raise Invalid(detail, "cost_fp" if lacks_fp else "cost_fn")
        if self.has_costs and self.maximize:
            raise Invalid("give either costs or `maximize`, not both", "maximize")
        if not self.has_costs and {self.min_recall, self.min_precision, self.max_flag_rate, self.maximize} == {None}:
            raise Invalid(
                "say what is best: min_recall, min_precision, max_flag_rate, maximize, or cost_fp and cost_fn"
            )

    @property
    def costs(self) -> dict[Weigh | None, tuple[float | None, float | None]]:
        """Return the costs of a false positive and of a miss: for each event, and for each unit of amount."""
        return {None: (self.cost_fp, self.cost_fn), "amount": (self.cost_fp_amount, self.cost_fn_amount)}

    @property
    def priced(self) -> list[Weigh | None]:
        """List the ways of weighing errors that have a cost."""
        return [weigh for weigh, costs in self.costs.items() if costs != (None, None)]

    @property
    def has_costs(self) -> bool:
        return bool(self.priced)


def check_tunable(window: WindowCounts, class_name: str | None) -> None:
    if window.model.task == "multiclass" and class_name is None:
        raise Invalid("a multiclass model decides by argmax; name a `class` to choose its threshold", "class")


@dataclass(frozen=True)
class Choice:
    """The quality at the best threshold; or, with a `reason`, at the model's own, since none meets the goal."""

    quality: WindowQuality
    cost: float | None = None
    reason: str | None = None


def choose_threshold(
    own: WindowQuality, goal: Goal, options: MetricOptions, priced: Mapping[Weigh | None, WindowQuality]
) -> Choice:
    """Meet a goal on the estimated curve.

    `own` is the quality at the model's own threshold, under `options`. `priced` has the same for each of `goal.priced`.
    """
    window, name = own.observed.window, own.observed.class_name
    curve, priced_curves = _curve_of(own), {weigh: _curve_of(one) for weigh, one in priced.items()}
    if window.has_hard_predictions:
        return _no_choice(own, NO_SCORES)
    # With nothing labelled, every threshold would look free.
    blind = [priced[weigh] for weigh, one in priced_curves.items() if not np.any(one.tp + one.fn + one.fp + one.tn)]
    if blind or not curve.threshold.size:
        return _no_choice(own, _why_blind((blind or [own])[0].estimated))

    above_all = grid.ceilings()[grid.cells_of(curve.threshold[:1])]  # flagging nothing can be the cheapest choice
    thresholds = np.append(above_all, curve.threshold)
    costs = np.zeros(thresholds.size)
    for weigh, one in priced_curves.items():
        for cost, errors in zip(goal.costs[weigh], one.errors_at(thresholds), strict=True):
            costs += (cost or 0) * errors
    best = _best(curve, goal, thresholds, window.flag_rates(name, thresholds), costs)
    if best is None:
        has_positives = np.any(curve.tp + curve.fn)
        return _no_choice(own, _NONE_MEETS if has_positives else _why_blind(own.estimated))
    threshold, estimated = float(thresholds[best]), own.estimated
    observed = assess(window, name, replace(options, threshold=threshold))
    estimated = summary.at_threshold(estimated, threshold) if estimated.adjusted else as_observed(observed, estimated)
    return Choice(replace(own, observed=observed, estimated=estimated), float(costs[best]) if priced else None)


def _curve_of(quality: WindowQuality) -> ThresholdCurve:
    curve = quality.observed.window.histogram(quality.observed.class_name).curve()
    return estimated_curve(curve, quality.estimated.by_score) if quality.estimated.adjusted else curve


def _why_blind(estimated: Estimated) -> str:
    return estimated.unknown or estimated.figures["average_precision"].reason or REASONS["recall"]


def _no_choice(own: WindowQuality, reason: str) -> Choice:
    figures = {**own.estimated.figures, **dict.fromkeys(DECIDED, Figure(None, reason=reason))}
    return Choice(replace(own, estimated=replace(own.estimated, figures=figures)), reason=reason)


def _best(curve: ThresholdCurve, goal: Goal, thresholds: Floats, flag_rate: Floats, costs: Floats) -> int | None:
    """Return the place of the best threshold. Ties go to the best recall, then precision, then the highest.

    `thresholds` are one that flags nothing, and then the curve's.
    """
    tp, (fp, fn) = np.append(0, curve.tp), curve.errors_at(thresholds)
    beta = goal.beta if goal.maximize == "f_beta" else 1
    with np.errstate(invalid="ignore"):
        precision, recall = tp / (tp + fp), tp / (tp + fn)
        f_beta = (1 + beta**2) * tp / ((1 + beta**2) * tp + beta**2 * fn + fp)

    allowed = np.isfinite(thresholds)
    if goal.has_costs:
        merit = -costs
    else:
        allowed[0] = False
        objective = goal.maximize or ("precision" if goal.min_recall is not None else "recall")
        merit = {"precision": precision, "recall": recall}.get(objective, f_beta)
    if not (tp + fn).any() and goal.max_flag_rate is not None and goal.maximize is None and not goal.has_costs:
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
    order = np.lexsort([column[allowed] for column in (thresholds, -fp, tp, merit)])
    return int(np.flatnonzero(allowed)[order[-1]])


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
