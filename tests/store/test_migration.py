"""A store of an earlier format opens whole, however its migration is interrupted or raced."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from recallwatch.store.activity import read_partitions
from recallwatch.store.alerts.keys import records_key
from recallwatch.store.backup import restore
from recallwatch.store.backup.file import MAGIC
from recallwatch.store.backup.save import save_backup
from recallwatch.store.join import pages as ids
from recallwatch.store.migration import steps
from recallwatch.store.redis.connection import connect
from recallwatch.store.registry import INFO
from recallwatch.store.state import FORMAT
from recallwatch.store.store import Store
from recallwatch.workers.aggregator import Aggregator
from testbed.servers import Redis
from tests.stored import sample
from tests.stored.oracle import expected
from tests.support.clocked import Clocked
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")


class Killed(BaseException):
    pass


@pytest.fixture(params=range(1, FORMAT), ids="format {}".format)
def old(request, tmp_path, monkeypatch):
    """A real Redis that holds a store of an earlier format, as its release left it."""
    monkeypatch.setattr(steps, "_PAGES_PER_COMMIT", 4)
    with Redis(tmp_path) as redis, monkeypatch.context() as patch:
        patch.setattr(restore, "migrate_data", lambda *_: None)
        patch.setattr(restore, "migrated_document", bytes)
        patch.setattr(restore, "FORMAT", request.param)
        with restore.checked_backup(Path(sample.__file__).with_name(f"format-{request.param}.backup")) as backup:
            backup.restore(connect(redis.url))
        redis.stored_format = request.param
        yield redis


def assert_whole(url):
    """Every id that waited still joins, and the figures are then those of the raw rows."""
    store = Store(connect(url))
    assert store.connection.call("HMGET", INFO, "format", "migrating") == [b"%d" % FORMAT, None]
    assert list(store.connection.scan("rw:{*.*}:ids:*")) == []
    with running_api(url, workers=0) as api:
        for model in sample.SETTINGS:
            rows, partitions = sample.events(model), store.partitions(store.models.get(model))
            for partition, activity in zip(partitions, read_partitions(partitions), strict=True):
                pages = store.connection.call("HVALS", partition.key("pages:0"))
                assert activity.state.page_bytes == sum(map(len, pages))
            labels = [{"id": row["id"], "label": row["label"]} for row in rows if sample.waits(row)]
            api.post(f"/v1/models/{model}/labels", json=labels)
            for partition in partitions:
                while Aggregator(store, "test", takeover_seconds=0).turn(partition, time.time()) is not None:
                    pass
            reply = api.read(model=model, window="all")
            assert (reply["precision"], reply["recall"], reply["f1"]) == expected(model, rows)
            held = api.read("labels", model)["ids"]
            assert (held["held"], held["waiting"], held["orphaned"]) == (len(rows), 0, 0)


def test_a_migration_that_is_killed_after_each_write_loses_nothing(old):
    deaths = 0
    while True:
        connection = connect(old.url)

        def run_and_die(*arguments, run=connection.run, **options):
            run(*arguments, **options)
            raise Killed

        connection.run = run_and_die
        with suppress(Killed):
            steps.migrate(connection)
            break
        deaths += 1
    assert deaths > (20 if old.stored_format == 1 else 5)
    assert_whole(old.url)


def test_processes_that_start_at_once_migrate_it_once(old):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(steps.migrate, [connect(old.url) for _ in range(4)]))
    assert_whole(old.url)


def test_a_full_redis_is_migrated(old):
    connection = connect(old.url)
    connection.call("CONFIG", "SET", "maxmemory", 1)
    steps.migrate(connection)
    connection.call("CONFIG", "SET", "maxmemory", 0)
    assert_whole(old.url)


def test_a_backup_leaves_an_earlier_format_as_it_is(old, tmp_path):
    save_backup(connection := connect(old.url), tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes()[len(MAGIC) + 2] == old.stored_format
    assert Store(connection).models.stored_format() == old.stored_format


def test_rules_get_what_their_format_lacked(old):
    store = Store(connect(old.url))
    model, firing = store.models.get("binary"), {"state": "firing", "since": 2000.0, "judged_from": 1000.0}
    records = {
        "fell": {"rule": {"metric": "recall", "drop": 0.1}, "groups": [{"group": None, "memory": firing}]},
        "moved": {"rule": {"metric": "flag_rate", "factor": 3, "below": 0.1, "above": 0.5}},
    }
    for name, record in records.items():
        stored = "a " + json.dumps(record | {"model": "binary", "name": name})
        store.connection.call("HSET", records_key(model.uid), name, stored)
    store.migrate()
    assert store.alerts.get(model, "fell").groups[0].memory.incident.start == 1000
    assert store.alerts.get(model, "moved").rule.below is None


def test_pages_that_are_too_full_are_split_a_bounded_number_at_a_time(monkeypatch):
    """As the pages of format 1 are."""
    names = [str(number) for number in range(1600)]
    with Clocked(monkeypatch) as service:
        with monkeypatch.context() as patch:
            patch.setattr(ids, "_IDS_PER_PAGE", 16)
            service.feed({"id": names, "score": [0.9] * 1600})
        monkeypatch.setattr(ids, "_MOST_SPLITS", 10)
        partitions, pages = service.api.store.partitions(service.api.store.models.get("m")), [100]
        for first in range(0, 1600, 200):
            service.feed({"id": names[first : first + 200], "label": [1] * 200}, "labels")
            pages.append(read_partitions(partitions)[0].state.pages)
        assert pages == [100, 120, 140, 160, 180, 200, 200, 200, 200]
        assert service.api.read()["counts"]["tp"] == 1600
