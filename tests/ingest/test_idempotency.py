import gzip
import json
import time

import pytest

from recallwatch.core.times import DAY
from tests.support.request_bodies import EVENTS, LINES, ROWS, post

pytestmark = pytest.mark.usefixtures("fixed_clock")


def test_a_repeated_key_counts_once_and_another_body_is_refused(api):
    api.configure(partitions=3)
    body, key = json.dumps([*ROWS, {"score": None}]), {"Idempotency-Key": "k"}
    first, second = post(api, body, headers=key).json(), post(api, gzip.compress(body.encode()), headers=key).json()
    assert second == first | {"repeated": True}
    assert post(api, LINES, headers=key).json()["field"] == "Idempotency-Key"
    assert post(api, '{"id": 1, "label": 1}', "/v1/models/m/labels", key).status_code == 202
    assert api.read()["rows"] == 3


def test_a_reused_key_is_noticed_whichever_partitions_the_ids_go_to(api):
    api.configure(partitions=8)
    statuses = [
        post(api, json.dumps({"score": 1, "id": at}), headers={"Idempotency-Key": "k"}).status_code for at in range(6)
    ]
    assert (statuses, api.read()["rows"]) == ([202] + [422] * 5, 1)


@pytest.mark.parametrize("ids", [{}, {"id": [1, 2, 3, 4]}])
def test_a_repeat_stores_the_rows_that_new_settings_have_mended(api, ids):
    api.configure(partitions=2)
    body, key = (
        json.dumps({"score": [0.9, 0.1, 0.1, 0.1], "label": [1, "fraud", 7, "fraud"]} | ids),
        {"Idempotency-Key": "k"},
    )
    assert post(api, body, headers=key).json()["accepted"] == 1
    api.patch("/v1/models/m", json={"positive_label": "fraud"})
    replies = [post(api, body, headers=key).json() for _ in range(2)]
    assert [(reply["accepted"], reply.get("repeated")) for reply in replies] == [(3, None), (3, True)]
    assert api.read()["counts"] == {"tp": 1, "fp": 0, "fn": 2, "tn": 0, "unlabelled": 0}


def test_a_key_is_remembered_for_a_day_or_for_good(api, monkeypatch):
    def send_both():
        post(api, LINES, headers={"Idempotency-Key": "day"})
        post(api, json.dumps(ROWS[0]), headers={"Idempotency-Key": "always"}, remember="forever")
        return api.read(window="all")["rows"]

    clock = time.time
    assert send_both() == 4
    monkeypatch.setattr(time, "time", lambda: clock() + 86_390)
    assert send_both() == 4
    monkeypatch.setattr(time, "time", lambda: clock() + 400 * 86_400)
    assert send_both() == 7


def test_a_lasting_key_lets_through_only_the_rows_deleted_since(api):
    body = json.dumps([{"score": 1, "timestamp": f"2024-03-0{day}", "version": day % 2} for day in (1, 2, 3, 4)])

    def rows_after_sending():
        post(api, body, headers={"Idempotency-Key": "file"}, remember="forever")
        return [point["rows"] for point in api.read("series", window="all", step="1d")["points"]]

    assert rows_after_sending() == [1, 1, 1, 1]
    for removal in ("start=2024-03-02&end=2024-03-03", "version=1"):
        api.delete(f"{EVENTS}?{removal}")
        assert api.read(window="all")["rows"] < 4
        assert rows_after_sending() == rows_after_sending() == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("first", "retry", "later"),
    [("forever", "24h", 0), ("24h", "forever", 0), ("24h", "24h", DAY), ("24h", "24h", -DAY)],
)
def test_mended_rows_count_once_wherever_the_key_was_first_kept(api, monkeypatch, first, retry, later):
    def send(remember):
        body, key = {"score": [0.9, 0.1], "label": [1, "fraud"]}, {"Idempotency-Key": "k"}
        api.post(f"/v1/models/m/events?wait=true&remember={remember}", json=body, headers=key).raise_for_status()
        return api.read(window="all")["rows"]

    assert send(first) == 1
    api.patch("/v1/models/m", json={"positive_label": "fraud"})
    clock = time.time
    with monkeypatch.context() as other_day:
        other_day.setattr(time, "time", lambda: clock() + later)
        assert [send(retry) for _ in range(3)] == [2, 2, 2]
    assert send(first) == 2


@pytest.mark.parametrize("partitions", [1, 3])
def test_lost_rows_are_counted_once_however_often_a_request_is_repeated(api, partitions):
    api.configure(partitions=partitions)
    headers = {"Idempotency-Key": "k", "Recallwatch-Dropped": "5"}
    for _ in range(3):
        rows = {"score": [0.9, 0.1, "x", 0.3], "id": [1, 2, 3, 4]}
        assert api.post("/v1/models/m/events?wait=true", json=rows, headers=headers).status_code == 202
    lost = api.read("labels")["lost_events"]
    assert (lost["rejected"], lost["dropped"], api.read()["rows"]) == (1, 5, 3)
