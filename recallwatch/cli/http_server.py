"""The HTTP server of the API."""

import asyncio
from contextlib import suppress
from types import FrameType

import uvicorn

_TICK_SECONDS = 1  # the resolution of the Date header, which each tick renews


class HttpServer(uvicorn.Server):
    """A uvicorn server that a signal wakes. The original polls for one ten times a second, even when it is idle."""

    _sleeper: tuple[asyncio.AbstractEventLoop, asyncio.Event] | None = None

    async def main_loop(self) -> None:
        self._sleeper = asyncio.get_running_loop(), (signalled := asyncio.Event())
        try:
            while not await self.on_tick(0):
                with suppress(TimeoutError):
                    async with asyncio.timeout(_TICK_SECONDS):
                        await signalled.wait()
        finally:
            self._sleeper = None

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if self._sleeper:
            loop, signalled = self._sleeper
            loop.call_soon_threadsafe(signalled.set)
