"""Stops a read that nobody waits for any more, so that it gives up its place to others."""

import threading
from contextvars import ContextVar

# Set by whoever runs the read. The thread that does the work gets a copy of the context.
ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


class Abandoned(Exception):
    """The client has closed its connection."""


def stop_if_abandoned() -> None:
    """Call this between the steps of any long read."""
    if (event := ABANDONED.get()) is not None and event.is_set():
        raise Abandoned
