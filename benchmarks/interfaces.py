"""What each route, screen, client call and command costs, on a small model, a large one, and two with many classes.

Sending in bulk is timed by `ingest`, `client` and `sources`. It needs Linux and Chromium.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from playwright.sync_api import Browser

from benchmarks import rig
from benchmarks.production_day import Stack, as_arrow, load_history, started
from recallwatch import Client
from recallwatch.core.times import DAY
from testbed.production_day import SETTINGS, ProductionDay
from tests.support.browser import chromium

MODELS = {"small": "2,000 ids", "m": "production day", "k100": "100 classes", "k1000": "1,000 classes"}
BINARY = ("small", "m")
CLASS_EVENTS, CLASS_DAYS, SCORED_CLASSES = 100_000, 14, 5
WINDOW = "window=14d"
RULE = {"metric": "recall", "drop": 0.1}

# The method, the path under a model, the body, and whether a model needs segments and versions for it.
ROUTES = [
    ("GET", f"metrics?{WINDOW}", None, False),
    ("GET", f"series?{WINDOW}&step=1d", None, False),
    ("GET", f"series?{WINDOW}&step=1d&fields=recall,estimate", None, False),
    ("GET", f"curve?{WINDOW}", None, False),
    ("GET", f"calibration?{WINDOW}", None, False),
    ("GET", f"check?{WINDOW}&min=recall=0.5", None, False),
    ("GET", f"examples?{WINDOW}&kind=fn", None, False),
    ("GET", f"changes?{WINDOW}", None, False),
    ("GET", f"report?{WINDOW}", None, False),
    ("GET", "labels", None, False),
    ("POST", "alerts/tried/backtest", {"rule": RULE}, False),
    ("GET", f"operating-point?{WINDOW}&maximize=f1", None, True),
    ("GET", f"breakdown?{WINDOW}&by=country", None, True),
    ("GET", f"changes/segments?{WINDOW}", None, True),
    ("GET", f"compare?{WINDOW}&version=v2&baseline_version=v1", None, True),
    ("GET", f"reviews?{WINDOW}", None, True),
    ("GET", "alerts", None, False),
    ("GET", "alerts/recall-drop", None, False),
    ("GET", "alerts/recall-drop/history", None, False),
    ("GET", "timeline", None, False),
    ("GET", "access", None, False),
    ("GET", "set-aside", None, False),
    ("POST", "events", {"id": "one", "score": 0.5}, True),
    ("POST", "labels", {"id": "one", "label": 1}, True),
    ("POST", "notes", {"text": "A note."}, False),
    ("POST", "mute", {"for": "1h"}, False),
    ("DELETE", "mute", None, False),
    ("PUT", "alerts/added", RULE, False),
    ("DELETE", "alerts/added", None, False),
    ("POST", "reviews", {"count": 200}, True),  # last, since it gives the model strata
]
SCREENS = ("", "threshold", "classes", "segments", "versions", "calibration", "labels", "review", "alerts")
BINARY_SCREENS = ("segments", "versions", "review")
CALLS = ("metrics", "series", "curve", "calibration", "changes", "report", "label_health")
COMMANDS = (("metrics",), ("curve",), ("check", "--min", "recall=0"), ("report", "--output", "report.html"))


def send_classes(client: Client, count: int, seed: int) -> None:
    """Each event has the scores of its five likeliest classes."""
    random, now, size = np.random.default_rng(seed), time.time(), 5000
    for first in range(0, CLASS_EVENTS, size):
        truth = random.integers(count, size=size)
        scores = np.exp(2 * random.standard_normal((size, count)) + 7 * (np.arange(count) == truth[:, None]))
        scores /= scores.sum(axis=1, keepdims=True)
        top = np.argpartition(-scores, SCORED_CLASSES)[:, :SCORED_CLASSES].tolist()
        rows = [{f"c{at}": float(row[at]) for at in places} for row, places in zip(scores, top, strict=True)]
        times = now - CLASS_DAYS * DAY * (1 - np.arange(first, first + size) / CLASS_EVENTS)
        client.send(rows, [f"c{at}" for at in truth], timestamps=times)


def load(stack: Stack, ids: int, seed: int) -> None:
    load_history(stack, ProductionDay(ids, time.time(), seed))
    stack.call("PUT", "small", json.dumps(SETTINGS).encode())
    for route, columns in ProductionDay(2000, time.time(), seed).history():
        stack.call("POST", f"small/{route}?wait=true", as_arrow(columns))
    for count in 100, 1000:
        with Client(stack.url, model=f"k{count}") as client:
            send_classes(client, count, seed)
    time.sleep(30)  # for the worker to merge what it has counted, and to evaluate the rules


Row = tuple[str, Callable[[str], str]]  # a name, and what gives each model's cell


def routes(stack: Stack) -> Iterator[Row]:
    for method, path, body, is_binary in ROUTES:

        def cell(model: str, method=method, path=path, body=body, is_binary=is_binary) -> str:
            if is_binary and model not in BINARY:
                return ""
            return f"{1000 * stack.cpu_of(f'{model}/{path}', method, body and json.dumps(body).encode()):,.0f}"

        stack.restart_api()
        yield f"`{method} {path.replace(WINDOW, '').replace('?&', '?').rstrip('?')}`", cell


def screens(stack: Stack, browser: Browser) -> Iterator[Row]:
    """The browser has the page's own files already, as for anyone who has opened it before."""
    page = browser.new_page()
    page.goto(f"{stack.url}/?model=small")
    page.wait_for_selector('main[aria-busy="false"]')

    def cell(tab: str, model: str) -> str:
        if (tab in BINARY_SCREENS) if model not in BINARY else tab == "classes":
            return ""
        start = time.perf_counter()
        page.goto(f"{stack.url}/?model={model}&tab={tab}&{WINDOW}")
        page.wait_for_selector('main[aria-busy="false"]', timeout=120_000)
        seconds = time.perf_counter() - start
        sizes = (
            "performance.getEntriesByType('resource').filter(r => r.name.includes('/v1/')).map(r => r.decodedBodySize)"
        )
        fetched = sum(page.evaluate(sizes))
        page.goto("about:blank")
        return f"{1000 * seconds:,.0f} ({fetched / 1000:,.0f} kB)"

    for tab in SCREENS:
        stack.restart_api()
        yield tab or "summary", partial(cell, tab)


def calls(stack: Stack) -> Iterator[Row]:
    def cell(name: str, model: str) -> str:
        with Client(stack.url, model=model) as client:
            client.info()
            before = time.process_time()
            getattr(client, name)(window="14d", **({"step": "1d"} if name == "series" else {}))
            return f"{1000 * (time.process_time() - before):,.0f}"

    return ((f"`{name}()`", partial(cell, name)) for name in CALLS)


def commands(stack: Stack) -> Iterator[Row]:
    def cell(words: tuple[str, ...], model: str) -> str:
        command = [sys.executable, "-m", "recallwatch", words[0], model, *words[1:], "--window=14d", "--url", stack.url]
        with tempfile.TemporaryDirectory() as directory:
            start = time.perf_counter()
            done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr  # 3 is a gate that cannot tell
        return f"{1000 * (time.perf_counter() - start):,.0f}"

    return ((f"`recallwatch {words[0]}`", partial(cell, words)) for words in COMMANDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=3_000_000)
    parser.add_argument("--seed", type=int, default=28)
    options = parser.parse_args()
    with started() as stack, chromium() as browser:
        load(stack, options.ids, options.seed)
        parts = {
            "a screen from cold, ms until it is shown": screens(stack, browser),
            "a client call, ms of the client's CPU": calls(stack),
            "a command, ms with the server's cache warm": commands(stack),
            "a first request, ms of the servers' CPU": routes(stack),
        }
        for title, rows in parts.items():
            rig.heading(title, *MODELS.values())
            for name, cell in rows:
                rig.show(name, *map(cell, MODELS))


if __name__ == "__main__":
    main()
