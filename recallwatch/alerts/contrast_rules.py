"""Rules on a difference between two versions, and on the gap between the groups of a segment."""

import math
from collections.abc import Mapping
from dataclasses import replace

from recallwatch.alerts.drop.contributors import Loss
from recallwatch.alerts.limit_rules import LimitEvaluator
from recallwatch.alerts.states import Group, Judgement, Limits, Outcomes, advance, judge_limits
from recallwatch.quality import gates
from recallwatch.quality.figures import Figure
from recallwatch.quality.observed import MetricOptions
from recallwatch.query import results
from recallwatch.query.comparison import compare
from recallwatch.query.selection import Period, Query
from recallwatch.schema.alert_state import AlertState

_RISK = 0.001  # of each evaluation; a rule is evaluated every minute, and at 5% would soon page by chance


class ContrastEvaluator(LimitEvaluator):
    """Fires when the whole interval is past the limit, and resolves when the value itself is back within it."""

    def step(self, memories: Mapping[Group, AlertState], now: float) -> Outcomes:
        rule, memory = self.rule, memories.get(None, AlertState())
        start, end = self.view.round_out(now - self._window, self._next_minute if self.past is None else now)
        found, detail = self._contrast(Period(None, start, end))
        limits = Limits(rule.below, rule.above if rule.gap is None else rule.gap)
        if found.value is None:
            judgement = Judgement("insufficient_data", reason=found.reason)
        else:
            judgement = judge_limits(limits, Figure(found.value), start)
            if judgement.verdict == "breached":
                judgement = judge_limits(limits, Figure(found.value, found.interval or (-math.inf, math.inf)), start)
            elif found.reason and memory.state == "firing":  # the group that made it fire may be among those
                judgement = Judgement("insufficient_data", found.value)
            judgement = replace(
                judgement, reason=detail + (f"; that leaves out {found.reason}" if found.reason else "")
            )
        return {None: (advance(memory, judgement, self.timing, now), judgement)}

    def contributors(self, group: Group, judgement: Judgement) -> list[tuple[str, Loss]]:
        return []

    def _contrast(self, period: Period) -> tuple[Figure, str]:
        """Return the gain or the gap, and what it is over."""
        rule, query = self.rule, Query(self.selection, period, MetricOptions(self.rule.threshold))
        standard = gates.Standard(rule.min_rows or 0, rule.trust_scores, risk=_RISK)
        if rule.class_name and rule.class_name not in self.model.class_numbers:
            return Figure(None, reason=f"no event has class {rule.class_name}"), ""
        if rule.by is None:
            return gates.gain(compare(self.view, query, query.of_version(rule.baseline_version)), rule.metric, standard)
        if rule.by not in self.model.segments:
            return Figure(None, reason=f"no event has a segment {rule.by}"), ""
        return gates.gap(results.breakdown(self.view, query, rule.by), rule.by, rule.metric, standard)
