"""Times as people write them. Whether the day or the month comes first is settled once, for the whole file."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.errors import Invalid, quoted
from recallwatch.core.times import DAY, EARLIEST, LATEST, MILLISECONDS_FROM, SMALLEST_EPOCH
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.table import as_text, mask

DAY_FIRST, MONTH_FIRST, EXCEL = "day-first", "month-first", "excel"
TIME = pa.timestamp("us", "UTC")

_EXCEL_1970 = 25569
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: at for at, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_YEAR_LAST = r"^(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?:(?:,? +|t| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<offset>[+-]\d\d(?::?\d\d)?)?(?: utc)?)?$"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SPELLINGS = [
    re.compile(date + _CLOCK, re.ASCII)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        _YEAR_LAST,
        _WEEKDAY + r"(?P<day>\d\d?)\.?[- ]?(?P<month>[a-z]{3,9})\.?,?[- ]?(?P<year>\d{4})",
        _WEEKDAY + r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]


class DateSurvey:
    def __init__(self) -> None:
        self._first: dict[str, str] = {}  # for each kind of evidence, its first value with its place

    def see(self, column: pa.Array, lines: npt.NDArray[np.int64], unit: str) -> None:
        if pa.types.is_temporal(column.type) or pa.types.is_floating(column.type):
            return
        text = as_text(column)
        fitting = mask(pc.match_substring_regex(text, _YEAR_LAST + r"(\D|$)"))
        if not fitting.any():
            return
        text, lines = text.filter(fitting), lines[fitting]
        parts = pc.extract_regex(text, _YEAR_LAST)
        first, second = (parts.field(name).cast(pa.int8()).to_numpy() for name in ("first", "second"))
        evidence = {
            DAY_FIRST: (first > 12) & (first <= 31) & (second <= 12),
            MONTH_FIRST: (second > 12) & (second <= 31) & (first <= 12),
            "either": (first <= 12) & (second <= 12) & (first != second),
            "short year": pc.utf8_length(parts.field("year")).to_numpy() == 2,
        }
        for kind, found in evidence.items():
            for at in np.flatnonzero(found)[:1]:
                self._first.setdefault(kind, f"{unit} {lines[at]}: {quoted(text[at].as_py())}")

    def date_format(self, chosen: str | None) -> str:
        if chosen is not None:
            return _checked(chosen)
        mend = f"Say which with --date-format {DAY_FIRST} or --date-format {MONTH_FIRST}"
        if short := self._first.get("short year"):
            raise Invalid(f"{short} could start with the day, the month or the year. {mend}, or a pattern: %y/%m/%d")
        orders = [order for order in (DAY_FIRST, MONTH_FIRST) if order in self._first]
        if len(orders) == 2:
            day, month = self._first[DAY_FIRST], self._first[MONTH_FIRST]
            raise Invalid(f"{day} has the day first, but {month} has the month first. {mend} is right")
        if not orders and "either" in self._first:
            raise Invalid(f"{self._first['either']} could have the day or the month first, as could every date. {mend}")
        return orders[0] if orders else DAY_FIRST


def _checked(chosen: str) -> str:
    if chosen.lower() in (DAY_FIRST, MONTH_FIRST, EXCEL):
        return chosen.lower()
    try:
        if datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(chosen), chosen).year == 2001:
            return chosen
    except (ValueError, re.error):
        pass
    raise Invalid(
        f"--date-format is {DAY_FIRST}, {MONTH_FIRST}, {EXCEL} or a strptime pattern with a year, such as %Y%m%d; "
        f"not {quoted(chosen)}"
    )


def read_times(column: pa.Array, date_format: str) -> pa.Array:
    """Null where a cell is not a time. No zone means UTC."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        seconds = column.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
        possible = pc.and_(pc.greater_equal(seconds, EARLIEST), pc.less_equal(seconds, LATEST))
        return pc.if_else(possible, column.cast(TIME, safe=False), pa.scalar(None, TIME))
    text = as_text(column)
    if "%" not in date_format:
        for kind in (pa.timestamp("us"), TIME):
            try:
                return text.cast(kind).cast(TIME)
            except pa.ArrowInvalid:
                pass
        counted = _from_numbers(read_numbers(column, "."), date_format)
        if counted.null_count == text.null_count:
            return counted
    distinct = text.drop_null().unique()
    times = pa.array([_from_text(cell, date_format) for cell in distinct.to_pylist()], pa.int64()).cast(TIME)
    spelled = times.take(pc.index_in(text, distinct))
    return spelled if "%" in date_format else pc.coalesce(counted, spelled)


def time_advice(cell: str) -> str:
    """Why a cell that read_times left null is not a time, and the mend."""
    if re.fullmatch(r"(19|20)\d{6}(\d{4}|\d{6})?", cell):
        pattern = "%Y%m%d%H%M%S"[: len(cell) - 2]
        return f"could be a date or a count of seconds; for a date, pass --date-format {pattern}"
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):
        return f"is not a time, unless it is a spreadsheet's day number: then pass --date-format {EXCEL}"
    return "is not a time; describe the spelling with --date-format, or leave the column out with --ignore"


def _from_numbers(numbers: npt.NDArray[np.float64], date_format: str) -> pa.Array:
    """Epoch seconds, milliseconds, microseconds or nanoseconds, each told by its size; or a spreadsheet's days."""
    if date_format == EXCEL:
        # To the second, since the days are often saved with too few digits to land on it.
        seconds = np.round((np.where((numbers > 60) & (numbers < 1e7), numbers, np.nan) - _EXCEL_1970) * DAY)
    else:
        seconds = numbers / 1000.0 ** np.searchsorted(MILLISECONDS_FROM * np.array([1, 1e3, 1e6]), numbers, "right")
        packed_date = ((numbers >= 1.9e11) & (numbers < 2.1e11)) | ((numbers >= 1.9e13) & (numbers < 2.1e13))
        seconds[(numbers < SMALLEST_EPOCH) | packed_date] = np.nan  # such as 20240301 and 202403011030
    good = (seconds >= EARLIEST) & (seconds <= LATEST)
    return pa.array(np.round(np.where(good, seconds, 0) * 1e6).astype(np.int64), mask=~good).cast(TIME)


def _from_text(cell: str, date_format: str) -> int | None:
    try:
        moment = datetime.strptime(cell, date_format) if "%" in date_format else _from_spelling(cell, date_format)
    except (ValueError, KeyError):
        return None
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // timedelta(microseconds=1)


def _from_spelling(cell: str, order: str) -> datetime:
    text = " ".join(cell.lower().split())
    match = next(filter(None, (spelling.match(text) for spelling in _SPELLINGS)), None)
    if match is None:
        raise ValueError(cell)
    part = match.groupdict("")
    if "first" in part:
        part["day"], part["month"] = (part["first"], part["second"])[:: -1 if order == MONTH_FIRST else 1]
    year = int(part["year"]) if len(part["year"]) == 4 else datetime.strptime(part["year"], "%y").year
    month = int(part["month"]) if part["month"].isdigit() else _MONTH_NUMBERS[part["month"]]
    hour = int(part["hour"] or 0)
    if part["half"]:
        hour = hour % 12 + (12 if part["half"] == "pm" else 0)
    seconds = 59 if part["seconds"] == "60" else int(part["seconds"] or 0)  # a leap second
    clock = f"{hour:02}:{part['minute'] or '00'}:{seconds:02}.{part['fraction'] or 0}{part['offset']}"
    return datetime.fromisoformat(f"{year:04}-{month:02}-{int(part['day']):02}T{clock}")
