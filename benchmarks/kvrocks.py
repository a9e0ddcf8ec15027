"""Waiting ids on Kvrocks: memory, disk, and the rates of holding and joining. It reads /proc, so it needs Linux."""

import argparse
import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks import rig
from recallwatch.core.arrays import Floats, Ints
from recallwatch.core.times import DAY
from recallwatch.store.join.pages import hash_id
from testbed.kvrocks import Kvrocks
from testbed.servers import Process, Recallwatch

BATCH = 20_000
HISTORY_SECONDS = 3 * DAY  # for 30M ids, at 10M a day


class _Patient(rig.Service):
    RETRIED = (429, 503)  # every row has an id, so a repeat does no harm


def scores(ids: Ints) -> Floats:
    return (ids * 7919 % 9973) / 9973


def in_page_order(first: int, last: int) -> Ints:
    """Neighbours then share pages, which makes loading several times cheaper than for real traffic."""
    ids = np.arange(first, last)
    hashes = np.fromiter(map(hash_id, map(str, range(first, last))), np.uint64, ids.size)
    return ids[np.argsort((hashes % np.uint64(max(first // 8, 1))).astype(np.uint32))]


def predictions(ids: Ints, times: Floats) -> Iterator[bytes]:
    for start in range(0, ids.size, BATCH):
        batch = slice(start, min(start + BATCH, ids.size))
        yield rig.as_arrow({"id": ids[batch], "score": scores(ids[batch]), "timestamp": times[batch]})


def labels(ids: Ints) -> Iterator[bytes]:
    for batch in np.split(ids, range(BATCH, ids.size, BATCH)):
        yield rig.as_arrow({"id": batch, "label": batch % 2})


def cpu_seconds(process: Process) -> float:
    return sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process: Process) -> float:
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure(service: rig.Service, worker: Process, size: int, measured: int) -> None:
    parts, now = [service.process, worker, service.redis], time.time()

    def send(what: str, route: str, bodies: Iterable[bytes], rows: int) -> None:
        before = [cpu_seconds(part) for part in parts]
        seconds = service.send("m", bodies, route, connections=1)
        spent = [(cpu_seconds(part) - start) / rows * 1e6 for part, start in zip(parts, before, strict=True)]
        rig.show(
            f"{service.call('GET', 'm/labels')['ids']['held']:,}",
            what,
            f"{rows / seconds:,.0f}",
            f"{1e6 / sum(spent):,.0f}",
            " / ".join(f"{each:.1f}" for each in spent),
            f"{peak_megabytes(service.redis):,.0f}",
            f"{int(service.redis.info()['used_db_size']) / 1e6:,.0f}",
        )

    cpu = "µs a row: API / worker / Kvrocks"
    rig.heading("ids held", "sent", "rows a second", "rows a second of CPU", cpu, "Kvrocks's peak MB", "data, MB")
    times, loaded = np.linspace(now - HISTORY_SECONDS, now, size), size - measured
    for first, last in pairwise([0, *(1 << power for power in range(18, 40) if 1 << power < loaded), loaded]):
        send("the load, in page order", "events", predictions(in_page_order(first, last), times[first:]), last - first)
    send("predictions", "events", predictions(np.arange(loaded, size), times[loaded:]), measured)
    chosen = np.random.default_rng(0).choice(size, measured, replace=False)
    send("labels", "labels", labels(chosen), measured)

    tn, fp, fn, tp = np.bincount(2 * (chosen % 2) + (scores(chosen) >= 0.5), minlength=4).tolist()
    counts = service.call("GET", "m/metrics?window=all")["counts"]
    assert counts == {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "unlabelled": size - measured}, counts
    print(f"\nEvery count is exact. The worker's peak was {peak_megabytes(worker):,.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=30_000_000)
    parser.add_argument("--measured", type=int, default=1_000_000, help="predictions, then labels, in random order")
    options = parser.parse_args()
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        store = stack.enter_context(Kvrocks(Path(directory, "kvrocks")))
        api, worker = (
            stack.enter_context(Recallwatch(Path(directory, role), role, RECALLWATCH_REDIS_URL=store.url))
            for role in ("api", "worker")
        )
        service = _Patient(api.url, store, api)
        service.call("PUT", "m", b'{"labels": {"horizon": "90d"}}')
        measure(service, worker, options.ids, options.measured)


if __name__ == "__main__":
    main()
