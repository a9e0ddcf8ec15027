"""Looking for a drop, and naming its cause: the whole, a slice, or the mix."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from recallwatch.alerts.drop import incidents
from recallwatch.alerts.drop.collapses import Collapses
from recallwatch.alerts.drop.detector import Detector, Scans
from recallwatch.alerts.drop.incidents import Breach
from recallwatch.alerts.drop.mix import MixShifts, mix_shifts
from recallwatch.alerts.drop.segments import Slice
from recallwatch.alerts.states import DropFinding, Fall, Judgement
from recallwatch.core.times import DAY
from recallwatch.schema.alert_state import Incident

QUIET = Judgement("undecided")


class Figures(NamedTuple):
    value: float | None
    baseline: float | None
    rows: int


class Causes:
    def __init__(self, whole: Detector, collapses: Collapses | None) -> None:
        self.whole, self.collapses = whole, collapses
        self._mix: tuple[Scans, MixShifts] | None = None

    def search(self, scans: Scans, now: float, judged_from: float) -> Judgement:
        """Look for a drop of the whole, then for a collapse of a slice, then for a lasting shift of mix."""
        if found := incidents.breach(self.whole, scans, now, judged_from):
            return self.breached(found, scans, now, self.culprit(scans, now, found.start), whole=True)
        if not self.collapses:
            return QUIET
        for suspect in self.collapses.suspects(scans, now):
            if judgement := self.collapse(suspect, scans, now, judged_from):
                return judgement
        mix, row = self.mix(scans), scans.rows[now]
        if not mix.lasted[row] or (start := float(self.whole.trials.start[mix.first[row, -1]])) < judged_from:
            return QUIET
        return self.judgement("breached", scans, now, Incident("mix", start), (start - DAY, start + DAY))

    def collapse(self, suspect: Slice, scans: Scans, now: float, judged_from: float = -math.inf) -> Judgement | None:
        """Test one suspect slice as a model of its own. Return None if it has not collapsed."""
        assert self.collapses
        detector = self.collapses.detector(suspect)
        own = detector.scans(now, scans.skipped)
        if not own or not (found := incidents.breach(detector, own, now, judged_from)):
            return None
        if culprit := self.culprit(scans, now, found.start):
            return self.breached(found, scans, now, culprit, whole=False)
        # A slice may be the first to show a fall of everything.
        rest = self.collapses.detector((), without=(suspect,))
        fell = (others := rest.scans(now, scans.skipped)) is not None and incidents.has_fallen(
            rest, others, now, found.start
        )
        return self.breached(found, scans, now, None if fell else suspect, whole=fell)

    def culprit(self, scans: Scans, now: float, start: float) -> Slice | None:
        """Return the slice that explains the loss since `start`, if any does."""
        first, after = int(np.searchsorted(self.whole.trials.start, start)), int(scans.after[scans.rows[now]])
        return self.collapses.culprit(scans, first, after) if self.collapses else None

    def slice_detector(self, incident: Incident) -> Detector | None:
        """Return the detector of the slice that an incident names, if it names one."""
        return self.collapses.detector(tuple(incident.slice.items())) if incident.slice and self.collapses else None

    def mix(self, scans: Scans) -> MixShifts:
        if self._mix is None or self._mix[0] is not scans:
            self._mix = scans, mix_shifts(self.whole, scans)
        return self._mix[1]

    def breached(self, found: Breach, scans: Scans, now: float, culprit: Slice | None, whole: bool) -> Judgement:
        incident = Incident("scores" if self.whole.rule.factor else "overall", found.start)
        if culprit:
            incident = Incident("slice", found.start, dict(culprit), whole)
        judgement = self.judgement("breached", scans, now, incident, found.start_range, found.burst)
        return replace(judgement, statistic=found.score**2 / 2, limit=found.limit**2 / 2)

    def judgement(
        self,
        verdict: Literal["breached", "clear"],
        scans: Scans,
        now: float,
        incident: Incident,
        start_range: tuple[float, float] | None = None,
        burst: bool = False,
    ) -> Judgement:
        """Build a judgement with the figures of the events since the incident's start."""
        value, baseline, rows = figures(self.whole, scans, now, incident.start)
        if verdict == "clear":
            return Judgement(verdict, value, start=incident.start, rows=rows)
        baseline, in_slice = scans.normal.level if baseline is None else baseline, None
        if detector := self.slice_detector(incident):
            own, usual, _ = figures(detector, detector.scans(now, scans.skipped), now, incident.start)
            in_slice = None if own is None else Fall(own, baseline if usual is None else usual)
        finding = DropFinding(incident, baseline, start_range or (incident.start, incident.start), in_slice, burst)
        return Judgement(verdict, value, start=incident.start, rows=rows, finding=finding)


def figures(detector: Detector, scans: Scans | None, now: float, start: float) -> Figures:
    """Return the rate of all events since `start`, bursts included, with its baseline and rows."""
    first, after = detector.cohort_at(start), detector.seen(now)
    if first >= after:
        return Figures(None, None, 0)
    window, baseline = detector.trials[first:after], None
    if scans:
        found = scans.normal.since(np.array([first]), after, now)
        baseline = float(scans.normal.level_before(found)[0]) if not found.before or found.before.rows[0] else None
    return Figures(window.rate(), baseline, int(window.rows.sum()))
