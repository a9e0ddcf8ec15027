"""The servers, the browser and the models on which the interfaces are timed."""

import json
import tempfile
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from playwright.sync_api import Page

from benchmarks.production_day import Stack, as_arrow, started
from recallwatch import Client
from recallwatch.core.times import DAY
from testbed.production_day import SETTINGS, ProductionDay
from testbed.receivers import Hook
from tests.support.browser import chromium

BINARY = ("small", "large")
CLASSES = {"k100": 100, "k1000": 1000}
ALL = (*BINARY, *CLASSES)
SMALL_IDS = 2000
IDS_PER_CLASS_EVENT = 30  # so that the production day's 3,000,000 ids go with 100,000 events of each class model
IDS_PER_BULK_ROW = 10  # a large file or source has this fraction of the ids, which takes seconds to load
CLASS_DAYS = 14  # of history, which fills the window
SCORED_CLASSES = 5  # an event has the scores of its likeliest classes, as a model server sends them
CLASS_BATCH = 5000  # events made at once; their scores take 40 MB with 1,000 classes
SMALL_WRITE, LARGE_WRITE = 10, 10_000  # rows: a live batch, and a batch of history
REST_SECONDS = 2  # the servers are at rest once they use under REST_SHARE of a core for this long
REST_SHARE = 0.1
LONGEST_REST_SECONDS = 30  # a worker that evaluates 1,000 classes may never be at rest
PATIENCE_SECONDS = 120  # for one request or screen

# Counts the requests under way, so that a screen is not taken for complete while it waits for one.
COUNT_REQUESTS = """{
  const plain = fetch;
  window.pending = 0;
  window.fetch = (...given) => (pending++, plain(...given).finally(() => pending--));
}"""


@dataclass
class Bench:
    """The servers under test, and what drives them."""

    stack: Stack
    page: Page
    http: httpx.Client
    directory: Path
    ids: int
    random: np.random.Generator
    sent_ids: dict[str, list[str]] = field(default_factory=dict)  # by model: those of its latest new events

    def client(self, model: str) -> Client:
        return Client(self.stack.url, model=model, timeout=PATIENCE_SECONDS)

    def cpu_seconds(self, *parts: str) -> float:
        """Return what these parts of the stack have used so far, by default all of them."""
        pids = (self.stack.parts[name].pid for name in parts or self.stack.parts)
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)  # Linux's number for a process's CPU clock

    def bulk_rows(self, model: str) -> int:
        return SMALL_IDS if model == "small" else self.ids // IDS_PER_BULK_ROW

    def scores_and_labels(self, model: str, size: int) -> tuple[list[Any], list[Any]]:
        if model in BINARY:
            scores = self.random.random(size)
            return scores.tolist(), (self.random.random(size) < scores).tolist()
        count = CLASSES[model]
        truth = self.random.integers(count, size=size)
        scores = np.exp(2 * self.random.standard_normal((size, count)) + 7 * (np.arange(count) == truth[:, None]))
        scores /= scores.sum(axis=1, keepdims=True)
        top = np.argpartition(-scores, SCORED_CLASSES)[:, :SCORED_CLASSES].tolist()
        rows = [{f"c{at}": float(row[at]) for at in places} for row, places in zip(scores, top, strict=True)]
        return rows, [f"c{at}" for at in truth]

    def events(self, model: str) -> dict[str, list[Any]]:
        """Return the columns of new predictions, whose ids `labels` uses next."""
        size = SMALL_WRITE if model == "small" else LARGE_WRITE
        self.sent_ids[model] = [str(uuid.UUID(bytes=self.random.bytes(16))) for _ in range(size)]
        scores, _ = self.scores_and_labels(model, size)
        return {"id": self.sent_ids[model], "score" if model in BINARY else "scores": scores}

    def labels(self, model: str) -> dict[str, list[Any]]:
        return {"id": self.sent_ids[model], "label": self.scores_and_labels(model, len(self.sent_ids[model]))[1]}

    def inferences(self, model: str) -> dict[str, Any]:
        return {"predictions": self.events(model)["score"]}

    def new_note(self, model: str) -> str:
        return self.stack.call("POST", f"{model}/notes", b'{"text": "A note."}')["id"]


def load(bench: Bench, model: str, seed: int) -> None:
    stack, now = bench.stack, time.time()
    if model in BINARY:
        stack.call("PUT", model, json.dumps(SETTINGS).encode())
        for path, columns in ProductionDay(SMALL_IDS if model == "small" else bench.ids, now, seed).history():
            stack.call("POST", f"{model}/{path}", as_arrow(columns))
    else:
        times = np.linspace(now - CLASS_DAYS * DAY, now, bench.ids // IDS_PER_CLASS_EVENT, endpoint=False)
        with bench.client(model) as client:
            for first in range(0, times.size, CLASS_BATCH):
                batch = times[first : first + CLASS_BATCH]
                client.send(*bench.scores_and_labels(model, batch.size), timestamps=batch, wait=False)
    stack.settle(model)


def come_to_rest(bench: Bench) -> None:
    """Wait for the worker to merge what it has counted, and to evaluate the rules."""
    for _ in range(LONGEST_REST_SECONDS // REST_SECONDS):
        before = bench.cpu_seconds()
        time.sleep(REST_SECONDS)
        if bench.cpu_seconds() - before < REST_SHARE * REST_SECONDS:
            return


def open_bench(held: ExitStack, ids: int, seed: int) -> Bench:
    """Start the servers with one receiver, and a browser that has the page's own files already."""
    stack, hook = held.enter_context(started()), held.enter_context(Hook())
    worker = stack.parts["worker"]
    worker.environment["RECALLWATCH_NOTIFY"] = hook.url
    worker.stop()
    worker.start()
    page = held.enter_context(chromium()).new_page()
    page.add_init_script(COUNT_REQUESTS)
    page.goto(stack.url)
    page.add_script_tag(url="static/plotly.min.js")
    page.goto("about:blank")
    # Each request has a new connection, since the API restarts between them.
    headers = {"content-type": "application/json", "connection": "close"}
    http = held.enter_context(httpx.Client(base_url=stack.url, headers=headers, timeout=PATIENCE_SECONDS))
    directory = Path(held.enter_context(tempfile.TemporaryDirectory()))
    return Bench(stack, page, http, directory, ids, np.random.default_rng(seed))
