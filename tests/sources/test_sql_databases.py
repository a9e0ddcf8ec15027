"""What a SQL source must get right on each database. All of them keep Berlin's time, and the clock is the test's."""

import base64
import json
import sqlite3
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from recallwatch.core.errors import Invalid, Unavailable
from recallwatch.sources import database as database_module
from recallwatch.sources import sql
from recallwatch.sources.ledger import Ledger
from recallwatch.sources.sql import POLLS_PER_DEEP_POLL
from testbed.outside import MariaDb, Postgres
from testbed.servers import eventually
from tests.support.sources import Poller, plant, sql_source

ZONE = "Europe/Berlin"
CLOCKS_FORWARD, CLOCKS_BACK = datetime(2025, 3, 30, 1, tzinfo=UTC), datetime(2025, 10, 26, 1, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
# What commit d4d7f9c left in the store after reading `rows_before_the_upgrade`, by database and cursor.
RELEASED = json.loads(Path(__file__).with_name("released_positions.json").read_text())


class Table:
    """The table t, whose time column `at` has the type that is usual in its database."""

    def __init__(self, name, url, connect, time_type):
        self.name, self.url, self.connect = name, url, connect
        self.execute("drop table if exists t")
        self.execute(f"create table t (id integer, at {time_type} null, score float, country varchar(2))")

    def execute(self, *statements):
        with closing(self.connect()) as connection:
            for statement in statements:
                connection.cursor().execute(statement)

    def time(self, moment):
        if self.name == "mariadb":
            return f"'{moment:%Y-%m-%d %H:%M:%S}'"
        return f"'{moment.astimezone(ZoneInfo(ZONE))}'"

    def write(self, statement):
        self.execute(*["set time_zone = '+00:00'"] * (self.name == "mariadb"), statement)

    def insert(self, moments):
        """`moments` has each new row's time under its id."""
        rows = ", ".join(f"({id}, {self.time(moment)}, 0.75, 'DE')" for id, moment in moments.items())
        self.write(f"insert into t (id, at, score, country) values {rows}")

    @contextmanager
    def locked(self):
        lock = {"postgres": "begin; lock table t", "mariadb": "lock tables t write", "sqlite": "begin exclusive"}
        with closing(self.connect()) as connection:
            connection.cursor().execute(lock[self.name])
            yield


@pytest.fixture(scope="module")
def postgres_server(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres"), ZONE) as server:
        yield server


@pytest.fixture(scope="module")
def mariadb_server(tmp_path_factory):
    with MariaDb(tmp_path_factory.mktemp("mariadb"), ZONE) as server:
        assert server.execute("select @@system_time_zone") in [(("CET",),), (("CEST",),)]
        yield server


@pytest.fixture
def postgres(postgres_server):
    return Table("postgres", postgres_server.url, postgres_server.connect, "timestamptz")


@pytest.fixture
def mariadb(mariadb_server):
    return Table("mariadb", mariadb_server.url, mariadb_server.connect, "timestamp")


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "db"
    return Table("sqlite", f"sqlite:///{path}", lambda: sqlite3.connect(path, isolation_level=None), "datetime")


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def table(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def clock(monkeypatch):
    """The source's clock. The rest of the service keeps the real one, for which all these rows are in the past."""
    clock = SimpleNamespace(now=CLOCKS_FORWARD, time=lambda: clock.now.timestamp())
    for module in ("sql", "ledger"):
        monkeypatch.setattr(f"recallwatch.sources.{module}.time", clock)
    return clock


@pytest.fixture
def start(api, tmp_path, clock):
    def start(table, query="select * from t", **options):
        return Poller(api, tmp_path, sql_source(table.url, query, **options))

    return start


def stored_times(api, ids):
    api.feed([])
    return {id: datetime.fromisoformat(api.read(f"events/{id}")["predictions"][0]["timestamp"]) for id in ids}


def counted(api):
    api.feed([])
    return api.read(window="all")["rows"]


@pytest.mark.parametrize(("change", "options"), [(CLOCKS_FORWARD, {"lookback": "1h"}), (CLOCKS_BACK, {})])
def test_every_row_counts_once_at_its_own_time_across_a_change_of_clocks(api, table, start, clock, change, options):
    moments = {}
    for step in range(7):
        clock.now = change + (step - 2) * 25 * MINUTE
        added = {2 * step: clock.now, 2 * step + 1: clock.now - 40 * MINUTE}  # the second committed late
        table.insert(added)
        moments |= added
        status = start(table, **options).poll()  # a worker's first poll is a deep one, and moves the floor
    assert (status["accepted"], status["rejected"], status["state"]) == (14, 0, "running")
    assert stored_times(api, moments) == moments


@pytest.mark.parametrize("cursor", ["at", "id"])
def test_rows_that_commit_hours_late_are_found_by_the_deep_poll(api, table, start, clock, cursor):
    source, began = start(table, "select id, at, score from t", cursor=cursor), clock.now
    for hours in range(4):
        clock.now = began + hours * HOUR
        table.insert({10 * (hours + 1): clock.now})
        assert source.poll()["accepted"] == hours + 1
    table.insert({11: began + MINUTE})
    assert source.poll()["accepted"] == 4  # an ordinary poll does not go so far back
    assert source.poll(POLLS_PER_DEEP_POLL)["accepted"] == counted(api) == 5


@pytest.mark.parametrize("cursor", ["at", "id"])
def test_marks_are_dropped_once_they_are_older_than_the_lookback(api, postgres, start, clock, cursor):
    for id in range(5):
        clock.now += 5 * DAY
        postgres.insert({id: clock.now})
        start(postgres, cursor=cursor).poll()
    assert start(postgres, cursor=cursor).poll()["accepted"] == 5
    assert 2 <= len(Ledger(api.store, "m", f"source:s:sql:{cursor}:0").chunks) <= 3


def test_a_row_whose_cursor_moves_counts_once_and_rows_without_ids_are_refused(api, table, start, clock):
    table.insert({1: clock.now - HOUR, "null": clock.now - HOUR})
    with pytest.raises(Invalid, match=r"sources\.s\.fields: without an id, a row that is updated would count again"):
        start(table, fields={"score": "score"})
    with pytest.raises(Invalid, match=r"sql\.append_only"):
        start(table, "select at, score from t").poll()
    source = start(table)
    assert "without an id" in source.poll()["last_rejected"][0]["detail"]
    table.write(f"update t set at = {table.time(clock.now)}")
    source.poll()
    assert counted(api) == 1


@pytest.mark.parametrize("timestamp", [None, "made_at"])
def test_a_label_that_an_update_adds_to_an_event_counts(api, sqlite, start, clock, timestamp):
    sqlite.execute("alter table t add label", "alter table t add made_at default '2025-03-01 10:00'")
    sqlite.insert({1: clock.now - HOUR})
    source = start(sqlite, fields={"id": "id", "score": "score", "label": "label", "timestamp": timestamp})
    source.poll()
    sqlite.execute(f"update t set label = 1, at = {sqlite.time(clock.now)}")
    source.poll()
    assert (counted(api), api.read(window="all")["counts"]["tp"]) == (1, 1)


def test_a_change_to_fields_counts_no_event_again(api, sqlite, start, clock):
    sqlite.insert({1: clock.now, 2: clock.now})
    start(sqlite, fields={"score": "score"}, append_only=True).poll()
    sqlite.insert({3: clock.now})
    for _ in range(2):
        start(sqlite, fields={"score": "score", "segments": {"country": "country"}}, append_only=True).poll()
        assert counted(api) == 3


def test_a_query_that_waits_for_a_lock_fails_and_loses_nothing(table, start, clock, monkeypatch):
    monkeypatch.setattr(database_module, "LOCK_WAIT_SECONDS", 1)
    table.insert({1: clock.now})
    source = start(table)
    with table.locked(), pytest.raises(Unavailable, match=r"(?i)lock"):
        source.poll()
    assert source.poll()["accepted"] == 1


def test_a_query_that_does_not_answer_shows_as_failing_until_it_does(api, postgres, start, clock, monkeypatch):
    monkeypatch.setattr(sql, "SLOW_QUERY_SECONDS", 0)
    postgres.insert({1: clock.now})
    source = start(postgres)
    polling = threading.Thread(target=source.poll)

    def status():
        source.feed.reporter.beat()
        return api.get("/v1/sources").json()["sources"][0]

    with postgres.locked():
        polling.start()
        eventually(lambda: status()["state"] == "failing")
        assert "has not answered" in status()["last_error"]["detail"]
    polling.join()
    assert (status()["state"], status()["accepted"]) == ("running", 1)


def test_mariadbs_fresh_labels_are_read_from_a_timestamp_and_a_bit(api, mariadb, tmp_path):
    mariadb.execute(
        "set time_zone = '+00:00'",
        "create or replace table labels (id int, label bit(1), at timestamp default current_timestamp)",
        "insert into labels (id, label) values (1, b'1'), (2, b'0')",
        # Read in Berlin's time, this one would be over an hour ahead in winter too, and so be rejected.
        "insert into labels values (3, b'1', now() + interval 5 minute)",
    )
    api.feed([{"id": id, "score": 0.9} for id in (1, 2, 3)])
    fields = {"id": "id", "label": "label", "timestamp": "at"}
    status = Poller(api, tmp_path, sql_source(mariadb.url, "select * from labels", kind="labels", fields=fields)).poll()
    assert (status["accepted"], status["rejected"]) == (3, 0)
    api.feed([])
    assert api.read()["counts"] == {"tp": 2, "fp": 1, "fn": 0, "tn": 0, "unlabelled": 0}


def test_mariadbs_zero_date_is_no_cursor(mariadb, start, clock):
    mariadb.insert({1: clock.now})
    mariadb.execute("insert into t (id, at, score) values (2, '0000-00-00', 0.5)")
    status = start(mariadb).poll()
    assert status["accepted"] == 1 and "1 rows are left out" in status["last_error"]["detail"]


def as_text(moment):
    return f"'{moment:%Y-%m-%d %H:%M:%S}'"


def as_seconds(moment):
    return int(moment.timestamp())


@pytest.mark.parametrize(
    ("usual", "stray"),
    [
        (as_text, lambda moment: as_text(moment + 365 * DAY)),
        (as_seconds, lambda moment: as_seconds(moment + 365 * DAY)),
        (as_seconds, lambda moment: 1000 * as_seconds(moment)),
        (as_seconds, as_text),
    ],
    ids=["text next year", "seconds next year", "milliseconds", "text among numbers"],
)
def test_stray_values_in_sqlite_hide_no_later_row(api, sqlite, start, clock, usual, stray):
    moments = {}
    for id, written in enumerate([usual, stray, stray, stray, usual, usual]):
        clock.now += 8 * DAY  # longer than the lookback
        moments[id] = clock.now if written is stray else clock.now - 10 * MINUTE
        sqlite.execute(f"insert into t (id, at, score) values ({id}, {written(moments[id])}, 0.9)")
        status = start(sqlite).poll(2)
    assert (status["accepted"], status["state"]) == (6, "running")
    assert stored_times(api, moments) == moments  # a row from the future counts when it is read


def test_a_date_counts_on_its_day_and_a_row_number_is_no_time(api, postgres, start, clock):
    postgres.insert({250_000_000: clock.now - 3 * DAY})
    start(postgres, "select id, at::date as day, score from t", cursor="day").poll()
    assert stored_times(api, [250_000_000])[250_000_000].date() == (clock.now - 3 * DAY).date()
    start(postgres, cursor="id", model="numbered").poll()
    api.feed([], "numbered")
    assert api.read(model="numbered", window="1d")["rows"] == 1


def rows_before_the_upgrade(table, clock, poll):
    """Three pairs of equal rows, an hour apart, around the night when clocks go back."""
    for step in range(3):
        clock.now = CLOCKS_BACK + step * HOUR + 5 * MINUTE
        table.insert({10 * step: clock.now - 30 * MINUTE})
        table.insert({10 * step: clock.now - 30 * MINUTE})
        poll()


def upgrade(api, name):
    api.feed([{"score": 0.1}])
    plant(api, {field: base64.b64decode(value) for field, value in RELEASED[name].items()})


@pytest.mark.parametrize("cursor", ["at", "id"])
def test_positions_from_version_0_1_0_continue_with_no_row_lost_or_repeated(api, table, start, clock, cursor):
    rows_before_the_upgrade(table, clock, lambda: None)
    upgrade(api, f"{table.name} {cursor}")
    options = {"cursor": cursor, "fields": {"score": "score", "timestamp": "at"}, "append_only": True}
    table.insert({20: clock.now - 30 * MINUTE, 19: clock.now - 75 * MINUTE, 21: clock.now})  # a third equal; a late one
    assert start(table, **options).poll(2)["accepted"] == 6 + 3
    for id in (30, 40, 50):
        clock.now += 5 * DAY
        table.insert({id: clock.now})
        status = start(table, **options).poll(2)
    assert (status["accepted"], status["state"], counted(api)) == (6 + 6, "running", 1 + 6)


def test_a_position_that_version_0_1_0_left_at_a_stray_value_is_reported(api, sqlite, start, clock):
    sqlite.insert({1: clock.now, 2: clock.now + 365 * DAY})
    upgrade(api, "sqlite stuck")
    clock.now += DAY
    sqlite.insert({3: clock.now})
    status = start(sqlite).poll()
    assert status["state"] == "failing" and "the position is at the stray at '2026-" in status["last_error"]["detail"]


def test_a_row_that_changes_after_its_id_has_expired_is_rejected(api, sqlite, start, clock):
    clock.now = began = datetime.now(UTC)
    api.configure(labels={"horizon": "7d"})
    fields = {"id": "id", "score": "score", "timestamp": "made"}
    sqlite.insert({1: began, 2: began})
    sqlite.execute("alter table t add made", "update t set made = at")
    start(sqlite, fields=fields).poll()
    assert counted(api) == 2
    clock.now += 10 * DAY
    sqlite.write(f"update t set at = {sqlite.time(clock.now)} where id = 1")
    sqlite.write(f"insert into t values (3, {sqlite.time(began - MINUTE)}, 0.5, 'DE', {sqlite.time(began - MINUTE)})")
    status = start(sqlite, fields=fields).poll()
    assert (status["accepted"], status["rejected"]) == (3, 1)  # the row that committed late is new
    assert "labels.horizon" in status["last_rejected"][0]["detail"]


def test_an_old_row_is_replaced_while_its_id_is_held(api, sqlite, start, clock):
    query = f"select *, {sqlite.time(clock.now)} as timestamp from t"
    sqlite.insert({1: clock.now})
    source = start(sqlite, query)
    source.poll()
    assert counted(api) == 1  # the id is held from the real present
    clock.now += 10 * DAY
    sqlite.write(f"update t set at = {sqlite.time(clock.now)}")
    assert (source.poll()["rejected"], counted(api)) == (0, 1)
