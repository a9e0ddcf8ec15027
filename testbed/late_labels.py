"""The projection and the default rule, run on a simulated model whose labels come late."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from recallwatch.alerts.drop.trials import trials_of
from recallwatch.alerts.drop.verdict import DropTest
from recallwatch.alerts.states import Episode, Timing, replay
from recallwatch.core.times import DAY
from recallwatch.counts.cohorts import POSITIVE
from recallwatch.quality.delays.arrival import RECALL
from recallwatch.quality.delays.learning import learn_delays
from recallwatch.schema.alert_state import AlertState
from testbed.projections import project
from testbed.simulations import FRAUD_HORIZON, START, Delay, LateStream, fraud_stream
from testbed.streams import DEFAULT_RULE

HISTORY_DAYS, WINDOW_DAYS = 150, 28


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
        delay_model = learn_delays(stream.cohorts(now), FRAUD_HORIZON, now)
        window = stream.cohorts(now, since=start)
        projection = project(window, delay_model, RECALL, now)
        assert projection.interval, projection.reason
        truth, (misses, hits) = stream.recall(start, now), window.weight[:, :, POSITIVE].sum(axis=0)
        covered = projection.interval[0] <= truth <= projection.interval[1]
        results.append((truth, hits / (hits + misses), projection.value, covered, bool(delay_model.warnings)))
    return Accuracy(*np.mean(results, axis=0))


def firings(stream: LateStream, days: Iterable[float], lost=None, horizon: int = FRAUD_HORIZON) -> list[Episode]:
    """The default rule on each of these days, knowing only the labels that have come by then."""

    def step(states, now):
        cohorts = stream.cohorts(now, lost=lost)
        delays = learn_delays(cohorts, horizon, now)
        test = DropTest(
            DEFAULT_RULE, trials_of(cohorts, delays, RECALL, now), delays, np.array([now]), live=True, memo=memo
        )
        return {None: test.step(states.get(None, AlertState()), Timing(catch_up=0), now)}

    memo = {}
    return replay(step, [START + day * DAY for day in days]).episodes
