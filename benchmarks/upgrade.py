"""Simple ingest and polls today, beside the last release in one run."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks import polls, rig
from testbed import released
from testbed.servers import descendants

SECONDS, ROUNDS = 3, 7


def _processor_seconds(service: rig.Service) -> float:
    """Of the API, the worker and Redis together."""
    return rig.processor_seconds([service.process.pid, service.redis.pid, *descendants(service.process.pid)])


def _ingest(service: rig.Service, turn: int, bodies: list[bytes]) -> tuple[float, float]:
    model = f"m{turn}-{len(bodies[0])}"
    service.send(model, bodies[:2])  # creating the model is not what is measured
    before = _processor_seconds(service)
    rate = service.hammer(model, bodies, SECONDS)
    cost = (_processor_seconds(service) - before) / service.rows(model)
    service.call("DELETE", model)  # else its rule is evaluated during the next round
    return rate, cost


def _in_turns(old: rig.Service, new: rig.Service, measure: Callable[[rig.Service, int], Sequence[float]]) -> list[str]:
    """For each figure of `measure`, today's over the release's."""
    rounds = []
    for turn in range(ROUNDS):
        order = (old, new) if turn % 2 else (new, old)  # so that neither always follows the other
        found = {service: measure(service, turn) for service in order}
        rounds.append([ours / theirs for ours, theirs in zip(found[new], found[old], strict=True)])
    return [f"{statistics.median(one):.2f} ({min(one):.2f} to {max(one):.2f})" for one in zip(*rounds, strict=True)]


def _poll(service: rig.Service, _: int, bodies: list[bytes]) -> list[float]:
    with service.steady("day", bodies, 20):
        return [statistics.median(polls.poll_seconds(service, "day/metrics", 60))]


def main() -> None:
    cases = {
        "JSON batches of 1,000": rig.batches(rig.as_rows, 1000, 100),
        "Arrow batches of 1,000": rig.batches(rig.as_arrow, 1000, 100),
        "one event a request": rig.batches(rig.as_rows, 1, 500),
    }
    with rig.recallwatch(**released.variables()) as old, rig.recallwatch() as new:
        rig.heading(f"times {released.COMMIT}: median (range)", "events a second", "processor time an event")
        for name, bodies in cases.items():
            rig.show(name, *_in_turns(old, new, partial(_ingest, bodies=bodies)))
        for service in (old, new):
            service.send("day", polls.day_of(10_000_000))
        rig.heading(f"times {released.COMMIT}: median (range)", "time taken")
        measure = partial(_poll, bodies=cases["JSON batches of 1,000"])
        rig.show("a poll of 10M events, while 20,000 a second arrive", *_in_turns(old, new, measure))


if __name__ == "__main__":
    main()
