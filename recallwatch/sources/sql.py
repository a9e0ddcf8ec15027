"""Poll a SQL query, and store the rows that are new.

Most polls read only the latest rows. Every so often a *deep* poll reads everything from the stored floor on, which
finds the rows that committed late. Only a deep poll may raise the floor.
"""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import date
from itertools import compress
from urllib.parse import quote

import numpy as np

from recallwatch.config.sources import NEEDS_ID, Sql
from recallwatch.core.arrays import Bools, Ints
from recallwatch.core.errors import Invalid, quoted
from recallwatch.core.times import HOUR, MINUTE, format_duration, parse_duration
from recallwatch.ingest.columns import Columns, Rejections
from recallwatch.ingest.values import id_hashes, texts, times
from recallwatch.sources.cursors import (
    MOST_MARKS,
    Cursor,
    MarkChunk,
    Marks,
    Seen,
    is_outlier,
    next_floor,
    recent_start,
    sort_key,
    time_of,
)
from recallwatch.sources.database import ORIGIN, Database, Record, ResultRows, SqlQuery
from recallwatch.sources.feed import Feed, Part, Stopped
from recallwatch.sources.ledger import Page
from recallwatch.sources.records import RecordReader, marks_of
from recallwatch.store.join.pages import has_expired, look_up_all

RECENT_SECONDS = HOUR  # how far back an ordinary poll reads, and the longest time between deep polls
POLLS_PER_DEEP_POLL = 10  # a deep poll can fetch millions of rows
SLOW_QUERY_SECONDS = 5 * MINUTE  # a source shows as failing after this long without a page of rows
_COUNTING_SECONDS = MINUTE  # an id must stay held for this long, since a row is counted some time after it is stored
_EXPIRED_UPDATE = (
    "the row changed after labels.horizon, when its id had expired, so it would count twice. Lengthen the horizon to "
    "count such updates; if the row is new, use `recallwatch import`"
)
_SECRET_PARAMETER = re.compile(r"pass|pwd|secret|token|key|credential|odbc_connect", re.IGNORECASE)


class SqlReader:
    exclusive = True

    def __init__(self, name: str, sql: Sql) -> None:
        self._sql, self._database = sql, Database(sql)
        url = self._database.url
        hidden = [str(value) for key, value in url.query.items() if _SECRET_PARAMETER.search(key)]
        hidden.append(url.password or "")
        self.parts = f"source:{name}:sql:{quote(sql.cursor, safe='')}:"
        self.secrets = [sql.url, *hidden, *(quote(secret, safe="") for secret in hidden)]
        self._every = parse_duration(sql.every)
        self._part: Part | None = None  # as the last poll left it; None makes the next poll a deep one
        self._polls_since_deep = 0
        self._problem: str | None = None  # why the last poll left rows unread

    def run(self, feed: Feed, loop: asyncio.Runner) -> None:
        """Poll once, and wait until the next poll is due."""
        started = time.time()
        self.poll(feed, loop)
        feed.stop.wait(started + self._every - time.time())

    def poll(self, feed: Feed, loop: asyncio.Runner) -> None:
        """Store the query's new rows, and report the source's progress."""
        started, part = time.time(), self._part
        self._part = None  # after a failure, the position is loaded again
        self._polls_since_deep += 1
        if self._polls_since_deep >= min(POLLS_PER_DEEP_POLL, RECENT_SECONDS / self._every):
            part = None
        with self._database.connect() as query:
            deep = part is None
            if part is None:
                part, self._polls_since_deep = feed.open(f"{self.parts}0", ORIGIN, query.translate), 0
            part.ledger.check_model()
            feed.report(part)
            poll = _Poll(self._sql, feed, part, started, deep)
            if not poll.read(query, loop, clears_failure=not self._problem):
                return
            self._problem = poll.problem(query)
        part.progress.read_through = started
        feed.report(part)
        if self._problem:
            feed.reporter.failing(self._problem)
        else:
            feed.reporter.working()
        if part.ledger.shares:  # before the model has data nothing is stored, so each poll starts afresh
            self._part = part


class _Poll:
    def __init__(self, sql: Sql, feed: Feed, part: Part, started: float, deep: bool) -> None:
        self._cursor, self._lookback = sql.cursor, parse_duration(sql.lookback)
        self._feed, self._part, self._started, self._deep = feed, part, started, deep
        self._null_cursors = 0
        self._last: Cursor | None = None  # the cursor of the last row read
        chunks = part.ledger.chunks
        starts = [part.ledger.floor, None if deep else recent_start(chunks, started, RECENT_SECONDS)]
        self._start = max((start for start in starts if start is not None), key=sort_key, default=None)
        self._stored = _StoredRows(chunks, feed.records, sql.cursor)
        self._last_read = max((chunk.read_at for chunk in chunks), default=0.0)

    def read(self, query: SqlQuery, loop: asyncio.Runner, clears_failure: bool) -> bool:
        """Store the new rows. Return False if there were so many that a deep poll must take over, to drop old marks."""
        feed, stored_rows = self._feed, 0
        slow = (SLOW_QUERY_SECONDS, f"the database has not answered for {format_duration(SLOW_QUERY_SECONDS)}")
        with ExitStack() as stack:
            with feed.reporter.failing_after(*slow):
                names, pages = stack.enter_context(query.pages(self._start, self._stored.has_legacy_marks))
            self._check_columns(names)
            while self._deep or stored_rows < MOST_MARKS:
                with feed.reporter.failing_after(*slow):
                    rows = next(pages, None)
                if rows is None:
                    self._raise_floor()
                    return True
                if feed.stop.is_set():
                    raise Stopped
                if count := self._store(rows, loop):
                    stored_rows += count
                    feed.report(self._part)
                    if clears_failure:  # the rest of this poll may take hours
                        feed.reporter.working()
        return False

    def problem(self, query: SqlQuery) -> str | None:
        """Return why some of the query's rows cannot be read, or None."""
        if self._null_cursors:
            return (
                f"{self._null_cursors} rows are left out, since their {self._cursor} is NULL; "
                "give them a value with coalesce() in the query"
            )
        floor, chunks = self._part.ledger.floor, self._part.ledger.chunks
        if not chunks or isinstance(floor, date) or time_of(floor) is None:
            return None
        # A legacy floor may be an outlier, and it is unknown which rows below it were stored.
        below, last_read = query.highest_below(floor), max(chunk.read_at for chunk in chunks)
        if is_outlier(floor, below, self._started) and (time_of(below) or 0) > last_read:
            return (
                f"new rows are left out, since the position is at the stray {self._cursor} {quoted(floor)}; "
                "rename the source, and limit its query to the rows that are missing"
            )
        return None

    def _store(self, rows: ResultRows, loop: asyncio.Runner) -> int:
        """Store the new rows of one page, with the floor after it. Return how many were new."""
        feed, ledger = self._feed, self._part.ledger
        has_cursor = [record[self._cursor] is not None for record in rows.records]
        self._null_cursors += has_cursor.count(False)
        records, legacy = list(compress(rows.records, has_cursor)), list(compress(rows.legacy, has_cursor))
        if not records:
            return 0
        cursors = [record[self._cursor] for record in records]
        self._last = cursors[-1]
        values = feed.records.values(records, foreign=True)
        marks = marks_of(cursors, values, feed.records.unmarked)
        if (new := self._stored.new(marks, records, legacy)).any():
            if not new.all():
                cursors, records = list(compress(cursors, new)), list(compress(records, new))
                values = {name: list(compress(column, new)) for name, column in values.items()}
            columns = feed.records.columns(records, _event_times(cursors), values)
            if feed.source.needs_ids:
                columns.rejections.add(np.flatnonzero(~columns.given("id")), "id", NEEDS_ID)
                columns.rejections.add(self._expired_updates(columns, cursors), "id", _EXPIRED_UPDATE)
            page = Page(ledger, cursors, self._next_floor(), marks[new], feed.records.fields_json)
            loop.run(feed.submit(self._part, page, columns, self._where))
            ledger.drop_old_marks()
        return int(new.sum())

    def _expired_updates(self, columns: Columns, cursors: list[Cursor]) -> Ints:
        """Return the rows that are updates of events whose ids the model has forgotten, and so would count twice.

        Such a row is dated before the last read and more than a horizon ago, and its cursor shows a later change.
        """
        store, now, unused = self._feed.store, time.time(), Rejections(columns.size)
        model = store.models.find(self._feed.source.model)
        if not model or now - self._part.ledger.began < model.id_lifetime:
            return np.empty(0, np.int64)
        made = times(columns.plain["timestamp"], unused, now)
        changed = np.array([now if seconds is None else seconds for seconds in _event_times(cursors)])
        is_old = made <= min(self._last_read, now - model.id_lifetime)
        rows = np.flatnonzero(is_old & (changed > np.minimum(self._last_read, made + model.id_lifetime)))
        if not rows.size:
            return rows
        hashes = id_hashes(texts(columns.values("id"), "id", unused))[rows]
        found = [look_up_all(partition, np.unique(hashes)) for partition in store.partitions(model)]
        held = [
            one["id"][~one["orphan"] & ~has_expired(one, model.id_lifetime, now + _COUNTING_SECONDS)] for one in found
        ]
        return rows[~np.isin(hashes, np.concatenate(held))]

    def _next_floor(self) -> Cursor | None:
        """Return the floor that what has been read so far allows, or None to leave the stored one."""
        if not self._deep or self._last is None:
            return None
        return next_floor(self._last, self._part.ledger.chunks, self._started, self._lookback)

    def _raise_floor(self) -> None:
        """Store a higher floor if the poll allows one, and drop the marks below it."""
        ledger, floor = self._part.ledger, self._next_floor()
        if floor is not None and (ledger.floor is None or sort_key(floor) > sort_key(ledger.floor)):
            ledger.pass_over(Page(ledger, [], floor))
        ledger.drop_old_marks()

    def _check_columns(self, names: list[str]) -> None:
        """Raise Invalid unless the query has each column that the source needs, once."""
        for name in [self._cursor, *self._feed.records.names]:
            if names.count(name) != 1:
                how = "twice" if name in names else f"nowhere; its columns are {', '.join(names)}"
                raise Invalid(f"the query has the column {quoted(name)} {how}")
        if self._feed.source.needs_ids and not self._feed.source.fields and "id" not in names:
            raise Invalid(NEEDS_ID)

    def _where(self, cursor: object) -> str:
        return f"{self._cursor} {str(cursor)[:60]}"


class _StoredRows:
    """Recognises the rows that earlier polls stored. Each mark is compared with one that is made in the same way."""

    def __init__(self, chunks: Sequence[MarkChunk], reader: RecordReader, cursor: str) -> None:
        by_fields: dict[str | None, list[MarkChunk]] = defaultdict(list)
        for chunk in chunks:
            by_fields[chunk.fields].append(chunk)
        self._seen = {fields: (Seen(group), reader.as_declared(fields)) for fields, group in by_fields.items()}
        self._reader, self._cursor = reader, cursor
        self.has_legacy_marks = None in by_fields

    def new(self, marks: Marks, records: list[Record], legacy: list[Record]) -> Bools:
        """Return which of a page's rows are new. `marks` are those of `records` under the present `fields`."""
        new = np.ones(marks.size, np.bool_)
        for fields, (seen, reader) in self._seen.items():
            if fields is not None and reader is self._reader:
                new[new] = seen.new(marks[new])
            elif new.any():
                rest = list(compress(legacy if fields is None else records, new))
                cursors = [record[self._cursor] for record in rest]
                new[new] = seen.new(marks_of(cursors, reader.values(rest, foreign=True), reader.unmarked))
        return new


def _event_times(cursors: list[Cursor]) -> list[float | None]:
    """Return the times for rows that have no timestamp: their cursors' times, but none later than the present."""
    now = time.time()
    return [None if seconds is None else min(seconds, now) for seconds in map(time_of, cursors)]
