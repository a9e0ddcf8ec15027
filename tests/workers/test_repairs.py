"""Mending wrong data, and carrying on past damage."""

import pytest

from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.counts.windows import floor_to
from recallwatch.store import set_aside
from recallwatch.store.activity import read_partitions
from recallwatch.store.join import step
from tests.support.clocked import Clocked
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")

EVENTS = "/v1/models/m/events"


@pytest.fixture
def service(monkeypatch):
    with Clocked(monkeypatch, wait_seconds=0.001) as service:
        yield service


def partition_of(api):
    return api.store.partitions(api.store.models.get("m"))[0]


def nonzero(reply):
    return {name: count for name, count in reply["counts"].items() if count}


def test_mended_scores_replace_the_stored_ones_and_keep_their_labels_and_times(service):
    api, then = service.api, floor_to(service.now - 3 * HOUR, MINUTE)
    service.feed({"id": [1, 2], "score": [0.1, 0.1], "timestamp": then, "segments": {"k": "wrong"}})
    service.feed({"id": 1, "label": 1}, "labels")
    mended = {"id": [1, 2, 3], "score": [0.9, 0.9, 0.9], "segments": {"k": "right"}}
    service.feed(mended)
    assert nonzero(api.read(start=then, end=then + 1)) == {"fn": 1, "unlabelled": 1}
    for _ in range(2):
        service.feed(mended, "events?replace=true")
        assert nonzero(api.read(start=then, end=then + 1, segment="k:right")) == {"tp": 1, "unlabelled": 1}
        assert (api.read()["rows"], api.read(segment="k:wrong")["rows"]) == (3, 0)
    service.feed({"id": 2, "label": 0}, "labels")
    assert nonzero(api.read()) == {"tp": 1, "fp": 1, "unlabelled": 1}
    assert (api.read("labels")["ids"]["corrected"], api.read("labels")["ids"]["joined"]) == (2, 2)


def test_mended_class_scores_replace_the_stored_ones(service):
    service.feed({"id": 1, "scores": {"cat": 0.2, "dog": 0.8}, "label": "cat"})
    service.feed({"id": 1, "scores": {"cat": 0.9}}, "events?replace=true")
    assert (service.api.read()["accuracy"], service.api.read()["rows"]) == (1, 1)


def test_a_label_replaces_one_of_the_same_time_but_not_a_later_one(service):
    service.feed({"id": 1, "score": 0.9, "timestamp": "2024-01-01"})
    for label, day, route, counted in [
        (1, 3, "labels", "tp"),
        (0, 3, "labels", "tp"),
        (0, 2, "labels?replace=true", "tp"),
        (0, 3, "labels?replace=true", "fp"),
    ]:
        service.feed({"id": 1, "label": label, "timestamp": f"2024-01-0{day}"}, route)
        assert nonzero(service.api.read(window="all")) == {counted: 1}


@pytest.mark.parametrize("safeguard", ["key", "timestamp"])
def test_a_label_that_is_retried_as_the_docs_advise_does_not_undo_a_correction(service, safeguard):
    service.feed({"id": 1, "score": 0.9})
    label = {"id": 1, "label": 1} | ({"timestamp": service.now} if safeguard == "timestamp" else {})
    headers = {"Idempotency-Key": "first"} if safeguard == "key" else {}
    for body, sent in [(label, headers), ({"id": 1, "label": 0}, {}), (label, headers)]:
        service.api.post("/v1/models/m/labels", json=body, headers=sent).raise_for_status()
        service.advance(10)
    assert nonzero(service.api.read()) == {"fp": 1}


def test_thousands_of_rows_with_one_id_are_taken_in_their_order(service):
    service.feed({"id": [1] * 5000, "score": [at / 5000 for at in range(5000)]}, "events?replace=true")
    times = [service.now - 5000 + at for at in range(5000)]
    service.feed({"id": [1] * 5000, "label": [at % 2 for at in range(5000)], "timestamp": times}, "labels")
    assert nonzero(service.api.read()) == {"tp": 1}
    assert service.api.read("events/1")["predictions"][0]["score"] == 4999 / 5000


def test_hours_and_minutes_are_removed_as_far_as_they_are_kept(service):
    api, day = service.api, floor_to(service.now, DAY) - 5 * DAY
    service.feed({"score": [0.9] * 3, "timestamp": [day + HOUR, day + 2 * HOUR, day + 3 * HOUR]})
    refused = api.delete(EVENTS, params={"start": day + HOUR, "end": day + 2 * HOUR + MINUTE}).json()
    assert (refused["field"], "whole hours" in refused["detail"]) == ("end", True)
    assert "whole minutes" in api.delete(EVENTS, params={"start": service.now // 60 * 60 + 1}).json()["detail"]
    api.delete(EVENTS, params={"start": day + 2 * HOUR, "end": day + 4 * HOUR}).raise_for_status()
    service.work()
    assert api.read(start=day, end=day + DAY)["rows"] == api.read(start=day + HOUR, end=day + 2 * HOUR)["rows"] == 1


def test_counting_goes_on_during_a_removal(service, monkeypatch):
    monkeypatch.setattr(step, "_SWEEP_PAGES", 2)
    api, day = service.api, floor_to(service.now, DAY) - 2 * DAY
    service.feed({"id": list(range(400)), "score": [0.1] * 400, "timestamp": day})
    api.delete(EVENTS, params={"start": day, "end": day + DAY}).raise_for_status()
    service.aggregator.turn(partition_of(api), service.now)
    for sent in range(1, 4):
        api.post(EVENTS, json={"score": 0.9, "label": 1})
        api.post(EVENTS, json={"id": sent, "score": 0.9, "timestamp": day})
        api.post("/v1/models/m/labels", json={"id": [sent, 399], "label": [0, 0]})
        service.aggregator.turn(partition_of(api), service.now)
        assert read_partitions([partition_of(api)])[0].state.removing
        assert nonzero(api.read(window="1h")) == {"tp": sent}
    service.work()
    assert nonzero(api.read(window="all")) == {"tp": 3, "fp": 3}
    ids = api.read("labels")["ids"]
    assert (ids["held"], ids["waiting"], ids["orphaned"]) == (4, 0, 1)


def test_junk_that_fills_the_combinations_leaves_each_single_value_exact():
    with running_api(max_segment_combinations=20) as api:
        api.feed({"score": 0.9, "label": 1, "segments": {"country": "US", "os": "ios"}})
        api.feed([{"score": 0.1, "segments": {"country": f"j{at % 7}", "os": f"j{at % 5}"}} for at in range(35)])
        api.feed({"id": list(range(50)), "score": [0.9] * 50, "segments": {"country": "US", "os": "android"}})
        api.label({"id": list(range(50)), "label": [1] * 50})
        reply = api.read(segment="country:US")
        assert (nonzero(reply), reply["warnings"]) == ({"tp": 51}, [])
        assert nonzero(api.read(segment="os:android")) == {"tp": 50}
        assert api.read(segment="country:__other__")["rows"] == 0
        assert api.read("events/7")["predictions"][0]["segments"] == {"country": "US", "os": "android"}


def test_a_damaged_bucket_stops_no_counting_is_warned_of_and_can_be_deleted(service):
    api, day = service.api, floor_to(service.now, DAY) - DAY
    event = {"score": 0.9, "label": 1, "timestamp": day + HOUR}
    service.feed(event)
    service.advance(HOUR)
    api.store.connection.call("HSET", partition_of(api).key(f"buckets:{DAY}"), f"{day}:0", b"junk")
    service.feed(event)
    service.advance(HOUR)
    reply = api.read(start=day + HOUR, end=day + 2 * HOUR)
    assert (reply["rows"], "damaged" in reply["warnings"][0]) == (2, True)
    response = api.get("/v1/models/m/metrics", params={"start": day, "end": day + DAY})
    assert (response.status_code, "delete that day's events" in response.json()["detail"]) == (409, True)
    api.delete(EVENTS, params={"start": day, "end": day + DAY}).raise_for_status()
    service.feed(event)
    reply = api.read(start=day, end=day + DAY)
    assert (reply["rows"], reply["warnings"]) == (1, [])


def test_what_is_set_aside_is_not_called_counted_and_has_a_limit(monkeypatch):
    monkeypatch.setattr(set_aside, "MOST_ENTRIES", 2)
    with running_api() as api:
        api.feed({"id": 0, "score": 0.9})
        api.store.connection.call("HSET", partition_of(api).key("pages:0"), 0, b"junk")
        for key in (1, 2):
            assert api.post(f"{EVENTS}?wait=true", json={"id": key, "score": 0.9}).json()["counted"] is False
        assert "set-aside" in api.read()["warnings"][0]
    with Clocked(monkeypatch) as service:
        service.feed({"id": 0, "score": 0.9})
        service.api.store.connection.call("HSET", partition_of(service.api).key("pages:0"), 0, b"junk")
        with pytest.raises(set_aside.TooManySetAside):
            for key in (1, 2, 3):
                service.feed({"id": key, "score": 0.9})
        model = service.api.get("/v1/models/m").json()
        assert (model["set_aside"], model["backlog"]) == (2, 1)


def test_a_producers_fast_clock_is_warned_of(service):
    reply = service.api.post(EVENTS, json={"score": 0.9, "timestamp": service.now + 50 * MINUTE}).json()
    assert "producer's clock" in reply["warnings"][0]
    service.work()
    assert "50 min ahead" in service.api.read()["warnings"][0]
    assert "warnings" not in service.api.post(EVENTS, json={"score": 0.9, "timestamp": service.now + 20}).json()
