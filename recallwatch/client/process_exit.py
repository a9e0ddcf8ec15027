"""Flush the clients' buffers when a process exits or gets SIGTERM, and empty them in a forked child."""

import atexit
import logging
import multiprocessing
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Protocol

logger = logging.getLogger("recallwatch.client")


class Flushable(Protocol):
    exit_timeout: float

    def flush(self, timeout: float) -> bool: ...

    def finish(self, timeout: float) -> None: ...

    def reset(self) -> None: ...


_buffers: weakref.WeakKeyDictionary[Flushable, None] = weakref.WeakKeyDictionary()  # in order of creation
_prepared_in: set[int] = set()  # process ids
terminating = False  # whether SIGTERM has come, and the program's own handler is winding it down


def watch(buffer: Flushable) -> None:
    _buffers[buffer] = None
    _handle_sigterm()  # the first row may be logged from a thread that cannot install a handler


def prepare() -> None:
    """Make sure that this process flushes when it ends. Called whenever a buffer starts its thread."""
    _handle_sigterm()
    if os.getpid() in _prepared_in:
        return
    _prepared_in.add(os.getpid())
    exposed = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    # A process that multiprocessing started skips atexit, but waits for threads that are not daemons.
    if multiprocessing.parent_process() or exposed:
        with suppress(RuntimeError):  # the process is ending already
            threading.Thread(target=_finish_after_main, args=(exposed,), name="recallwatch-exit", daemon=False).start()


class _FlushOnSigterm:
    """A signal handler that flushes the buffers, and then does what the signal did before."""

    def __init__(self, previous: Callable[[int, FrameType | None], object] | None) -> None:
        self._previous = previous  # None if the signal simply ended the process

    def __call__(self, number: int, frame: FrameType | None) -> None:
        global terminating
        if self._previous:
            terminating, start = True, time.monotonic()
            for buffer in list(_buffers):
                buffer.flush(_time_left(buffer, start))
            self._previous(number, frame)
        elif signal.getsignal(number) is self:  # a later handler that calls this one decides when the process ends
            signal.signal(number, signal.SIG_DFL)
            try:
                _finish_all()
            finally:
                signal.raise_signal(number)


def _handle_sigterm() -> None:
    """Put the flush in front of SIGTERM's handler. Python lets only the main thread do that."""
    handler = signal.getsignal(signal.SIGTERM)
    if isinstance(handler, _FlushOnSigterm) or handler in (signal.SIG_IGN, None):  # None is a handler outside Python
        return
    with suppress(ValueError):  # raised in any other thread
        signal.signal(signal.SIGTERM, _FlushOnSigterm(handler if callable(handler) else None))


def _finish_after_main(exposed: bool) -> None:
    if exposed:
        logger.warning("Logged rows would be lost to SIGTERM. Make the client in the main thread, or call flush()")
    threading.main_thread().join()
    if multiprocessing.parent_process():
        _finish_all()


def _time_left(buffer: Flushable, start: float) -> float:
    return max(buffer.exit_timeout - (time.monotonic() - start), 0)


def _finish_all() -> None:
    start = time.monotonic()
    for buffer in list(_buffers):
        buffer.finish(_time_left(buffer, start))


def _reset_all() -> None:
    for buffer in list(_buffers):
        buffer.reset()


atexit.register(_finish_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
