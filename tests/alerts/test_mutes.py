"""Mutes, with the rules evaluated by hand at chosen times."""

import json
import time

import pytest

from recallwatch.cli.configuration import Configuration
from recallwatch.core.times import HOUR, parse_timestamp
from recallwatch.settings import Settings
from recallwatch.store.alerts.keys import records_key
from recallwatch.workers.rule_loop import RuleLoop
from testbed.receivers import Hook
from testbed.servers import eventually
from tests.support.clocked import Clocked
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")

LOW = {"metric": "recall", "below": 0.8, "window": "1d"}
MISS, HIT = {"score": 0.1, "label": 1}, {"score": 0.9, "label": 1}
M = "/v1/models/m"
EITHER = pytest.mark.parametrize("route", [f"{M}/alerts/low/mute", f"{M}/mute"])


@pytest.fixture
def service(monkeypatch):
    with Clocked(monkeypatch) as service:
        service.api.put(f"{M}/alerts/low", json=LOW).raise_for_status()
        service.feed([MISS])
        yield service


def notifications(service):
    return [json.loads(body) for _, body in service.api.store.outbox.unrouted()]


def announced(service):
    """Evaluates, and gives all that has been announced so far."""
    store = service.api.store
    RuleLoop(store).evaluate_model(store.models.get("m"), service.now)
    return [(one["rule"], one["state"]) for one in notifications(service)]


@EITHER
def test_an_alert_that_outlasts_its_mute_is_announced_once(service, route):
    api = service.api
    rules = [(one["rule"], one["default"]) for one in api.read("alerts")["alerts"]]
    api.post(route, json={"for": "2h", "note": "Rolling back."}).raise_for_status()
    assert announced(service) == []
    alert = api.read("alerts/low")
    assert (alert["state"], alert["muted"], alert["mute"]["note"]) == ("firing", True, "Rolling back.")
    assert parse_timestamp(alert["mute"]["until"]) == pytest.approx(service.now + 2 * HOUR, abs=0.01)
    assert [(one["rule"], one["default"]) for one in api.read("alerts")["alerts"]] == rules
    service.advance(2 * HOUR - 1)
    assert announced(service) == []
    service.advance(2)
    assert announced(service) == announced(service) == [("low", "firing")]
    after = api.read("alerts/low")
    assert (after["mute"], after["since"], after["history"]) == (None, alert["since"], alert["history"])
    ((fired,), (sent,)) = after["history"], notifications(service)
    assert [sent[name] for name in ("id", "at", "started_at")] == [fired[name] for name in ("id", "at", "started_at")]
    assert sent["summary"].startswith(fired["summary"]) and "during a mute" in sent["summary"]


def test_a_firing_that_an_earlier_release_held_back_is_announced(service):
    service.api.post(f"{M}/mute", json={"for": "1h"}).raise_for_status()
    announced(service)
    store = service.api.store
    key = records_key(store.models.get("m").uid)
    revision, body = store.connection.call("HGET", key, "low").split(b" ", 1)
    record = json.loads(body)
    del record["groups"][0]["unannounced"]
    store.connection.call("HSET", key, "low", revision + b" " + json.dumps(record).encode())
    assert announced(service) == []
    service.advance(HOUR + 1)
    assert announced(service) == announced(service) == [("low", "firing")]


@pytest.mark.parametrize("is_first_muted", [False, True])
def test_a_second_fall_during_a_mute_is_recorded_at_once_and_announced_after(monkeypatch, is_first_muted):
    def hours(count, hits):
        for _ in range(count):
            service.advance(HOUR)
            service.feed({"score": [0.9] * hits + [0.1] * (1000 - hits), "label": [1] * 1000})
            announced(service)
        return service.api.read("alerts/recall-drop")["history"]

    def sent():
        return [one["id"] for one in notifications(service) if one["rule"] == "recall-drop"]

    with Clocked(monkeypatch) as service:
        service.api.configure()
        hours(12, 900)
        if is_first_muted:
            service.api.post(f"{M}/mute", json={"for": "1d"}).raise_for_status()
        (first,) = hours(8, 550)
        service.api.post(f"{M}/mute", json={"for": "5h"}).raise_for_status()
        second, _ = history = hours(4, 0)
        assert (second["state"], second["muted"], sent()) == ("firing", True, [] if is_first_muted else [first["id"]])
        assert hours(2, 0) == history
        assert sent() == [first["id"], second["id"]]


@EITHER
def test_an_alert_that_ends_within_its_mute_is_never_announced(service, route):
    service.api.post(route, json={"until": service.now + HOUR}).raise_for_status()
    announced(service)
    service.feed([HIT] * 20)
    announced(service)
    service.advance(2 * HOUR)
    assert announced(service) == []
    assert [one["state"] for one in service.api.read("alerts/low")["history"]] == ["resolved", "firing"]


@EITHER
def test_whoever_was_paged_hears_of_the_end_during_a_mute(service, route):
    announced(service)
    service.api.post(route, json={"for": "1h"}).raise_for_status()
    service.feed([HIT] * 20)
    assert announced(service) == [("low", "firing"), ("low", "resolved")]


def test_a_models_mute_covers_later_rules_and_no_other_model(service):
    api = service.api
    api.post(f"{M}/mute", json={"for": "1h"}).raise_for_status()
    assert api.put(f"{M}/alerts/later", json=LOW).json()["mute"]["scope"] == "model"
    assert not api.put("/v1/models/other/alerts/later", json=LOW).json()["muted"]
    assert announced(service) == []


def test_the_mutes_of_a_rule_and_of_its_model_end_apart(service):
    api = service.api
    api.put(f"{M}/alerts/other", json=LOW)
    api.post(f"{M}/mute", json={"for": "2h"})
    api.post(f"{M}/alerts/low/mute", json={"for": "1h"})
    api.delete(f"{M}/alerts/other/mute").raise_for_status()
    assert announced(service) == []
    api.delete(f"{M}/mute").raise_for_status()
    assert announced(service) == [("other", "firing")]
    assert api.read("alerts/low")["mute"]["scope"] == "rule"


def test_a_mute_outlasts_changes_of_its_rule_but_not_its_deletion(service):
    api = service.api
    api.post(f"{M}/alerts/low/mute", json={"for": "1h"})
    assert api.put(f"{M}/alerts/low", json=LOW | {"below": 0.7}).json()["muted"]
    assert api.put(f"{M}/alerts/low", json=LOW | {"metric": "f1"}).json()["muted"]
    assert api.post(f"{M}/alerts/low/reset").json()["muted"]
    api.delete(f"{M}/alerts/low")
    assert not api.put(f"{M}/alerts/low", json=LOW).json()["muted"]


def test_the_built_in_rule_stays_muted_when_the_task_becomes_known(service):
    api = service.api
    api.configure("new")
    api.post("/v1/models/new/alerts/recall-drop/mute", json={"for": "1h"}).raise_for_status()
    api.configure("new", task="multiclass")
    alert = api.read("alerts/recall-drop", "new")
    assert (alert["muted"], alert["default"], alert["rule"]["for_each"]) == (True, True, "class")


def test_muted_until_shows_as_a_mute_and_can_be_ended(service):
    api = service.api
    alert = api.put(f"{M}/alerts/low", json=LOW | {"muted_until": "2999-01-01"}).json()
    assert (alert["mute"]["until"], announced(service)) == ("2999-01-01T00:00:00Z", [])
    api.delete(f"{M}/alerts/low/mute").raise_for_status()
    assert announced(service) == [("low", "firing")]
    assert [one["kind"] for one in api.read("timeline")["timeline"] if "mute" in one["kind"]] == ["mute", "unmute"]


@EITHER
def test_a_declared_rule_stays_muted_through_a_restart(service, route, tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text(json.dumps({"models": {"m": {"rules": {"low": LOW}}}}))
    Configuration(Settings(config=file)).apply(service.api.store)
    service.api.post(route, json={"for": "1h", "note": "Known."}).raise_for_status()
    Configuration(Settings(config=file)).apply(service.api.store)
    assert (service.api.read("alerts/low")["mute"]["note"], announced(service)) == ("Known.", [])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "either `for`"),
        ({"for": "1h", "until": "2999-01-01"}, "either `for`"),
        ({"for": "soon"}, "not a duration"),
        ({"for": "0s"}, "is empty"),
        ({"until": "2020-01-01"}, "has passed"),
        ({"for": "1h", "note": "x" * 2001}, "2000"),
    ],
)
def test_a_wrong_mute_is_refused_with_the_cause(service, body, words):
    for route in (f"{M}/mute", f"{M}/alerts/low/mute"):
        response = service.api.post(route, json=body)
        assert (response.status_code, words in response.text) == (422, True), response.text
    assert not service.api.read("alerts/low")["muted"]


def test_a_running_worker_announces_as_soon_as_a_mute_is_ended_or_runs_out(redis_url):
    told = {}

    def receive(call):
        told[call.json["rule"]] = time.time()
        return 200

    with Hook(receive) as hook, running_api(redis_url, notify=[hook.url]) as api:
        for name in ("low", "other"):
            api.put(f"{M}/alerts/{name}", json=LOW)
        api.post(f"{M}/mute", json={"for": "1d"})
        api.feed([MISS])
        eventually(lambda: api.read("alerts/other")["state"] == "firing")
        api.post(f"{M}/alerts/other/mute", json={"until": (until := time.time() + 2)}).raise_for_status()
        api.delete(f"{M}/mute")
        eventually(lambda: len(told) == 2)
    assert told.keys() == {"low", "other"}
    assert told["other"] >= until - 0.001


def test_a_full_store_still_takes_mutes(redis_url):
    with running_api(redis_url, workers=0) as api:
        api.put(f"{M}/alerts/low", json=LOW)
        api.store.connection.call("CONFIG", "SET", "maxmemory", 1)
        try:
            statuses = [
                api.post(f"{M}/{route}", json={"for": "1h"}).status_code for route in ("alerts/low/mute", "mute")
            ]
            assert api.put("/v1/models/other", json={}).status_code == 503
        finally:
            api.store.connection.call("CONFIG", "SET", "maxmemory", 0)
        assert statuses == [200, 200]
