"""The rule `data`, which pages for a problem of the data that lasts. Each kind of problem is a group of its own."""

from collections.abc import Mapping
from dataclasses import replace

from recallwatch.alerts.evaluator import RuleEvaluator
from recallwatch.alerts.silence_rules import RECONNECT_SECONDS
from recallwatch.alerts.states import Group, Judgement, Outcomes, advance
from recallwatch.core.errors import Invalid
from recallwatch.core.times import MINUTE
from recallwatch.quality.feeds import LASTING
from recallwatch.quality.problems import STOPS, DataProblem, needs_attention
from recallwatch.query.model_problems import model_problems
from recallwatch.schema.alert_state import AlertState


class DataEvaluator(RuleEvaluator):
    def step(self, memories: Mapping[Group, AlertState], now: float) -> Outcomes:
        if self.past is not None:
            raise Invalid("this rule judges the feeds as they are now, so it has no past to test", "metric")
        self._problems = model_problems(self.view)
        paging: dict[Group, DataProblem] = {
            one.defect.code: one
            for one in reversed(self._problems)
            if one.defect.pages_after is not None and needs_attention([one])
        }
        firing = [group for group, memory in memories.items() if memory.state == "firing"]
        outcomes = {}
        for group in dict.fromkeys([None, *paging, *firing]):
            memory, timing = memories.get(group, AlertState()), self.timing
            if problem := paging.get(group):
                defect = problem.defect
                judgement = Judgement("breached", reason=f"{defect.text} {defect.fix}", start=defect.since)
                timing = replace(timing, for_=max(timing.for_, defect.pages_after or 0))
            elif group in STOPS and self.view.activity.backlog:
                judgement = Judgement("undecided", reason="It is not known yet whether the feed is back.")
            else:
                # A problem near the size that matters would otherwise fire and resolve by turns.
                is_near = group not in STOPS and any(one.defect.code == group for one in self._problems)
                judgement = Judgement("clear", confirm=LASTING if is_near else 0)
            outcomes[group] = advance(memory, judgement, timing, now), judgement
        return outcomes

    def again_at(self, outcomes: Outcomes) -> float:
        is_watching = len(outcomes) > 1 or self.view.sources or any(one.doubt for one in self._problems)
        return self.view.now + MINUTE if is_watching else self.view.feeds.next_deadline

    def grace(self) -> float:
        return RECONNECT_SECONDS

    def threshold(self, group: Group) -> float | None:
        return None
