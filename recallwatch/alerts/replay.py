"""A rule run over past times."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from recallwatch.alerts.states import Judgement
from recallwatch.schema.alert_state import AlertState

Group = str | None
Outcomes = dict[Group, tuple[AlertState, Judgement]]
Step = Callable[[Mapping[Group, AlertState], float], Outcomes]


@dataclass
class Episode:
    group: Group
    start: float
    memory: AlertState
    judgement: Judgement
    end: float | None = None


@dataclass
class Replay:
    episodes: list[Episode] = field(default_factory=list)
    judged: int = 0


def replay(step: Step, times: Iterable[float]) -> Replay:
    result = Replay()
    memories: dict[Group, AlertState] = {}
    firing: dict[Group, Episode] = {}
    for now in times:
        outcomes = step(memories, now)
        result.judged += any(
            judgement.verdict not in ("insufficient_data", "stale") for _, judgement in outcomes.values()
        )
        for group, (memory, judgement) in outcomes.items():
            memories[group] = memory
            if group in firing and (memory.state != "firing" or memory.since != firing[group].memory.since):
                firing.pop(group).end = now
            if memory.state == "firing" and group not in firing:
                firing[group] = Episode(group, now, memory, judgement)
                result.episodes.append(firing[group])
    return result
