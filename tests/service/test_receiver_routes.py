"""Receivers through the API, and through real processes."""

import threading
import time
from contextlib import ExitStack

import httpx
import pytest

from recallwatch.config.receivers import Receiver
from recallwatch.schema.notifications import Announced
from recallwatch.store.alerts.outbox import Outbox
from recallwatch.store.redis.connection import connect
from recallwatch.workers.delivery.dispatch import Dispatcher
from testbed.forked import Forked
from testbed.receivers import Hook, notification, publish, running
from testbed.servers import eventually
from tests.support.in_process import running_api


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook


def test_a_test_message_tells_how_it_went(hook):
    with running_api(notify=[hook.url]) as api:
        (receiver,) = eventually(lambda: api.get("/v1/receivers").json()["receivers"])
        path = f"/v1/receivers/{receiver['name']}"
        sent = api.post(f"{path}/test").json()
        hook.answer = lambda call: 404
        refused = api.post(f"{path}/test").json()
        listing = api.get("/v1/receivers")
        assert api.delete(path).status_code == 409
        assert api.post("/v1/receivers/other/test").status_code == 404
        assert api.get("/v1/audit").text.count("receiver.test") == 2
    assert (sent["delivered"], refused["delivered"], refused["error"]) == (True, False, "HTTP 404 Not Found")
    assert hook.ids == [sent["id"], refused["id"]]
    assert hook.calls[0].json["test"] is True
    assert listing.json()["receivers"][0]["state"] == "failing"
    assert "s3cret" not in listing.text


def test_a_receiver_that_no_process_has_cannot_be_tested_but_can_be_forgotten(api):
    api.store.outbox.announce([Announced("old", "webhook", "default", time.time() - 100)])
    assert api.post("/v1/receivers/old/test").status_code == 409
    assert api.delete("/v1/receivers/old").status_code == 204
    assert "receiver.delete" in api.get("/v1/audit").text
    assert api.get("/v1/receivers").json()["receivers"] == []


def test_stored_notifications_leave_a_full_redis(redis_server, hook):
    connection, receiver = connect(redis_server.url), Receiver("hook", "webhook", "all", hook.url)
    outbox = Outbox(connection)
    outbox.announce([receiver.announced(time.time())])
    publish(connection, notification("n1"), notification("n2"))
    redis_server.ask("CONFIG", "SET", "maxmemory", 1)
    with running(Dispatcher(outbox, [receiver], 3, bool).run):
        eventually(lambda: outbox.statuses(0)[0].delivered == 2)
    assert hook.ids == ["n1", "n2"]


def test_each_change_of_state_is_delivered_though_workers_are_killed_in_mid_request(redis_url, hook, tmp_path):
    """The API alone has the receiver `calm`; the workers alone have `hook`, and rules may name both."""
    countries, held, release = ["BR", "DE", "JP"], threading.Event(), threading.Event()

    def hold_the_second(call):
        if len(hook.calls) == 2:
            held.set()
            release.wait(60)
        return 200

    def post(score, count):
        rows = [{"score": score, "label": 1, "segments": {"country": country}} for country in countries] * count
        client.post("/v1/models/m/events", json=rows).raise_for_status()

    def changes(receiver):
        return list({call.json["id"]: call.json for call in receiver.calls}.values())

    hook.answer = hold_the_second
    with ExitStack() as stack:
        calm = stack.enter_context(Hook())
        stack.callback(release.set)
        processes = []
        for role, name, url in [("api", "calm", calm.url), ("worker", "hook", hook.url), ("worker", "hook", hook.url)]:
            config = tmp_path / f"{role}.yaml"
            config.write_text(f"receivers: {{{name}: {{webhook: '${{URL}}'}}}}")
            processes.append(Forked(tmp_path, role, "--redis-url", redis_url, "--config", config, URL=url))
        api, *workers = map(stack.enter_context, processes)
        client = stack.enter_context(httpx.Client(base_url=api.url, trust_env=False, timeout=30))
        client.put("/v1/models/m").raise_for_status()
        rule = {"metric": "recall", "below": 0.8, "for_each": "country"}
        assert client.put("/v1/models/m/alerts/low", json=rule | {"receivers": ["hok"]}).status_code == 422
        client.put("/v1/models/m/alerts/low", json=rule | {"receivers": ["hook", "calm"]}).raise_for_status()
        client.delete("/v1/models/m/alerts/recall-drop").raise_for_status()

        post(0.1, 10)
        assert held.wait(60)
        for worker in workers:  # one of them is waiting for the reply
            worker.restart(wait=False)
        post(0.9, 100)
        eventually(lambda: len(changes(hook)) == len(changes(calm)) == 6, 90)
        history = client.get("/v1/models/m/alerts/low/history").json()["history"]

    assert len(calm.calls) == 6
    assert len(hook.calls) == 7
    assert hook.ids.count(hook.ids[1]) == 2
    assert set(hook.ids) == set(calm.ids) == {change["id"] for change in history}
    for receiver in (hook, calm):
        for country in countries:
            assert [one["state"] for one in changes(receiver) if one["group"] == country] == ["firing", "resolved"]
    assert not any("s3cret" in process.log for process in processes)
