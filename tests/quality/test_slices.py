"""Versions and segments: filters, breakdowns, comparisons and removal."""

import threading
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from recallwatch.core.times import DAY
from recallwatch.store import buckets
from testbed.score_shapes import draw
from tests.support import oracle
from tests.support.clocked import Clocked
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")

approx = pytest.approx


@pytest.fixture
def frame(api):
    random = np.random.default_rng(0)
    scores, labels = draw("balanced", 3000)
    frame = pd.DataFrame({"score": scores, "label": labels})
    for name, values in {"version": ["v1", "v2", None], "country": ["BR", "DE", "a:b", None], "plan": [1, 2]}.items():
        frame[name] = pd.Series(random.choice(np.array(values, dtype=object), 3000), dtype=object)
    frame["timestamp"] = random.choice(["2024-03-01T23:59:59", "2024-03-02", "2024-03-03T12:00"], 3000)
    frame.loc[(frame.country == "BR") & (frame.label == 1), "score"] *= 0.7
    columns = frame.to_dict("list")
    api.configure(partitions=2)
    segments = {name: columns.pop(name) for name in ("country", "plan")}
    api.feed(columns | {"segments": segments, "id": list(range(3000))})
    return frame


def counts(frame):
    return oracle.counts(frame.score, frame.label)


def test_a_segment_does_not_return_the_total(api):
    api.feed([{"score": score, "label": 1, "segments": {"country": name}} for name, score in (("A", 0.9), ("B", 0.1))])
    assert [api.read(segment=f"country:{name}")["recall"] for name in "AB"] == [1, 0]


def test_filters_combine(api, frame):
    def read(**params):
        return api.read(window="all", **params)["counts"]

    assert read() == counts(frame)
    assert read(version="v1") == counts(frame[frame.version == "v1"])
    assert read(segment="country:a:b") == counts(frame[frame.country == "a:b"])
    chosen = frame.country.isin(["BR", "DE"]) & (frame.plan == 2) & (frame.version == "v2")
    assert read(segment=["country:BR", "country:DE", "plan:2"], version="v2") == counts(frame[chosen])
    typo = api.read(window="all", segment="country:br")
    assert typo["rows"] == 0
    assert "country:br" in typo["warnings"][0]
    assert api.read("curve", segment="country:br")["warnings"] == typo["warnings"]


@pytest.mark.parametrize("by", ["country", "version"])
def test_a_breakdown_sums_to_the_whole(api, frame, by):
    groups = api.read("breakdown", by=by, window="all")["groups"]
    expected = {value: counts(frame[[item == value for item in frame[by]]]) for value in set(frame[by])}
    assert {group["value"]: group["counts"] for group in groups} == expected


def test_a_breakdown_puts_the_most_excess_misses_first(api, frame):
    worst, *others = api.read("breakdown", by="country", window="all")["groups"]
    own, rest = counts(frame[frame.country == "BR"]), counts(frame[frame.country != "BR"])
    assert worst["value"] == "BR"
    assert worst["excess_misses"] == approx(
        own["fn"] - (own["tp"] + own["fn"]) * rest["fn"] / (rest["tp"] + rest["fn"])
    )
    assert 0 < worst["excess_misses_interval"][0] < worst["excess_misses"] < worst["excess_misses_interval"][1]
    assert all(group["excess_misses"] < 0 for group in others)


def test_events_with_no_segments_at_all_are_in_a_breakdown(api):
    api.feed([{"scores": {"a": 0.61234}, "label": "a"}, {"scores": {"b": 0.7}, "label": "a", "segments": {"k": True}}])
    groups = api.read("breakdown", by="k")["groups"]
    assert [(group["value"], group["accuracy"]) for group in groups] == [("true", 0), (None, 1)]


def test_the_primary_version_is_what_queries_mean_by_default(api, frame):
    api.patch("/v1/models/m", json={"primary_version": "v2"})
    assert api.read(window="all")["counts"] == counts(frame[frame.version == "v2"])
    assert api.read(window="all", version="*")["counts"] == counts(frame)
    assert len(api.read("breakdown", window="all", by="version")["groups"]) == 3


def test_versions_and_periods_are_compared_with_intervals(api, frame):
    reply = api.read("compare", window="all", version="v2", baseline_version="v1")
    new, old = reply["candidate"], reply["baseline"]
    assert (new["counts"], old["counts"]) == tuple(counts(frame[frame.version == name]) for name in ("v2", "v1"))
    difference = reply["differences"]["recall"]
    error = np.sqrt(sum(s["recall"] * (1 - s["recall"]) / (s["counts"]["tp"] + s["counts"]["fn"]) for s in (new, old)))
    assert difference["value"] == approx(new["recall"] - old["recall"])
    assert difference["interval"] == approx(difference["value"] + np.array([-1.96, 1.96]) * error, abs=2e-3)
    assert reply["note"].startswith("Unpaired")

    reply = api.read(
        "compare", start="2024-03-02", end="2024-03-04", baseline_start="2024-03-01", baseline_end="2024-03-02"
    )
    assert reply["baseline"]["counts"] == counts(frame[frame.timestamp < "2024-03-02"])


def test_equal_flag_rate_sees_through_a_change_of_scale(api):
    scores, labels = draw("rounded to 0.01", 2000)
    for version, scaled in (("old", scores), ("new", (scores * 100).round())):
        api.feed({"score": scaled.tolist(), "label": labels.tolist(), "version": version})
    reply = api.read("compare", version="new", baseline_version="old", match="flag_rate")
    assert (reply["candidate"]["threshold"], reply["candidate"]["counts"]) == (50, reply["baseline"]["counts"])


@pytest.mark.parametrize(
    ("params", "removed"),
    [
        ({"version": "v1"}, "version == 'v1'"),
        ({"start": "2024-03-02", "end": "2024-03-03"}, "timestamp == '2024-03-02'"),
        ({"start": "2024-03-02", "version": "v2"}, "timestamp >= '2024-03-02' and version == 'v2'"),
    ],
)
def test_removed_events_leave_no_trace_and_can_be_sent_again(api, frame, params, removed):
    gone = frame.query(removed)
    kept = frame.drop(gone.index)
    assert api.delete("/v1/models/m/events", params=params).json()["counted"]
    assert api.read("labels")["ids"]["held"] == len(kept)
    api.label({"id": int(gone.index[0]), "label": None, "timestamp": "2020-01-01"})
    assert api.read(window="all")["counts"] == counts(kept)
    assert api.read(window="all", segment="country:DE")["counts"] == counts(kept[kept.country == "DE"])
    api.feed(gone[["score", "label", "timestamp", "version"]].to_dict("list") | {"id": gone.index.tolist()})
    assert api.read(window="all")["counts"] == counts(frame)


def test_a_removal_restates_the_last_event_and_takes_only_whole_days(api, frame):
    assert api.delete("/v1/models/m/events?start=2024-03-03T12:00:00Z").json()["field"] == "start"
    assert api.delete("/v1/models/m/events").status_code == 422
    assert api.delete("/v1/models/m/events?version=v9").status_code == 404
    api.delete("/v1/models/m/events?start=2024-03-03")
    assert api.read()["last_event_at"] == "2024-03-02T00:00:00Z"


def test_what_is_past_a_limit_counts_as_other_visibly():
    limits = {"max_versions": 2, "max_segment_keys": 2, "max_segment_values": 3, "max_segment_combinations": 6}
    with running_api(**limits, max_classes=2) as api:

        def groups(by, model="m"):
            return {group["value"]: group["rows"] for group in api.read("breakdown", model, by=by)["groups"]}

        reply = api.feed([{"score": 1, "version": at, "segments": {"user": at}} for at in range(5)])
        assert len(reply["warnings"]) == 1
        assert groups("user") == {"0": 1, "1": 1, "2": 1, "__other__": 2}
        assert groups("version") == {"3": 1, "4": 1, "__other__": 3}

        api.delete("/v1/models/m/events?version=0")
        assert "warnings" not in api.feed({"score": 1, "version": "new"})
        assert groups("version") == {"new": 1, "4": 1, "__other__": 3}

        assert "keys" in api.feed({"score": 1, "segments": {"a": 1, "b": 1, "c": 1}}, "keys")["warnings"][0]
        assert groups("__other__", "keys") == {"__other__": 1}
        reply = api.feed([{"score": 1, "segments": {"a": a, "b": b}} for a in range(3) for b in range(3)], "pairs")
        assert "combinations" in reply["warnings"][0]
        assert groups("a", "pairs") == groups("b", "pairs") == {"0": 3, "1": 3, "2": 3}
        one_key, two_keys = (api.read(model="pairs", segment=segment) for segment in ("b:1", ["a:2", "b:1"]))
        assert (one_key["rows"], one_key["warnings"], two_keys["rows"]) == (3, [], 0)
        assert "overflow" in two_keys["warnings"][0]
        assert api.feed({"prediction": list("abca")}, "classes")["errors"][0]["index"] == 2


def test_a_rejected_row_takes_up_no_place(api):
    api.feed([{"scores": {"a": 1}}, {"scores": {"b": 1}, "version": "v", "segments": {"k": "x"}, "weight": -1}])
    model = api.get("/v1/models/m").json()
    assert (model["seen_classes"], model["versions"], model["segments"]) == (["a"], [], {})


def test_a_removal_frees_the_places_of_classes_and_segment_values():
    with running_api(max_classes=3, max_segment_values=2) as api:
        good = {"scores": {"cat": [0.9, 0.2], "dog": [0.1, 0.8]}, "label": ["cat", "dog"], "segments": {"k": "a"}}
        api.feed(good)
        before = api.read(zero_division=0, average="micro")
        api.feed({"scores": {"catt": 1}, "label": "catt", "segments": {"k": "junk"}, "version": "bad"})
        api.delete("/v1/models/m/events?version=bad")
        context = dict.fromkeys(["start", "end"])
        assert api.read(zero_division=0, average="micro") | context == before | context

        assert "warnings" not in api.feed({"scores": {"catt": 1}, "label": "cat", "segments": {"k": "b"}})
        assert api.read(segment="k:b")["confusion"]["matrix"] == [[0, 1, 0], [0, 0, 0], [0, 0, 0]]
        assert api.get("/v1/models/m").json()["segments"] == {"k": ["a", "b"]}


def test_a_version_is_not_compared_with_a_pool_that_holds_it(api):
    api.feed([{"score": 0.9, "label": 1, "version": "v7"}, {"score": 0.1, "label": 1, "version": "v8"}])
    assert api.get("/v1/models/m/compare?version=v8&baseline_version=*").json()["field"] == "baseline_version"
    api.patch("/v1/models/m", json={"primary_version": "v7"})
    assert api.read("compare", version="v8")["differences"]["recall"]["value"] == -1


def test_a_series_adds_up_the_partitions(api, frame):
    points = api.read("series", start="2024-03-01", end="2024-03-04", step="1d")["points"]
    days = frame.groupby(frame.timestamp.str[:10])
    assert [point["counts"] for point in points] == [counts(day) for _, day in days]


def test_a_cold_breakdown_fetches_no_bucket_twice(api, monkeypatch):
    """Late labels make it need the counts, the cohorts, the delays and a reference period, all of the same days."""
    scores, labels = draw("balanced", 4000)
    times = time.time() - np.linspace(0, 20 * DAY, 4000)
    countries = {"country": ["BR", "DE"] * 2000}
    api.configure(labels={"horizon": "30d"})
    api.feed({"id": list(range(4000)), "score": scores.tolist(), "timestamp": times.tolist(), "segments": countries})
    api.label({"id": list(range(1000, 4000)), "label": labels[1000:].tolist()})
    fetched, read = Counter(), buckets.read

    def counting(wanted, layers):
        if not threading.current_thread().name.startswith("evaluate"):  # the rules read too
            fetched.update((ref.partition, ref.bucket) for ref in wanted)
        return read(wanted, layers)

    monkeypatch.setattr(buckets, "read", counting)
    groups = api.read("breakdown", by="country", window="25d")["groups"]
    assert [group["estimate"]["recall"] is not None for group in groups] == [True, True]
    assert len(fetched) >= 20 and set(fetched.values()) == {1}


def test_a_breakdown_sees_a_correction_that_reached_its_bucket_before_the_events_did(monkeypatch):
    """Small commits go to the journal, and a dense one straight to its bucket, which then holds negative counts."""
    with Clocked(monkeypatch) as service:
        service.feed([{"score": 0.9, "label": 1, "segments": {"c": "a"}}])
        for first in range(0, 600, 50):
            service.feed({"id": list(range(first, first + 50)), "score": [0.1] * 50, "label": [0] * 50})
        service.advance(1)
        service.feed({"id": list(range(600)), "label": [1] * 600}, "labels")
        groups = service.api.read("breakdown", by="c")["groups"]
    assert {group["value"]: (group["counts"]["fn"], group["counts"]["tn"]) for group in groups} == {
        None: (600, 0),
        "a": (0, 0),
    }
