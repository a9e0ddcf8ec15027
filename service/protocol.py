"""uvicorn's HTTP protocol, but a short reply leaves in one packet."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _JoinedWrites:
    """Holds a reply's head until its body follows. Apart, they cost two system calls and wake the client twice."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""

    def write(self, data: bytes) -> None:
        # A 202 always has a body, which is sent without a pause.
        if not self._head and data.startswith(b"HTTP/1.1 202 "):
            self._head = data
        else:
            data, self._head = self._head + data, b""
            self._transport.write(data)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.transport = _JoinedWrites(transport)  # type: ignore[assignment]
