"""The earlier, labelled events that a calibration is learned from, for windows whose own labels are too few."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from recallwatch.core.times import DAY
from recallwatch.counts import windows
from recallwatch.counts.cohort_series import NO_COHORTS, between, finer_towards
from recallwatch.counts.cohorts import Cohorts
from recallwatch.labels.delay_model import DelayModel
from recallwatch.labels.learned import delay_models
from recallwatch.metrics.estimation.from_scores import Calibration, Outcomes, Shift, calibrate
from recallwatch.metrics.estimation.periods import LONGEST, Reference, reference_in
from recallwatch.metrics.estimation.sides import split_at
from recallwatch.metrics.quality import WindowCounts
from recallwatch.metrics.window_reader import read_counts, read_groups, step_counts
from recallwatch.reading.cohort_reader import cohorts_in
from recallwatch.reading.reader import View
from recallwatch.reading.selection import ALL_VERSIONS, Selection

# A calibration is used again until the labels of its reference have changed by this part.
_KEPT_CHANGE = 0.005
_CALIBRATION_BYTES = 150_000
_MOST_SEGMENTINGS = 64

Shifts = tuple[Shift, Shift]  # on each side of the threshold


@dataclass(frozen=True)
class _Learned:
    reference: Reference
    calibration: Calibration | None
    shifts: dict[tuple[Selection, str | None], dict[str | None, Shifts]] = field(default_factory=dict)


class References:
    """Segments share their version's calibration, each with a shift of its own, since that takes far fewer labels."""

    def __init__(
        self,
        view: View,
        selection: Selection,
        threshold: float | None,
        ranges: Sequence[tuple[int, int]],
        by: str | None,
    ) -> None:
        self._view, self._selection, self._threshold, self._by = view, selection, threshold, by
        self._first, self._last = ranges[0][0], ranges[-1][0]
        self._history: dict[Selection, tuple[Cohorts, DelayModel]] = {}
        self._found: dict[tuple[Selection, int], _Learned | None] = {}

    def before(self, start: int, class_name: str | None, group: str | None) -> tuple[Calibration, Shifts] | None:
        version = (group or ALL_VERSIONS) if self._by == "version" else self._selection.version
        whole = Selection(version, (), class_name)
        if (whole, start) not in self._found:
            self._found[whole, start] = self._learned(whole, start)
        learned = self._found[whole, start]
        if learned is None or learned.calibration is None:
            return None
        own, by = replace(whole, segments=self._selection.segments), None if self._by == "version" else self._by
        if (own, by) == (whole, None):
            return learned.calibration, (Shift(), Shift())
        if (shifts := learned.shifts.get((own, by))) is None:
            shifts = self._shifts(learned.calibration, learned.reference, own, by)
            if len(learned.shifts) < _MOST_SEGMENTINGS:
                learned.shifts[own, by] = shifts
        found = shifts.get(group if by else None)
        return (learned.calibration, found) if found else None

    def _learned(self, selection: Selection, start: int) -> _Learned | None:
        view, model = self._view, self._view.model
        if view.activity.labels_arrived is None:
            return None
        cohorts, delay_model = self._history_of(selection)
        if not len(cohorts.start):
            return None
        earlier = between(cohorts, int(cohorts.start[0]), start)
        reference = reference_in(earlier, delay_model, model.settings.labels.unlabelled, start, view.now)
        if reference is None:
            return None
        key = (model.uid, "calibration", selection, self._threshold, windows.floor_to(reference.edges[-1], DAY))
        known: _Learned | None = view.reader.delays.get(key, model.revision)
        if known is None or not np.allclose(known.reference.labels, reference.labels, rtol=_KEPT_CHANGE):
            periods = [self._outcomes(window, selection) for _, window in step_counts(view, selection, reference.edges)]
            known = _Learned(reference, calibrate(periods, reference.edges[0], reference.edges[-1]))
            view.reader.delays.put(key, model.revision, known, _CALIBRATION_BYTES)
        return known

    def _history_of(self, selection: Selection) -> tuple[Cohorts, DelayModel]:
        view = self._view
        if selection not in self._history:
            start = max(windows.floor_to(self._first - 2 * LONGEST, DAY), view.floors[DAY])
            spans = finer_towards(start, view.now, floors=view.floors) if start < view.now else []
            # Later events teach nothing here, and labels that land on them need not be followed.
            spans = [
                span._replace(end=min(span.end, windows.ceil_to(self._last, span.resolution)))
                for span in spans
                if span.start < self._last
            ]
            cohorts = cohorts_in(view, selection, self._threshold, spans).get(None, NO_COHORTS)
            self._history[selection] = cohorts, delay_models(view, selection, self._threshold, None)[None]
        return self._history[selection]

    def _shifts(
        self, calibration: Calibration, reference: Reference, selection: Selection, by: str | None
    ) -> dict[str | None, Shifts]:
        view = self._view
        start, end = view.round_out(reference.edges[0], reference.edges[-1])
        groups = (
            read_groups(view, selection, start, end, by) if by else {None: read_counts(view, selection, start, end)}
        )
        outcomes = {group: self._outcomes(window, selection) for group, window in groups.items()}
        return {
            group: (calibration.shift_of(low), calibration.shift_of(high)) for group, (low, high) in outcomes.items()
        }

    def _outcomes(self, window: WindowCounts, selection: Selection) -> tuple[Outcomes, Outcomes]:
        model, histogram = self._view.model, window.histogram(selection.class_name)
        threshold = model.threshold_of(selection.class_name) if self._threshold is None else self._threshold
        below, above = split_at(histogram, int((histogram.floor >= threshold).sum()))
        return Outcomes.of(below, model.unlabelled_negative), Outcomes.of(above, model.unlabelled_negative)
