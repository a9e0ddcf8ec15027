"""What pagers need beyond Apprise, so that each alert has one incident, and any process can resolve it.

Left to itself, Apprise opens a second PagerDuty incident for a resolution, gives all alerts one Splunk On-Call
incident, and closes only those Opsgenie and Jira alerts that the same process opened.
"""

import hashlib
import json
from typing import Any
from urllib.parse import quote

from recallwatch.config.receivers import Receiver
from recallwatch.workers.delivery.http import post

_RESOLVING_PATHS = {"acknowledge": "acknowledge", "note": "notes"}  # what a URL may ask for in place of closing


def _incident(prefix: str | None, title: str) -> str:
    """Return an alert's incident key. A key in the URL is only a prefix, since it would merge all alerts.

    The digest is the key that Apprise makes for PagerDuty's `action=map`, under which incidents may be open.
    """
    digest = hashlib.sha256(title.encode()).hexdigest()
    return f"{prefix}-{digest}" if prefix else digest


class PagerDuty:
    def __init__(self, service: Any) -> None:
        self._service, self._prefix, self._link = service, service.dedup, service.click
        service.action = "map"
        service.overflow_mode = "truncate"  # even if the URL says to split, since each part would replace the last

    def address(self, title: str, url: str | None) -> None:
        self._service.dedup, self._service.click = _incident(self._prefix, title), self._link or url


class SplunkOnCall:
    def __init__(self, service: Any) -> None:
        self._service, self._prefix = service, service.entity_id

    def address(self, title: str, url: str | None) -> None:
        self._service.entity_id = _incident(self._prefix, title)


class Opsgenie:
    """Also Jira Service Management, which has the same API."""

    def __init__(self, service: Any, alerts_url: str, receiver: Receiver) -> None:
        self._service, self._prefix, self._alerts_url, self._receiver = service, service.alias, alerts_url, receiver
        self._resolving = _RESOLVING_PATHS.get(service.mapping["success"], "close")
        service.action = "new"
        # A second request under one alias counts as a repeat, so the first must name every responder.
        service.batch_size = service.default_batch_size

    def address(self, title: str, url: str | None) -> None:
        self._service.alias = _incident(self._prefix, title)

    def resolve(self, text: str) -> None:
        url = f"{self._alerts_url}/{quote(self._service.alias, safe='')}/{self._resolving}?identifierType=alias"
        body = {"source": "recallwatch", "note": text} | ({"user": self._service.user} if self._service.user else {})
        post(self._receiver, url, json.dumps(body).encode(), {"authorization": f"GenieKey {self._service.apikey}"})


def pager_for(service: Any, receiver: Receiver) -> PagerDuty | SplunkOnCall | Opsgenie | None:
    """Return the adapter that points `service` at one alert's incident, or None if it has no incidents."""
    from apprise.plugins import jira, opsgenie, pagerduty, splunk  # slow to import

    match service:
        case pagerduty.NotifyPagerDuty():
            return PagerDuty(service)
        case splunk.NotifySplunk():
            return SplunkOnCall(service)
        case opsgenie.NotifyOpsgenie():
            return Opsgenie(service, opsgenie.OPSGENIE_API_LOOKUP[str(service.region_name)], receiver)
        case jira.NotifyJira():
            return Opsgenie(service, jira.JIRA_API_LOOKUP[str(service.region_name)], receiver)
    return None
