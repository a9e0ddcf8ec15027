"""How soon a fall of recall from 0.80 to 0.70 is found, in labelled positives, and at how many false alarms."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.simulations import START, inline_cohorts
from recallwatch.core.alerts.cusum import YEAR, DropTest
from recallwatch.core.alerts.drop import LONGEST_WINDOW, DropRule, step_drop
from recallwatch.core.alerts.states import Memory, Timing
from recallwatch.core.alerts.trials import trials_of
from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.cohort_series import finer_towards
from recallwatch.core.cohorts import Cohorts
from recallwatch.core.maturity import Arrivals
from recallwatch.core.projection import RECALL
from recallwatch.core.times import DAY
from recallwatch.core.windows import floor_to

HEALTHY, DROPPED = 0.8, 0.7
WARM_UP, AFTER = 2_000, 3_000
A_DAY, STEADY_DAYS = 274, 180
PER_HIT, PER_MISS = np.log(DROPPED / HEALTHY), np.log((1 - DROPPED) / (1 - HEALTHY))

# Takes whether each positive was found, and gives the number of positives seen at each alarm.
Detector = Callable[[Bools], Iterator[int]]


def window_below(size: int, hits: Bools) -> Iterator[int]:
    """Counts an alarm at most once in a window's length."""
    total = np.concatenate([[0], np.cumsum(hits)])
    quiet_until = 0
    for seen in np.flatnonzero(total[size:] - total[:-size] < 0.75 * size) + size:
        if seen >= quiet_until:
            quiet_until = seen + size
            yield seen


def three_sigma(hits: Bools, size: int = 200) -> Iterator[int]:
    chunks = hits[: len(hits) // size * size].reshape(-1, size).mean(axis=1)
    yield from (np.flatnonzero(chunks < HEALTHY - 3 * np.sqrt(HEALTHY * (1 - HEALTHY) / size)) + 1) * size


def adwin(hits: Bools) -> Iterator[int]:
    from river.drift import ADWIN

    detector = ADWIN()
    for seen, hit in enumerate(hits.tolist(), 1):
        detector.update(hit)
        if detector.drift_detected:
            yield seen


def known_rates_cusum(hits: Bools, level: float = 7.6) -> Iterator[int]:
    total = 0.0
    for seen, step in enumerate(np.where(hits, PER_HIT, PER_MISS).tolist(), 1):
        total = max(total + step, 0)
        if total >= level:
            total = 0.0
            yield seen


def drop_rule(a_day: int, hits: Bools, wobble: float | None = None, steady_days: int = 0) -> Iterator[int]:
    """The live rule, at a budget of one false alarm in 100,000 positives, evaluated after every positive
    (while it fires, after every 25th).

    `steady_days` of healthy history come first.
    """
    rule = DropRule(DropTest(HEALTHY - DROPPED, a_day * YEAR / DAY / 100_000, wobble), baseline=HEALTHY)
    total = np.cumsum(np.where(hits, PER_HIT, PER_MISS))
    # To save time: the rule's statistic never exceeds the plain CUSUM, nor rises with a hit.
    possible = (total - np.minimum.accumulate(np.minimum(total, 0)) >= 6.5) & ~hits
    rng = np.random.default_rng(np.packbits(hits[:256]))
    before = steady_days * a_day
    found = np.cumsum(np.concatenate([[0], rng.random(before) < HEALTHY, hits]))
    times = START + (rng.random() + np.arange(before + len(hits)) / a_day) * DAY
    memory, arrivals = Memory(), Arrivals(7 * DAY)
    for last in range(len(hits)):
        firing = memory.state == "firing"
        if last % 25 == 0 if firing else possible[last]:
            now = times[before + last]
            trials = trials_of(_buckets(times[: before + last + 1], found), arrivals, RECALL, now)
            memory, _ = step_drop(rule, Timing(), trials, arrivals, memory, now)
            if memory.state == "firing" and not firing:
                yield last + 1


def _buckets(times: Floats, found: Ints) -> Cohorts:
    """As the live rule reads them. `found` is the running count of hits."""
    spans = finer_towards(floor_to(times[-1] - LONGEST_WINDOW, DAY), times[-1])
    edges = np.concatenate([*(np.arange(start, end, step) for step, start, end in spans), [spans[-1].end]])
    seen = np.searchsorted(times, edges)
    count, hits = np.diff(seen), np.diff(found[seen])
    used = count > 0
    return inline_cohorts(edges[:-1][used], np.diff(edges)[used], hits[used], (count - hits)[used])


def false_alarms(detector: Detector, positives: int, a_day: int = 1, wobble: float = 0) -> float:
    """In 100,000 positives. With `wobble`, each day has a true recall of its own."""
    rng = np.random.default_rng(1)
    recall = np.repeat(rng.normal(HEALTHY, wobble, positives // a_day + 1), a_day)[:positives]
    return sum(1 for _ in detector(rng.random(positives) < recall)) * 100_000 / positives


def median_delay(detector: Detector, runs: int) -> float:
    """Runs with an alarm before the drop are left out, unless most have one."""
    rng = np.random.default_rng(2)
    clean, every = [], []
    for _ in range(runs):
        before = WARM_UP + rng.integers(200)
        hits = rng.random(before + AFTER) < np.repeat([HEALTHY, DROPPED], [before, AFTER])
        early, delay = False, AFTER
        for seen in detector(hits):
            if seen > before:
                delay = seen - before
                break
            early = True
        every.append(delay)
        clean += [] if early else [delay]
    return float(np.median(clean if len(clean) > runs / 2 else every))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--positives", type=int, default=3_000_000, help="healthy ones, for the false alarms")
    parser.add_argument("--runs", type=int, default=500, help="drops, for the delay")
    options = parser.parse_args()
    peers: dict[str, Detector] = {
        "last 200 below 0.75": partial(window_below, 200),
        "last 1,000 below 0.75": partial(window_below, 1000),
        "river's ADWIN, defaults": adwin,
        "chunks of 200, three sigma": three_sigma,
        "Bernoulli CUSUM that knows both rates": known_rates_cusum,
        "drop rule with `wobble: 0`": partial(drop_rule, A_DAY, wobble=0),
    }

    def row(name: str, detector: Detector, a_day: int, *delays: Detector) -> None:
        alarms = [f"{false_alarms(detector, options.positives, a_day, wobble):.2f}" for wobble in (0, 0.02)]
        medians = [f"{median_delay(one, options.runs):.0f}" for one in (detector, *delays)]
        print(f"| {' | '.join([name, *alarms, *medians])} |", flush=True)

    columns = "false alarms per 100,000 positives | the same with a daily wobble of 0.02 | median delay"
    print(f"At {A_DAY} positives a day, which is 100,000 a year:\n\n| rule | {columns} |\n" + "| --- " * 4 + "|")
    for name, detector in peers.items():
        row(name, detector, A_DAY)
    print("\nThe drop rule with its defaults, which allow for wobble:\n")
    print(f"| positives a day | {columns} | median delay after {STEADY_DAYS} steady days |\n" + "| --- " * 5 + "|")
    for a_day in (40, A_DAY, 2_000, 10_000):
        row(f"{a_day:,}", partial(drop_rule, a_day), a_day, partial(drop_rule, a_day, steady_days=STEADY_DAYS))


if __name__ == "__main__":
    main()
