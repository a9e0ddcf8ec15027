"""Time buckets, and the fewest of them that cover a range."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from recallwatch.core.times import DAY, EARLIEST, HOUR, MINUTE

RESOLUTIONS = (MINUTE, HOUR, DAY)
CLOCK_SLACK = 5 * MINUTE  # by which an event may be dated ahead without a warning
LONGEST_AHEAD = HOUR  # and by which it may be at all

# For each resolution, the start of the oldest bucket that is still whole.
Floors = Mapping[int, int]


class Bucket(NamedTuple):
    resolution: int
    start: int


class Span(NamedTuple):
    """The buckets of one resolution from `start` up to `end`."""

    resolution: int
    start: int
    end: int


def floor_to(time: float, step: int) -> int:
    return math.floor(time) // step * step


def ceil_to(time: float, step: int) -> int:
    return -(-math.ceil(time) // step) * step


def retention_floors(retention: Sequence[float], now: float, dropped: Floors) -> dict[int, int]:
    """Return the start of the oldest retained bucket of each resolution.

    `dropped` says where buckets are already gone, which a longer retention cannot bring back.
    """
    floors, floor = {}, EARLIEST
    for resolution, kept in zip(reversed(RESOLUTIONS), reversed(retention), strict=True):
        floor = max(floor, floor_to(max(now - kept, EARLIEST), resolution), dropped.get(resolution, EARLIEST))
        floors[resolution] = floor
    return floors


def round_out(start: float, end: float, floors: Floors) -> tuple[int, int]:
    """Return the smallest range that contains this one and can be covered by retained buckets."""
    grain = next((resolution for resolution in (MINUTE, HOUR) if start >= floors[resolution]), DAY)
    first, last = floor_to(start, grain), ceil_to(end, MINUTE)
    for fine, coarse in pairwise(RESOLUTIONS):
        if max(first, floor_to(last, coarse)) < floors[fine]:
            last = ceil_to(last, coarse)
    return first, last


def _shared_grain(time: float, floors: Floors) -> int:
    if floor_to(time, DAY) < floors[HOUR]:
        return DAY
    return HOUR if floor_to(time, HOUR) < floors[MINUTE] else MINUTE


def round_down(time: float, floors: Floors) -> int:
    """Round down to a time at which any range may start or end, whatever its other end."""
    return floor_to(time, _shared_grain(time, floors))


def round_up(time: float, floors: Floors) -> int:
    return ceil_to(time, _shared_grain(time, floors))


def cover(start: int, end: int, coarsest: int = DAY) -> list[Span]:
    """Return the fewest buckets that cover a range, as spans in time order. `start` and `end` are whole minutes.

    >>> cover(3540, 7260)
    [Span(resolution=60, start=3540, end=3600), Span(resolution=3600, start=3600, end=7200), \
Span(resolution=60, start=7200, end=7260)]
    """
    for resolution in reversed(RESOLUTIONS):
        first, last = ceil_to(start, resolution), floor_to(end, resolution)
        if resolution <= coarsest and first < last:
            return [
                *cover(start, first, resolution - 1),
                Span(resolution, first, last),
                *cover(last, end, resolution - 1),
            ]
    return []


def split_at(spans: list[Span], times: list[int], floors: Floors) -> list[Span]:
    """Replace each bucket that holds one of `times` by finer ones that end there, as far as those are retained.

    >>> split_at([Span(HOUR, 0, 7200)], [4200], dict.fromkeys(RESOLUTIONS, 0))
    [Span(resolution=3600, start=0, end=3600), Span(resolution=60, start=3600, end=4200), \
Span(resolution=60, start=4200, end=7200)]
    """
    found = []
    for resolution, start, end in spans:
        ends = {
            one for time in times if start < time < end for one in (round_down(time, floors), round_up(time, floors))
        }
        edges = [start, *sorted(time for time in ends if start < time < end and time % resolution), end]
        found += [part for first, last in pairwise(edges) for part in cover(first, last, resolution)]
    return found


def stepped(start: int, end: int, step: int, floors: Floors) -> list[Span]:
    """Cover a range that is rounded out with buckets that divide `step`, or coarser ones where those have expired."""
    coarsest = max(resolution for resolution in RESOLUTIONS if step % resolution == 0)
    hours_from = start if start >= floors[HOUR] else min(ceil_to(floors[HOUR], DAY), end)
    minutes_from = hours_from if hours_from >= floors[MINUTE] else min(ceil_to(floors[MINUTE], HOUR), end)
    return [
        *cover(start, hours_from),
        *cover(hours_from, minutes_from, max(coarsest, HOUR)),
        *cover(minutes_from, end, coarsest),
    ]
