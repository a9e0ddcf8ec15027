"""The rule that needs no labels. A collapse of flagging is a drop in flags, and an explosion a drop in passes."""

from dataclasses import replace

from recallwatch.alerts.drop.verdict import DropTest, incidents_of
from recallwatch.alerts.states import Judgement
from recallwatch.schema.alert_state import AlertState

DROP = 0.05  # sets only how precise the baseline must be before it is frozen
BUDGET = 0.1  # false alarms a year, in each direction


def judge(falling: DropTest, rising: DropTest, state: AlertState, now: float) -> Judgement:
    ongoing = incidents_of(state)
    first, second = (rising, falling) if ongoing and ongoing[-1].rising else (falling, rising)
    judgement, found_by = first.judge(replace(state, displaced=()), now), first
    # Flagging that has gone from one extreme to the other has not recovered.
    if judgement.verdict == ("clear" if ongoing else "undecided"):
        calm = replace(state, state="ok", judged_from=state.since) if ongoing else state
        if (other := second.judge(calm, now)).verdict == "breached":
            judgement, found_by = other, second
    if found_by is falling:
        return judgement
    finding = judgement.finding and replace(
        judgement.finding,
        incident=replace(judgement.finding.incident, rising=True),
        baseline=1 - judgement.finding.baseline,
    )
    return replace(judgement, value=None if judgement.value is None else 1 - judgement.value, finding=finding)
