"""The one type for a metric's value with what is known of its error, and the arithmetic on it."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from recallwatch.counts.confusion import NO_LABELS, REASONS
from recallwatch.quality.statistics import Interval, Sum, Z, combined, gamma_interval, share_size, wilson

NO_SCORES = "there are hard predictions, which have no scores to rank"
RANKING = ("average_precision", "roc_auc")
DECIDED = ("recall", "precision", "f1", "accuracy", "specificity", "fpr", "balanced_accuracy", "mcc")
ESTIMATED = (*DECIDED, *RANKING)
OBSERVED = (*REASONS, *RANKING)
# These have a sampling interval, in an average over classes too.
_WITH_INTERVAL = ("precision", "recall", "f1", "specificity", "fpr", *RANKING)


class Figure(NamedTuple):
    """A metric's value. Without one, `reason` says why; with one, it may name what the value leaves out."""

    value: float | None
    interval: Interval | None = None  # sampling error, at 95%
    bounds: Interval | None = None  # binning error, which is certain
    reason: str | None = None
    size: float | None = None  # the effective sample size: how many independent events would tell as much

    @classmethod
    def counted(cls, part: Sum, rest: Sum) -> "Figure":
        """Return `part` as a share of both, where all were counted. The interval is Wilson's."""
        if part.value + rest.value <= 0 or part.variance + rest.variance <= 0:
            return cls(None)
        share, size = part.value / (part.value + rest.value), share_size(part, rest)
        return cls(share, wilson(share, size), size=size)

    @classmethod
    def estimated(cls, part: Sum, rest: Sum) -> "Figure":
        """Return the same share, where events stand in for others and a heavy kind may not have been seen."""
        if part.value + rest.value <= 0:
            return cls(None)
        sizes = [
            share_size(*pair)
            for pair in ((part, rest), (part.with_unseen_half(), rest.with_unseen_half()))
            if pair[0].variance + pair[1].variance > 0
        ]
        return cls(part.value / (part.value + rest.value), gamma_interval(part, rest), size=min(sizes, default=None))

    @property
    def known(self) -> tuple[float, Interval]:
        """Return the value and the interval of a figure that has both."""
        assert self.value is not None and self.interval is not None
        return self.value, self.interval

    def mapped(self, function: Callable[[float], float]) -> "Figure":
        """Apply a monotonic function to the value and to the ends of the interval."""
        if self.value is None or self.interval is None:
            return self
        one, other = map(function, self.interval)
        return Figure(function(self.value), (one, other) if one <= other else (other, one), size=self.size)

    def minus(self, other: "Figure") -> "Figure":
        """Return the difference from an independent figure."""
        if self.value is None or other.value is None:
            return Figure(None)
        has_intervals = self.interval and other.interval
        return Figure(
            self.value - other.value, combined([(1, *self.known), (-1, *other.known)]) if has_intervals else None
        )

    def stretched(self, factor: float) -> "Figure":
        """Multiply the distance from the value to each end of the interval."""
        if self.value is None or self.interval is None:
            return self
        low, high = (self.value + factor * (end - self.value) for end in self.interval)
        return self._replace(interval=(low, high))

    def widened(self, down: float, up: float | None = None) -> "Figure":
        """Add an independent error to a share, which reaches so far down and up at 95%."""
        if self.value is None or self.interval is None:
            return self
        up = down if up is None else up
        low, high = math.hypot(self.value - self.interval[0], down), math.hypot(self.interval[1] - self.value, up)
        spread = _spread(self.value, self.size or 0)
        size = self.size and spread / (spread / self.size + (max(down, up) / Z) ** 2)
        return self._replace(interval=(max(self.value - low, 0.0), min(self.value + high, 1.0)), size=size)


def _spread(share: float, size: float) -> float:
    """Return the variance of one trial, with half an event of each kind added so that it is never 0."""
    share = (share * size + 0.5) / (size + 1)
    return share * (1 - share)


Figures = Mapping[str, Figure]  # by the metric's name in a reply


def averaged(metric: str, classes: Figures, weights: Mapping[str, float] | None, filler: float | None = None) -> Figure:
    """Average the classes' figures. Those without a value count as `filler`, or are left out if that is None."""
    lacking = [name for name, figure in classes.items() if figure.value is None]
    reason = classes[lacking[0]].reason if lacking else None if classes else NO_LABELS
    if reason == NO_SCORES:
        filler = None
    if 0 < len(lacking) < len(classes):
        verb = "left out of the average" if filler is None else f"taken as {filler:g}"
        reason = f"{verb}, as {reason}: {', '.join(lacking)}"
    given = {name: filler if figure.value is None else figure.value for name, figure in classes.items()}
    values = {name: value for name, value in given.items() if value is not None}
    if not values:
        return Figure(None, reason=reason)
    shares = np.array([weights[name] if weights else 1 for name in values], dtype=float)
    if not shares.any():
        shares = np.ones_like(shares)  # as scikit-learn has it
    shares /= shares.sum()

    interval = bounds = None
    if metric in _WITH_INTERVAL:
        ends = [classes[name].interval or (value, value) for name, value in values.items()]
        low, high = combined(list(zip(shares.tolist(), values.values(), ends, strict=True)))
        interval = max(low, 0.0), min(high, 1.0)
    if metric in RANKING or any(classes[name].bounds for name in values):
        ends = [classes[name].bounds or (value, value) for name, value in values.items()]
        low, high = np.clip(shares @ np.array(ends), 0, 1).tolist()
        bounds = low, high
    mean = min(float(shares @ np.array(list(values.values()), dtype=float)), 1.0)
    sized = [
        (share, values[name], size)
        for share, name in zip(shares.tolist(), values, strict=True)
        if (size := classes[name].size)
    ]
    variance = sum(share**2 * _spread(value, size) / size for share, value, size in sized)
    total = sum(size for *_, size in sized)
    return Figure(mean, interval, bounds, reason, min(_spread(mean, total) / variance, total) if variance else None)
