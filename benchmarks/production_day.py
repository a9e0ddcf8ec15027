"""A production day: CPU, disk, memory and polls. It reads /proc, so it needs Linux."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa

from benchmarks import rig
from recallwatch.store import state
from testbed import production_day
from testbed.production_day import Columns, ProductionDay
from testbed.servers import Process, Recallwatch, Redis, eventually

Figures = dict[str, float]

ROLES = ("api", "worker")
POLLS = {
    "whole model": "metrics?window=90d",
    "one segment value": "metrics?window=90d&segment=country:country0",
    "breakdown of 50 values": "breakdown?window=90d&by=country",
}
POLL_SECONDS = 40  # of live traffic that are kept for the polls


class Stack(rig.Service):
    """An API, a worker and a Redis, each measured by itself."""

    def __init__(self, api: Recallwatch, worker: Recallwatch, redis: Redis) -> None:
        super().__init__(api.url, redis, api)
        self.parts: dict[str, Process] = {"API": api, "worker": worker, "Redis": redis}
        self._meta_key = b""

    def cpu(self) -> Figures:
        """Seconds so far, with those of the children that rewrite Redis's log."""
        stats = {name: Path(f"/proc/{part.pid}/stat").read_text().split()[13:17] for name, part in self.parts.items()}
        return {name: sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") for name, ticks in stats.items()}

    def poll(self, path: str) -> tuple[float, float]:
        """Its seconds, and those of the API's CPU, from a finer clock than `cpu` has."""
        clock = ~self.process.pid << 3 | 2  # Linux's number for that process's CPU clock
        before = time.clock_gettime(clock)
        return rig.timed(lambda: self.call("GET", f"m/{path}")), time.clock_gettime(clock) - before

    def cpu_of(self, path: str, method: str = "GET", body: bytes | None = None) -> float:
        """The seconds of CPU that all three parts spend during one request."""
        clocks = [~part.pid << 3 | 2 for part in self.parts.values()]
        before = sum(map(time.clock_gettime, clocks))
        self.call(method, path, body)
        return sum(map(time.clock_gettime, clocks)) - before

    def restart_api(self) -> None:
        """Start with empty caches. A small model is read, so that code and tables are loaded as in a server in use."""
        self.process.restart()
        self._local.fresh_until = 0
        self.call("POST", "warm/events?wait=true", b'[{"score": 0.9, "label": 1}, {"score": 0.1}]')
        self.call("GET", "warm/series")

    def peak_megabytes(self, name: str) -> float:
        status = Path(f"/proc/{self.parts[name].pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def megabytes(self) -> Figures:
        sizes = {"ids": 0.0, "counts": 0.0}
        for key in self.redis.ask("KEYS", "rw:{*.*}:*"):
            kind = "ids" if key.split(b":")[2] in (b"ids", b"pages") else "counts"
            sizes[kind] += (self.redis.ask("MEMORY", "USAGE", key, "SAMPLES", 0) or 0) / 1e6
        return sizes

    def catch_up(self) -> None:
        """Asks Redis, since a request that waits would cost the API CPU, and would hurry the worker."""
        while len(set(self._meta("appended", "done"))) > 1:
            time.sleep(0.2)

    def come_to_rest(self) -> None:
        """Work that is put off is still work: wait until the journal is merged and the log rewritten."""
        self.catch_up()
        while (journal := state.decode(*self._meta("state")).journal).merge or journal.marks >= 100_000:
            time.sleep(0.2)
        eventually(lambda: self.redis.info()["aof_rewrite_in_progress"] == "0", 600)

    def _meta(self, *fields: str) -> list[bytes]:
        self._meta_key = self._meta_key or self.redis.ask("KEYS", "rw:{*.0}:meta")[0]  # that of the first model
        return self.redis.ask("HMGET", self._meta_key, *fields)


@contextmanager
def started() -> Iterator[Stack]:
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        redis = stack.enter_context(Redis(Path(directory, "redis")))
        variables = {"RECALLWATCH_REDIS_URL": redis.url}
        parts = [stack.enter_context(Recallwatch(Path(directory, role), role, **variables)) for role in ROLES]
        yield Stack(*parts, redis)


def as_arrow(columns: Columns) -> bytes:
    if segments := columns.get("segments"):
        columns = columns | {"segments": pa.StructArray.from_arrays(list(segments.values()), list(segments))}
    return rig.as_arrow(columns)


def cpu_a_row(stack: Stack, before: Figures, rows: int, what: str) -> Figures:
    spent = {name: (seconds - before[name]) / rows * 1e6 for name, seconds in stack.cpu().items()}
    return {f"{what}, µs of CPU": sum(spent.values())} | {f"{what}: {name}": each for name, each in spent.items()}


def load_history(stack: Stack, day: ProductionDay) -> Figures:
    stack.call("PUT", "m", msgspec.json.encode(production_day.SETTINGS))
    before = stack.cpu()
    for route, columns in day.history():
        stack.call("POST", f"m/{route}", as_arrow(columns))
    stack.come_to_rest()
    figures = cpu_a_row(stack, before, day.past.time.size + day.labelled, "a row of history")
    counts = stack.call("GET", "m/metrics?window=90d")["counts"]
    known, flagged, positive = day.past.labelled_at < day.now, day.past.score >= 0.5, day.past.label == 1
    assert (counts["tp"], counts["tn"]) == ((known & flagged & positive).sum(), (known & ~flagged & ~positive).sum())
    return figures


def go_live(stack: Stack, day: ProductionDay, seconds: float) -> Figures:
    planned = [(due, route, production_day.as_rows(body)) for due, (route, body) in day.live(seconds + POLL_SECONDS)]
    requests = [(due, route, msgspec.json.encode(rows)) for due, route, rows in planned]
    measured = sum(due <= seconds for due, _, _ in requests)
    stack.redis.ask("CONFIG", "SET", "auto-aof-rewrite-percentage", 0)
    before, logged, start = stack.cpu(), int(stack.redis.info()["aof_current_size"]), time.monotonic()
    for due, route, body in requests[:measured]:
        time.sleep(max(start + due - time.monotonic(), 0))
        stack.call("POST", f"m/{route}", body)
    stack.catch_up()
    figures = cpu_a_row(stack, before, sum(len(rows) for _, _, rows in planned[:measured]), "a live row")
    sent = sum(len(body) for _, _, body in requests[:measured])
    figures["append-only file, in times the JSON sent"] = (int(stack.redis.info()["aof_current_size"]) - logged) / sent
    figures |= {f"Redis memory for {kind}, MB": size for kind, size in stack.megabytes().items()}
    rest = iter(requests[measured:])
    for name, path in POLLS.items():
        figures |= repeated_polls(stack, name, path, rest)
    return figures | {f"peak memory of the {name}, MB": stack.peak_megabytes(name) for name in ("API", "worker")}


def repeated_polls(stack: Stack, name: str, path: str, requests: Iterator[tuple[float, str, bytes]]) -> Figures:
    """The median of 9, or of as few as 3 if they are slow. A second's traffic is counted before each."""
    stack.poll(path)
    polls: list[tuple[float, float]] = []
    while len(polls) < 3 or (len(polls) < 9 and sum(cpu for _, cpu in polls) < 3):
        for _, route, body in (next(requests) for _ in range(4)):
            stack.call("POST", f"m/{route}", body)
        stack.catch_up()
        polls.append(stack.poll(path))
    seconds, cpu = map(statistics.median, zip(*polls, strict=True))
    return {f"a repeated poll, {name}, ms": 1000 * seconds, f"a repeated poll, {name}, ms of CPU": 1000 * cpu}


def with_history(ids: int, seconds: float) -> Figures:
    day = ProductionDay(ids, time.time())
    with started() as stack:
        return load_history(stack, day) | go_live(stack, day, seconds)


def busy_day(events: int) -> Figures:
    with started() as stack:
        for columns in production_day.busy_day(events, time.time()):
            stack.call("POST", "m/events", as_arrow(columns))
        stack.come_to_rest()
        seconds, cpu = stack.poll("metrics?window=24h&segment=country:country0")
        figures = {
            "a first poll of the commonest country, ms": 1000 * seconds,
            "the same, ms of CPU": 1000 * cpu,
            "Redis memory for counts, MB": stack.megabytes()["counts"],
        }
        assert stack.rows("m") == events
        return figures | {f"peak memory of the {name}, MB": stack.peak_megabytes(name) for name in ("API", "worker")}


def show(title: str, figures: Figures) -> None:
    rig.heading(title, "")
    for name, figure in figures.items():
        rig.show(name, f"{figure:,.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=3_000_000, help="in the 60 days of history; 0 skips that part")
    parser.add_argument("--events", type=int, default=10_000_000, help="in the one busy day; 0 skips that part")
    parser.add_argument("--seconds", type=float, default=1260, help="of live traffic; enough for a journal merge")
    options = parser.parse_args()
    if options.ids:
        show(f"{options.ids:,} ids", with_history(options.ids, options.seconds))
    if options.events:
        show(f"one day of {options.events:,} events", busy_day(options.events))


if __name__ == "__main__":
    main()
