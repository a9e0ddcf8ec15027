"""The client's HTTP layer: the address, the token, retries, and the mapping of replies to exceptions."""

import gc
import os
import random
import ssl
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, Literal, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from recallwatch.client.errors import NotFound, RecallwatchError, Rejected, Unauthorized, Unavailable
from recallwatch.client.parsing import R, parse_reply
from recallwatch.core.errors import Invalid
from recallwatch.core.names import check_model_name
from recallwatch.outbound import retry_after, tls_context
from recallwatch.schema.ingest import DROPPED_HEADER, ErrorDocument, IngestReply

DEFAULT_URL = "http://127.0.0.1:8000"
JSON, ARROW = "application/json", "application/vnd.apache.arrow.stream"
WAIT_ALLOWANCE = 35  # the server holds a request that waits for up to 30 s, by default
LONGEST_PAUSE = 5  # seconds; caps the backoff, so that a restarted server is noticed soon
LARGE_REPLY_BYTES = 1 << 20  # below this, the garbage collector adds only milliseconds to parsing

Kind = Literal["events", "labels"]
T = TypeVar("T")


class Transport:
    def __init__(self, url: str | None, token: str | None, timeout: float) -> None:
        self._url = _checked_url(url or os.environ.get("RECALLWATCH_URL") or DEFAULT_URL)
        self.address = str(self._url.copy_with(userinfo=b"", query=None)).rstrip("/")  # has no credentials
        token = (os.environ.get("RECALLWATCH_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise Rejected("the token has a character that cannot stand in a header; copy it again")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout = timeout
        self._pools: dict[int, httpx.Client] = {}  # by process: a forked child must not share its parent's sockets

    def request(
        self,
        method: str,
        path: str,
        params: Mapping[str, Any] | None = None,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        waits: bool = False,
    ) -> httpx.Response:
        try:
            response = self._pool().request(
                method,
                path,
                params={name: value for name, value in (params or {}).items() if value is not None},
                content=body,
                headers={"Content-Type": JSON, **(headers or {})} if body else None,
                timeout=httpx.Timeout(self._timeout, read=self._timeout + WAIT_ALLOWANCE * waits),
            )
        except httpx.RequestError as error:
            raise Unavailable(
                f"no answer from {self.address} ({str(error) or type(error).__name__}). Is the server running there? "
                "RECALLWATCH_URL names another"
            ) from None
        if not response.is_success:
            raise self._refusal(response)
        return response

    def parsed(self, kind: type[R], response: httpx.Response) -> R:
        try:
            with _collector_paused() if len(response.content) >= LARGE_REPLY_BYTES else nullcontext():
                # pydantic's own parser first builds a tree of the whole text, which takes hundreds of megabytes more.
                return parse_reply(kind, msgspec.json.decode(response.content))
        except (msgspec.DecodeError, ValueError):
            raise RecallwatchError(
                f"the reply from {self.address} is not recallwatch's; check the URL", response.status_code
            ) from None

    def ingest(
        self, model: str, kind: Kind, body: bytes, media_type: str, key: str, dropped: int = 0, **params: Any
    ) -> IngestReply:
        """Post a batch of rows. `dropped` reports how many rows were lost before it."""
        headers = {"Content-Type": media_type, "Idempotency-Key": key}
        if dropped:
            headers[DROPPED_HEADER] = str(dropped)
        response = self.request("POST", model_path(model, kind), params, body, headers, bool(params.get("wait")))
        return self.parsed(IngestReply, response)

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _pool(self) -> httpx.Client:
        pid = os.getpid()
        if pool := self._pools.get(pid):
            return pool
        # Loading the certificates takes far longer than a request, and plain HTTP needs none.
        trust = tls_context() if self._url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return self._pools.setdefault(pid, httpx.Client(base_url=self._url, headers=self._headers, verify=trust))

    def _refusal(self, response: httpx.Response) -> RecallwatchError:
        status = response.status_code
        try:
            problem = self.parsed(ErrorDocument, response)
        except RecallwatchError:
            detail = f"{self.address} answered {status} {response.reason_phrase}; is that recallwatch's URL?"
            problem = ErrorDocument(title="", status=status, detail=detail)
        if status in (408, 429) or status >= 500:
            unavailable = Unavailable(problem.detail, status)
            unavailable.retry_after = retry_after(response.headers.get("Retry-After", ""), time.time())
            return unavailable
        kind = {401: Unauthorized, 403: Unauthorized, 404: NotFound}.get(status, Rejected)
        named = problem.field and problem.field not in problem.detail
        detail = f"{problem.field}: {problem.detail}" if named else problem.detail
        return kind(detail, status, problem.field, problem.errors or ())


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the cyclic garbage collector, and leave it as it was found.

    A large reply becomes a million objects, none in a cycle. Scanning them again and again as they are made takes
    several times as long as making them.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def retried(attempt: Callable[[], T], seconds: float, failed: Callable[[Unavailable], None] = lambda _: None) -> T:
    """Call `attempt`, retrying on Unavailable for about `seconds`. It must be safe to repeat."""
    deadline, pause = time.monotonic() + seconds, 0.1
    while True:
        try:
            return attempt()
        except Unavailable as error:
            # Jitter prevents many producers from retrying at once.
            delay = (error.retry_after or 0) + pause * random.uniform(0.5, 1)
            if time.monotonic() + delay > deadline:
                raise
            failed(error)
        time.sleep(delay)
        pause = min(pause * 2, LONGEST_PAUSE)


def idempotency_key(given: str | None) -> str:
    """Return the caller's key if a header can hold it, or a new one if there is none."""
    if given and not (given.isascii() and given.isprintable()):
        raise Rejected("key: use printable ASCII")
    return given or uuid.uuid4().hex


def model_path(model: str, *below: str) -> str:
    try:
        check_model_name(model)
    except Invalid as error:
        raise Rejected(error.detail) from None
    if not all(below):
        raise Rejected("a name or id cannot be empty")
    # Dots are escaped too, since ".." in a path would lead from a rule to its model.
    return "/v1/models/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in (model, *below))


def _checked_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    except httpx.InvalidURL:
        pass
    raise Rejected(f"the server's URL must look like {DEFAULT_URL}")
