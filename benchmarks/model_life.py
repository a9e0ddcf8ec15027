"""Estimates and pages through years of retraining, and the memory for versions and merchants that come and go."""

import argparse
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from benchmarks import rig
from recallwatch.core.times import DAY
from recallwatch.store.registry import DOCUMENT
from testbed.model_life import RECALL, RETRAIN_DAYS, Life
from testbed.servers import Redis
from tests.support.clocked import Clocked

FIRST_SEED = 5000  # the product was tried on lower ones
_FALLS_ON = 13 * RETRAIN_DAYS  # the day of a promotion, half a year in
_LONGEST_WAIT = 120  # days
_FIRST_POLL = 120  # the day by which the label delays have been seen whole


@contextmanager
def service():
    with (
        tempfile.TemporaryDirectory() as directory,
        Redis(Path(directory)) as redis,
        pytest.MonkeyPatch.context() as patch,
        Clocked(patch, redis.url) as clocked,
    ):
        yield clocked


def healthy(seeds: range, days: int) -> None:
    intervals, pages = defaultdict(list), []
    for seed in seeds:
        with service() as clocked:
            life = Life(clocked, seed)
            while life.day < days:
                life.next_day()
                life.evaluate()
                for window in ("14d", "30d", "90d") if life.day >= _FIRST_POLL and life.day % 5 == 0 else ():
                    for weigh in (None, "amount"):
                        intervals[window, weigh].append(life.poll(window, weigh).interval)
            pages += life.pages()
    rig.heading("recall over", "polls", "% known", "% covered", "median width")
    for (window, weigh), found in intervals.items():
        low, high = np.array([one for one in found if one]).reshape(-1, 2).T
        figures = (100 * low.size / len(found), 100 * np.mean((low <= RECALL) & (high >= RECALL)))
        rig.show(
            f"{window} by {weigh or 'count'}",
            str(len(found)),
            *(f"{one:.1f}" for one in figures),
            f"{np.median(high - low):.3f}",
        )
    print(
        f"\n{len(pages)} pages in {len(seeds) * days / 365:.1f} years.", *(page["summary"] for page in pages), sep="\n"
    )


def falls(seeds: range) -> None:
    rig.heading("days to page", "a bad version", "the same fall in one version")
    for seed in seeds:
        delays = []
        for retrains in (True, False):
            with service() as clocked:
                life = Life(clocked, seed, retrains=retrains, falls_on=_FALLS_ON)
                while life.day < _FALLS_ON + _LONGEST_WAIT:
                    life.next_day()
                    if life.day > _FALLS_ON - RETRAIN_DAYS and life.evaluate() == "firing":
                        break
                delays.append(life.day - _FALLS_ON)
        rig.show(f"seed {seed}", *map(str, delays))


def churn(days: int) -> None:
    """Send a new version each day, and merchants of which a hundred are new each day and trade for ten."""
    rig.heading("day", "the model's document, KB", "Redis, MB", "values over 1% with no place next day")
    rng, large, lacking = np.random.default_rng(FIRST_SEED), [], 0
    with service() as clocked:
        clocked.now = clocked.now // DAY * DAY
        sizes = rng.pareto(1, 100 * (days + 10)) + 1
        for day in range(days):
            clocked.api.configure(primary_version=f"v{day}", version_thresholds={f"v{day}": 0.5})
            trading = sizes[100 * day : 100 * day + 1000]
            merchants = 100 * day + rng.choice(1000, 3000, p=trading / trading.sum())
            events = {"score": rng.random(3000).round(2).tolist(), "label": (rng.random(3000) < 0.1).tolist()}
            events |= {"version": f"v{day}", "timestamp": clocked.now, "segments": {"merchant": merchants.tolist()}}
            clocked.now += DAY
            clocked.feed(events)
            model = clocked.api.store.models.get("m")
            lacking += sum(
                name not in model.segments["merchant"] or model.inherited_at("merchant", name) > events["timestamp"]
                for name in large
            )
            large = [str(name) for name in np.flatnonzero(np.bincount(merchants) > 30)]
            if (day + 1) % (days // 4) == 0:
                used = clocked.api.store.connection.call("INFO", "memory").split(b"used_memory:")[1].split()[0]
                rig.show(
                    str(day + 1), f"{len(DOCUMENT.dump_json(model)) / 1e3:.0f}", f"{int(used) / 1e6:.1f}", str(lacking)
                )
        assert clocked.api.read(window="all")["rows"] == 3000 * days


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lives", type=int, default=4, help="of two years each")
    parser.add_argument("--falls", type=int, default=6)
    parser.add_argument("--churn-days", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    if options.lives:
        healthy(range(options.seed, options.seed + options.lives), 730)
    if options.falls:
        falls(range(options.seed, options.seed + options.falls))
    if options.churn_days:
        churn(options.churn_days)


if __name__ == "__main__":
    main()
