"""The commit's guards, takeover and set-aside entries, on a real Redis."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from recallwatch.store import entries
from recallwatch.store.counting.turn import aggregate
from recallwatch.store.partition import Append
from recallwatch.workers import aggregator
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")


@pytest.fixture
def idle(redis_url):
    """One entry waits, and no worker runs."""
    with running_api(redis_url, workers=0) as api:
        api.post("/v1/models/m/events", json={"score": 0.9, "label": 1})
        model = api.store.models.get("m")
        yield api, model, api.store.partitions(model)[0]


def computed(partition, model, worker):
    claim = partition.claim(worker, takeover_seconds=0)
    aggregate(partition, claim, model, [entries.decode(entry.payload) for entry in claim.entries], time.time())
    return claim


def drain(api, partition):
    worker = aggregator.Aggregator(api.store, "worker", takeover_seconds=0)
    while worker.turn(partition, time.time()) is not None:
        pass


def test_a_live_workers_entries_are_left_alone_and_a_dead_ones_taken_over(idle):
    api, _, partition = idle
    partition.claim("dead", takeover_seconds=60)
    assert partition.claim("other", takeover_seconds=60) == "held"
    drain(api, partition)
    assert api.read()["rows"] == 1
    assert api.store.connection.call("XINFO CONSUMERS", partition.key("stream"), "fold") == []


def test_a_worker_that_was_paused_cannot_commit_what_it_computed_before(idle):
    api, model, partition = idle
    paused, other = computed(partition, model, "paused"), computed(partition, model, "other")
    assert partition.commit(other, other.entries, 0) == 0
    assert partition.commit(paused, paused.entries, 0) is None
    assert api.read()["rows"] == 1


def test_housekeeping_computed_before_a_commit_cannot_overwrite_it(idle):
    api, model, partition = idle
    drain(api, partition)
    stale = computed(partition, model, "paused")
    api.post("/v1/models/m/events", json={"score": 0.9, "id": 1})
    drain(api, partition)
    assert partition.commit(stale, [], 0) is None
    assert api.read("labels")["ids"]["held"] == 1


def test_entries_that_a_failover_lost_are_not_counted(idle):
    api, model, partition = idle
    claim = computed(partition, model, "worker")
    api.store.connection.call("XACK", partition.key("stream"), "fold", claim.entries[0].id)
    api.store.connection.call("XDEL", partition.key("stream"), claim.entries[0].id)
    assert partition.commit(claim, claim.entries, 0) is None
    assert api.read()["rows"] == 0


def test_an_unreadable_entry_is_set_aside_and_its_neighbours_are_counted(idle):
    api, model, partition = idle
    partition.append([Append(model.revision, 1000, 1000, 0, "day", b"", b"", b"", [b"junk"])], time.time())
    api.post("/v1/models/m/events", json={"score": 0.9, "label": 1})
    drain(api, partition)
    (entry,) = api.read("set-aside")["entries"]
    assert (entry["bytes"], "cannot be read" in entry["reason"], api.read()["rows"]) == (4, True, 2)
    assert api.store.activity([model])[0].backlog_bytes == 0


def test_an_entry_that_keeps_killing_workers_is_set_aside_and_can_be_replayed(idle):
    api, _, partition = idle
    api.post("/v1/models/m/events", json={"score": 0.1, "label": 1})
    for victim in range(6):
        partition.claim(f"victim-{victim}", takeover_seconds=0)
    drain(api, partition)
    assert (api.read()["recall"], api.get("/v1/models/m").json()["set_aside"]) == (0, 1)
    assert api.post("/v1/models/m/set-aside/replay").json()["replayed"] == 1
    drain(api, partition)
    assert (api.read()["recall"], api.get("/v1/models/m").json()["set_aside"]) == (0.5, 0)


def test_workers_that_keep_taking_each_others_entries_count_each_once(redis_url, monkeypatch):
    monkeypatch.setattr(aggregator, "_MOST_DELIVERIES", 1000)
    with running_api(redis_url, workers=3, takeover_seconds=0.001) as api:
        api.configure(partitions=2)

        def send(number):
            ids = list(range(number * 50, number * 50 + 50))
            api.feed({"score": [0.9] * 50, "id": ids, "segments": {"k": number % 7}})
            api.feed({"score": [0.1] * 50, "label": [0] * 50})
            api.label({"id": ids, "label": [1] * 50})

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, range(40)))
        assert api.read()["counts"] == {"tp": 2000, "fp": 0, "fn": 0, "tn": 2000, "unlabelled": 0}
        assert api.read(segment="k:3")["rows"] == 300
