"""What a partition records of how its data came: when, how late, and what was lost on the way.

The counts cannot show what never reached them. This is the evidence from which `quality/defects.py` judges the data.
It is part of the partition's state, so it is small, and every list in it is bounded.
"""

import math
from itertools import pairwise
from typing import Literal

import msgspec
import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.times import DAY, HOUR
from recallwatch.counts.rhythm import Rhythm

LossKind = Literal["events", "labels", "reused", "unmatched", "unmatched at start", "shared"]

USUAL_HORIZON = 7 * DAY  # labels count as complete no sooner, unless the model's horizon says so
_MOST_LOSSES = 8  # of each kind; older ones are merged into longer periods
_TAIL_SHARE = 0.005  # of the labels, which may come after the rest count as complete
_STRAGGLERS = 2  # so many may always do so
_TAIL_MARGIN = 1.5  # a young model has not seen its slowest labels yet, so the horizon stays well ahead of those seen


class Loss(msgspec.Struct, array_like=True):
    """Rows of one kind that were lost over some period, or for `shared`, that repeat an id in another version."""

    kind: LossKind
    first: float  # when they arrived
    last: float
    start: float  # the event times that they most likely had
    end: float
    rows: int
    detail: str = ""  # the latest cause, or an id
    # Only for unmatched labels:
    positives: int = 0
    joined_before: tuple[int, int] = (0, 0)  # how many labels, and positive ones, had joined by `first`
    joined_after: tuple[int, int] = (0, 0)  # and by `last`

    def plus(self, later: "Loss") -> "Loss":
        start, end = min(self.start, later.start), max(self.end, later.end)
        sums = {"rows": self.rows + later.rows, "positives": self.positives + later.positives}
        return msgspec.structs.replace(
            later, first=self.first, start=start, end=end, joined_before=self.joined_before, **sums
        )


class Scale(msgspec.Struct, array_like=True):
    """Whether one version's scores are probabilities."""

    inside: int = 0  # scores from 0 to 1 that came before any other
    outside: int = 0
    first: float = 0  # when the first of the others arrived
    start: float = 0  # their event times
    end: float = 0
    low: float = 0
    high: float = 0


class DelayCounts(msgspec.Struct, array_like=True):
    """How long late labels took, in bins of half a doubling."""

    bins: dict[int, int] = {}
    longest: float = 0

    def add(self, seconds: Floats) -> None:
        if seconds.size:
            counts = np.bincount((2 * np.log2(np.maximum(seconds, 1))).astype(np.int64))
            for at in np.flatnonzero(counts).tolist():
                self.bins[at] = self.bins.get(at, 0) + int(counts[at])
            self.longest = max(self.longest, float(seconds.max()))

    def plus(self, other: "DelayCounts") -> "DelayCounts":
        bins = {at: self.bins.get(at, 0) + other.bins.get(at, 0) for at in self.bins | other.bins}
        return DelayCounts(bins, max(self.longest, other.longest))

    @property
    def total(self) -> int:
        return sum(self.bins.values())

    def share_beyond(self, seconds: float) -> float:
        """Return the share of labels that surely took this long."""
        return sum(count for at, count in self.bins.items() if 2 ** (at / 2) >= seconds) / (self.total or 1)

    def covering(self, tail_share: float) -> float:
        """Return a delay within which all but this share of the labels came."""
        allowed = max(tail_share * self.total, _STRAGGLERS)
        for at in sorted(self.bins, reverse=True):
            if (allowed := allowed - self.bins[at]) < 0:
                return min(2 ** ((at + 1) / 2), self.longest)
        return 0


def learned_horizon(*delays: DelayCounts) -> float:
    """Return the age at which a prediction's label has surely come, if it ever will, in whole days."""
    slowest = max(one.covering(_TAIL_SHARE) for one in delays)
    return max(USUAL_HORIZON, math.ceil(_TAIL_MARGIN * slowest / DAY) * DAY)


class FeedLog(msgspec.Struct, omit_defaults=True):
    began: float = 0  # when the first event arrived
    events: Rhythm = msgspec.field(default_factory=Rhythm)
    # For a model with classes, all labels count as unflagged.
    unflagged_labels: Rhythm = msgspec.field(default_factory=Rhythm)
    flagged_labels: Rhythm = msgspec.field(default_factory=Rhythm)
    unflagged_at: float = 0  # when such an event last arrived
    flagged_at: float = 0
    positive_delays: DelayCounts = msgspec.field(default_factory=DelayCounts)
    negative_delays: DelayCounts = msgspec.field(default_factory=DelayCounts)
    early_labels: int = 0  # those that joined a prediction which came after them
    sample_id: str = ""  # of a recent prediction, if the model retains ids as text
    losses: list[Loss] = []  # oldest first
    scales: dict[int, Scale] = {}  # by version number

    @property
    def joined(self) -> tuple[int, int]:
        """Return how many late labels have joined, and how many of those were positive."""
        return self.positive_delays.total + self.negative_delays.total, self.positive_delays.total

    @property
    def label_reach(self) -> float:
        """Return the age of the predictions that nine in ten of the late labels are for."""
        return self.positive_delays.plus(self.negative_delays).covering(0.1)

    def add_loss(self, loss: Loss, accepted_at: float) -> None:
        """Add a loss, and drop those that somebody has accepted."""
        same = [*(one for one in self.losses if one.kind == loss.kind and one.last > accepted_at), loss]
        if len(same) > 1 and loss.last - same[-2].first < HOUR:
            same[-2:] = [same[-2].plus(loss)]
        if len(same) > _MOST_LOSSES:
            # The pair that is shortest for its age, so that recent losses stay finely dated.
            spans = [(b.last - a.first) / (loss.last - a.first + 1) for a, b in pairwise(same)]
            at = spans.index(min(spans))
            same[at : at + 2] = [same[at].plus(same[at + 1])]
        self.losses = sorted([*(one for one in self.losses if one.kind != loss.kind), *same], key=lambda one: one.first)

    def adopt(self, rows: int, positives: int) -> None:
        """Take back unmatched labels whose predictions have now come, the latest first."""
        self.early_labels += rows
        for loss in reversed(self.losses):
            if loss.kind.startswith("unmatched"):
                taken, taken_positives = min(rows, loss.rows), min(positives, loss.positives)
                loss.rows, loss.positives = loss.rows - taken, loss.positives - taken_positives
                rows, positives = rows - taken, positives - taken_positives
        self.losses = [loss for loss in self.losses if loss.rows]

    def forget(self, start: float, end: float, versions: list[int] | None) -> None:
        """Drop what concerns only deleted events, so that sending them again fixes the figures."""
        if versions is None:
            self.losses = [loss for loss in self.losses if not start <= loss.start <= loss.end < end]
        for version, scale in list(self.scales.items()):
            if scale.outside and start <= scale.start and scale.end < end and version in (versions or [version]):
                self.scales[version] = Scale(scale.inside)
