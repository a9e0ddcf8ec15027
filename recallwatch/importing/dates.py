"""Parse times as people write them. The order of day and month is decided once for the whole file."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import Invalid, quoted
from recallwatch.core.times import DAY, EARLIEST, LATEST, epoch_seconds
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.options import Question, answer
from recallwatch.importing.table import Chunk, as_text, fits, mapped

DAY_FIRST, MONTH_FIRST, EXCEL = "day-first", "month-first", "excel"
TIME = pa.timestamp("us", "UTC")

_EXCEL_1970 = 25569
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_LAST = r"^(?P<first>\d\d?)[-/. ] ?(?P<second>\d\d?)[-/. ] ?(?P<year>\d{4}|\d\d)"
_PAST_THE_HOUR = r"^(?P<before>[^:]*\d):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?(?P<after>.*)$"
_CLEAR_ORDER = re.compile(r"^\d{4}[-/.]\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)


class DateSurvey:
    def __init__(self) -> None:
        self._first: dict[str, str] = {}  # the first example of each kind of evidence

    def see(self, chunk: Chunk, at: int) -> None:
        if pa.types.is_temporal(kind := chunk.columns[at].type) or pa.types.is_floating(kind):
            return
        if not (fitting := fits(text := as_text(chunk.columns[at]), _YEAR_LAST + r"(\D|$)")).any():
            return
        *numbers, year = (part.fill_null("0") for part in pc.extract_regex(text, _YEAR_LAST).flatten())
        first, second = (part.cast(pa.int8()).to_numpy() for part in numbers)
        evidence = {
            DAY_FIRST: (first > 12) & (first <= 31) & (second <= 12),
            MONTH_FIRST: (second > 12) & (second <= 31) & (first <= 12),
            "either": (first <= 12) & (second <= 12) & (first != second),
            "short year": pc.utf8_length(year).to_numpy() == 2,
        }
        cited = {name: cell for name, found in evidence.items() if (cell := chunk.cite(text, found & fitting))}
        self._first = cited | self._first

    def date_format(self, chosen: str | None) -> str:
        if chosen is not None:
            return _checked(chosen)
        answers = [
            answer(f"the {one[: -len('-first')]} comes first", ("--date-format", one))
            for one in (DAY_FIRST, MONTH_FIRST)
        ]
        if short := self._first.get("short year"):
            doubt = f"{short} could start with the day, the month or the year. For the last, give a pattern: %y/%m/%d"
            raise Question(doubt, *answers)
        orders = [order for order in (DAY_FIRST, MONTH_FIRST) if order in self._first]
        if len(orders) == 2:
            day, month = self._first[DAY_FIRST], self._first[MONTH_FIRST]
            raise Question(f"{day} has the day first, but {month} has the month first", *answers)
        if not orders and "either" in self._first:
            raise Question(
                f"{self._first['either']} could have the day or the month first, as could every date", *answers
            )
        return orders[0] if orders else DAY_FIRST


def _checked(chosen: str) -> str:
    if chosen.lower() in (DAY_FIRST, MONTH_FIRST, EXCEL):
        return chosen.lower()
    with suppress(ValueError, re.error):
        if datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(chosen), chosen).year == 2001:
            return chosen
    allowed = f"{DAY_FIRST}, {MONTH_FIRST}, {EXCEL} or a strptime pattern with a year, such as %Y%m%d"
    raise Invalid(f"--date-format is {allowed}; not {quoted(chosen)}")


def read_times(column: pa.Array, date_format: str) -> pa.Array:
    """Parse a column of times, with null for a cell that is not one. A time without a zone is in UTC."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        seconds = column.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
        possible = pc.and_(pc.greater_equal(seconds, EARLIEST), pc.less_equal(seconds, LATEST))
        return pc.if_else(possible, column.cast(TIME, safe=False), pa.scalar(None, TIME))
    text = as_text(column)
    if "%" in date_format:
        return mapped(text, partial(_microseconds, date_format), pa.int64()).cast(TIME)
    for kind in (pa.timestamp("us"), TIME):
        with suppress(pa.ArrowInvalid):
            text[:16].cast(kind)  # a cast that fails for every cell is slow
            return text.cast(kind).cast(TIME)
    counted = _from_numbers(read_numbers(column, "."), date_format)
    return counted if counted.null_count == text.null_count else pc.coalesce(counted, _from_text(text, date_format))


def day_and_clock(days: pa.Array, clocks: pa.Array) -> pa.Array:
    days = pc.replace_substring_regex(as_text(days), r"[ T]00:00:00[.0]*$", "")  # a spreadsheet's date has a midnight
    return pc.binary_join_element_wise(days, as_text(clocks), " ")


def time_advice(cell: str) -> str:
    """Explain why `read_times` could not parse a cell, and how to fix it."""
    if re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", cell):
        pattern = "%Y%m%d%H%M%S"[: len(cell) - 2]
        return f"could be a date or a count of seconds; for a date, pass --date-format {pattern}"
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        return f"is not a time, unless it is a spreadsheet's day number: then pass --date-format {EXCEL}"
    return "is not a time; describe the spelling with --date-format, or leave the column out with --ignore"


def _from_numbers(numbers: Floats, date_format: str) -> pa.Array:
    """Convert epoch times, whose unit follows from their magnitude, or a spreadsheet's day numbers."""
    if date_format == EXCEL:
        # Round to the second, since day numbers are often saved with too few digits.
        seconds = np.round((np.where((numbers > 60) & (numbers < 1e7), numbers, np.nan) - _EXCEL_1970) * DAY)
    else:
        seconds, clear = epoch_seconds(numbers)
        seconds[~clear] = np.nan
    good = (seconds >= EARLIEST) & (seconds <= LATEST)
    return pa.array(np.round(np.where(good, seconds, 0) * 1e6).astype(np.int64), mask=~good).cast(TIME)


def _from_text(text: pa.Array, order: str) -> pa.Array:
    """Parse times in text. The parser is slow, so it runs once per distinct hour, and the rest is added here."""
    before, minutes, seconds, after = pc.extract_regex(text, _PAST_THE_HOUR).flatten()
    hours = pc.coalesce(pc.binary_join_element_wise(before, after, ":00"), text)
    minutes, seconds = (np.nan_to_num(read_numbers(part, ",")) for part in (minutes, seconds))
    past = np.floor((minutes * 60 + seconds - (seconds >= 60)) * 1e6 + 1e-3).astype(np.int64)  # 60 is a leap second
    moments = mapped(hours, partial(_microseconds, order), pa.int64())
    return pc.add(moments, pa.array(past, mask=seconds >= 61)).cast(TIME)


@lru_cache(1 << 17)
def _microseconds(date_format: str, cell: str) -> int | None:
    try:
        moment = datetime.strptime(cell, date_format) if "%" in date_format else _parsed(cell, date_format)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    except (ValueError, OverflowError):
        return None


def _parsed(cell: str, order: str) -> datetime:
    """Parse one time. Reject it where dateutil would guess a missing part, a zone's name or the date's order."""
    cell = re.sub(r"(?i)(z|utc|gmt)(?=[+-]\d)| utc$", "", cell)  # it reads GMT+2 as two hours behind
    numbers, day_first = re.match(_YEAR_LAST + r"(?![\d:])", cell), order != MONTH_FIRST
    parse = partial(parser.parse, cell, dayfirst=bool(numbers) and day_first, tzinfos=_zone)
    moment, again = parse(default=datetime(4, 1, 1)), parse(default=datetime(8, 3, 3))
    clear = moment.day == int(numbers["first" if day_first else "second"]) if numbers else _CLEAR_ORDER.search(cell)
    if moment != again or not clear:
        raise ValueError(cell)
    return moment


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(name)
    return offset
