"""The outbox and the couriers, with the clock stepped by hand where threads are not the point."""

import base64
import json
import logging
import threading
import time

import pytest
import requests
from standardwebhooks import Webhook, WebhookVerificationError

from recallwatch.config.receivers import Receiver, load_receivers
from recallwatch.settings import Settings
from recallwatch.store.alerts.outbox import OUTBOX, Outbox
from recallwatch.store.redis.connection import in_memory
from recallwatch.workers.delivery.dispatch import Courier, Dispatcher, back_off
from testbed.receivers import Hook, notification, publish, running
from testbed.servers import eventually

SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/s3cretTIiajkdnlazkcOXrIdevi7FQ"


class Desk:
    """One receiver, its queue and a courier."""

    def __init__(self, receiver):
        self.now, self.firing, self.receiver = time.time(), True, receiver
        self.connection = in_memory()
        self.outbox = Outbox(self.connection)
        self.outbox.announce([receiver.announced(self.now)])
        self.dispatcher = Dispatcher(self.outbox, [receiver], 60, lambda _: self.firing)
        self.courier = Courier(self.outbox, receiver, 60, lambda _: self.firing, lambda: self.now)

    def post(self, *notifications):
        publish(self.connection, *notifications)
        self.dispatcher.route(self.now)
        return self.after(0)

    def after(self, seconds):
        self.now += seconds
        self.outbox.announce([self.receiver.announced(self.now)])
        while self.courier.attempt():
            pass
        return self.outbox.statuses(self.now)[0]


def webhook(hook, name="hook", takes="default"):
    return Receiver(name, "webhook", takes, hook.url)


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook


@pytest.fixture
def sent_by_apprise(monkeypatch):
    """Stands in for the network under Apprise, whose services have fixed addresses."""

    class Network:
        status, bodies = 200, []

    def send(_session, request, **_):
        Network.bodies.append(request.body if isinstance(request.body, str) else request.body.decode())
        reply = requests.Response()
        reply.status_code, reply._content = Network.status, b"ok"
        return reply

    monkeypatch.setattr(requests.Session, "send", send)
    monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)
    return Network


def test_the_standardwebhooks_package_verifies_the_signature(hook):
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    (receiver,) = load_receivers(Settings(notify=[hook.url], notify_secret=secret))
    Desk(receiver).post(notification("n1", summary='Zürich <b>"x"</b>\n'))
    (call,) = hook.calls
    assert Webhook(secret).verify(call.body, call.headers)["summary"] == 'Zürich <b>"x"</b>\n'
    assert {"model", "rule", "state", "metric", "value", "summary"} <= call.json.keys()
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(call.body.replace(b"firing", b"resolved"), call.headers)


def test_a_failed_message_is_retried_with_the_same_id_and_holds_back_its_resolution(hook):
    desk, hook.answer = Desk(webhook(hook)), lambda call: 503
    status = desk.post(notification("fired"), notification("resolved", state="resolved"))
    assert (status.state, status.pending, status.last_error) == ("failing", 2, "HTTP 503 Service Unavailable")
    assert desk.after(0.5).failures == 1
    assert desk.after(0.6).failures == 2
    assert desk.after(1.1).failures == 2  # the wait has doubled
    hook.answer = lambda call: 204
    status = desk.after(1)
    assert hook.ids == ["fired", "fired", "fired", "resolved"]
    assert (status.state, status.pending, status.delivered) == ("ok", 0, 2)


def test_back_off_has_a_ceiling():
    assert 24 <= back_off(10**6) <= 30


def test_retry_after_pauses_every_alert_of_the_receiver(hook):
    desk, hook.answer = Desk(webhook(hook)), lambda call: (429, {"retry-after": "120"})
    desk.post(notification("a", rule="a"))
    hook.answer = lambda call: 200
    desk.post(notification("b", rule="b"))
    assert desk.after(119).pending == 2
    assert desk.after(2).pending == 0


def test_a_message_that_is_always_refused_blocks_no_other_alert(hook):
    desk, hook.answer = Desk(webhook(hook)), lambda call: 400 if call.json["group"] == "bad" else 200
    desk.post(notification("bad", group="bad"))
    for _ in range(10):
        desk.after(31)
    desk.post(notification("good", group="good"))
    status = desk.after(1.1)
    assert (hook.ids[-1], status.delivered, status.pending) == ("good", 1, 1)


def test_a_redirect_is_a_failure_and_is_not_followed(hook):
    with Hook() as elsewhere:
        hook.answer = lambda call: (307, {"location": elsewhere.url})
        status = Desk(webhook(hook)).post(notification("n1"))
    assert not elsewhere.calls
    assert status.pending == 1
    assert "redirects are not followed" in status.last_error


def test_a_test_message_jumps_the_queue_is_tried_once_and_ends_a_pause(hook):
    desk, hook.answer = Desk(webhook(hook)), lambda call: (503, {"retry-after": "5"})
    desk.post(notification("real"))
    for trial, answer, outcome in [("t1", 500, "HTTP 500 Internal Server Error"), ("t2", 200, "")]:
        hook.answer, message = lambda call, answer=answer: answer, notification(trial, test=True)
        desk.outbox.queue_test("hook", message)
        assert desk.outbox.test_outcome(message) is None
        desk.after(0)
        assert desk.outbox.test_outcome(message) == outcome
    assert desk.after(5).pending == 0
    assert hook.ids == ["real", "t1", "t2", "real"]


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        (None, {"notify", "chat"}),
        (["pager"], {"notify", "pager"}),
        (["chat", "chat"], {"notify", "chat"}),
        ([], {"notify"}),
        (["removed"], {"notify", "chat"}),
    ],
)
def test_a_worker_without_receivers_routes_to_those_of_other_processes(hook, named, expected):
    connection = in_memory()
    outbox = Outbox(connection)
    receivers = [webhook(hook, "notify", "all"), webhook(hook, "chat"), webhook(hook, "pager", "named")]
    outbox.announce([receiver.announced(0) for receiver in receivers])
    publish(connection, notification("n1", receivers=named))
    Dispatcher(outbox, [], 5, bool).route(1)
    assert {status.name: status.pending for status in outbox.statuses(1) if status.pending} == dict.fromkeys(
        expected, 1
    )


def test_an_entry_is_routed_once_though_two_workers_read_it(hook):
    desk = Desk(webhook(hook))
    publish(desk.connection, notification("n1"))
    ((entry, body),) = desk.outbox.unrouted()
    desk.post()
    assert not desk.outbox.route(entry, body, ["hook"], desk.now)
    desk.after(0)
    assert hook.ids == ["n1"]


def test_an_unreadable_entry_does_not_stall_the_outbox(hook):
    desk = Desk(webhook(hook))
    desk.connection.call("XADD", OUTBOX, "*", "notification", "{")
    desk.post(notification("n1"))
    assert (hook.ids, desk.outbox.unrouted_count()) == (["n1"], 0)


def test_a_receiver_that_no_process_has_keeps_its_messages_for_a_week_and_then_leaves_no_key(hook):
    desk, hook.answer = Desk(webhook(hook)), lambda call: 500
    desk.post(notification("n1"))
    desk.dispatcher.forget_abandoned(desk.now + 6 * 86400)
    (status,) = desk.outbox.statuses(desk.now + 6 * 86400)
    assert (status.state, status.pending) == ("unattended", 1)
    desk.dispatcher.forget_abandoned(desk.now + 8 * 86400)
    assert set(desk.connection.scan("*")) <= {OUTBOX.encode()}


def test_a_receiver_that_stood_in_for_another_is_sent_the_resolution_and_nothing_later(hook):
    desk, team = Desk(webhook(hook)), webhook(hook, "team", takes="named")
    desk.outbox.announce([team.announced(desk.now - 3600)])
    desk.post(notification("fired", receivers=["team"]))
    desk.outbox.announce([team.announced(desk.now)])
    desk.post(notification("other", group="BR", receivers=["team"]))
    desk.post(notification("resolved", state="resolved", receivers=["team"]), notification("again", receivers=["team"]))
    assert hook.ids == ["fired", "resolved"]
    assert [status.pending for status in desk.outbox.statuses(desk.now)] == [0, 4]


def test_a_hanging_receiver_delays_no_other_and_is_sent_each_message_once_by_several_workers(hook):
    connection, release = in_memory(), threading.Event()
    outbox = Outbox(connection)
    with Hook(lambda call: release.wait(60) and 200) as slow:
        receivers = [webhook(slow, "a-slow"), webhook(hook, "quick")]
        ids = [f"n{number}" for number in range(20)]
        with running(*(Dispatcher(outbox, receivers, 0, bool).run for _ in range(3))):
            publish(connection, *map(notification, ids))
            eventually(lambda: len(hook.calls) >= len(ids))
            time.sleep(2.5)  # longer than a lease, which must be renewed
            assert slow.ids == ids[:1]
            release.set()
            eventually(lambda: not any(status.pending for status in outbox.statuses(0)))
    assert hook.ids == slow.ids == ids


def test_alertmanager_is_reminded_while_an_alert_fires_and_for_a_while_after(hook):
    desk = Desk(Receiver("am", "alertmanager", "default", hook.url + "/", labels={"team": "risk"}))
    desk.post(notification("fired", group="BR"))
    desk.after(31)
    desk.post(notification("resolved", group="BR", state="resolved"))
    desk.after(31)
    desk.after(900)
    desk.after(900)
    assert {call.path for call in hook.calls} == {"/s3cret-path/api/v2/alerts"}
    fired, again, resolved, resolved_again = (call.json[0] for call in hook.calls)
    labels = {"alertname": "low", "model": "fraud", "group": "BR", "source": "recallwatch", "team": "risk"}
    assert fired["labels"] == again["labels"] == resolved["labels"] == labels
    assert fired["startsAt"] == again["startsAt"]
    assert resolved == resolved_again
    assert resolved["endsAt"] < fired["endsAt"]
    assert desk.outbox.due(["am"], desk.now + 10**6) == []


def test_alertmanager_is_not_reminded_of_an_alert_that_no_longer_exists(hook):
    desk = Desk(Receiver("am", "alertmanager", "default", hook.url))
    desk.post(notification("fired"))
    desk.firing = False
    desk.after(31)
    assert (len(hook.calls), desk.outbox.standing("am")) == (1, {})


@pytest.mark.parametrize("url", [SLACK, SLACK + "?blocks=yes", f"discord://{'1' * 24}/{'t' * 64}"])
def test_names_stay_text_in_chat(sent_by_apprise, url):
    name = "<!channel> <https://x.example|y> @everyone\r\n"
    status = Desk(Receiver("chat", "apprise", "default", url)).post(notification("n1", group=name, summary=name))
    (body,) = sent_by_apprise.bodies
    assert status.delivered == 1
    assert "FIRING" in body
    assert "@everyone" not in body
    assert "\\r" not in body.partition("everyone")[2][:4]
    if url.startswith("slack"):
        assert "&lt;!channel&gt;" in body
        assert "<" not in body


def test_a_slack_url_given_to_notify_is_spoken_to_as_slack(sent_by_apprise):
    (receiver,) = load_receivers(Settings(notify=[SLACK.replace("slack://", "https://hooks.slack.com/services/")]))
    assert receiver.kind == "apprise"
    assert Desk(receiver).post(notification("n1")).delivered == 1
    assert "Recall is low." in json.loads(sent_by_apprise.bodies[0])["attachments"][0]["text"]


def test_a_resolution_closes_the_pager_incident_that_the_firing_opened(sent_by_apprise):
    desk = Desk(Receiver("pager", "apprise", "default", "pagerduty://integration@apikey?action=map"))
    desk.post(notification("n1"), notification("n2", state="resolved", summary="Recall is back."))
    opened, closed = (json.loads(body) for body in sent_by_apprise.bodies)
    assert (opened["event_action"], closed["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"]


def test_slack_is_left_alone_for_a_minute_after_a_rate_limit(sent_by_apprise):
    desk, sent_by_apprise.status = Desk(Receiver("chat", "apprise", "default", SLACK)), 429
    assert desk.post(notification("n1")).last_error == "HTTP 429"
    sent_by_apprise.status = 200
    assert desk.after(59).pending == 1
    assert desk.after(2).pending == 0


@pytest.mark.parametrize("kind", ["webhook", "alertmanager", "apprise"])
def test_a_url_reaches_no_log_and_no_status(kind):
    records, root = [], logging.getLogger()
    handler, level = logging.Handler(), root.level
    handler.emit = lambda record: records.append(handler.format(record))
    root.addHandler(handler)
    root.setLevel(logging.DEBUG)
    try:
        with Hook(lambda call: 500) as hook:
            desk = Desk(
                Receiver("hook", kind, "default", hook.url.replace("http", "json" if kind == "apprise" else "http"))
            )
            refused = desk.post(notification("n1"))
        dead = desk.after(2)
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
    assert "500" in refused.last_error
    assert dead.failures == 2
    assert sum("Could not deliver to receiver hook" in record for record in records) == 2
    told = f"{records} {refused} {dead} {desk.receiver} {desk.outbox.receivers()}"
    assert "s3cret" not in told
    assert f":{hook.port}" not in told
