"""One POST to a receiver. Failures get our own messages, since a library's or a server's may contain the URL."""

import socket
import ssl
import time
from functools import cache

import httpx

from recallwatch.config.receivers import Receiver
from recallwatch.outbound import retry_after, tls_context

CONNECT_SECONDS = 5
REPLY_SECONDS = 30
_UNKNOWN_AUTHORITY = (2, 18, 19, 20, 21)  # OpenSSL's codes for a chain that ends at no trusted certificate

_trust = cache(tls_context)  # loading the certificates takes far longer than a request


class Undelivered(Exception):
    """A delivery failed. `reason` is safe to show, and `retry_after` is the seconds the receiver asked to wait."""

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
    raise Undelivered(reason, retry_after(reply.headers.get("retry-after", ""), time.time()) or 0)


def _explain(error: httpx.HTTPError) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return f"no connection within {CONNECT_SECONDS} s"
    if isinstance(error, httpx.TimeoutException):
        return f"no reply within {REPLY_SECONDS} s"
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError):
            problem = cause.verify_message.partition(",")[0]  # what follows a comma is the host's name
            advice = "; SSL_CERT_FILE must hold its authority" if cause.verify_code in _UNKNOWN_AUTHORITY else ""
            return f"its TLS certificate is not trusted ({problem}){advice}"
        if isinstance(cause, socket.gaierror):
            return "its host name was not found"
        if isinstance(cause, ConnectionRefusedError):
            return "the connection was refused"
        cause = cause.__cause__ or cause.__context__
    return f"the connection failed ({type(error).__name__})"
