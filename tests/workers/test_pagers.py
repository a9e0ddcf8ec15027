"""Incidents and links, with the network replaced under both HTTP libraries."""

import json
from urllib.parse import parse_qs, parse_qsl, urlsplit

import httpx
import pytest
import requests
from pydantic import ValidationError

from recallwatch.config.receivers import Receiver, load_receivers
from recallwatch.core.errors import Invalid
from recallwatch.settings import Settings
from recallwatch.workers.delivery.http import Undelivered
from recallwatch.workers.delivery.senders import sender_for
from testbed.receivers import notification

PUBLIC = "https://watch.example/risk"
LINK = f"{PUBLIC}/?model=fraud&tab=alerts&rule=low&alert=n1"


class Network:
    def __init__(self):
        self.status, self.calls = 200, []

    def record(self, url, headers, body):
        is_form = "urlencoded" in headers.get("content-type", "") and not body.startswith("{")
        self.calls.append(
            (str(url), headers.get("authorization"), dict(parse_qsl(body)) if is_form else json.loads(body))
        )

    @property
    def bodies(self):
        return [body for _, _, body in self.calls]


@pytest.fixture(autouse=True)
def network(monkeypatch):
    network = Network()

    def send(_session, request, **_):
        network.record(request.url, request.headers, request.body)
        reply = requests.Response()
        reply.status_code, reply._content = network.status, b"ok" if "slack" in request.url else b'{"requestId": "r"}'
        return reply

    def handle(_transport, request):
        network.record(request.url, request.headers, request.read())
        return httpx.Response(network.status)

    monkeypatch.setattr(requests.Session, "send", send)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    monkeypatch.setattr("apprise.url.URLBase.throttle", lambda *_, **__: None)
    return network


def process(url, kind="apprise", public_url=None):
    """A sender that shares nothing with any other."""
    return sender_for(Receiver("pager", kind, "default", url, public_url=public_url))


def three_alerts_fire_and_another_process_resolves_the_first(url):
    first = process(url)
    for fields in ({}, {"model": "spam"}, {"group": "BR"}):
        first.send(notification("n1", **fields))
    process(url).send(notification("n2", state="resolved", summary="Recall is back."))


@pytest.mark.parametrize("options", ["", "?action=map", "?action=trigger", "?dedup=risk"])
def test_pagerduty_resolves_the_incident_that_was_opened(network, options):
    three_alerts_fire_and_another_process_resolves_the_first(f"pagerduty://integration@apikey{options}")
    assert [body["event_action"] for body in network.bodies] == ["trigger"] * 3 + ["resolve"]
    *opened, closed = (body["dedup_key"] for body in network.bodies)
    assert (len(set(opened)), closed) == (3, opened[0])


def test_pagerduty_keeps_the_key_of_incidents_from_before_an_upgrade(network):
    import apprise

    url = "pagerduty://integration@apikey?action=map"
    apprise.Apprise(url).notify(title="recallwatch: fraud, low", body="FIRING", notify_type="failure")
    process(url).send(notification("n2", state="resolved"))
    opened, closed = network.bodies
    assert opened["dedup_key"] == closed["dedup_key"]


def test_a_long_page_fits_pagerduty_and_keeps_its_link(network):
    process("pagerduty://integration@apikey", public_url=PUBLIC).send(notification("n1", summary="Low. " * 500))
    (body,) = network.bodies
    assert 1000 < len(body["payload"]["summary"]) <= 1024
    assert body["links"] == [{"href": LINK}]


@pytest.mark.parametrize(
    ("url", "limits", "has_link"),
    [
        (f"pover://{'u' * 30}@{'t' * 30}", {"title": 250, "message": 1024}, True),
        (f"discord://{'1' * 24}/{'t' * 64}", {"content": 2000}, True),
        (f"twilio://AC{'a' * 32}:{'b' * 32}@15550100000/15550100001", {"Body": 160}, False),
    ],
)
def test_long_names_fit_each_service_and_leave_room_for_the_state_and_the_link(network, url, limits, has_link):
    alert = notification("n1", model="m" * 256, rule="r" * 64, group="g" * 256, summary="Low. " * 500)
    process(url, public_url=PUBLIC).send(alert)
    (body,) = network.bodies
    assert all(len(body[field]) <= limit for field, limit in limits.items())
    text = " ".join(body[field] for field in limits)
    assert all(part in text for part in ("mmm", "rrr", "ggg", "FIRING: Low."))
    assert text.endswith(alert.linked(PUBLIC).url) == has_link == ("https" in text)


def test_alerts_whose_shortened_titles_are_equal_keep_their_own_incidents(network):
    for ending in "ab":
        process("victorops://route@apikey").send(notification("n1", group="g" * 255 + ending))
    assert len({body["entity_id"] for body in network.bodies}) == 2


TEAMS_TRIGGER = f"workflows/{'a' * 32}/triggers/manual/paths/invoke?api-version=1&sp=%2Frun&sv=1.0&sig={'s' * 43}"


@pytest.mark.parametrize(
    ("url", "field"),
    [
        (f"https://discord.com/api/webhooks/{'1' * 19}/{'t' * 68}", "content"),
        (f"https://prod-1.westeurope.logic.azure.com:443/{TEAMS_TRIGGER}", "attachments"),
        (
            f"https://a.b.environment.api.powerplatform.com/powerautomate/automations/direct/{TEAMS_TRIGGER}",
            "attachments",
        ),
        ("https://chat.googleapis.com/v1/spaces/room/messages?key=k&token=t", "text"),
        ("https://hooks.example.com/recallwatch", "summary"),
    ],
)
def test_a_notify_url_gets_the_format_of_its_service(network, url, field):
    (receiver,) = load_receivers(Settings(notify=[url]))
    sender_for(receiver).send(notification("n1"))
    ((address, _, body),) = network.calls
    assert urlsplit(address).hostname == urlsplit(url).hostname
    assert "Recall is low" in json.dumps(body[field])


@pytest.mark.parametrize(
    "url", ["https://a.webhook.office.com/webhookb2/s3cret", "https://discord.com/channels/s3cret"]
)
def test_a_chat_services_url_that_apprise_cannot_use_is_refused(url):
    with pytest.raises(Invalid, match="Apprise cannot use this URL") as refusal:
        load_receivers(Settings(notify=[url]))
    assert "s3cret" not in refusal.value.detail


@pytest.mark.parametrize("url", ["victorops://route@apikey", "splunk://route@apikey/risk"])
def test_splunk_on_call_has_one_incident_for_each_alert(network, url):
    three_alerts_fire_and_another_process_resolves_the_first(url)
    assert [body["message_type"] for body in network.bodies] == ["CRITICAL"] * 3 + ["RECOVERY"]
    *opened, closed = (body["entity_id"] for body in network.bodies)
    assert (len(set(opened)), closed) == (3, opened[0])


@pytest.mark.parametrize(
    ("url", "ending"),
    [
        ("opsgenie://apikey", "close"),
        ("opsgenie://apikey/#risk/#ml?region=eu&alias=risk", "close"),
        ("opsgenie://apikey?:success=acknowledge", "acknowledge"),
        ("jira://apikey/#risk/#ml", "close"),
    ],
)
def test_opsgenie_and_jira_are_resolved_by_any_process(network, url, ending):
    three_alerts_fire_and_another_process_resolves_the_first(url)
    *opened, closed = network.calls
    assert len({body["alias"] for _, _, body in opened}) == len(opened) == 3
    address, key, body = opened[0]
    assert len(body.get("responders", [])) == url.count("#")
    assert closed[:2] == (f"{address}/{body['alias']}/{ending}?identifierType=alias", key)
    assert closed[2]["note"] == "RESOLVED: Recall is back."


def test_a_refused_resolution_does_not_count_as_delivered(network):
    network.status = 401
    with pytest.raises(Undelivered, match="HTTP 401"):
        process("opsgenie://apikey").send(notification("n2", state="resolved"))


@pytest.mark.parametrize("public_url", [PUBLIC, None])
@pytest.mark.parametrize(
    ("kind", "url", "link_of"),
    [
        ("webhook", "http://127.0.0.1/", lambda body: body["url"]),
        ("alertmanager", "http://127.0.0.1/", lambda body: body[0].get("generatorURL")),
        ("alertmanager", "http://127.0.0.1/", lambda body: body[0]["annotations"].get("url")),
        ("apprise", "json://127.0.0.1/", lambda body: body["message"].partition("\n")[2] or None),
        ("apprise", f"discord://{'1' * 24}/{'t' * 64}", lambda body: "".join(body["content"].splitlines()[2:]) or None),
    ],
)
def test_every_kind_of_receiver_gets_the_link(network, kind, url, link_of, public_url):
    process(url, kind, public_url).send(notification("n1"))
    assert link_of(network.bodies[0]) == (LINK if public_url else None)


def test_names_stay_text_in_the_link(network):
    name = "a&b=c #<@everyone> ü/+"
    (receiver,) = load_receivers(Settings(notify=["http://127.0.0.1/"], public_url=f"{PUBLIC}/"))
    sender_for(receiver).send(notification("n1", model=name, group=name))
    link = urlsplit(network.bodies[0]["url"])
    assert (link.path, link.fragment) == ("/risk/", "")
    assert parse_qs(link.query) == {
        "model": [name],
        "tab": ["alerts"],
        "rule": ["low"],
        "group": [name],
        "alert": ["n1"],
    }


def test_a_test_message_links_to_the_front_page(network):
    process("http://127.0.0.1/", "webhook", PUBLIC).send(notification("n1", test=True))
    assert network.bodies[0]["url"] == f"{PUBLIC}/"


@pytest.mark.parametrize("url", ["watch.example", "ftp://watch.example", "https://a:b@watch.example", f"{PUBLIC}?a=b"])
def test_a_public_url_that_links_cannot_start_with_is_refused(url):
    with pytest.raises(ValidationError, match="give an address such as"):
        Settings(public_url=url)
