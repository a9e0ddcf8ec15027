"""A fall of recall from 0.80 to 0.70 in a run of labelled positives, and the drop rule as a detector of it."""

from collections.abc import Callable, Iterator

import numpy as np

from recallwatch.alerts.drop.budget import YEAR
from recallwatch.alerts.drop.rule import DropRule
from recallwatch.alerts.states import Timing
from recallwatch.core.arrays import Bools
from recallwatch.core.times import DAY, MINUTE
from recallwatch.schema.alert_state import AlertState, Baseline
from testbed.streams import Stream

HEALTHY, DROPPED = 0.8, 0.7
WARM_UP, AFTER = 2_000, 3_000
A_DAY, STEADY_DAYS = 274, 180
PER_HIT, PER_MISS = np.log(DROPPED / HEALTHY), np.log((1 - DROPPED) / (1 - HEALTHY))

# Takes whether each positive was found, and gives the number of positives seen at each alarm.
Detector = Callable[[Bools], Iterator[int]]


def drop_rule(
    a_day: int, hits: Bools, wobble: float | None = None, steady_days: int = 0, warm_up: int = 0
) -> Iterator[int]:
    """The rule with a given baseline, at a budget of one false alarm in 100,000 positives, evaluated about every fifth
    positive. `steady_days` of healthy history come first, and the first `warm_up` positives are not judged."""
    rule = DropRule(HEALTHY - DROPPED, a_day * YEAR / DAY / 100_000, wobble, Baseline(HEALTHY))
    step = MINUTE * max(
        minutes for minutes in (1, 2, 3, 5, 10, 20, 30, 60) if minutes == 1 or minutes * MINUTE * a_day <= 5 * DAY
    )
    rng, before = np.random.default_rng(np.packbits(hits[:256])), steady_days * a_day
    run = min(max(100_000 // a_day, 60), 365) * a_day  # a long stream is cut into several models, which is quicker
    for first in range(0, len(hits), run):
        found = np.concatenate([rng.random(before) < HEALTHY, hits[first : first + run]])
        period = ((rng.random() + np.arange(len(found)) / a_day) * DAY // step).astype(int)
        count = np.bincount(period)
        stream = Stream(
            np.bincount(period, found).astype(int)[:, None], np.bincount(period, ~found).astype(int)[:, None], step=step
        )
        skipped = int(period[before + warm_up])
        test, state = stream.test(rule, skipped), AlertState()
        for now, seen in zip(test.whole.times.tolist(), np.cumsum(count)[skipped:].tolist(), strict=True):
            was, (state, _) = state.state, test.step(state, Timing(catch_up=0), now)
            if state.state == "firing" and was != "firing":
                yield first + seen - before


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
