"""A store of format 1 moves to today's by itself, and is whole after every commit on the way."""

import time
from pathlib import Path

import pytest

from recallwatch.store import ids
from recallwatch.store.activity import read_partitions
from recallwatch.store.backup.restore import checked_backup
from recallwatch.store.partition import Partition
from recallwatch.store.registry import FORMAT
from recallwatch.workers import joining
from recallwatch.workers.aggregator import Aggregator
from tests.stored import sample
from tests.stored.oracle import expected
from tests.support.clocked import Clocked
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")


class Killed(BaseException):
    pass


def die(*_):
    raise Killed


@pytest.mark.parametrize("model", sample.SETTINGS)
def test_workers_that_die_during_the_move_lose_no_id(monkeypatch, model):
    monkeypatch.setattr(joining, "_SWEEP_PAGES", 3)
    rows = sample.events(model)
    labels = [{"id": row["id"], "label": row["label"]} for row in rows if sample.waits(row)]
    with running_api(workers=0) as api:
        with checked_backup(Path(sample.__file__).with_name("format-1.backup")) as backup:
            backup.restore(api.store.connection)
        partitions = api.store.partitions(api.store.models.get(model))

        def traces():
            return [api.read(f"events/{row['id']}", model) for row in rows[1 : sample.COUNTED : 40]]

        def step():
            for partition in partitions:
                with monkeypatch.context() as patch, pytest.raises(Killed):
                    patch.setattr(Partition, "commit", die)
                    api.post(f"/v1/models/{model}/labels", json=labels[:8])
                    Aggregator(api.store, "dies", takeover_seconds=0).turn(partition, time.time())
                Aggregator(api.store, "next", takeover_seconds=0).turn(partition, time.time())

        before, steps = traces(), 0
        while any(one.state.old_pages for one in read_partitions(partitions)):
            step()
            steps += 1
            assert traces() == before
        assert steps > 2
        assert list(api.store.connection.scan(f"rw:{{{partitions[0].uid}.*:ids:*")) == []
        assert int(api.store.connection.call("HGET", "rw:{registry}:info", "format")) == FORMAT

        api.post(f"/v1/models/{model}/labels", json=labels)
        for partition, activity in zip(partitions, read_partitions(partitions), strict=True):
            pages = api.store.connection.call("HVALS", partition.key("pages:0"))
            assert activity.state.page_bytes == sum(map(len, pages))
            while Aggregator(api.store, "last", takeover_seconds=0).turn(partition, time.time()) is not None:
                pass
        reply = api.read(model=model, window="all")
        assert (reply["precision"], reply["recall"], reply["f1"]) == expected(model, rows)
        ids = api.read("labels", model)["ids"]
        assert (ids["held"], ids["waiting"], ids["orphaned"]) == (len(rows), 0, 0)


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
