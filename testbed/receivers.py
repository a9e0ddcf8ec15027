"""A webhook receiver on loopback that records what it is sent, and helpers for making notifications."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from recallwatch.schema.notifications import Notification
from recallwatch.store.alerts.outbox import OUTBOX
from recallwatch.store.notices import NOTIFICATION
from recallwatch.store.partition import WAKE_CHANNEL


@dataclass
class Call:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Hook:
    """`answer` maps a call to a status, or to a status and headers. It may block."""

    def __init__(self, answer=lambda call: 200, port=0):
        self.answer, self.calls = answer, []
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                call = Call(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
                hook.calls.append(call)
                answer = hook.answer(call)
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                self.send_response(status)
                for name, value in {**headers, "content-length": "0"}.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self._server.handle_error = lambda *_: None  # senders get killed in mid-call
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/s3cret-path"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def ids(self):
        return [call.headers["webhook-id"] for call in self.calls]


def notification(id, **fields):
    now = datetime.now(UTC)
    defaults = {"model": "fraud", "rule": "low", "state": "firing", "metric": "recall", "value": 0.5}
    return Notification(id=id, **defaults | {"summary": "Recall is low.", "started_at": now, "at": now} | fields)


def publish(connection, *notifications):
    for one in notifications:
        connection.call("XADD", OUTBOX, "*", "notification", one.model_dump_json())
        connection.call("PUBLISH", WAKE_CHANNEL, NOTIFICATION)


@contextmanager
def running(*jobs):
    """Runs each `job(stop)` in a thread."""
    stop = threading.Event()
    threads = [threading.Thread(target=job, args=(stop,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
