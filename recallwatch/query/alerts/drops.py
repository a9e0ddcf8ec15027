"""Drop rules over stored counts."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

from recallwatch.core.alerts.baseline import measure_baseline
from recallwatch.core.alerts.cusum import DropTest
from recallwatch.core.alerts.drop import DropRule, step_drop
from recallwatch.core.alerts.replay import Group, Outcomes
from recallwatch.core.alerts.states import Memory
from recallwatch.core.alerts.trials import Trials, trials_of
from recallwatch.core.cohort_series import NO_COHORTS
from recallwatch.core.cohorts import Cohorts
from recallwatch.core.label_history import learn_arrivals
from recallwatch.core.maturity import Arrivals
from recallwatch.core.times import MINUTE, parse_duration
from recallwatch.query.alerts.watch import Watch
from recallwatch.query.cohorts import cohorts_in
from recallwatch.query.maturity import arrivals_by
from recallwatch.schema.rules import Period


class DropWatch(Watch):
    def step(self, memories: Mapping[Group, Memory], now: float) -> Outcomes:
        outcomes = {}
        for group in self._groups(self._series, memories):
            trials, arrivals = self._series_of(group)
            memory = memories.get(group) or Memory(judged_from=self.record.learn_from)
            seen = trials if self.past is None else trials.until(now)
            outcomes[group] = step_drop(self._drop_rule, self.timing, seen, arrivals, memory, now)
        return outcomes

    def again_at(self, outcomes: Outcomes) -> float:
        # A baseline is learned only from minutes that are over, and an event ahead of the clock is not read yet.
        learning = any(memory.baseline is None for memory, _ in outcomes.values())
        return self._next_minute if self._has_events_since(self._next_minute - MINUTE * learning) else math.inf

    def memories(self) -> dict[Group, Memory]:
        """After a change of threshold, each baseline is measured again over the same period."""
        memories = super().memories()
        for group, period in self._outdated.items():
            memories[group] = replace(memories[group], baseline=measure_baseline(self._series_of(group)[0], *period))
        return memories

    @cached_property
    def _outdated(self) -> dict[Group, tuple[int, int]]:
        return {
            tracked.group: (baseline.start, baseline.end)
            for tracked in self.record.groups
            if (baseline := tracked.memory.baseline) and baseline.start is not None and baseline.end is not None
            if tracked.threshold != self.threshold(tracked.group)
        }

    @cached_property
    def _given(self) -> float | tuple[float, float] | None:
        given = self.rule.baseline
        return (given.start.timestamp(), given.end.timestamp()) if isinstance(given, Period) else given

    @cached_property
    def _drop_rule(self) -> DropRule:
        rule = self.rule
        assert rule.drop and rule.false_alarms_per_year and rule.stale_after
        test = DropTest(rule.drop, rule.false_alarms_per_year / max(len(self._series), 1), rule.wobble)
        return DropRule(test, self._given, parse_duration(rule.stale_after), self.record.learn_from or -math.inf)

    @cached_property
    def _series(self) -> dict[Group, tuple[Trials, Arrivals]]:
        view, rule = self.view, self.rule
        periods = [*self._outdated.values(), *([self._given] if isinstance(self._given, tuple) else [])]
        spans = self._spans(edge for period in periods for edge in period)
        groups = cohorts_in(view, self.selection, rule.threshold, spans, rule.for_each)
        # A backtest's own cohorts may end long ago, but it sees the labels as they are today.
        today = {} if self.past is None else arrivals_by(view, self.selection, rule.threshold, rule.for_each)
        return {group: self._prepared(cohorts, today.get(group)) for group, cohorts in groups.items()}

    def _series_of(self, group: Group) -> tuple[Trials, Arrivals]:
        return self._series.get(group) or self._prepared(NO_COHORTS, None)

    def _prepared(self, cohorts: Cohorts, arrivals: Arrivals | None) -> tuple[Trials, Arrivals]:
        arrivals = arrivals or learn_arrivals(cohorts, self.model.horizon, self.view.now)
        return trials_of(cohorts, arrivals, self.ratio, self.view.now), arrivals
