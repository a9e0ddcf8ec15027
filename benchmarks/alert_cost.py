"""What evaluating the default rules of many quiet models costs, and how soon a drop in one of them is recorded."""

import argparse
import statistics
import tempfile
import threading
import time
from pathlib import Path

import httpx

from recallwatch.core.times import DAY
from recallwatch.store.redis.connection import connect
from recallwatch.store.store import Store
from recallwatch.workers.aggregator import Aggregator
from recallwatch.workers.listener import Listener
from recallwatch.workers.rule_loop import RuleLoop
from testbed.servers import Recallwatch, Redis, eventually


def post(http: httpx.Client, model: int, hits: int, misses: int, ago: float = 0) -> None:
    count = hits + misses
    body = {"score": [0.9] * hits + [0.1] * misses, "label": [1] * count, "timestamp": [time.time() - ago] * count}
    http.post(f"/v1/models/m{model}/events?wait=true", json=body).raise_for_status()


def evaluator_seconds() -> float:
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("evaluate")]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in threads)


def measure(http: httpx.Client, store: Store, models: int, seconds: int) -> None:
    for model in range(models):
        post(http, model, 900, 100, ago=DAY)
    eventually(lambda: len(store.alerts.tokens()) == models, 300)
    time.sleep(12)  # until all count as quiet
    for name, a_second in (("idle", 0), ("one of them gets an event each second", 1)):
        began, used = time.monotonic(), evaluator_seconds()
        for second in range(seconds):
            if a_second:
                post(http, second % models, 1, 0)
            time.sleep(1)
        print(f"{models} models, {name}: {(evaluator_seconds() - used) / (time.monotonic() - began):.1%} of a core")
    delays = []
    for drop in range(10):
        time.sleep(0.2 * drop)
        post(http, models - 1 - drop, 100, 200)
        counted = time.monotonic()
        eventually(lambda drop=drop: store.outbox.unrouted_count() > drop)
        delays.append(time.monotonic() - counted)
    print(f"from counted to the outbox: median {statistics.median(delays):.1f} s, longest of 10 {max(delays):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=30)
    options = parser.parse_args()
    stop = threading.Event()
    with (
        tempfile.TemporaryDirectory() as directory,
        Redis(Path(directory) / "redis") as redis,
        Recallwatch(Path(directory) / "api", "api", "--redis-url", redis.url) as api,
        httpx.Client(base_url=api.url, timeout=60) as http,
    ):
        store = Store(connect(redis.url))
        listener = Listener(store.connection)
        aggregator = Aggregator(store, "benchmark", 3, inbox=listener.inbox("appended", "awaited"))
        rules = RuleLoop(store, inbox=listener.inbox("committed"))
        jobs = {"fold": aggregator.run, "listen": listener.run, "evaluate": rules.run}
        threads = [threading.Thread(target=job, args=(stop,), name=name) for name, job in jobs.items()]
        for thread in threads:
            thread.start()
        try:
            measure(http, store, options.models, options.seconds)
        finally:
            stop.set()
            for thread in threads:
                thread.join()


if __name__ == "__main__":
    main()
