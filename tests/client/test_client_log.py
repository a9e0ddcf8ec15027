"""log(): what it sends, and how it behaves when the server does not."""

import json
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from recallwatch import Client
from recallwatch.client import LogStats, buffer, producer, transport
from testbed.forked import Forked
from testbed.servers import eventually, free_port


@pytest.fixture
def peer():
    """A server that records requests. It gives the statuses in `script` first; None hangs up."""
    state = SimpleNamespace(requests=[], script=[], open=threading.Event())
    state.open.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            state.requests.append((self.headers["Idempotency-Key"], body, self.headers["Authorization"]))
            state.open.wait(30)
            if (status := state.script.pop(0) if state.script else 202) is None:
                return
            self.send_response(status)
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(json.dumps({"accepted": len(json.loads(body)), "rejected": 0, "errors": []}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        state.open.set()
        server.shutdown()


def rows_of(peer):
    return [row for _, body, _ in peer.requests for row in json.loads(body)]


def test_retries_resend_the_same_bytes_and_key_after_the_time_asked_for(peer, monkeypatch):
    pauses = []
    monkeypatch.setattr(
        transport, "time", SimpleNamespace(monotonic=time.monotonic, time=time.time, sleep=pauses.append)
    )
    monkeypatch.setenv("RECALLWATCH_TOKEN", "secret")
    peer.script = [None, 429, 503]
    with Client(peer.url, model="m") as client:
        client.log(0.9, 1)
        assert client.flush()
    assert len(peer.requests) == 4 and len(set(peer.requests)) == 1 and peer.requests[0][2] == "Bearer secret"
    assert pauses[0] < 7 <= min(pauses[1:])
    assert client.stats == LogStats(sent=1, pending=0, rejected=0, dropped=0)


def test_an_event_is_what_it_was_at_the_call(peer, monkeypatch):
    monkeypatch.setattr(producer, "time", lambda: 1.7e9)
    segments = {"os": "ios"}
    with Client(peer.url, model="m") as client:
        client.log(np.float32(0.7), np.True_, id=np.int64(5), segments=segments)
        segments["os"] = "changed"
        client.log(scores=pd.Series(np.float32([0.7, 0.3]), ["a", "b"]), label=pd.NA, timestamp=pd.Timestamp(0))
        client.log_label(5, None)
    assert rows_of(peer) == [
        {"timestamp": 1.7e9, "score": 0.7, "label": True, "id": 5, "segments": {"os": "ios"}},
        {"timestamp": "1970-01-01T00:00:00", "scores": {"a": 0.7, "b": 0.3}, "label": None},
        {"timestamp": 1.7e9, "id": 5, "label": None},
    ]


def test_a_full_buffer_drops_counts_and_warns(peer, caplog):
    peer.open.clear()
    with Client(peer.url, model="m", buffer_size=10) as client:
        client.log(0.5)
        eventually(lambda: peer.requests)
        for _ in range(25):
            client.log(0.5)
        assert not client.flush(timeout=0.01)
        assert client.stats == LogStats(sent=0, pending=11, rejected=0, dropped=15)
        peer.open.set()
    assert client.stats.sent == 11 and "15 logged rows of model 'm' were dropped: the buffer is full" in caplog.text


def test_a_refusal_is_not_retried_and_a_large_batch_is_split(peer, caplog, monkeypatch):
    monkeypatch.setattr(buffer, "FLUSH_SECONDS", 30)
    peer.script = [413, 401]
    with Client(peer.url, model="m") as client:
        for _ in range(4):
            client.log(0.5)
    assert [len(json.loads(body)) for _, body, _ in peer.requests] == [4, 2, 2]
    assert client.stats == LogStats(sent=2, pending=0, rejected=0, dropped=2) and "401" in caplog.text


def test_closing_gives_up_on_a_server_that_is_away(caplog):
    with Client(f"http://127.0.0.1:{free_port()}", model="m", exit_timeout=0.05) as client:
        client.log(0.5)
    eventually(lambda: client.stats == LogStats(sent=0, pending=0, rejected=0, dropped=1))
    client.close()
    assert "1 logged rows of model 'm' were dropped" in caplog.text


def test_an_idle_thread_ends_and_the_next_event_starts_another(peer, monkeypatch):
    monkeypatch.setattr(buffer, "IDLE_SECONDS", 0)
    monkeypatch.setattr(buffer, "FLUSH_SECONDS", 0.001)
    client = Client(peer.url, model="m")
    for count in (1, 2):
        client.log(0.5)
        eventually(lambda count=count: client.stats.sent == count and not client._buffer.events._running)


def test_bad_values_cost_only_their_own_events(sdk, caplog):
    sdk.log(0.9, id="a", timestamp=datetime.now(UTC))
    sdk.log(object(), 1)
    sdk.log(0.9, 1, segments=3)
    sdk.log(0.9, "\ud800")
    sdk.log(float("nan"), 1)
    sdk.log(0.9, "maybe")
    sdk.log_label("a", 1)
    sdk.close()
    assert sdk.stats == LogStats(sent=2, pending=0, rejected=2, dropped=3)
    assert "type object cannot be sent" in caplog.text and "rejected" in caplog.text
    eventually(lambda: sdk.metrics().counts.tp == 1)


def test_threads_share_a_client(peer):
    with Client(peer.url, model="m") as client:
        threads = [
            threading.Thread(target=lambda at=at: [client.log(0.5, id=at * 3000 + n) for n in range(3000)])
            for at in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert client.flush()
    assert sorted(row["id"] for row in rows_of(peer)) == list(range(12000))


FORKS = """
import multiprocessing, os, sys
from recallwatch import Client

client = Client(sys.argv[1], model="m")
client.log(0.5, id="connected")
client.flush()
client.log(0.5, id="before")
if os.fork() == 0:
    client.log(0.5, id="forked")
    sys.exit()
os.wait()
child = multiprocessing.get_context("fork").Process(target=client.log, args=(0.5,), kwargs={"id": "process"})
child.start()
child.join()
client.log(0.5, id="last")
"""


def test_forked_children_and_the_exit_send_each_event_once(peer):
    subprocess.run([sys.executable, "-c", FORKS, peer.url], check=True, timeout=60)
    assert sorted(row["id"] for row in rows_of(peer)) == ["before", "connected", "forked", "last", "process"]


POOL = """
import multiprocessing, sys
from recallwatch import Client

def task(number):
    Client(sys.argv[1], model="m").log(0.5, id=number) if number < 4 else client.log(0.5, id=number)

client = Client(sys.argv[1], model="m")
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
        pool.map(task, range(2000))
"""


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_workers_of_a_pool_send_their_events_before_it_terminates_them(peer, tmp_path, start):
    (tmp_path / "pool.py").write_text(POOL)
    subprocess.run([sys.executable, tmp_path / "pool.py", peer.url, start], check=True, timeout=60)
    assert sorted(row["id"] for row in rows_of(peer)) == list(range(2000))


TERMINATED = """
import signal, sys, threading, time
from recallwatch import Client, client as package

package.buffer.FLUSH_SECONDS = 60
if sys.argv[2] == "a handler that exits at once":
    signal.signal(signal.SIGTERM, lambda *_: __import__("os")._exit(3))
client = Client(sys.argv[1], model="m")

def serve():
    for number in range(1000):
        client.log(0.5, id=number)

if sys.argv[2] == "another thread":
    (thread := threading.Thread(target=serve)).start()
    thread.join()
else:
    serve()
signal.raise_signal(signal.SIGTERM)
time.sleep(30)
"""


@pytest.mark.parametrize(
    ("setting", "status"), [("no handler", -15), ("another thread", -15), ("a handler that exits at once", 3)]
)
def test_sigterm_flushes_and_then_does_what_it_did_before(peer, setting, status):
    assert subprocess.run([sys.executable, "-c", TERMINATED, peer.url, setting], timeout=60).returncode == status
    assert sorted(row["id"] for row in rows_of(peer)) == list(range(1000))


def test_lost_rows_and_warnings_are_logged_and_known_to_the_server(sdk, caplog):
    assert sdk.send([0.9] * 60 + [0.1] * 40, ["1"] * 60 + ["ture"] * 40).rejected == 40
    assert "40 rows" in caplog.text and "'ture' is not a binary label" in caplog.text
    sdk.log(object())
    sdk.log(0.9, id="7.0")
    sdk.log_label("7.0", "maybe")
    sdk.close()
    assert "joins only the same text" in caplog.text
    health = eventually(lambda: (health := sdk.label_health()).lost_labels.rejected and health)
    assert (health.lost_events.rejected, health.lost_events.dropped, health.lost_labels.rejected) == (40, 1, 1)
    assert "'maybe' is not a binary label" in health.lost_labels.last_cause


def test_labels_pass_events_that_wait_at_the_cap_of_ids(tmp_path):
    with (
        Forked(tmp_path, RECALLWATCH_MAX_IDS=1000) as server,
        Client(server.url, model="m", buffer_size=1000, exit_timeout=0) as client,
    ):
        client.configure(labels={"horizon": "7d"})
        client.send([0.9] * 1000, ids=range(1000), wait=True)
        for number in range(1000, 3100):
            client.log(0.9, id=number)
        for number in range(999):
            client.log_label(number, 1)
        eventually(lambda: client.metrics().counts.tp == client.stats.sent == 999)
        assert not client.flush(timeout=0.01)


@pytest.mark.parametrize("first", [1, 200])
def test_rows_with_an_unclear_task_wait_until_it_is_declared(sdk, caplog, first):
    for number in range(200):
        sdk.log(prediction=["spam", "ham"][number % 2], label="spam")
        if number + 1 == first:
            assert not sdk.flush()
    assert sdk.stats == LogStats(sent=0, pending=200, rejected=0, dropped=0) and "PUT the model" in caplog.text
    sdk.configure(positive_label="spam", negative_label="ham")
    assert sdk.flush() and sdk.stats.sent == 200
    eventually(lambda: sdk.metrics().recall == 0.5)


@pytest.mark.parametrize("classes", [["positive", "negative", "neutral"], [0, 1, 2]])
def test_a_small_first_flush_does_not_fix_the_task(sdk, classes):
    sdk.log(prediction=classes[0])
    assert not sdk.flush()
    for name in classes * 10:
        sdk.log(prediction=name)
    assert sdk.flush() and (sdk.stats.sent, sdk.info().task) == (31, "multiclass")


def test_closing_sends_rows_that_were_too_few_to_show_the_task(sdk):
    sdk.log(prediction=1, label=1)
    sdk.close()
    assert sdk.stats.sent == 1
