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

LossKind = Literal[
    "events",
    "labels",
    "reused",
    "reversed",
    "shared",
    "unmatched",
    "unmatched at start",
    "off scale",
    "unflagged gap",
    "flagged gap",
]
GAPS: tuple[LossKind, LossKind] = ("unflagged gap", "flagged gap")  # labels that never came, by side

USUAL_HORIZON = 7 * DAY  # labels count as complete no sooner, unless the model's horizon says so
_MOST_LOSSES = 12  # of each kind; older ones are merged into longer periods
TAIL_SHARE = 0.005  # of the labels, which may come after the rest count as complete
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
    positives: int = 0  # of unmatched or reversed labels; for a gap, the labels that were missing when it ended
    # Only for unmatched labels:
    joined_before: tuple[int, int] = (0, 0)  # how many labels, and positive ones, had joined by `first`
    joined_after: tuple[int, int] = (0, 0)  # and by `last`
    confirmed: int = 0  # of reversed labels: the later labels that agreed with the one before, since the last such loss

    def plus(self, later: "Loss") -> "Loss":
        start, end = min(self.start, later.start), max(self.end, later.end)
        sums = {name: getattr(self, name) + getattr(later, name) for name in ("rows", "positives", "confirmed")}
        return msgspec.structs.replace(
            later, first=self.first, start=start, end=end, joined_before=self.joined_before, **sums
        )


def with_loss(losses: list[Loss], loss: Loss) -> list[Loss]:
    """Add a loss to earlier ones of its kind, and merge two of them if there are too many."""
    losses = [*losses, loss]
    if len(losses) > 1 and loss.last - losses[-2].first < HOUR:
        losses[-2:] = [losses[-2].plus(loss)]
    if len(losses) > _MOST_LOSSES:
        # Prefer a pair that is short for its age, so that recent losses stay finely dated. Never blur a burst.
        costs = [(b.last - a.first) / (loss.last - a.first + 1) * _misdated(a, b) ** 2 for a, b in pairwise(losses)]
        at = costs.index(min(costs))
        losses[at : at + 2] = [losses[at].plus(losses[at + 1])]
    return losses


def _misdated(*losses: Loss) -> float:
    """Return how many rows would be spread beyond their own event times if these losses were merged."""
    span = max(one.end for one in losses) - min(one.start for one in losses) + 1
    evenly = sum(one.rows for one in losses) / span
    return 1 + sum(max(one.rows - evenly * (one.end - one.start + 1), 0) for one in losses)


class Scale(msgspec.Struct, array_like=True):
    """Whether one version's scores are probabilities."""

    inside: int = 0  # scores from 0 to 1 that came before any other
    run: int = 0  # and those that have come since the latest other one
    outside: list[Loss] = []  # the others
    low: float = 0
    high: float = 0


class Side(msgspec.Struct, array_like=True):
    """The events on one side of the threshold, and their labels."""

    labels: Rhythm = msgspec.field(default_factory=Rhythm)
    event_at: float = 0  # when one last arrived
    events: int = 0
    labelled: int = 0
    events_by_last_label: int = 0

    @property
    def labels_owed(self) -> float:
        """Return how many labels would usually have come with the events that have arrived since the last one."""
        return (self.events - self.events_by_last_label) * self.labelled / max(self.events_by_last_label, 1)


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
    slowest = max(one.covering(TAIL_SHARE) for one in delays)
    return max(USUAL_HORIZON, math.ceil(_TAIL_MARGIN * slowest / DAY) * DAY)


class FeedLog(msgspec.Struct, omit_defaults=True):
    began: float = 0  # when the first event arrived
    earliest: float | None = None  # the first event time
    events: Rhythm = msgspec.field(default_factory=Rhythm)
    primary: Rhythm = msgspec.field(default_factory=Rhythm)  # the events of whichever version was primary
    amounts: Rhythm = msgspec.field(default_factory=Rhythm)  # the events that had an amount
    # The unflagged side, and the flagged. For a model with classes, all events count as unflagged.
    sides: tuple[Side, Side] = msgspec.field(default_factory=lambda: (Side(), Side()))
    positive_delays: DelayCounts = msgspec.field(default_factory=DelayCounts)
    negative_delays: DelayCounts = msgspec.field(default_factory=DelayCounts)
    early_labels: int = 0  # those that joined a prediction which came after them
    confirmed: int = 0  # the later labels that have agreed with the one before, since one last reversed it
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
        same = with_loss([one for one in self.losses if one.kind == loss.kind and one.last > accepted_at], loss)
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

    def forget_ids(self) -> None:
        """Erase the ids that are held as text, to show what unmatched ones look like."""
        self.sample_id = ""
        for loss in self.losses:
            if loss.kind.startswith("unmatched"):
                loss.detail = ""

    def forget(self, start: float, end: float, versions: list[int] | None) -> None:
        """Drop what concerns only deleted events, so that sending them again fixes the figures."""
        has_one_left = len(self.scales.keys() - set(versions or ())) == 1
        self.losses = [
            loss
            for loss in self.losses
            if not (
                start <= loss.start <= loss.end < end and (versions is None or (loss.kind == "shared" and has_one_left))
            )
        ]
        for version, scale in self.scales.items():
            if version in (versions or [version]):
                scale.outside = [loss for loss in scale.outside if not start <= loss.start <= loss.end < end]
