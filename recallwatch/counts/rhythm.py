"""When a feed usually delivers, and so how long a silence must be to count as a stop."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from recallwatch.core.times import DAY, HOUR, MINUTE

SHORTEST_STOP = 14 * MINUTE  # so that the page is out within a quarter of an hour
_PATIENCE = 1.9  # times the longest usual gap; just under 2, for the same reason
_REMEMBERED_SECONDS = 70 * DAY  # ten weekends. A longer gap is remembered for four times its own length.
_MOST_GAPS = 12
_HABIT_HOURS = 24  # hours with a delivery, after which even an irregular feed has a habit. No import takes so long.
_REGULAR = 0.1  # a batch job's gaps are mostly within this share of their median
_OUTLIER = 1.5  # a gap this many times as long as any other was an outage
_OUTLIER_AGE = 21 * DAY  # in a younger feed it may be the only weekend so far
_WEEK = 7 * DAY
_SATURDAY_NOON = 2 * DAY + 12 * HOUR  # in UTC, from the start of a week of the epoch, which is a Thursday


class Rhythm(msgspec.Struct, array_like=True):
    """The arrival times of one feed, reduced to its longest gaps."""

    first: float = 0
    last: float = 0
    hours: int = 0  # clock hours in which something arrived
    gaps: list[tuple[int, int]] = []  # the length and the end of each, longest first
    latest: list[tuple[int, int]] = []  # the same, of the most recent ones

    def note(self, first: float, last: float) -> None:
        """Record arrivals from `first` to `last`, with no long gap between them."""
        if last <= self.last:
            return
        self.hours += last // HOUR > self.last // HOUR
        if not self.first:
            self.first = first
        elif (length := int(first - self.last)) * _PATIENCE > SHORTEST_STOP:
            recent = [gap for gap in self.gaps if first - gap[1] < max(_REMEMBERED_SECONDS, 4 * gap[0])]
            self.gaps = sorted([*recent, (length, int(first))], reverse=True)[:_MOST_GAPS]
            self.latest = [*self.latest, (length, int(first))][-_MOST_GAPS:]
        self.last = last

    def usual_gap(self) -> float | None:
        """Return the longest gap that is normal for this feed, or None if it has no habit yet, as an import has not.

        >>> daily = Rhythm()
        >>> for day in (1, 2, 3): daily.note(day * DAY, day * DAY)
        >>> daily.usual_gap(), Rhythm(DAY, DAY + HOUR, hours=2).usual_gap()
        (86400, None)
        """
        lengths = [length for length, end in self.gaps if self.last - end < max(_REMEMBERED_SECONDS, 4 * length)]
        if self.hours < _HABIT_HOURS and not _are_batches(lengths):
            return None
        longest, second, *_ = [*lengths, 0, 0]
        is_outlier = longest > _OUTLIER * second and self.last - self.first > max(_OUTLIER_AGE, 3 * longest)
        return second if is_outlier else longest


def _are_batches(lengths: list[int]) -> bool:
    """Return whether these gaps are those of a job that runs every few hours, or more seldom."""
    lengths = [length for length in lengths if length > HOUR]  # shorter ones are pauses within a run
    median = statistics.median_low(lengths) if lengths else 0
    return sum(abs(length - median) <= _REGULAR * median for length in lengths) >= max(2, len(lengths) / 2)


def _together(parts: list[Rhythm]) -> Rhythm:
    """Return a rhythm of the gaps that all parts are known to share."""
    first, last = min(part.first for part in parts), max(part.last for part in parts)
    shared = [(first, last)]
    for part in parts:
        own = [(first, part.first), *((end - length, end) for length, end in {*part.gaps, *part.latest})]
        overlaps = ((max(a, c), min(b, d)) for a, b in shared for c, d in [*own, (part.last, last)])
        shared = [(start, end) for start, end in overlaps if end - start > HOUR]
    gaps = sorted(((int(end - start), int(end)) for start, end in shared), reverse=True)
    return Rhythm(first, last, gaps=gaps)


class Habit(NamedTuple):
    last: float  # the latest arrival
    usual_gap: float
    deadline: float  # the feed has stopped if nothing has come by then; infinite if it has no habit


def habit_of(parts: Iterable[Rhythm]) -> Habit:
    """Judge a feed from its parts, such as partitions. It delivers at least as often as its busiest part does."""
    parts = [part for part in parts if part.last]
    if len(parts) > 1 and all(part.gaps or part.hours == 1 for part in parts):
        parts.append(
            _together(parts)
        )  # a job's batches may go to each in turn; it has a habit only if they are regular
    last = max((part.last for part in parts), default=0)
    known = [(gap, part.first) for part in parts if (gap := part.usual_gap()) is not None]
    if not known:
        return Habit(last, math.inf, math.inf)
    gap, first = min(known)
    deadline = last + max(_PATIENCE * gap, SHORTEST_STOP)
    # A feed that pauses at night may also pause at weekends. Until one has been seen, it gets until Tuesday.
    saturday = first + (_SATURDAY_NOON - first) % _WEEK
    if gap > HOUR and last < saturday + DAY and deadline > saturday - DAY:
        deadline = max(deadline, saturday + 3 * DAY)
    return Habit(last, gap, deadline)
