"""One run: a deployment, its traffic, a list of faults, and the verdict."""

import random
import time
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial

from testbed.faults import moderators
from testbed.faults.producers import Producers
from testbed.faults.production_traffic import MODELS, ProductionTraffic
from testbed.faults.stack import Stack
from testbed.servers import eventually

_WARM_UP_REQUESTS = 6
_REQUESTS_A_FAULT = 20


@dataclass
class Outcome:
    faults: Counter
    retries: Counter
    differences: list[str]
    rows: int


def run_faults(directory, shape, faults, history, seed, apis=2, without_guards=(), go_on=lambda struck: True):
    """A fault that misses its moment is tried again, while the traffic lasts. `go_on` can end the run early.

    The seed fixes the traffic and each fault's choices; the operating system still decides the interleaving.
    """
    rng, struck, waiting = random.Random(seed), Counter(), deque(faults)
    attempts = len(faults) + len(faults) // 4 + 2
    traffic = ProductionTraffic(seed, history, _WARM_UP_REQUESTS + attempts * _REQUESTS_A_FAULT)
    with Stack(directory, shape, apis, without_guards) as stack, Producers(traffic, stack.urls) as producers:

        def load(until_first=True, until_done=False):
            first_few = producers.acknowledged + rng.randint(1, _REQUESTS_A_FAULT // 3)
            producers.allow(_REQUESTS_A_FAULT)
            if until_done or until_first:
                producers.wait(None if until_done else first_few)
                time.sleep(rng.random() / 200)

        for model, settings in (MODELS | {moderators.MODEL: moderators.SETTINGS}).items():
            stack.request("PUT", model, json=settings)
            # The default rules would learn from sixty days again in each worker that starts.
            for alert in stack.request("GET", model, "alerts")["alerts"]:
                stack.request("DELETE", model, f"alerts/{alert['name']}")
            stack.request("PUT", model, "alerts/floor", json={"metric": "prediction_silence", "above": 3600})
        producers.allow(traffic.loading + _WARM_UP_REQUESTS)
        producers.wait()
        with moderators.Moderators(producers, seed) as team:
            while waiting and go_on(struck) and producers.acknowledged + _REQUESTS_A_FAULT <= len(traffic.requests):
                fault = waiting.popleft()
                if fault(stack, load, rng) is False:
                    waiting.append(fault)
                else:
                    struck[fault.__name__] += 1
                producers.wait()
                # So that the last answers come from sums that the API has kept up to date through the faults.
                stack.request("GET", "joined", "curve", window="90d", version="*")
        rows = traffic.end_after(producers.acknowledged)
        stack.drain()
        differences = traffic.differences(partial(stack.request, "GET")) + _bookkeeping(stack, traffic)
        differences += team.differences(partial(stack.request, "GET", moderators.MODEL), stack.store)
        crashes = [process.log_path.name for process in stack.apis + stack.workers if "Traceback" in process.log]
    differences += [f"a traceback in {name}" for name in crashes]
    return Outcome(struck, producers.retries, differences, rows)


def _bookkeeping(stack, traffic):
    activities = eventually(lambda: stack.store.activity([stack.store.models.get(name) for name in MODELS]))
    expected = traffic.id_counts() | {"backlog": 0, "backlog_bytes": 0, "set_aside": 0}
    actual = {name: getattr(activities[list(MODELS).index("joined")].ids, name) for name in traffic.id_counts()}
    for name in "backlog", "backlog_bytes", "set_aside":
        actual[name] = sum(abs(getattr(activity, name)) for activity in activities)
    return [
        f"{name}: {actual[name]}, but should be {value}" for name, value in expected.items() if actual[name] != value
    ]
