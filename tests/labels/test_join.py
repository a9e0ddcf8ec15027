"""Late labels, against a plain oracle that keeps everything."""

import random
import time

import numpy as np
import pandas as pd
import pytest

from recallwatch.ingest import dispatch
from recallwatch.store.activity import read_partitions
from recallwatch.store.join.pages import hash_id
from recallwatch.store.partition import Partition
from recallwatch.workers import aggregator
from tests.support.clocked import Clocked
from tests.support.in_process import running_api
from tests.support.public_data import public_file

pytestmark = pytest.mark.usefixtures("fixed_clock")

DAY = 86_400


def history(seed):
    """Predictions and labels with repeats, corrections and retractions, but none of the ties that order decides."""
    draw, now = random.Random(seed), int(time.time())
    predictions, labels = [], []
    for key in range(60):
        for version in draw.sample(["v1", "v2"], draw.choice([0, 1, 1, 2])):
            event = {"id": key, "version": version, "score": draw.choice([0.2, 0.5, draw.random()])}
            event |= {"timestamp": now - draw.randrange(3 * DAY, 6 * DAY), "segments": {"k": draw.choice("ab")}}
            event |= {"weight": draw.choice([1, 0.25, 3]), "observable": draw.random() < 0.9}
            predictions.append(event | ({"label": draw.randint(0, 1)} if draw.random() < 0.2 else {}))
        for age in draw.sample(range(1, 2 * DAY), draw.choice([0, 1, 1, 2, 4])):
            labels.append({"id": str(key), "label": draw.choice([0, 1, 1, None]), "timestamp": now - age})
    return predictions, labels


def expected(predictions, labels, negative, chosen):
    known = sorted([*labels, *(event for event in predictions if "label" in event)], key=lambda row: row["timestamp"])
    latest = {str(row["id"]): row["label"] for row in known}
    counts = dict.fromkeys(["tp", "fp", "fn", "tn", "unlabelled"], 0)
    status = dict.fromkeys(["waiting", "expired", "unobservable"], 0)
    for event in filter(chosen, predictions):
        label = latest.get(str(event["id"]))
        if label is None:
            counts["unlabelled"] += event["weight"]
            status["waiting" if event["observable"] else "unobservable"] += event["weight"]
            label = 0 if negative and event["observable"] else None
        if label is not None:
            counts[[["tn", "fn"], ["fp", "tp"]][event["score"] >= 0.5][label]] += event["weight"]
    return counts, status


@pytest.mark.parametrize("seed", range(8))
def test_any_order_with_repeats_corrections_and_retractions_matches_the_oracle(api, seed):
    predictions, labels = history(seed)
    draw, negative, replies = random.Random(seed), seed % 2, []
    for model in ("one", "two"):
        api.configure(
            model, partitions=draw.choice([1, 3]), labels={"unlabelled": "negative" if negative else "ignore"}
        )
        batches = []
        for route, rows in (("events", predictions), ("labels", labels)):
            rows = draw.sample(rows + draw.sample(rows, 20), len(rows) + 20)
            batches += [(route, rows[at::5]) for at in range(5)]
        for route, rows in draw.sample(batches, len(batches)):
            api.feed(rows, model, route)
        for params, chosen in [
            ({}, lambda event: True),
            (
                {"version": "v2", "segment": "k:a"},
                lambda event: (event["version"], event["segments"]["k"]) == ("v2", "a"),
            ),
        ]:
            reply = api.read(model=model, window="7d", **params)
            assert (reply["counts"], reply["label_status"]) == expected(predictions, labels, negative, chosen)
        replies.append((reply["average_precision"], reply["intervals"]))
        ids = api.read("labels", model)["ids"]
        assert ids["orphaned"] == len({row["id"] for row in labels} - {str(row["id"]) for row in predictions})
        assert ids["conflicting"] == 0
    assert replies[0] == replies[1]


def test_the_loan_file_gives_the_same_metrics_with_its_labels_apart(redis_url):
    frame = pd.read_csv(public_file("nannyml_car_loan.csv.gz"))
    with running_api(redis_url) as api:
        api.feed(frame.to_dict("list"), "whole")
        api.feed(frame.drop(columns="label").to_dict("list"), "apart")
        api.label(frame[["id", "label"]].sample(frac=1, random_state=0).to_dict("list"), "apart")
        whole, apart = (api.read("series", model, window="all", step="60d")["points"] for model in ("whole", "apart"))
        context = dict.fromkeys(["model", "maturity"])
        assert [point | context for point in apart] == [point | context for point in whole]
        assert api.read(model="apart", window="all")["recall"] == pytest.approx(0.947894, abs=1e-6)
        assert api.read("labels", "apart")["ids"]["joined"] == 100_000


def test_ties_keep_the_first_and_every_outcome_is_counted(api):
    def health():
        return {name: count for name, count in api.read("labels")["ids"].items() if count}

    api.label({"id": 17, "label": 1, "timestamp": "2024-01-02"})
    assert (health(), api.read("events/17")["status"]) == ({"held": 1, "orphaned": 1}, "orphaned")
    api.feed(
        [{"id": "17", "score": 0.9}, {"id": 17, "score": 0.9}, {"id": 17, "score": 0.1}, {"id": "a/b", "score": 1}]
    )
    for label in (0, 1):
        api.label({"id": 17, "label": label, "timestamp": "2024-01-02"})
    assert api.read()["counts"]["tp"] == 1
    assert health() == {"held": 2, "waiting": 1, "joined": 1, "repeated": 2, "conflicting": 2}
    assert api.read("events/a/b")["status"] == "waiting"

    api.label({"id": 17, "label": 0})
    assert (api.read()["counts"]["fp"], api.read("events/17")["label"], health()["corrected"]) == (1, 0, 1)
    api.label({"id": 17, "label": None})
    assert (api.read()["counts"]["unlabelled"], health()["retracted"], health()["waiting"]) == (2, 1, 2)
    assert api.get("/v1/models/m/events/18").status_code == 404
    assert api.post("/v1/models/m/labels", json={"id": 17}).json()["field"] == "label"


def test_an_id_is_not_found_inside_another_ids_score(api):
    disguises = np.array([hash_id(str(key)) for key in range(9)], dtype="<u8").view("<f8")
    key = int(np.flatnonzero(np.abs(disguises) < 1e300)[0])
    api.feed({"id": "host", "score": disguises[key]})
    assert api.get(f"/v1/models/m/events/{key}").status_code == 404
    api.feed({"id": key, "score": 0.25})
    api.label({"id": key, "label": 1})
    assert (api.read(f"events/{key}")["label"], api.read(f"events/{key}")["predictions"][0]["score"]) == (1, 0.25)
    assert api.read("events/host")["predictions"][0]["score"] == disguises[key]


def test_short_and_long_records_share_pages_that_split(api):
    scores = [{f"c{number}": 1 / (2 + number + key) for number in range(1 + key % 40)} for key in range(200)]
    for start in range(0, 200, 50):
        api.feed([{"id": key, "scores": scores[key]} for key in range(start, start + 50)])
    api.label({"id": list(range(200)), "label": ["c0"] * 200})
    assert (api.read()["accuracy"], api.read("labels")["ids"]["joined"]) == (1, 200)
    assert [api.read(f"events/{key}")["predictions"][0]["scores"] for key in range(0, 200, 7)] == scores[::7]


def test_a_commit_rewrites_a_bounded_part_of_the_pages_however_many_classes_there_are(monkeypatch):
    written, commit = [], Partition.commit

    def measured(partition, claim, *rest):
        fields = [parts for command, key, parts in claim.writes if (command, key) == ("HSET", partition.key("pages:0"))]
        written.append(sum(len(page) for parts in fields for page in parts[1::2]))
        return commit(partition, claim, *rest)

    monkeypatch.setattr(aggregator, "_MOST_PAGE_BYTES", 100_000)
    monkeypatch.setattr(dispatch, "_ENTRY_ROWS", 100)
    with Clocked(monkeypatch) as service:
        service.feed({"id": list(range(1000)), "scores": {f"c{number}": [0.5] * 1000 for number in range(100)}})
        monkeypatch.setattr(Partition, "commit", measured)
        service.feed({"id": list(range(1000)), "label": ["c0"] * 1000}, "labels")
        assert service.api.read("labels")["ids"]["joined"] == 1000
        assert 0 < max(written) < 200_000  # of a megabyte in all
        (partition,) = service.api.store.partitions(service.api.store.models.get("m"))
        pages = partition.connection.call("HVALS", partition.key("pages:0"))
        assert read_partitions([partition])[0].state.page_bytes == sum(map(len, pages))


def test_a_retried_event_does_not_undo_a_correction(api):
    event = {"id": 1, "score": 0.9, "label": 1}
    api.feed(event)
    api.label({"id": 1, "label": 0})
    api.feed(event)
    assert api.read()["counts"] == {"tp": 0, "fp": 1, "fn": 0, "tn": 0, "unlabelled": 0}


def test_a_label_finds_its_event_after_the_threshold_has_changed(api):
    api.configure(threshold=0.43461)
    api.feed({"id": [1, 2], "score": [0.4345, 0.4347]})
    api.patch("/v1/models/m", json={"threshold": 0.43481})
    api.label({"id": [1, 2], "label": [1, 1]})
    reply = api.read(threshold=0.43461)
    assert (reply["recall"], reply["counts"]["unlabelled"], reply["threshold_exact"]) == (0.5, 0, True)


def test_ids_expire_after_the_horizon_and_their_memory_is_freed(monkeypatch):
    with Clocked(monkeypatch) as service:
        api = service.api
        api.configure(labels={"horizon": "1d"})
        service.feed({"id": list(range(30_000)), "score": [0.9] * 30_000, "timestamp": "2020-01-01"})
        service.feed({"id": "stray", "label": 1}, "labels")
        service.advance(DAY - 10)
        service.feed({"id": 0, "label": 1}, "labels")
        assert api.read(window="all")["label_status"]["waiting"] == 29_999

        service.advance(3600)
        reply = api.read(window="all")
        assert reply["label_status"] == {"waiting": 0, "expired": 29_999, "unobservable": 0}
        assert list(api.store.connection.scan("*:pages:*")) == []
        service.feed({"id": 1, "label": 1}, "labels")
        assert api.read(window="all")["counts"] == reply["counts"]
        ids = api.read("labels")["ids"]
        assert (ids["held"], ids["expired"], ids["orphans_expired"], ids["orphaned"]) == (1, 29_999, 1, 1)


def test_a_label_that_came_in_time_joins_however_late_it_is_counted(monkeypatch):
    with Clocked(monkeypatch) as service:
        service.feed({"id": 1, "score": 0.9})
        service.api.post("/v1/models/m/labels", json={"id": 1, "label": 1})
        service.advance(30 * DAY)
        assert service.api.read(window="all")["counts"]["tp"] == 1


def test_a_model_at_its_cap_of_ids_refuses_predictions_but_takes_their_labels():
    with running_api(max_ids=10) as api:
        api.configure(labels={"horizon": "7d"})
        api.feed({"id": list(range(10)), "score": [0.9] * 10})
        response = api.post("/v1/models/m/events", json={"id": 10, "score": 0.9})
        assert response.status_code == 429
        assert "RECALLWATCH_MAX_IDS" in response.json()["detail"]
        api.label({"id": list(range(10)), "label": [1] * 10})
        assert api.read()["counts"]["tp"] == 10
