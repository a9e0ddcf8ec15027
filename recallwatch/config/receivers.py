"""The receivers that a process is configured with: those of the file, and the `notify` URLs."""

import base64
import hashlib
import logging
import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Self

import httpx
from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, TypeAdapter, model_validator

from recallwatch.config.document import Document
from recallwatch.core.errors import Invalid
from recallwatch.schema.notifications import Announced, ReceiverKind, Takes
from recallwatch.settings import Settings

if TYPE_CHECKING:
    from apprise import Apprise

KINDS: tuple[ReceiverKind, ...] = ("webhook", "alertmanager", "apprise")
SHORTEST_KEY = 16
# These never take our JSON, so a URL of theirs that Apprise cannot read must not pass for a plain webhook.
_CHAT_HOSTS = re.compile(r"(^|\.)(slack\.com|discord(app)?\.com|(webhook|outlook)\.office(365)?\.com)$")


@dataclass(frozen=True)
class Receiver:
    name: str
    kind: ReceiverKind
    takes: Takes
    url: str = field(repr=False)
    key: bytes | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    labels: dict[str, str] = field(default_factory=dict)
    public_url: str | None = None  # what the links in its messages start with

    def announced(self, now: float) -> Announced:
        return Announced(self.name, self.kind, self.takes, now)


def keep_urls_out_of_logs() -> None:
    """Silence the libraries that log whole URLs, since a receiver's URL is its password."""
    for name in ("apprise", "httpcore", "httpx", "urllib3"):
        logger = logging.getLogger(name)
        logger.propagate = False
        logger.handlers = logger.handlers or [logging.NullHandler()]


def open_apprise(url: str) -> "Apprise":
    """Return an Apprise that sends to this one URL, and cuts a message that is too long for its service."""
    keep_urls_out_of_logs()
    import apprise  # slow to import, and most servers never need it

    asset = apprise.AppriseAsset(app_id="recallwatch", app_desc="recallwatch", async_mode=False, http_redirects=False)
    service = apprise.Apprise.instantiate(url, asset=asset)
    if service is None:
        raise Invalid("Apprise cannot use this URL; its documentation gives the form for each service")
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # the default, which leaves the service to refuse it
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    return apprise.Apprise(service, asset=asset)


def _notify_kind(url: str) -> ReceiverKind:
    """Return `apprise` for the webhook URL of a service that Apprise knows, such as Slack, Teams or Discord."""
    keep_urls_out_of_logs()
    from apprise.plugins import url_to_dict  # slow to import

    is_known = url_to_dict(url) is not None  # type: ignore[no-untyped-call]
    if not is_known and not _CHAT_HOSTS.search(httpx.URL(url).host):
        return "webhook"
    open_apprise(url)
    return "apprise"


def _apprise_url(url: str) -> str:
    open_apprise(url)
    return url


def _http_url(url: str) -> str:
    try:
        parsed = httpx.URL(url)
        has_host = bool(parsed.host) and "%" not in parsed.host  # httpx escapes a host that it cannot read
        usable = parsed.scheme in ("http", "https") and has_host and 0 <= (parsed.port or 0) < 65536
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable:
        raise Invalid("this must be a URL that starts with http:// or https://")
    return url


def _signing_key(secret: str) -> bytes:
    text = secret.strip().removeprefix("whsec_")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < SHORTEST_KEY:
        raise Invalid(
            f"a signing secret is whsec_ and at least {SHORTEST_KEY} bytes in base64; "
            'make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return key


def _secret(secret: str) -> str:
    _signing_key(secret)
    return secret


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise Invalid("a receiver's name is up to 64 letters, digits, '.', '_' and '-'")
    return name


def _label(name: str) -> str:
    if name in ("alertname", "model", "group", "source"):
        raise Invalid("recallwatch sets this label itself; use another name")
    return name


_HttpUrl = Annotated[str, AfterValidator(_http_url)]
_HeaderName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
_HeaderValue = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]*$")]
_LabelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_label)]


class DeclaredReceiver(BaseModel):
    model_config = ConfigDict(extra="forbid")

    webhook: _HttpUrl | None = None
    alertmanager: _HttpUrl | None = None
    apprise: Annotated[str, AfterValidator(_apprise_url)] | None = None
    default: bool = True
    secret: Annotated[str, AfterValidator(_secret)] | None = None
    headers: dict[_HeaderName, _HeaderValue] = {}
    labels: dict[_LabelName, str] = {}

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in KINDS) != 1:
            raise Invalid(f"give exactly one of {', '.join(KINDS)}, with its URL")
        if self.secret and not self.webhook:
            raise Invalid("only a webhook is signed; remove `secret`")
        if self.labels and not self.alertmanager:
            raise Invalid("only Alertmanager takes labels; remove `labels`")
        if self.headers and self.apprise:
            raise Invalid("Apprise takes its options in the URL; remove `headers`")
        return self

    def named(self, name: str) -> Receiver:
        kind = next(kind for kind in KINDS if getattr(self, kind))
        key = _signing_key(self.secret) if self.secret else None
        takes: Takes = "default" if self.default else "named"
        return Receiver(name, kind, takes, getattr(self, kind), key, self.headers, self.labels)


_SECTION = TypeAdapter(dict[Annotated[str, AfterValidator(_name)], DeclaredReceiver])


def load_receivers(settings: Settings, document: Document | None = None) -> list[Receiver]:
    declared = (document or Document(settings.config)).section("receivers", _SECTION, {}, secrets=True)
    receivers = [receiver.named(name) for name, receiver in declared.items()] + _notify_receivers(settings)
    return list({one.name: replace(one, public_url=settings.public_url) for one in receivers}.values())


def _notify_receivers(settings: Settings) -> list[Receiver]:
    try:
        key = _signing_key(settings.notify_secret.get_secret_value()) if settings.notify_secret else None
    except Invalid as error:
        raise Invalid(f"RECALLWATCH_NOTIFY_SECRET: {error.detail}") from None
    receivers = []
    for number, secret in enumerate(settings.notify, 1):
        try:
            url = _http_url(secret.get_secret_value())
            kind = _notify_kind(url)
        except Invalid as error:
            raise Invalid(f"--notify number {number}: {error.detail}; other kinds go in the --config file") from None
        # Named by the URL, not by its position, so that processes with different lists never share a queue.
        name = f"notify-{hashlib.sha256(url.encode()).hexdigest()[:8]}"
        receivers.append(Receiver(name, kind, "all", url, key))
    return receivers
