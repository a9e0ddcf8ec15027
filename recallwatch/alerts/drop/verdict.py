"""A drop rule's verdict on one group, at each of a run of times."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from recallwatch.alerts.drop.causes import Causes
from recallwatch.alerts.drop.collapses import Collapses
from recallwatch.alerts.drop.detector import PROVISIONAL, Detector, Memo, Scans
from recallwatch.alerts.drop.following import follow
from recallwatch.alerts.drop.rule import FEWEST_GIVEN, DropRule
from recallwatch.alerts.drop.segments import Cells, Segments
from recallwatch.alerts.drop.trials import Trials
from recallwatch.alerts.states import Judgement, Timing, advance
from recallwatch.core.arrays import Floats, running_sums
from recallwatch.core.times import DAY, HOUR, format_timestamp
from recallwatch.quality.delays.arrival import DelayModel, Kind
from recallwatch.schema.alert_state import AlertState, Incident

# Data that ends longer ago than this may be a backfill that is still running.
BEHIND = HOUR
_SLICES_SHARE = 0.25  # of the budget
_MOST_SKIPPED = 20  # past alerts that are left out of the baseline
FLAG_DROP = 0.05  # of a `factor` rule; it sets only how precise the baseline must be before it is frozen
FLAG_BUDGET = 0.1  # its false alarms a year, in each direction
_NO_ROOM = 1e-4  # a baseline below this cannot fall
_FEWEST_FLAG_HOURS = 18  # so that it has seen most of a daily cycle
_LEARNING_FLAGS = "learning how flagging varies, which takes a day of events, or five daily batches"


class DropTest:
    """Judges one group. With `live` it sees every cohort; in a backtest, only those that have ended."""

    def __init__(
        self,
        rule: DropRule,
        trials: Trials,
        delays: DelayModel,
        times: Floats,
        live: bool,
        cells: Cells | None = None,
        memo: Memo | None = None,
    ) -> None:
        self.rule, self.delays, self._all = rule, delays, trials
        seen = np.full(times.size, len(trials)) if live else np.searchsorted(trials.end, times, side="right")
        labelled = np.maximum.accumulate(np.arange(len(trials) + 1) * np.append(False, trials.labelled))[seen]
        self._newest = dict(zip(times.tolist(), np.append(0, trials.end)[labelled].tolist(), strict=True))
        self.lag = delays.horizon if delays.distributions else 0
        kept = trials.count > 0
        # Labels may be on their way although none has come late so far.
        after = running_sums(kept)[seen if delays.distributions else labelled]
        self.segments = Segments(trials[kept], cells) if cells and cells.start.size and kept.any() else None
        if self.segments and not self.segments.slices:
            self.segments = None
        shared = replace(rule, budget=rule.budget * (1 - _SLICES_SHARE)) if self.segments else rule
        self.whole = Detector(trials[kept], shared, times, after, self.segments.mix if self.segments else None, memo)
        collapses = Collapses(self.whole, self.segments, rule.budget * _SLICES_SHARE) if self.segments else None
        self.causes = Causes(self.whole, collapses)

    def step(self, state: AlertState, timing: Timing, now: float) -> tuple[AlertState, Judgement]:
        judgement = self.judge(state, now)
        return self.advanced(state, judgement, timing, now), judgement

    def advanced(self, state: AlertState, judgement: Judgement, timing: Timing, now: float) -> AlertState:
        """Return the next state. The period of an alert that ends is left out of the baseline from then on."""
        new = advance(state, judgement, timing, now)
        starts = [incident.start for incident in incidents_of(state) if incident.cause != "mix"]
        if starts and new.state != "firing" and not judgement.was_ordinary and starts[0] < self.whole.period[1]:
            # Falls that recur in a model's first days are its habit. Without them the baseline would be its good days.
            recurs = new.skipped and starts[0] - self.whole.period[0] < PROVISIONAL
            skipped = () if recurs else (*new.skipped, (starts[0], judgement.start or now))
            return replace(new, skipped=skipped[:_MOST_SKIPPED])
        return new

    def scans(self, state: AlertState, now: float) -> Scans | None:
        if self._is_too_small:
            return None
        ongoing = incidents_of(state)
        return self.whole.scans(now, (*state.skipped, (ongoing[0].start, math.inf)) if ongoing else state.skipped)

    @cached_property
    def _is_too_small(self) -> bool:
        """Return whether there is too little to judge. This saves the work for new models and rare classes."""
        if self.rule.factor and self._hours[-1] < _FEWEST_FLAG_HOURS:
            return True
        return self.rule.baseline is None and bool(self._all.rows.sum() < FEWEST_GIVEN)

    def judge(self, state: AlertState, now: float) -> Judgement:
        """Judge the events up to `now`. Only a verdict that fires or resolves comes with figures."""
        ongoing, newest = incidents_of(state), self._newest[now]
        scans = self.scans(state, now) if newest else None
        if scans is None:
            gone = "the events before this alert are gone, so no recovery can be seen; reset the rule"
            return Judgement("insufficient_data", reason=gone if ongoing and newest else self._why_not_judged(now))
        if newest < now - self.rule.stale_after - self.lag:
            return Judgement(
                "stale", reason=self.why_unknown or f"the last labelled event is from before {format_timestamp(newest)}"
            )
        if not ongoing and not scans.usable[scans.rows[now]].any() and not self._is_ready(scans, now):
            return Judgement("insufficient_data", reason=self._why_not_judged(now))
        if self.rule.factor and self._hours[scans.normal.cutoff] < _FEWEST_FLAG_HOURS:
            return Judgement("insufficient_data", reason=_LEARNING_FLAGS)
        if self.rule.factor is None and scans.normal.level <= _NO_ROOM:
            return Judgement("insufficient_data", reason="the baseline is about 0, which leaves no room for a drop")
        if ongoing:
            judgement = follow(self.causes, scans, now, state.since or now, ongoing)
        else:
            judgement = self.causes.search(scans, now, state.judged_from or -math.inf)
        if judgement.verdict == "breached":
            return replace(judgement, behind=newest) if newest < now - BEHIND else judgement
        if (stopped_at := self.delays.outage_since or now) < now - self.rule.stale_after:
            return Judgement("stale", judgement.value, f"labels stopped at about {format_timestamp(stopped_at)}")
        if self.why_unknown and not self._all.mature[-1]:
            return replace(judgement, reason=f"recent events are not judged: {self.why_unknown}")
        return judgement

    @cached_property
    def why_unknown(self) -> str | None:
        unknown = [kind for kind in (Kind.MISS, Kind.HIT) if self.delays.is_unknown(kind)]
        return self.delays.why_unknown(unknown[0]) if unknown else None

    @cached_property
    def _hours(self) -> Floats:
        """Count the hours with events before each cohort. A day counts for four, since a batch fills only one."""
        trials = self.whole.trials
        since = trials.start >= self.rule.learn_from
        hours, days = ((np.diff(trials.start // length, prepend=-1) > 0) & since for length in (HOUR, DAY))
        lengths = np.maximum((trials.end - trials.start) / HOUR, 1)
        return np.append(0, np.maximum(np.cumsum(hours * lengths), 4 * np.cumsum(days)))

    def _is_ready(self, scans: Scans, now: float) -> bool:
        """Return whether the baseline is good enough to judge the next events by."""
        normal, after = scans.normal, scans.after[scans.rows[now], None]
        return bool(
            self.whole.is_usable(normal.against_baseline(normal.judged.between(after - 1, after, now), after, now))[0]
        )

    def _why_not_judged(self, now: float) -> str:
        rule, whole = self.rule, self.whole
        if rule.factor:
            return _LEARNING_FLAGS
        after = whole.seen(now)
        rows = int(whole.trials.rows[:after][whole.reference(())[:after]].sum()) if after else 0
        if isinstance(rule.baseline, tuple):
            return "the baseline's period holds too few mature labels; choose a longer or an older one"
        if rule.baseline is not None:
            return self.why_unknown or "no labelled events yet"
        if rows < rule.fewest_rows:
            why = f"learning the baseline: {rows:,} of {rule.fewest_rows:,} mature labels; or give it in `baseline`"
        else:
            why = "learning the baseline: too few misses have been seen to tell it; label more of what is not flagged"
        return f"{why}; {self.why_unknown}" if self.why_unknown else why


def incidents_of(state: AlertState) -> tuple[Incident, ...]:
    """Return the incidents of a firing alert, oldest first."""
    return (*state.displaced, state.incident) if state.state == "firing" and state.incident else ()


def judge_both_ways(falling: DropTest, rising: DropTest, state: AlertState, now: float) -> Judgement:
    """Judge a flag rate in both directions. `rising` tests the share of events that are not flagged."""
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
