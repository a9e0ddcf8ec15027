"""Limits on the memory that request bodies take, and on how far a gzipped one may inflate."""

import asyncio
import itertools
import re
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from recallwatch.core.errors import Busy, Malformed, TooLarge

SMALL_BYTES = 256 << 10  # a body up to this size is parsed on the event loop
PATIENCE_SECONDS = 8  # the Python client gives a request 10
TOO_MANY = "this server is busy with other large bodies; retry shortly, or send smaller batches"


class Allowance:
    """Admits bodies while their total size stays within the limit for one body. Models take turns."""

    def __init__(self, max_body_bytes: int) -> None:
        self._most = self._free = max_body_bytes
        self._first_in_line = asyncio.Lock()
        self._first_of_model: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def admitted(self, model: str, body: bytes) -> AsyncIterator[bytes]:
        """Wait until there is room for the body, and yield it decompressed."""
        small = self._if_small(body)
        if small is not None:
            yield small
            return
        first_of_model = self._first_of_model.setdefault(model, asyncio.Lock())
        try:
            # Only the first in line is inflated, since its size is unknown until then.
            async with asyncio.timeout(PATIENCE_SECONDS), first_of_model, self._first_in_line:
                if body.startswith(GZIP_MAGIC):
                    body = await asyncio.to_thread(inflated, body, self._most)
                size = min(len(body), self._most)
                while self._free < size:
                    self._freed.clear()
                    await self._freed.wait()
                self._free -= size
        except TimeoutError:
            raise Busy(TOO_MANY) from None
        try:
            yield body
        finally:
            self._free += size
            self._freed.set()

    def _if_small(self, body: bytes) -> bytes | None:
        if len(body) <= SMALL_BYTES:
            with suppress(TooLarge):
                return inflated(body, min(SMALL_BYTES, self._most))
        return None


GZIP_MAGIC = b"\x1f\x8b"
_FREE_MEMBERS = 1000  # gzip members allowed beyond one a row, since empty ones cost time but no memory
_SHORTEST_ROW = len('{"score":0}')
_PADDING = re.compile(b"\0*")


def too_large(limit: int) -> TooLarge:
    return TooLarge(f"the body is over {limit} bytes; send smaller batches, or raise RECALLWATCH_MAX_BODY_BYTES")


def inflated(body: bytes, limit: int) -> bytes:
    """Decompress a gzip body, and return any other unchanged. The gzip module cannot limit the number of members."""
    if not body.startswith(GZIP_MAGIC):
        return body
    content = bytearray()
    at = 0
    for members in itertools.count(1):
        try:
            at = _inflate_member(body, at, content, limit)
        except zlib.error as error:
            raise Malformed(f"the body begins as gzip but cannot be decompressed: {error}") from None
        if padding := _PADDING.match(body, at):
            at = padding.end()
        if at == len(body):
            break
        if members > _FREE_MEMBERS + len(content) // _SHORTEST_ROW:
            raise Malformed(f"the body has over {_FREE_MEMBERS} gzip members without a row; compress it in one piece")
    return bytes(content)


def _inflate_member(body: bytes, at: int, content: bytearray, limit: int) -> int:
    """Decompress the gzip member that begins at `at` into `content`, and return where it ends."""
    inflater = zlib.decompressobj(wbits=31)
    step = 256  # it starts small, since zlib copies what it is given beyond the member's end
    while not inflater.eof:
        if not (piece := body[at : at + step]):
            raise zlib.error("it is cut short")
        content += inflater.decompress(piece, limit + 1 - len(content))
        if len(content) > limit:
            raise too_large(limit)
        at, step = at + len(piece), 2 * step
    return at - len(inflater.unused_data)
