"""What a rule remembers between evaluations. It is plain data, since the drop detector reads it too."""

from dataclasses import dataclass
from typing import Literal

State = Literal["ok", "pending", "firing", "insufficient_data", "stale"]
Cause = Literal["overall", "slice", "mix", "scores", "threshold", "version"]


@dataclass(frozen=True)
class Baseline:
    """A metric's normal value. If measured over a period, it has a sampling `error` and averages `days` days."""

    value: float
    error: float = 0.0
    days: float | None = None
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True)
class Incident:
    """The drop that an alert is about."""

    cause: Cause
    start: float
    slice: dict[str, str] | None = None
    whole: bool = True  # whether it shows in the whole model too
    rising: bool = False  # for a rule that watches both directions


@dataclass(frozen=True)
class AlertState:
    """All that a rule remembers of one group. These names are part of the stored format."""

    state: State = "insufficient_data"
    since: float | None = None
    clear_since: float | None = None
    behind: int | None = None
    # Where the evidence for the last change began. Earlier events are not used again, so cannot undo the change.
    judged_from: float | None = None
    baseline: Baseline | None = None
    incident: Incident | None = None
    skipped: tuple[tuple[float, float], ...] = ()  # the periods of past alerts, which are no part of a learned baseline
    # The end of the bursts already in the timeline, and the start of a recorded shift of mix that continues.
    bursts_until: float | None = None
    mix_since: float | None = None
    displaced: tuple[Incident, ...] = ()  # earlier incidents of this alert, which must also end before it resolves
