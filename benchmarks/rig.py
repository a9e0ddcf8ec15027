"""What the benchmarks share: servers with default settings, request bodies, and ways to send them."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import pyarrow as pa

from testbed.score_shapes import draw
from testbed.servers import HOST, Process, Recallwatch, Redis, command_environment, eventually, free_port, program

_WRK_SCRIPT = """
local requests, at = {}, 0
function init(paths)
  for _, path in ipairs(paths) do
    local file = io.open(path, "rb")
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, file:read("*a"))
    file:close()
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
"""


class Service:
    """A server under test. Requests use http.client, which takes little of the processor that the server needs."""

    RETRIED: tuple[int, ...] = (429,)

    def __init__(self, url: str, redis: Redis, process: Process) -> None:
        self.url, self.redis, self.process = url, redis, process
        self._local = threading.local()

    def call(self, method: str, path: str, body: bytes | None = None) -> Any:
        """`path` is under /v1/models/. Slows down when told to."""
        while True:
            if time.monotonic() > getattr(self._local, "fresh_until", 0):
                self._local.connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=300)
            self._local.connection.request(method, f"/v1/models/{path}", body)
            response = self._local.connection.getresponse()
            content = response.read()
            self._local.fresh_until = time.monotonic() + 2  # the server closes idle connections
            if response.status not in self.RETRIED:
                assert response.status < 300, content
                return json.loads(content) if content and "json" in response.getheader("content-type", "") else None
            time.sleep(0.1)

    def settle(self, model: str) -> None:
        while self.call("POST", f"{model}/events?wait=true", b"[]").get("counted") is False:
            pass

    def rows(self, model: str) -> int:
        return self.call("GET", f"{model}/metrics?window=all")["rows"]

    def send(self, model: str, bodies: Iterable[bytes], route: str = "events", connections: int = 4) -> float:
        """The seconds until all are counted."""
        remaining, lock, start = iter(bodies), threading.Lock(), time.perf_counter()

        def sender(_: int) -> None:
            while True:
                with lock:
                    body = next(remaining, None)
                if body is None:
                    return
                self.call("POST", f"{model}/{route}", body)

        with ThreadPoolExecutor(connections) as pool:
            list(pool.map(sender, range(connections)))
        self.settle(model)
        return time.perf_counter() - start

    def hammer(self, model: str, bodies: Sequence[bytes], seconds: int, connections: int = 16) -> float:
        """Events a second under wrk, from its first request until the last event shows in the metrics."""
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, str(number)) for number in range(len(bodies))]
            for path, body in zip(paths, bodies, strict=True):
                path.write_bytes(body)
            (script := Path(directory, "post.lua")).write_text(_WRK_SCRIPT)
            options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script)]
            start = time.perf_counter()
            command = [program("wrk"), *options, f"{self.url}/v1/models/{model}/events", "--", *map(str, paths)]
            report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        assert "Socket errors" not in report, report
        self.settle(model)
        rows = self.rows(model)
        return rows / (time.perf_counter() - start)

    @contextmanager
    def steady(
        self, model: str, bodies: Sequence[bytes], per_second: float, connections: int = 8
    ) -> Iterator[list[int]]:
        """Keeps posting at that many requests a second. Gives a list that holds one item for each request sent."""
        stop, sent, start = threading.Event(), [], time.monotonic()

        def sender(number: int) -> None:
            while not stop.wait(max(start + number / per_second - time.monotonic(), 0)):
                self.call("POST", f"{model}/events", bodies[number % len(bodies)])
                sent.append(number)
                number += connections

        with ThreadPoolExecutor(connections) as pool:
            senders = [pool.submit(sender, number) for number in range(connections)]
            try:
                yield sent
            finally:
                stop.set()
        for finished in senders:
            finished.result()

    def redis_bytes(self) -> int:
        """All that Redis has allocated, less its clients' and its log's buffers."""
        time.sleep(1)
        info = self.redis.info()
        return int(info["used_memory"]) - int(info["mem_clients_normal"]) - int(info["mem_aof_buffer"])


@contextmanager
def recallwatch(**variables: str) -> Iterator[Service]:
    """`recallwatch serve`, on a Redis with fsync on every write."""
    with (
        tempfile.TemporaryDirectory() as directory,
        Redis(Path(directory, "redis")) as redis,
        Recallwatch(Path(directory, "serve"), RECALLWATCH_REDIS_URL=redis.url, **variables) as process,
    ):
        yield Service(process.url, redis, process)


class _PlainService(Service):
    def settle(self, model: str) -> None:
        """It counts before it replies."""


@contextmanager
def plain_build() -> Iterator[Service]:
    with ExitStack() as stack:
        directory, port = stack.enter_context(tempfile.TemporaryDirectory()), free_port()
        redis = stack.enter_context(Redis(Path(directory, "redis")))
        command = [sys.executable, "-m", "uvicorn", "plain_build:app", "--app-dir", Path(__file__).parent]
        environment = command_environment(PLAIN_REDIS_URL=redis.url)
        process = Process([*command, "--port", port, "--no-access-log"], Path(directory, "plain.log"), environment)
        stack.enter_context(process)
        with socket.socket() as probe:
            eventually(lambda: probe.connect_ex((HOST, port)) == 0)
        yield _PlainService(f"http://{HOST}:{port}", redis, process)


def as_rows(columns: dict[str, Any]) -> bytes:
    lists = [column if isinstance(column, list) else column.tolist() for column in columns.values()]
    return msgspec.json.encode([dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)])


def as_arrow(columns: dict[str, Any]) -> bytes:
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def batches(encode: Callable[[dict[str, Any]], bytes], size: int, count: int, shape: str = "balanced") -> list[bytes]:
    drawn = (draw(shape, size, seed) for seed in range(count))
    return [encode({"score": scores, "label": labels}) for scores, labels in drawn]


def processor_seconds(pids: Iterable[int]) -> float:
    """What these processes have used so far. Linux only."""
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(stat[11]) + int(stat[12]) for stat in fields) / os.sysconf("SC_CLK_TCK")


def timed(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def show(*cells: object) -> None:
    """One row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    show(*cells)
    show(*["---"] * len(cells))
