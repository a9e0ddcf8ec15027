"""Cursors, which are places in a source's order, and the arithmetic that decides where a query is read from.

A query has no offsets: a row can appear among those already read, because it shares their cursor value or committed
late. So a source stores a *floor*, a cursor some way back, and remembers each row from there on by a 64-bit hash, its
*mark*.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import Invalid
from recallwatch.core.times import DAY, parse_timestamp
from recallwatch.inputs.meaning import plain

Cursor = Any  # an offset, or a value of a query's cursor column
Marks = NDArray[np.uint64]

MOST_MARKS = 2_000_000  # 16 MB in the store
_LEAST_CHUNK_COST = 100  # in marks; it limits a source that stores a few rows at a time to 20,000 chunks
# A number that would be a time before 2010 is far more likely to be a row number.
_EARLIEST_EPOCH_CURSOR = datetime(2010, 1, 1, tzinfo=UTC).timestamp()
_READERS: dict[type, Callable[[str], Cursor]] = {
    datetime: datetime.fromisoformat,  # must precede date, its base class
    date: date.fromisoformat,
    int: int,
    float: float,
    Decimal: Decimal,
    str: str,
}
_BY_NAME = {kind.__name__: read for kind, read in _READERS.items()}


def spell(cursor: Cursor) -> str:
    """Encode a cursor as text for the store.

    >>> spell(date(2026, 3, 1)), read(spell(Decimal("1.10")))
    ('date 2026-03-01', Decimal('1.10'))
    """
    for kind in _READERS:
        if isinstance(cursor, kind) and not isinstance(cursor, bool):
            return f"{kind.__name__} {cursor}"
    raise Invalid(f"the cursor is of type {type(cursor).__name__}; use a time, a date or a number that rises")


def read(spelling: str) -> Cursor:
    kind, _, text = spelling.partition(" ")
    return _BY_NAME[kind](text)


def sort_key(cursor: Cursor) -> tuple[bool, Cursor]:
    """Order cursors as the database does. One SQLite column can hold numbers and text, and numbers come first."""
    return isinstance(cursor, str), cursor


def time_of(cursor: Cursor) -> float | None:
    """Return the time that a cursor stands for, in epoch seconds, or None if it is not a time.

    A date stands for its last second, so that a row of today, once limited to the present, counts as it is read.

    >>> time_of("2026-03-01 10:00"), time_of(1772359200000), time_of(date(2026, 3, 1)), time_of(250_000_000)
    (1772359200.0, 1772359200.0, 1772409599.0, None)
    """
    if isinstance(cursor, datetime):  # the usual case, which needs no parsing
        return (cursor if cursor.tzinfo else cursor.replace(tzinfo=UTC)).timestamp()
    value = plain(cursor)
    try:
        seconds = parse_timestamp(value)
    except Invalid:
        return None
    if not isinstance(value, str) or "-" not in value:
        return seconds if seconds >= _EARLIEST_EPOCH_CURSOR else None
    return seconds if ":" in value else seconds + DAY - 1


def is_outlier(cursor: Cursor, reference: Cursor, now: float) -> bool:
    """Return whether later rows will sort below `cursor`, in a column where `reference` is a past time.

    That is so if it is in the future, is not a time, or is written in another unit or type.

    >>> [is_outlier(cursor, 1_700_000_000, 1.8e9) for cursor in (1_750_000_000, 1_900_000_000, 1_750_000_000_000)]
    [False, True, True]
    """
    reference_time, time = time_of(reference), time_of(cursor)
    if reference_time is None or reference_time > now:
        return False
    return time is None or time > now or _unit(cursor, time) != _unit(reference, reference_time)


def _unit(cursor: Cursor, time: float) -> int | None:
    """Return how many of a numeric cursor's units make a second."""
    return None if isinstance(cursor, str | date) else round(float(cursor) / time)


@dataclass(frozen=True)
class MarkChunk:
    """The marks of rows that were stored together. Legacy chunks have no `bottom` and no `fields`."""

    top: Cursor  # no row's cursor is above this
    read_at: float
    marks: Marks
    bottom: Cursor | None = None  # no row's cursor is below this
    fields: str | None = None  # the source's `fields` in JSON, which decide what went into each mark


class Seen:
    """Selects the rows of a poll that earlier polls did not store. Of three equal rows with two marks, one is new.

    >>> seen = Seen([MarkChunk(0, 0, np.array([7, 7, 9], np.uint64))])
    >>> seen.new(np.array([7, 8], np.uint64)).tolist(), seen.new(np.array([7, 9, 7], np.uint64)).tolist()
    ([False, True], [False, False, True])
    """

    def __init__(self, chunks: Iterable[MarkChunk]) -> None:
        self._marks = np.concatenate([np.empty(0, np.uint64), *(chunk.marks for chunk in chunks)])
        self._marks.sort()
        self._matched = np.zeros(self._marks.size + 1, np.uint32)  # matches in this poll, at each mark's first index

    def new(self, marks: Marks) -> Bools:
        order = np.argsort(marks, kind="stable")
        marks = marks[order]
        first, end = (np.searchsorted(self._marks, marks, side) for side in ("left", "right"))
        earlier_equals = self._matched[first] + np.arange(marks.size) - np.searchsorted(marks, marks)
        old = earlier_equals < end - first
        np.add.at(self._matched, first[old], 1)
        new = np.empty(marks.size, np.bool_)
        new[order] = ~old
        return new


def next_floor(last: Cursor, chunks: Sequence[MarkChunk], now: float, lookback: float) -> Cursor | None:
    """Return the cursor below which no more rows are expected, for a poll that began at `now` and has read to `last`.

    None means that rows may still appear anywhere.

    >>> next_floor(datetime(2026, 3, 1, 12), [], 2e9, 3600)
    datetime.datetime(2026, 3, 1, 11, 0)
    >>> none = np.empty(0, np.uint64)
    >>> next_floor(90, [MarkChunk(40, 1000, none, bottom=31), MarkChunk(90, 5000, none, bottom=41)], 5000, 3600)
    31
    """
    floor: Cursor | None
    if isinstance(last, date):
        floor = _time_before(last, now, lookback)
    else:
        # Counted from the last arrival, so that a stray high value in a quiet table never becomes the floor.
        chunks_in_order = _without_outliers(chunks, now)
        last_arrival = max((chunk.read_at for chunk in chunks_in_order), default=now)
        floor = _lowest_read_since(chunks_in_order, last_arrival - lookback)
    floors = [one for one in (floor, _floor_within_most_marks(chunks)) if one is not None]
    return min(max(floors, key=sort_key), last, key=sort_key) if floors else None


def recent_start(chunks: Sequence[MarkChunk], now: float, seconds: float) -> Cursor | None:
    """Return where to start reading to find the rows that are at most `seconds` late, or None if that is unknown."""
    if chunks and isinstance(chunks[0].top, date):
        return _time_before(max(chunk.top for chunk in chunks), now, seconds)
    return _lowest_read_since(_without_outliers(chunks, now), now - seconds)


def _time_before(cursor: date, now: float, seconds: float) -> date:
    """Go back from `cursor`, or from `now` if that is earlier, so that a future-dated row hides no others."""
    present = datetime.fromtimestamp(now, UTC)
    if not isinstance(cursor, datetime):
        return date.fromordinal(max(1, min(cursor, present.date()).toordinal() + timedelta(seconds=-seconds).days))
    if (offset := cursor.utcoffset()) is None:
        moment = min(cursor, present.replace(tzinfo=None))
    else:
        # In a named zone Python subtracts on the wall clock, which is wrong across a change of clocks.
        moment = min(cursor.replace(tzinfo=timezone(offset)), present)
    span = timedelta(seconds=seconds)
    return max(moment, datetime(2, 1, 1, tzinfo=moment.tzinfo) + span) - span


def _without_outliers(chunks: Sequence[MarkChunk], now: float) -> list[MarkChunk]:
    """Return the chunks whose lowest cursor is known, and shows how far the column has really come."""
    known = [chunk for chunk in chunks if chunk.bottom is not None]
    lowest = min((chunk.bottom for chunk in known), key=sort_key, default=None)
    return [chunk for chunk in known if not is_outlier(chunk.bottom, lowest, now)]


def _lowest_read_since(chunks: Sequence[MarkChunk], since: float) -> Cursor | None:
    """Return the lowest cursor in the chunks read after `since` and the last one before, or None if none was before.

    A cursor that rises is given out in order, so a row with a lower one was begun before `since`.
    """
    earlier = [chunk.read_at for chunk in chunks if chunk.read_at <= since]
    if not earlier:
        return None
    start = max(earlier)
    return min((chunk.bottom for chunk in chunks if chunk.read_at >= start), key=sort_key)


def _floor_within_most_marks(chunks: Sequence[MarkChunk]) -> Cursor | None:
    """Return the floor that leaves about MOST_MARKS marks above it, or None if there are not that many."""
    highest_first = sorted(chunks, key=lambda chunk: sort_key(chunk.top), reverse=True)
    held = np.cumsum([max(chunk.marks.size, _LEAST_CHUNK_COST) for chunk in highest_first])
    if not held.size or held[-1] <= MOST_MARKS:
        return None
    return highest_first[max(0, int(np.searchsorted(held, MOST_MARKS, "right")) - 1)].top
