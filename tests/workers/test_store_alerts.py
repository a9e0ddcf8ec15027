"""Receivers are told when the store is nearly full, full or away: once, and not for a blip."""

import threading
from contextlib import suppress

import pytest

from recallwatch.config.receivers import Receiver
from recallwatch.core.errors import Unavailable
from recallwatch.store.redis.connection import connect
from recallwatch.workers.delivery import store_alerts
from recallwatch.workers.delivery import store_alerts as store_watch
from recallwatch.workers.delivery.store_alerts import StoreNotifier, StoreWatch
from testbed.kvrocks import Kvrocks
from testbed.receivers import Hook
from testbed.servers import eventually
from tests.support.in_process import running_api


class Deployment:
    """Some processes with one receiver, on a clock that the test moves."""

    def __init__(self, redis, hook, processes=2, kind="webhook"):
        self.redis, self.hook, self.now = redis, hook, 1.8e9
        self.receiver = Receiver("pager", kind, "default", hook.url)
        self.start(processes)

    def start(self, processes):
        connections = [connect(self.redis.url) for _ in range(processes)]
        self.processes = [(StoreWatch(one), StoreNotifier(one, self.receiver)) for one in connections]

    def run(self, seconds, each=lambda: None):
        """What the receiver hears in that time."""
        heard = len(self.hook.calls)
        for _ in range(seconds // 5):
            self.now += 5
            each()
            for watch, teller in self.processes:
                teller.tell(watch.look(self.now), self.now)
        bodies = [call.json for call in self.hook.calls[heard:]]
        return bodies if self.receiver.kind == "alertmanager" else [(body["rule"], body["state"]) for body in bodies]

    def fill(self, share):
        self.redis.ask("CONFIG", "SET", "maxmemory", int(int(self.redis.info()["used_memory"]) / share))


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook


@pytest.fixture
def deployment(redis_server, hook):
    # Beside it the clients' buffers are small. Sent whole, it would leave a buffer of its size that shrinks later.
    redis_server.ask("SETRANGE", "ballast", 20 << 20, "x")
    made = Deployment(redis_server, hook)
    assert made.run(10) == []
    return made


def test_a_store_that_fills_is_told_before_and_when_it_happens_and_once_each(deployment, hook):
    deployment.fill(0.9)
    assert deployment.run(50) == []
    assert deployment.run(100) == [("nearly-full", "firing")]
    assert hook.calls[0].json["value"] == pytest.approx(0.9, abs=0.03)
    deployment.fill(1.2)
    assert deployment.run(15) == [("full", "firing")]
    deployment.fill(0.5)
    assert deployment.run(110) == []
    assert sorted(deployment.run(60)) == [("full", "resolved"), ("nearly-full", "resolved")]
    assert len(set(hook.ids)) == 4


def test_a_store_that_hovers_at_a_limit_does_not_flap(deployment):
    heard = []
    for share in [0.88, 0.82] * 2:
        deployment.fill(share)
        heard += deployment.run(150)
    for share in [1.2, 0.95] * 3:
        deployment.fill(share)
        heard += deployment.run(60)
    assert heard == [("nearly-full", "firing"), ("full", "firing")]


def test_refused_batches_count_although_a_small_write_fits(deployment):
    def send_batch():
        with suppress(Unavailable):
            deployment.redis.ask("SET", "batch", bytes(8 << 20))
        deployment.redis.node.close()  # or Redis keeps the connection's buffer, and is really full

    deployment.fill(0.8)
    assert deployment.run(5, send_batch) + deployment.run(30) == []
    assert deployment.run(20, send_batch) == [("full", "firing")]


def test_restarts_page_nobody_and_an_outage_has_one_id_in_every_process(deployment, hook):
    for _ in range(2):
        deployment.redis.kill()
        assert deployment.run(50) == []
        deployment.redis.start()
        assert deployment.run(30) == []
    for outage in 1, 2:
        deployment.redis.kill()
        assert deployment.run(100) == [("away", "firing")] * 2
        deployment.redis.start()
        assert deployment.run(140) == [("away", "resolved")]
        assert len(set(hook.ids)) == 2 * outage


def test_a_new_process_resolves_what_an_earlier_one_told_and_repeats_nothing(deployment):
    deployment.fill(1.2)
    assert deployment.run(20) == [("full", "firing")]
    deployment.start(1)
    for key in connect(deployment.redis.url).scan("*:lease"):
        deployment.redis.ask("DEL", key)  # as it lapses by Redis's own clock
    assert deployment.run(30) == []
    deployment.fill(0.5)
    assert deployment.run(140) == [("full", "resolved")]


def test_a_receiver_that_fails_is_tried_again_with_the_same_id(deployment, hook):
    hook.answer = lambda _: 500 if len(hook.calls) < 3 else 200
    deployment.fill(1.2)
    assert deployment.run(60) == [("full", "firing")] * 3
    assert len(set(hook.ids)) == 1


def test_alertmanager_is_reminded_for_as_long_as_the_store_is_away(redis_server, hook):
    deployment = Deployment(redis_server, hook, processes=1, kind="alertmanager")
    redis_server.kill()
    deployment.run(100)
    assert [alert["labels"]["alertname"] for (alert,) in deployment.run(120)] == ["away"] * 4


def test_kvrocks_shows_its_disk_and_its_limit(tmp_path, hook):
    with Kvrocks(tmp_path, {"max-db-size": 1}) as kvrocks, running_api(kvrocks.url, workers=0) as api:
        text = api.get("/metrics").text
        assert f'recallwatch_store_limit_bytes{{resource="max-db-size",server="{kvrocks.node.name}"}} 1.07' in text
        assert 'recallwatch_store_free_bytes{resource="disk"' in text
        deployment = Deployment(kvrocks, hook, processes=1)
        deployment.run(5)
        kvrocks.kill()
        assert ("away", "firing") in deployment.run(70)
        kvrocks.start()
        assert ("away", "resolved") in deployment.run(130)


def test_a_worker_tells_of_a_full_store_and_its_rules_go_on(redis_server, hook, monkeypatch):
    monkeypatch.setattr(store_alerts, "LOOK_SECONDS", 0.05)
    monkeypatch.setitem(store_watch.PATIENCE, "full", 0.1)
    with running_api(redis_server.url, notify=hook.url) as api:
        api.feed([{"score": 0.9}])
        eventually(api.store.outbox.receivers)
        api.put(
            "/v1/models/m/alerts/quiet", json={"metric": "prediction_silence", "above": 2, "for": "0s"}
        ).raise_for_status()
        redis_server.ask("CONFIG", "SET", "maxmemory", 1)
        eventually(lambda: {call.json["rule"] for call in hook.calls} == {"full", "quiet"})
        assert api.get("/readyz").json()["detail"] == "the store is full"
    eventually(lambda: not any(thread.name == "store-alerts" for thread in threading.enumerate()))
