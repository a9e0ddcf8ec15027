"""Notices wake a worker's loops, which poll whenever notices may be missing."""

import pytest

from recallwatch.store.redis.connection import connect
from recallwatch.workers import aggregator, listener, rule_loop
from testbed.receivers import running
from testbed.servers import eventually
from tests.support.in_process import running_api

LOW = {"metric": "recall", "below": 0.8, "window": "1h", "for": "0s", "min_rows": 1}


def test_an_inbox_is_reliable_from_a_notice_of_a_commit_until_the_subscription_is_lost(redis_server):
    connection = connect(redis_server.url)
    hub = listener.Listener(connection)
    inbox = hub.inbox("appended")
    with running(hub.run):
        eventually(lambda: connection.call("PUBLISH", "rw:wake", "abc.1"))
        assert [(kind, partition.tag) for kind, partition in inbox.take(30)] == [("appended", "abc.1")]
        assert not inbox.is_reliable
        connection.call("PUBLISH", "rw:wake", "abc.1=")
        eventually(lambda: inbox.is_reliable)
        redis_server.restart()
        assert (inbox.take(30)[0].kind, inbox.is_reliable) == ("gap", False)


@pytest.mark.parametrize("hears", [True, False])
def test_rows_are_counted_and_their_alert_is_routed_with_notices_or_without(monkeypatch, hears):
    for loop in (aggregator, rule_loop):
        monkeypatch.setattr(loop, "SAFETY_POLL_SECONDS", 10**9)
    if not hears:
        monkeypatch.setattr(listener, "notices", lambda connection, stop: [])
    with running_api() as api:
        api.feed([{"score": 0.9, "label": 1}])
        api.put("/v1/models/m/alerts/low", json=LOW).raise_for_status()
        eventually(lambda: api.read("alerts/low")["state"] == "ok")
        api.post("/v1/models/m/events", json=[{"score": 0.1, "label": 1}] * 50).raise_for_status()
        eventually(lambda: api.read("alerts/low")["state"] == "firing")
        eventually(lambda: not api.store.outbox.unrouted_count(), 15)
