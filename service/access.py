"""Who may call what. Plain ASGI, since every batch of events passes through it.

The right that a request needs follows from its method and path. A route that is not provided for here needs an admin
token for all models, so a new one is never open by oversight.
"""

import hashlib
import hmac
import ipaddress
from collections.abc import Sequence
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from recallwatch.config.tokens import Right, Token, is_loopback
from recallwatch.core.errors import quoted
from recallwatch.service.problems import MEDIA_TYPE, problem
from recallwatch.settings import Settings
from recallwatch.store.alerts.audit import ANONYMOUS, Author

_OPEN = frozenset({"/", "/docs", "/healthz", "/openapi.json", "/readyz"})
# The handlers of these lists call `may_see`.
_LISTS = frozenset({"/metrics", "/v1/alerts", "/v1/audit", "/v1/models", "/v1/sources"})
_READS = ("GET", "HEAD")
_TOKEN = "recallwatch.token"
_LONGEST_PERSON = 200  # characters of a name that are recorded

Headers = dict[bytes, bytes]


class Requirement(NamedTuple):
    right: Right
    model: str | None = None
    every_model: bool = False
    or_right: Right | None = None  # another that serves as well

    @property
    def rights(self) -> tuple[Right, ...]:
        return (self.right, self.or_right) if self.or_right else (self.right,)


class _Denial(NamedTuple):
    status: int
    detail: str
    challenge: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {"WWW-Authenticate": self.challenge} if self.challenge else {}


def _lacking(what: str) -> _Denial:
    return _Denial(403, f"This token lacks {what}; use one that has it.", 'Bearer error="insufficient_scope"')


def _lacking_model(model: str) -> _Denial:
    return _lacking(f"access to the model {quoted(model)}")


def need_of(method: str, path: str) -> Requirement | None:
    """Return what a request needs, or None if it is public: probes, and files that are the same on every server."""
    reads = method in _READS
    match path.split("/"):
        case ["", "v1", "models", model, "events" | "inferences"] if method == "POST":
            return Requirement("ingest", model)
        case ["", "v1", "models", model, "labels"] if method == "POST":
            return Requirement("ingest", model, or_right="review")
        case ["", "v1", "models", model, "reviews"] if model and (reads or method == "POST"):
            return Requirement("review", model)
        case ["", "v1", "models", model, "access"] if model and reads:
            return Requirement("read", model, or_right="review")
        case ["", "v1", "models", model, "alerts", _, "backtest"] if method == "POST":
            return Requirement("read", model)
        case ["", "v1", "models", model, *_] if model:
            return Requirement("read" if reads else "admin", model)
    if reads and (path in _OPEN or path.startswith("/static/")):
        return None
    if reads and path in _LISTS:
        return Requirement("read")
    return Requirement("read" if reads and path == "/v1/receivers" else "admin", every_model=True)


def may_see(request: Request, model: str) -> bool:
    """Return whether the caller's token allows a list to show this model."""
    token: Token | None = request.scope.get(_TOKEN)
    return token is None or token.covers(model)


def require_model(request: Request, model: str) -> None:
    """Deny a request whose query names a model that its token is not for. A model in the path is checked already."""
    if not may_see(request, model):
        denial = _lacking_model(model)
        raise HTTPException(denial.status, denial.detail, denial.headers)


def has_right(request: Request, right: Right) -> bool:
    token: Token | None = request.scope.get(_TOKEN)
    return token is None or token.may(right)


def sees_every_model(request: Request) -> bool:
    token: Token | None = request.scope.get(_TOKEN)
    return token is None or not token.models


def author_of(request: Request) -> Author:
    """Return who makes a request. The header of a sign-in proxy names a person, and grants nothing."""
    token: Token | None = request.scope.get(_TOKEN)
    header = request.app.state.settings.user_header
    given = request.headers.get(header, "").encode("latin-1").decode(errors="replace") if header else ""
    person = "".join(filter(str.isprintable, given)).strip()
    if token and token.token in person:
        person = ""
    return Author(person[:_LONGEST_PERSON] or (token.name if token else ANONYMOUS.by), token.name if token else None)


class Keyring:
    """The tokens that a server accepts now."""

    def __init__(self, tokens: Sequence[Token] = ()) -> None:
        self.replace(tokens)

    def replace(self, tokens: Sequence[Token]) -> None:
        self._digests = [(hashlib.sha256(token.token.encode()).digest(), token) for token in tokens]

    @property
    def has_tokens(self) -> bool:
        return bool(self._digests)

    def find(self, given: bytes) -> Token | None:
        # Digests have one length, and all are compared, so the time taken tells nothing about any token.
        digest = hashlib.sha256(given).digest()
        matches = [token for known, token in self._digests if hmac.compare_digest(known, digest)]
        return matches[0] if matches else None


class AccessControl:
    """Requires a token if any are configured, and blocks cross-site requests from a user's browser."""

    def __init__(self, app: ASGIApp, keyring: Keyring, settings: Settings) -> None:
        self._app, self._keyring = app, keyring
        self._hosts = {name.lower() for name in settings.allowed_hosts}
        self._any_host = settings.allow_open and not self._hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "http" and (denial := self._denial(scope)):
            await problem(denial.status, denial.detail, headers=denial.headers)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _denial(self, scope: Scope) -> _Denial | None:
        headers: Headers = dict(scope["headers"])
        # With tokens too: a proxy that signs people in may add one to whatever their browser sends.
        if scope["method"] not in _READS and headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            return _Denial(403, "A page of another site may change nothing here. Use the dashboard, or a program.")
        return self._by_token(scope, headers) if self._keyring.has_tokens else self._by_site(scope, headers)

    def _by_token(self, scope: Scope, headers: Headers) -> _Denial | None:
        need = need_of(scope["method"], scope["path"])
        if need is None:
            return None
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            hint = "send the header `Authorization: Bearer TOKEN`, or set RECALLWATCH_TOKEN for the client and the CLI"
            return _Denial(401, f"This server needs a token: {hint}.", "Bearer")
        token = self._keyring.find(given.strip())
        if token is None:
            detail = "This token is not known here; use the server's RECALLWATCH_TOKEN, or one from its --config file."
            return _Denial(401, detail, 'Bearer error="invalid_token"')
        if not any(map(token.may, need.rights)):
            return _lacking(f"the {' or '.join(need.rights)} right")
        if need.model is not None and not token.covers(need.model):
            return _lacking_model(need.model)
        if need.every_model and token.models:
            return _lacking("access to all models")
        scope[_TOKEN] = token
        return None

    def _by_site(self, scope: Scope, headers: Headers) -> _Denial | None:
        host = headers.get(b"host", b"").decode("latin-1").lower()
        # Any site can point its own name at 127.0.0.1, and its pages then count as ours. The Host gives that away.
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        own = name == (scope.get("server") or ("",))[0] or name in self._hosts or is_loopback(name)
        if host and not own and not self._any_host:
            return _Denial(
                403,
                f"This server has no token, so it does not answer to the Host {quoted(host)}. "
                "Use localhost, or start it with RECALLWATCH_TOKEN, or with that name in RECALLWATCH_ALLOWED_HOSTS.",
            )
        # Any page can post a form here. Sec-Fetch-Site vouches for our own pages behind a proxy that changes the Host.
        origin = headers.get(b"origin", b"").decode("latin-1").lower()
        vouched = (self._any_host or self._hosts) and headers.get(b"sec-fetch-site") == b"same-origin"
        if origin and origin.partition("://")[2] != host and not vouched:
            return _Denial(
                403,
                f"This server has no token, so it refuses requests from pages at the Origin {quoted(origin)}. "
                "Call it from a program, or start it with RECALLWATCH_TOKEN.",
            )
        # Where any Host is answered, such a site is told from ours only by a certificate, which it cannot have.
        if origin.startswith("http:") and not own and not _is_address(name) and _changes(scope):
            return _Denial(
                403,
                f"This server has no token, so it takes no change from a page at {quoted(origin)}. "
                "Put that name in RECALLWATCH_ALLOWED_HOSTS, or use HTTPS, or start it with RECALLWATCH_TOKEN.",
            )
        return None


def _changes(scope: Scope) -> bool:
    need = need_of(scope["method"], scope["path"])
    return scope["method"] not in _READS and need is not None and need.right != "read"


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return False
    return True


def describe_access(spec: dict[str, Any]) -> None:
    """Add the bearer scheme to an OpenAPI document, and to each operation the right that it needs."""
    scheme = {"type": "http", "scheme": "bearer", "description": "Needed only if the server has been given tokens."}
    spec.setdefault("components", {})["securitySchemes"] = {"bearer": scheme}
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            if need := need_of(method.upper(), path):
                right = f"the `{'` or `'.join(need.rights)}` right" + (" for all models" if need.every_model else "")
                operation["security"] = [{"bearer": []}]
                operation["responses"]["401"] = {"description": "The token is missing or unknown.", "content": content}
                operation["responses"]["403"] = {"description": f"The token lacks {right}.", "content": content}
