"""Observed and projected recall, and the default alert, on a simulated fraud model whose misses are labelled late."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from benchmarks.simulations import (
    FRAUD_HORIZON,
    START,
    Delay,
    LateStream,
    fraud_stream,
    lognormal_delay,
    two_humped_delay,
)
from recallwatch.core.alerts.cusum import DropTest
from recallwatch.core.alerts.drop import DropRule, step_drop
from recallwatch.core.alerts.replay import Episode, replay
from recallwatch.core.alerts.states import Memory, Timing
from recallwatch.core.alerts.trials import trials_of
from recallwatch.core.cohorts import POSITIVE
from recallwatch.core.label_history import learn_arrivals
from recallwatch.core.projection import RECALL, project
from recallwatch.core.times import DAY

HISTORY_DAYS, WINDOW_DAYS = 150, 28
DEFAULT_RULE = DropRule(DropTest(drop=0.05, false_alarms_per_year=1))


@dataclass(frozen=True)
class Accuracy:
    """Means over the runs."""

    truth: float
    observed: float
    projected: float
    covered: float
    warned: float


def projection_accuracy(runs: int, attacked: bool, miss_delay: Delay) -> Accuracy:
    now = START + HISTORY_DAYS * DAY
    start = now - WINDOW_DAYS * DAY
    results = []
    for seed in range(runs):
        stream = fraud_stream(seed, HISTORY_DAYS, HISTORY_DAYS - WINDOW_DAYS if attacked else np.inf, miss_delay)
        arrivals = learn_arrivals(stream.cohorts(now), FRAUD_HORIZON, now)
        window = stream.cohorts(now, since=start)
        projection = project(window, arrivals, RECALL, now)
        assert projection.interval, projection.reason
        truth, (misses, hits) = stream.recall(start, now), window.weight[:, :, POSITIVE].sum(axis=0)
        covered = projection.interval[0] <= truth <= projection.interval[1]
        results.append((truth, hits / (hits + misses), projection.value, covered, bool(arrivals.warnings)))
    return Accuracy(*np.mean(results, axis=0))


def firings(stream: LateStream, days: Iterable[float], lost=None, horizon: int = FRAUD_HORIZON) -> list[Episode]:
    """The default rule on each of these days, knowing only the labels that have come by then."""

    def step(memories, now):
        cohorts = stream.cohorts(now, lost=lost)
        arrivals = learn_arrivals(cohorts, horizon, now)
        trials = trials_of(cohorts, arrivals, RECALL, now)
        return {None: step_drop(DEFAULT_RULE, Timing(catch_up=0), trials, arrivals, memories.get(None, Memory()), now)}

    return replay(step, [START + day * DAY for day in days]).episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    shapes = {"lognormal": lognormal_delay, "two humps": two_humped_delay}
    print(f"Recall over the last {WINDOW_DAYS} of {HISTORY_DAYS} days, mean of {runs} runs\n")
    print("| delay of misses | model | truth | observed | projected | interval holds the truth | warned |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name, delay in shapes.items():
        for attacked in (False, True):
            mean = projection_accuracy(runs, attacked, delay)
            print(
                f"| {name} | {'attacked' if attacked else 'healthy'} | {mean.truth:.3f} | {mean.observed:.3f} "
                f"| {mean.projected:.3f} | {mean.covered:.0%} | {mean.warned:.0%} |"
            )
    years = max(runs // 15, 1)
    print(f"\nThe default rule, evaluated daily: {years} healthy years, and {years} attacks\n")
    print("| delay of misses | false alarms a year | attacks found | median days to fire |\n| --- | --- | --- | --- |")
    for name, delay in shapes.items():
        healthy = [firings(fraud_stream(seed, 515, miss_delay=delay), range(150, 515)) for seed in range(years)]
        attacks = [firings(fraud_stream(seed, 210, 150, delay), range(151, 210)) for seed in range(years)]
        days = [(episodes[0].start - START) / DAY - 150 for episodes in attacks if episodes]
        print(f"| {name} | {sum(map(len, healthy)) / years:.2f} | {len(days)} | {np.median(days):.0f} |")


if __name__ == "__main__":
    main()
