"""Sends a notification to each kind of receiver. Each `send` returns on success, or raises Undelivered."""

import base64
import hmac
import json
import re
import sys
import time
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx

from recallwatch.config.receivers import Receiver, open_apprise
from recallwatch.schema.notifications import Notification
from recallwatch.workers.delivery.http import Undelivered, post
from recallwatch.workers.delivery.pagers import Opsgenie, pager_for

ALERTS_PATH = "/api/v2/alerts"
ALERT_LIFE = timedelta(minutes=5)  # Alertmanager ends an alert that is not repeated within this time
TEST_LIFE = timedelta(minutes=1)  # past Alertmanager's default group_wait, so that a test reaches its receivers
RATE_LIMIT_SECONDS = 60
_TITLE_MARKUP = 16  # characters that Apprise may add around a title that it puts into the body
_SHORTEST_TEXT = 80  # a link is left out rather than leave less room than this for what happened


class WebhookSender:
    """Follows the Standard Webhooks specification."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def send(self, notification: Notification) -> None:
        body, now = notification.linked(self._receiver.public_url).model_dump_json().encode(), int(time.time())
        headers = {"webhook-id": notification.id, "webhook-timestamp": str(now)}
        if self._receiver.key:
            signature = hmac.digest(self._receiver.key, f"{notification.id}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        post(self._receiver, self._receiver.url, body, headers)


class AlertmanagerSender:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        url = httpx.URL(receiver.url)
        self._url = url.copy_with(path=url.path.rstrip("/").removesuffix(ALERTS_PATH) + ALERTS_PATH)

    def send(self, notification: Notification) -> None:
        self.send_all([notification])

    def send_all(self, notifications: Sequence[Notification]) -> None:
        post(self._receiver, self._url, json.dumps([self._alert(one) for one in notifications]).encode(), {})

    def _alert(self, notification: Notification) -> dict[str, Any]:
        # The labels are the alert's identity, so nothing that changes while it fires may be among them.
        labels = {"alertname": notification.rule, "model": notification.model, "source": "recallwatch"}
        if notification.group is not None:
            labels["group"] = notification.group
        annotations = {"summary": notification.summary, "metric": notification.metric}
        if notification.value is not None:
            annotations["value"] = f"{notification.value:.6g}"
        if url := notification.linked(self._receiver.public_url).url:
            annotations["url"] = url
        if notification.state == "resolved":
            end = notification.at
        else:
            end = datetime.now(UTC) + (TEST_LIFE if notification.test else ALERT_LIFE)
        return {
            "labels": self._receiver.labels | labels,
            "annotations": annotations,
            "startsAt": min(notification.started_at, end).isoformat(),
            "endsAt": end.isoformat(),
        } | ({"generatorURL": url} if url else {})


class AppriseSender:
    def __init__(self, receiver: Receiver) -> None:
        self._apprise = open_apprise(receiver.url)
        self._public_url = receiver.public_url
        self._pager = pager_for(self._apprise[0], receiver)

    def send(self, notification: Notification) -> None:
        """Send one message that fits the service's limits."""
        url = notification.linked(self._public_url).url
        if self._pager:
            self._pager.address(_title(notification), url)
        title, body = _fitted(notification, url, self._apprise[0])
        if isinstance(self._pager, Opsgenie) and notification.state == "resolved":
            return self._pager.resolve(body)
        with self._apprise.notify(
            title=title,
            body=body,
            notify_type="failure" if notification.state == "firing" else "success",
            body_format="text",  # Apprise then escapes it for services that read HTML or Markdown
        ) as result:
            if result:
                return None
            # Apprise reports a status only in its log, whose other words may hold the URL, and never a Retry-After.
            status = re.search(r"error=(\d{3})\b", " ".join(entry.message for entry in result.logs()))
        if not status:
            raise Undelivered("Apprise could not send it; `apprise -vv -b test URL` shows why")
        raise Undelivered(f"HTTP {status[1]}", RATE_LIMIT_SECONDS if status[1] == "429" else 0)


def _title(notification: Notification, longest_name: int = sys.maxsize) -> str:
    """Name the alert. A pager's incident is keyed by this title, so the alert's state must not be in it."""
    names = (notification.model, notification.rule, notification.group or "")
    model, rule, group = (_shortened(_inert(name), longest_name) for name in names)
    return f"recallwatch: {model}, {rule}" + ("" if notification.group is None else f" ({group})")


def _fitted(notification: Notification, url: str | None, service: Any) -> tuple[str, str]:
    """Return a title and a body within an Apprise service's limits.

    Apprise alone would cut the end off: the rule's name from a title, and the link or even the state from a body.
    """
    title = _title(notification)
    text = _inert(f"{'TEST' if notification.test else notification.state.upper()}: {notification.summary}")
    link = f"\n{url}" if url else ""
    if service.overflow_mode == "split":
        return title, text + link
    shares_body = service.title_maxlen <= 0 or service.overflow_amalgamate_title
    longest_title = min(service.title_maxlen or sys.maxsize, service.body_maxlen // 2 if shares_body else sys.maxsize)
    if len(title) > longest_title:
        title = _title(notification, max((longest_title - len(_title(notification, 1))) // 3, 1))
    room = service.body_maxlen - (len(title) + _TITLE_MARKUP if shares_body else 0)
    if room - len(link) < min(len(text), _SHORTEST_TEXT):
        link = ""
    return title, _shortened(text, max(room - len(link), 1)) + link


def _shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _inert(text: str) -> str:
    """Return the text as one line with mentions disabled, since chat services act on @everyone in plain text."""
    line = "".join(" " if unicodedata.category(letter) in ("Cc", "Cf", "Zl", "Zp") else letter for letter in text)
    return line.replace("@", "@\N{WORD JOINER}")


Sender = WebhookSender | AlertmanagerSender | AppriseSender


def sender_for(receiver: Receiver) -> Sender:
    if receiver.kind == "webhook":
        return WebhookSender(receiver)
    return AlertmanagerSender(receiver) if receiver.kind == "alertmanager" else AppriseSender(receiver)
