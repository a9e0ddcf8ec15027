"""Run a source's query: the connection, its session settings, and the differences between databases."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError

from recallwatch.config.sources import Sql
from recallwatch.core.errors import Invalid, Unavailable
from recallwatch.sources.cursors import Cursor
from recallwatch.sources.feed import PAGE_ROWS

Record = dict[str, Any]

LOCK_WAIT_SECONDS = 10  # then the poll fails, and is tried again
# This is stored with each position. Legacy positions lack it, and hold MySQL's TIMESTAMP in the server's time zone.
ORIGIN = "utc"

_MYSQL_SESSION = (
    "SET @server_zone = @@session.time_zone",
    "SET time_zone = '+00:00', lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}",
    "START TRANSACTION READ ONLY",
)
_SESSION = {
    # PostgreSQL's times come with their offset, so its time zone stays the one that the query was written for.
    "postgresql": ("SET TRANSACTION READ ONLY", "SET LOCAL lock_timeout = '{seconds}s'"),
    "mysql": _MYSQL_SESSION,
    "mariadb": _MYSQL_SESSION,
    "sqlite": ("PRAGMA query_only = ON", "PRAGMA busy_timeout = {seconds}000"),
}
_MYSQL_TIMESTAMP, _MYSQL_DATE, _MYSQL_DATETIME, _MYSQL_BIT = 7, 10, 12, 16  # column types in MySQL's protocol
_CLOCK_CHANGE = timedelta(hours=1)
# Short schemes, and the drivers that the `sql` extra installs for them.
_SCHEMES = {"postgres": "postgresql", "mysql": "mysql+pymysql", "mariadb": "mariadb+pymysql"}
# Without these settings, libpq waits for hours on a server that has vanished.
_LIBPQ = {"connect_timeout": "10", "keepalives_idle": "30", "keepalives_interval": "10", "keepalives_count": "3"}
_URL_FORM = "write it like postgresql://user:password@host/database, with any @ in the password as %40"


@dataclass(frozen=True)
class ResultRows:
    """One page of a query's result."""

    records: list[Record]
    legacy: list[Record]  # the same rows in the server's time zone, from which legacy marks were made


class Database:
    """A source's database. Creating one checks the URL, but connects to nothing."""

    def __init__(self, sql: Sql) -> None:
        self.url = _url(sql.url)
        self._sql, self._engine = sql, _engine(self.url)

    @contextmanager
    def connect(self) -> Iterator["SqlQuery"]:
        """Open a read-only transaction, which is rolled back at the end. Raise Unavailable for a database's error."""
        try:
            with self._engine.connect() as connection:
                for statement in _SESSION.get(connection.dialect.name, ()):
                    connection.exec_driver_sql(statement.format(seconds=LOCK_WAIT_SECONDS))
                is_mysql = connection.dialect.name in ("mysql", "mariadb")
                yield (MySqlQuery if is_mysql else SqlQuery)(connection, self._sql)
        except DBAPIError as error:  # the wrapper's message would include the query and its parameters
            raise Unavailable(f"the database: {error.orig}") from None


class SqlQuery:
    """The user's query on an open connection."""

    def __init__(self, connection: sa.Connection, sql: Sql) -> None:
        # A colon would be read as a parameter, and a comment at the end would swallow the bracket.
        text = sql.query.strip().removesuffix(";").replace(":", r"\:") + "\n"
        self._connection = connection
        self._subquery = sa.text(text).columns(sa.column(sql.cursor)).subquery("source")
        self._cursor = self._subquery.c[sql.cursor]

    @contextmanager
    def pages(self, start: Cursor | None, with_legacy: bool) -> Iterator[tuple[list[str], Iterator[ResultRows]]]:
        """Yield the names of the columns, and in cursor order the rows whose cursor is `start` or later, or NULL.

        `ResultRows.legacy` is right only if `with_legacy` asks for it.
        """
        with self._execute(start) as result:
            names = list(result.keys())
            pages = (_records(names, page) for page in result.partitions(PAGE_ROWS))
            yield names, (ResultRows(records, records) for records in pages)

    def highest_below(self, cursor: Cursor) -> Cursor | None:
        """Return the highest cursor in the query's result that is lower than `cursor`."""
        select = sa.select(sa.func.max(self._cursor)).where(self._cursor < sa.text(":below"))
        return self._connection.scalar(select, {"below": cursor})

    def translate(self, cursor: Cursor, origin: str) -> Cursor:
        """Return a stored cursor as this session would read it."""
        return cursor

    def _execute(self, start: Cursor | None, *more_columns: sa.ColumnElement[Any]) -> sa.CursorResult[Any]:
        columns = sa.text("source.*" if more_columns else "*")
        select: sa.Select[Any] = sa.select(columns, *more_columns).select_from(self._subquery).order_by(self._cursor)
        if start is not None:
            select = select.where(sa.or_(self._cursor >= sa.text(":start"), self._cursor.is_(None)))
        return self._connection.execute(select, {"start": start}, execution_options={"yield_per": PAGE_ROWS})


class MySqlQuery(SqlQuery):
    """A query on MySQL or MariaDB, whose drivers return a BIT as bytes, and a zero date (0000-00-00) as text."""

    @cached_property
    def _columns(self) -> list[tuple[str, int]]:
        with self._connection.execute(sa.select(sa.text("*")).select_from(self._subquery).limit(0)) as result:
            return [(name, int(kind)) for name, kind, *_ in result.cursor.description]  # type: ignore[call-overload]

    @contextmanager
    def pages(self, start: Cursor | None, with_legacy: bool) -> Iterator[tuple[list[str], Iterator[ResultRows]]]:
        names = [name for name, _ in self._columns]
        zoned = [name for name, kind in self._columns if with_legacy and kind == _MYSQL_TIMESTAMP]
        in_server_zone = [sa.func.convert_tz(sa.column(name), "+00:00", sa.text("@server_zone")) for name in zoned]

        def rows_of(page: Sequence[sa.Row[Any]]) -> ResultRows:
            records = _records(names, page)
            # Where two values share a name, the second wins. It is the one in the server's time zone.
            legacy = _records(names + zoned, page) if with_legacy else records
            self._convert(records)
            return ResultRows(records, legacy)

        with self._execute(start, *in_server_zone) as result:
            yield names, map(rows_of, result.partitions(PAGE_ROWS))

    def translate(self, cursor: Cursor, origin: str) -> Cursor:
        """Convert a TIMESTAMP cursor that was stored in the server's time zone to UTC.

        A time that occurs twice when clocks go back becomes the later one, since the rows between may have no marks.
        """
        if origin == ORIGIN or (self._cursor.name, _MYSQL_TIMESTAMP) not in self._columns:
            return cursor
        return max(self._to_utc(cursor), self._to_utc(cursor + _CLOCK_CHANGE) - _CLOCK_CHANGE)

    def _to_utc(self, local: datetime) -> datetime:
        select = sa.text("SELECT convert_tz(CAST(:local AS DATETIME(6)), @server_zone, '+00:00')")
        return self._connection.execute(select, {"local": local}).scalar_one()

    def _convert(self, records: list[Record]) -> None:
        """Turn each BIT into a number, and each zero date into NULL."""
        for name, kind in self._columns:
            if kind == _MYSQL_BIT:
                for record in records:
                    if isinstance(record[name], bytes):
                        record[name] = int.from_bytes(record[name])
            elif kind in (_MYSQL_TIMESTAMP, _MYSQL_DATE, _MYSQL_DATETIME):
                for record in records:
                    if isinstance(record[name], str):
                        record[name] = None


def _records(names: list[str], rows: Sequence[sa.Row[Any]]) -> list[Record]:
    return [dict(zip(names, row, strict=False)) for row in rows]


def _url(text: str) -> sa.URL:
    try:
        url = sa.make_url(re.sub(r"^\w+(?=://)", lambda scheme: _SCHEMES.get(scheme[0], scheme[0]), text))
    except (ArgumentError, ValueError):
        raise Invalid(f"this is not a database URL; {_URL_FORM}", "url") from None
    if "@" in (url.host or ""):  # the rest of a password, which errors would then show as the host
        raise Invalid(f"the URL has two @ signs; {_URL_FORM}", "url")
    return url


def _engine(url: sa.URL) -> sa.Engine:
    """Create an engine, which connects only when it is used."""
    try:
        if url.get_driver_name().startswith("psycopg"):
            url = url.update_query_dict({name: value for name, value in _LIBPQ.items() if name not in url.query})
        return sa.create_engine(url, poolclass=sa.NullPool)
    except NoSuchModuleError:
        raise Invalid("SQLAlchemy does not know this database; install its dialect's package", "url") from None
    except ImportError as error:
        raise Invalid(f"the database's driver is missing; install the package that has {error.name}", "url") from None
    except (ArgumentError, ValueError):
        raise Invalid(
            "SQLAlchemy cannot use this URL; its documentation has the form for each database", "url"
        ) from None
