"""The metrics of one confusion matrix, with their sampling and binning errors."""

from recallwatch.counts.confusion import REASONS, Confusion, threshold_bounds
from recallwatch.quality.figures import Figure
from recallwatch.quality.statistics import Sum

_THINNER = 2  # a side counts as sampled where its typical weight is this many times the other's
_NO_FIGURE = Figure(None)
# Each metric is a share, or rises or falls with one. These are its part and its rest, as places in (tp, fp, fn, tn).
_SHARES = {
    "recall": ((0,), (2,)),
    "precision": ((0,), (1,)),
    "f1": ((0,), (1, 2)),
    "accuracy": ((0, 3), (1, 2)),
    "fpr": ((1,), (3,)),
    "specificity": ((1,), (3,)),
}


def threshold_figure(name: str, confusion: Confusion, beta: float = 1.0, doubtful: Confusion | None = None) -> Figure:
    """Return one metric. `doubtful` is the same matrix with all events flagged that might be."""
    value, share = confusion.metric(name, beta), _share(name, confusion)
    bounds = threshold_bounds(confusion, doubtful).get(name) if doubtful else None
    return Figure(value, share.interval, bounds, REASONS[name] if value is None else None, share.size)


def _share(name: str, confusion: Confusion) -> Figure:
    """Return a figure with the metric's interval and effective sample size, if it has those."""
    if name == "flag_rate":
        passed, flagged = confusion.events
        return Figure.counted(Sum(*flagged, 0), Sum(*passed, 0))
    if name not in _SHARES:
        return _NO_FIGURE
    part, rest = _SHARES[name]
    share = Figure.counted(_sum(confusion, part), _sum(confusion, rest))
    if name != "precision" and confusion.is_weighted and (units := _uneven_units(confusion)):
        share = _covering(share, Figure.estimated(_sum(confusion, part, units), _sum(confusion, rest, units)))
    if name == "f1":
        return share.mapped(lambda overlap: 2 * overlap / (1 + overlap))
    return share.mapped(lambda fpr: 1 - fpr) if name == "specificity" else share


def _sum(confusion: Confusion, cells: tuple[int, ...], units: tuple[float, ...] = (0, 0, 0, 0)) -> Sum:
    counts, squares, first = confusion.counts, confusion.squares, cells[0]
    found = Sum(counts[first], squares[first], units[first])
    return found + _sum(confusion, cells[1:], units) if len(cells) > 1 else found


def _uneven_units(confusion: Confusion) -> tuple[float, ...] | None:
    """Return what one more event in each cell would weigh, if one side was sampled more thinly than the other.

    An outcome that such a side did not show may yet weigh much.
    """
    (tp, fp, fn, tn), squares = confusion.counts, confusion.squares
    below, above = (squares[2] + squares[3]) / (fn + tn or 1), (squares[0] + squares[1]) / (tp + fp or 1)
    return (above, above, below, below) if 0 < _THINNER * min(below, above) < max(below, above) else None


def _covering(one: Figure, other: Figure) -> Figure:
    """Return the first figure, with an interval that covers both and with the smaller size."""
    if not (one.interval and other.interval):
        return one
    interval = min(one.interval[0], other.interval[0]), max(one.interval[1], other.interval[1])
    return one._replace(interval=interval, size=min(one.size or 0, other.size or 0))
