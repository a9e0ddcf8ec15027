"""One POST to a receiver. A failure is told in our own words, since those of a library or a server may hold the URL."""

import socket
import ssl
import time
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

from recallwatch.config.receivers import Receiver

CONNECT_SECONDS = 5
REPLY_SECONDS = 30
LONGEST_PAUSE = 3600


class Undelivered(Exception):
    """`reason` is safe to show. `retry_after` is how long the receiver asked to be left alone, in seconds."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.reason = reason
        self.retry_after = retry_after


def post(receiver: Receiver, url: str | httpx.URL, body: bytes, headers: dict[str, str]) -> None:
    sent = httpx.Headers({"user-agent": "recallwatch", "content-type": "application/json"})
    sent.update(receiver.headers)
    sent.update(headers)
    timeout = httpx.Timeout(REPLY_SECONDS, connect=CONNECT_SECONDS)
    try:
        # Streamed and left unread, so that an endless reply costs nothing.
        with httpx.stream("POST", url, content=body, headers=sent, timeout=timeout, verify=_trust()) as reply:
            if reply.is_success:
                return
    except httpx.HTTPError as error:
        raise Undelivered(_explain(error)) from None
    reason = f"HTTP {reply.status_code} {httpx.codes.get_reason_phrase(reply.status_code)}".strip()
    if 300 <= reply.status_code < 400:
        reason += "; redirects are not followed, so configure the final URL"
    raise Undelivered(reason, retry_after(reply.headers.get("retry-after", ""), time.time()))


def retry_after(header: str, now: float) -> float:
    """
    >>> retry_after("120", 0), retry_after("Thu, 01 Jan 1970 00:01:00 GMT", 15), retry_after("soon", 0)
    (120.0, 45.0, 0.0)
    """
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - now
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), LONGEST_PAUSE)


@cache
def _trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # loading the certificates takes far longer than a request


def _explain(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return f"no connection within {CONNECT_SECONDS} s"
    if isinstance(error, httpx.TimeoutException):
        return f"no reply within {REPLY_SECONDS} s"
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "its TLS certificate is not trusted; for a private authority, set SSL_CERT_FILE"
        if isinstance(cause, socket.gaierror):
            return "its host name was not found"
        if isinstance(cause, ConnectionRefusedError):
            return "the connection was refused"
        cause = cause.__cause__ or cause.__context__
    return f"the connection failed ({type(error).__name__})"
