"""Which groups a drop comes from."""

from collections.abc import Mapping
from typing import NamedTuple

from recallwatch.core.alerts.baseline import FEWEST_GIVEN
from recallwatch.core.alerts.trials import Trials


class Loss(NamedTuple):
    group: str
    value: float
    baseline: float
    share: float


def losses(groups: Mapping[str, Trials], start: float, overall: float) -> list[Loss]:
    """The groups that have lost hits since `start`, most first.

    Each is held to its own earlier rate, so that one that was always weak is not blamed; a new one, to `overall`.
    """
    found = []
    for name, trials in groups.items():
        before, after = trials.until(start), trials.since(start)
        before = before[before.mature]
        usual = before.rate() if before.rows.sum() >= FEWEST_GIVEN else overall
        value = after.rate()
        if usual is not None and value is not None and value < usual:
            lost = float(((after.hits + after.misses) * (after.shown(usual) - after.shown(value))).sum())
            found.append((lost, name, value, usual))
    total = sum(lost for lost, *_ in found)
    return [Loss(name, value, usual, lost / total) for lost, name, value, usual in sorted(found, reverse=True) if lost]
