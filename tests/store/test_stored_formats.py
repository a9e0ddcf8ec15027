import time
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from recallwatch.service.app import create_app
from recallwatch.settings import Settings
from recallwatch.store.alerts.outbox import Outbox
from recallwatch.store.backup.restore import checked_backup
from recallwatch.store.redis.connection import in_memory
from recallwatch.store.state import FORMAT
from recallwatch.store.store import Store
from recallwatch.workers.aggregator import Aggregator
from tests.stored import sample
from tests.stored.oracle import expected

pytestmark = pytest.mark.usefixtures("fixed_clock")

FOLDER = Path(sample.__file__).parent


@pytest.mark.parametrize("stored_format", range(1, FORMAT + 1))
def test_a_backup_of_each_released_format_opens_and_carries_on(stored_format):
    store = Store(in_memory())
    with checked_backup(FOLDER / f"format-{stored_format}.backup") as backup:
        backup.restore(store.connection)

    def count_backlog(model):
        for partition in store.partitions(store.models.get(model)):
            while Aggregator(store, "test", takeover_seconds=1).turn(partition, time.time()) is not None:
                pass

    def answer(model, **query):
        reply = api.get(f"/v1/models/{model}/metrics", params={"window": "all"} | query).json()
        return reply["precision"], reply["recall"], reply["f1"]

    def shadow():
        query = {"window": "all", "version": "v2"}
        matched = api.get("/v1/models/shadowed/compare", params=query | {"baseline_version": "v1"}).json()["matched"]
        misses = api.get("/v1/models/shadowed/examples", params=query).json()["examples"]
        return matched["ids"], matched["differences"]["recall"]["value"], sorted(one["id"] for one in misses)

    with TestClient(create_app(store, Settings()), base_url="http://localhost") as api:
        for model in sample.SETTINGS:
            rows = sample.events(model)
            assert answer(model) == expected(model, [row for row in rows[: sample.COUNTED] if not sample.waits(row)])

            backlog = sample.as_sent(rows[sample.COUNTED :])
            url = f"/v1/models/{model}/events?remember=forever&strict=true"
            assert api.post(url, json=backlog, headers=sample.KEY).json()["repeated"]
            labels = [{"id": row["id"], "label": row["label"]} for row in rows if sample.waits(row)]
            api.post(f"/v1/models/{model}/labels?strict=true", json=labels).raise_for_status()
            count_backlog(model)
            assert answer(model) == expected(model, rows)
            chosen = [row for row in rows if row["version"] == "v2" and row["segments"]["country"] == "日本"]
            assert answer(model, version="v2", segment="country:日本") == expected(model, chosen)
            minutes = {"start": sample.START + 900, "end": sample.START + 900 * 101}
            reply = api.get(f"/v1/models/{model}/metrics", params=minutes).json()
            assert (reply["precision"], reply["recall"], reply["f1"]) == expected(model, rows[1:101])

        assert api.get("/v1/models/binary").json()["examples"] == (0 if stored_format == 1 else 10_000)
        if stored_format > 1:
            assert shadow() == (10, pytest.approx(3 / 10), ["row-0", "row-1", "row-2"])
            api.post("/v1/models/shadowed/labels", json={"id": "row-0", "label": None}).raise_for_status()
            count_backlog("shadowed")
            assert shadow() == (9, pytest.approx(3 / 9), ["row-1", "row-2"])

        if stored_format > 2:
            labels = [{"id": f"row-{at}", "label": {"cat": at < 3}} for at in range(1, 10)]
            api.post("/v1/models/judged/labels", json=labels).raise_for_status()
            count_backlog("judged")
            trace = api.get("/v1/models/judged/events/row-0").json()
            assert (trace["judge"], trace["reported"], trace["review_chance"]) == ({"cat": True}, True, 1)
            judge = api.get("/v1/models/judged/labels", params={"window": "all", "class": "cat"}).json()["judge"]
            assert (judge["unflagged"]["precision"], judge["unflagged"]["recall"]) == (0.75, 1)
            drawn = api.post("/v1/models/judged/reviews", json={"count": 20, "class": "dog", "window": "all"}).json()
            assert len(drawn["reviews"]) == 10

        rule = api.get("/v1/models/failing/alerts/floor").json()
        assert (rule["state"], rule["history"][0]["state"]) == ("firing", "firing")
    outbox = Outbox(store.connection)
    (receiver,) = outbox.receivers()
    undelivered = outbox.claim(receiver, "test", 1, now=time.time() + 3600).notification
    assert (undelivered.model, undelivered.rule, undelivered.state) == ("failing", "floor", "firing")
