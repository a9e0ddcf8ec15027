"""What SIGTERM, Ctrl-C and a closed terminal do while a role runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stop_on_signals(stop: threading.Event) -> Iterator[None]:
    # From a thread, since a handler can interrupt the very code that holds the event's lock.
    with on_signals(lambda: threading.Thread(target=stop.set).start()):
        yield


@contextmanager
def on_signals(action: Callable[[], object]) -> Iterator[None]:
    """Call `action` on any signal that asks the process to stop, for the length of the block."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup's choice stands
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, lambda *_: action()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
