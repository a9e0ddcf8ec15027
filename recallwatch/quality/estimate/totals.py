"""An estimate as numbers of events: the misses, the false alarms, and the share of positives."""

from typing import NamedTuple

from recallwatch.counts.cohorts import NEGATIVE, POSITIVE
from recallwatch.counts.confusion import NO_LABELS
from recallwatch.quality.estimate.summary import Estimated
from recallwatch.quality.figures import Figure
from recallwatch.quality.observed import Assessment
from recallwatch.quality.statistics import Sum

_ONE_CLASS_EACH = "each event has exactly one class; see each class's"
_NOTHING = Sum(0, 0, 0)


class Totals(NamedTuple):
    """The confusion matrix over all of a window's events. If it is unknown, `prevalence` says why."""

    prevalence: Figure
    counts: tuple[float, float, float, float] | None = None  # tp, fp, fn and tn
    misses: Figure = Figure(None)
    false_alarms: Figure = Figure(None)


def totals_of(observed: Assessment, estimated: Estimated) -> Totals:
    """Scale an estimate's shares to all the events. With classes, they are summed over."""
    confusion = observed.confusion
    if not estimated.adjusted:
        tp, fp, fn, tn = (Sum(*cell, 0) for cell in zip(confusion.counts, confusion.squares, strict=True))
    elif estimated.sides:
        below, above = estimated.sides[::2], estimated.sides[1::2]
        tp, fn = (sum((side.positives.total for side in sides), _NOTHING) for sides in (above, below))
        fp, tn = (sum((side.negatives.total for side in sides), _NOTHING) for sides in (above, below))
    else:
        reasons = (estimated.figures[name].reason for name in ("recall", "precision", "accuracy", "specificity"))
        return Totals(Figure(None, reason=estimated.unknown or next(filter(None, reasons), NO_LABELS)))
    if not (known := tp.value + fp.value + fn.value + tn.value):
        return Totals(Figure(None, reason=NO_LABELS))

    share = Figure.estimated if estimated.adjusted else Figure.counted
    total = sum(weight for weight, _ in confusion.events) if observed.incomplete else known
    has_own_weights = any(confusion.ordinary_weights)  # The labelled events then weigh more than they are known to be.

    def count(part: Sum, rest: Sum, seen: float) -> Figure:
        found = share(part, rest).mapped(lambda one: one * total)
        if found.interval is None or not estimated.adjusted or has_own_weights:
            return found
        return found._replace(interval=(max(found.interval[0], min(seen, found.known[0])), found.interval[1]))

    scale = total / known
    return Totals(
        Figure(None, reason=_ONE_CLASS_EACH) if observed.has_matrix else share(tp + fn, fp + tn),
        (tp.value * scale, fp.value * scale, fn.value * scale, tn.value * scale),
        count(fn, tp + fp + tn, confusion.weight[0, POSITIVE]),
        count(fp, tp + fn + tn, confusion.weight[1, NEGATIVE]),
    )
