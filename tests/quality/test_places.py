"""The newest version always has a place, and the places for segment values follow the traffic."""

import time
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from recallwatch.core.names import OTHER
from recallwatch.core.times import DAY, HOUR
from recallwatch.store.registry import DOCUMENT
from tests.quality.test_served import change, counts, hours_of, oracle
from tests.support.clocked import FEW_BUCKETS, Service, only_problem
from tests.support.in_process import running_api


@pytest.fixture
def service(monkeypatch):
    with Service(monkeypatch, wait_seconds=0.001) as service:
        service.now = service.now // DAY * DAY + DAY
        yield service


def rows_by(service, by, **query):
    return {one["value"]: one["rows"] for one in service.api.read("breakdown", by=by, **query)["groups"]}


def pages(service, rule):
    return [one for one in service.api.read(f"alerts/{rule}/history")["history"] if one["state"] == "firing"]


def test_the_51st_daily_version_has_figures_and_pages(service):
    service.api.configure(primary_version="v0", retention=FEW_BUCKETS)
    for day in range(52):
        change(service, primary_version=f"v{day}")
        times = service.now + DAY * service.rng.random(400)
        service.now += DAY
        service.positives(400, 0.8 if day < 50 else 0.1, version=f"v{day}", timestamp=times.tolist())
        assert day < 48 or (service.rule("recall-drop")["state"] == "firing") == (day >= 50)
    assert service.api.read(version="v51")["recall"] == pytest.approx(0.1, abs=0.05)
    assert service.model()["versions"] == [*(f"v{day}" for day in range(2, 52)), OTHER]
    groups = rows_by(service, "version", window="all")
    assert (groups[OTHER], sum(groups.values()), service.api.read(window="all")["rows"]) == (800, 20_800, 20_800)


def test_versions_past_the_limit_do_not_lose_each_others_events(service):
    service.feed([{"id": "x", "score": 0.9, "label": 1, "version": f"v{number}"} for number in range(60)])
    assert service.api.read(version="*")["rows"] == 60 and service.api.read("labels")["ids"]["conflicting"] == 0


def test_history_is_exact_after_version_numbers_have_been_used_again(service):
    """Each day's version has a threshold of its own and the next as a shadow. Labels come 20 days late."""
    rng, days, size = service.rng, 560, 8
    began = service.now
    service.api.configure(threshold=0.5, primary_version="v0", labels={"horizon": "30d"})
    thresholds = rng.uniform(0.3, 0.7, days + 1).round(4)
    label, score = (
        rng.random((days, size)) < 0.5,
        thresholds[:days, None] + rng.choice([-0.1, -1e-5, 0, 0.1], (days, size)),
    )
    for day in range(0, days, 20):
        rows = []
        for today in range(day, day + 20):
            service.now = began + today * DAY
            stored = service.api.store.models
            own = {"primary_version": f"v{today}", "version_thresholds": {f"v{today}": float(thresholds[today])}}
            stored.change(
                "m",
                lambda old, own=own, since=service.now: old.configured(
                    old.settings.patched(own), 10, service.now, (), since
                ),
            )
            for at in range(size):
                event = {"id": f"{today}-{at}", "timestamp": service.now + HOUR}
                rows += [
                    event | {"score": score[today, at], "version": f"v{today}"},
                    event | {"score": 0, "version": f"v{today + 1}"},
                ]
        service.now += DAY
        service.feed(rows)
        late = range(max(day - 20, 0), day) if day + 20 < days else range(day - 20, days)
        if labels := [{"id": f"{one}-{at}", "label": bool(label[one, at])} for one in late for at in range(size)]:
            service.feed(labels, "labels")

    reply = service.api.read(window="all")
    assert counts(reply) == oracle(label.ravel(), (score >= thresholds[:days, None]).ravel())
    assert (
        counts(service.api.read(window="all", version="v540"))[3]
        == (label & (score >= thresholds[:days, None]))[540].sum()
    )
    groups = rows_by(service, "version", window="all")
    assert (len(groups), groups["v540"], sum(groups.values())) == (51, 2 * size, 2 * days * size)
    assert "folded" in service.api.read(window="all", version="v1")["warnings"][0]

    service.api.delete("/v1/models/m/events", params={"version": "v540"})
    service.work()
    assert service.api.read(window="all", version="*")["rows"] == 2 * (days - 1) * size
    assert service.api.delete("/v1/models/m/events", params={"version": OTHER}).status_code == 409


def test_a_thousand_daily_versions_in_one_request_leave_a_small_model(service):
    for _ in range(3):
        service.now += 1000 * DAY
        times = service.now - DAY * np.arange(1000)
        service.feed({"score": [0.9] * 1000, "timestamp": times.tolist(), "version": [f"at {time}" for time in times]})
        assert service.api.read(window="all", version=f"at {times[0]}")["rows"] == 1
    assert len(DOCUMENT.dump_json(service.api.store.models.get("m"))) < 130_000
    assert Counter(rows_by(service, "version", window="all").values()) == {1: 50, 2950: 1}


def test_deleting_a_version_under_traffic_pages_for_no_events_without_one(service):
    hours_of(service, 1, version="v1")
    service.api.put("/v1/models/m/alerts/each", json={"metric": "recall", "below": 0.9, "for_each": "version"})
    service.positives(100, 0, version="v1")
    service.positives(100, 1, version="v2")
    service.api.delete("/v1/models/m/events", params={"version": "v1"})  # No worker has seen this yet.
    assert [one["group"] for one in service.rule("each")["groups"]] == ["v2"]
    assert pages(service, "each") == []


def merchants_day(service, merchants, recall=0.8, requests=4, **segments):
    """Send a day's events in a few requests, and return whether each was caught."""
    caught = service.rng.random(merchants.size) < recall
    for rows in np.array_split(np.arange(merchants.size), requests):
        service.now += DAY / requests
        values = {key: column[rows].tolist() for key, column in (segments | {"merchant": merchants}).items()}
        times = {"timestamp": service.now - 1}
        service.feed(
            {"score": (0.1 + 0.8 * caught[rows]).tolist(), "label": [1] * rows.size, "segments": values} | times
        )
    return caught


def test_the_largest_merchant_is_named_in_a_page_although_it_came_late(service):
    small = np.array([f"m{number}" for number in range(3000)], object)
    for day in range(26):
        merchants = service.rng.choice(small, 3000)
        merchants[::8] = "giant" if day >= 10 else merchants[::8]
        merchants_day(service, merchants, np.where((merchants == "giant") & (day >= 24), 0, 0.8))
        service.rule("recall-drop")
    (page,) = pages(service, "recall-drop")
    assert "giant" in page["summary"]
    lacking = service.api.read(segment="merchant:giant", window="20d")
    assert (lacking["estimate"]["recall"], only_problem(lacking)["code"]) == (None, "over_limit")
    whole = service.api.read(segment="merchant:giant", window="15d")
    assert (whole["rows"], whole["problems"]) == (15 * 375, [])


@pytest.mark.parametrize("countries", [2, 40])
def test_a_value_with_over_one_percent_of_a_day_has_exact_figures_from_the_next(service, countries):
    """Merchants come and go. With 40 countries the combinations overflow too."""
    rng, began, rows, large = service.rng, service.now, [], []
    for day in range(8):
        sizes = 1 / np.arange(1, 20_001)
        merchants = np.char.add(f"{day // 2}-", rng.choice(20_000, 10_000, p=sizes / sizes.sum()).astype(str))
        country = rng.integers(countries, size=10_000).astype(str)
        rows.append((merchants, country, merchants_day(service, merchants, country=country)))
        for name in large:
            reply = service.api.read(segment=f"merchant:{name}", start=began + day * DAY)
            assert (reply["counts"]["tp"], reply["problems"]) == (rows[-1][2][merchants == name].sum(), [])
        large = [name for name, count in Counter(merchants.tolist()).items() if count > 100]
    merchants, country, _ = map(np.concatenate, zip(*rows, strict=True))
    assert len(service.model()["segments"]["merchant"]) == 201
    assert rows_by(service, "country", window="all") == Counter(country.tolist())
    groups, truth = service.api.read("breakdown", by="merchant", window="all")["groups"], Counter(merchants.tolist())
    assert sum(one["rows"] for one in groups) == merchants.size
    for one in (one for one in groups if one["value"] != OTHER):
        assert one["rows"] == truth[one["value"]] or (one["rows"] < truth[one["value"]] and one["problems"])


def test_a_late_label_finds_its_event_after_its_value_has_lost_its_place(service):
    service.feed({"id": list(range(200)), "score": [0.1] * 200, "segments": {"merchant": list(range(200))}})
    for _ in range(2):
        merchants_day(service, np.array(["new"] * 100), recall=1)
    service.feed({"id": list(range(200)), "label": [1] * 200}, "labels")
    groups = {
        one["value"]: one["counts"] for one in service.api.read("breakdown", by="merchant", window="all")["groups"]
    }
    assert [(groups[name]["tp"], groups[name]["fn"]) for name in ("new", OTHER)] == [(100, 0), (100, 1)]
    assert service.api.read("examples", segment="merchant:new", window="all")["examples"] == []
    (example,) = service.api.read("examples", segment=f"merchant:{OTHER}", window="all")["examples"]
    assert example["segments"] == service.api.read(f"events/{example['id']}")["predictions"][0]["segments"]
    assert only_problem(service.api.read(segment=f"merchant:{example['id']}", window="all"))["code"] == "over_limit"


def test_a_restart_does_not_cost_a_value_its_place(service, monkeypatch):
    busy = np.repeat(np.arange(200), 5).astype(str)
    merchants_day(service, np.append(busy[:-4], "overflow"))
    service.api.app.state.intake._traffic.clear()
    merchants_day(service, np.array(["night"] * 8))
    merchants_day(service, busy)
    assert set(busy) - set(service.model()["segments"]["merchant"]) <= {"199"}


def merchants_on(service, day, names):
    events = {"score": [0.9] * len(names), "label": [1] * len(names), "segments": {"merchant": names}}
    service.feed(events | {"timestamp": service.now + day * DAY + HOUR})


def test_old_history_takes_no_place_from_todays_merchants(service):
    merchants_on(service, -1, [f"live{at}" for at in range(200)])
    merchants_on(service, -30, [f"gone{at}" for at in range(50)] * 20)
    assert set(rows_by(service, "merchant", window="all")) == {OTHER, *(f"live{at}" for at in range(200))}


def test_a_value_that_a_rule_names_keeps_its_place(service):
    merchants_on(service, -9, ["watched", *[f"m{at}" for at in range(199)] * 2])
    service.api.put("/v1/models/m/alerts/own", json={"metric": "recall", "below": 0.5, "segment": "merchant:watched"})
    for day in (-8, -7):
        merchants_on(service, day, ["giant"] * 500)
    assert {"watched": 1, "giant": 500}.items() <= rows_by(service, "merchant", window="all").items()


def test_a_deleted_value_can_be_sent_again_for_the_time_before_its_place():
    with running_api() as api:
        service = SimpleNamespace(api=api, feed=api.feed, now=time.time() // DAY * DAY)
        merchants_on(service, -10, [f"junk{at}" for at in range(200)])
        for again in (False, True):
            if again:
                assert api.delete("/v1/models/m/events", params={"end": service.now}).json()["counted"]
            for day in (-9, -8, -7):
                merchants_on(service, day, ["giant"] * 500)
        assert rows_by(service, "merchant", window="all") == {"giant": 1500}
        assert api.read(segment="merchant:giant", window="all")["problems"] == []


def test_a_version_that_comes_back_after_its_number_was_reused_says_what_it_lacks(service):
    began, positives = service.now - 600 * DAY, {"score": [0.9] * 560, "label": [1] * 560}
    service.api.configure(version_thresholds={"old": 0.4})
    service.feed(positives | {"version": "old", "timestamp": began})
    days = {"version": [f"v{day}" for day in range(560)], "timestamp": [began + DAY * day for day in range(1, 561)]}
    service.feed(positives | days)
    service.feed(positives | {"version": "old"})
    assert only_problem(service.api.read(version="old", window="all"))["code"] == "over_limit"
    assert service.api.read(version="old")["problems"] == []
