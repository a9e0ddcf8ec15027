"""The label delays of a stored model, for replies and rules. They are learned again when they may have changed."""

from typing import NamedTuple

from recallwatch.core.times import DAY
from recallwatch.counts import windows
from recallwatch.counts.cohort_series import finer_towards
from recallwatch.labels.delay_model import DelayModel
from recallwatch.labels.learning import learn_delays, learning_span
from recallwatch.reading.cohort_reader import cohorts_in
from recallwatch.reading.reader import View
from recallwatch.reading.selection import Selection

# Learned delays are used again for a hundredth of the median delay, within these limits, while labels grow by less.
_KEPT_SECONDS, _KEPT_PART = (30, 600), 0.01
_DELAY_MODEL_BYTES = 12_000

ByGroup = dict[str | None, DelayModel]


class _Learned(NamedTuple):
    groups: ByGroup
    at: float
    token: bytes
    joined: int
    kept_for: float

    def holds_for(self, view: View) -> bool:
        if not 0 <= view.now - self.at < self.kept_for:
            return False
        # The first label after an outage changes everything. One quiet group among many is no outage.
        flowing = any(one.distributions and not one.paused for one in self.groups.values())
        grown = view.activity.ids.joined > self.joined * (1 + _KEPT_PART)
        return self.token == view.activity.token or (flowing and not grown)


def _kept_for(groups: ByGroup) -> float:
    curves = [found.curve for one in groups.values() for found in one.distributions.values() if found.curve]
    quickest = min((curve.quantile(0.5) for curve in curves), default=0)
    return min(max(_KEPT_PART * quickest, _KEPT_SECONDS[0]), _KEPT_SECONDS[1])


def delay_models(view: View, selection: Selection, threshold: float | None, by: str | None) -> ByGroup:
    """How each group's labels arrive. Without `by`, the one key is None. A group that is left out has no late label."""
    model, joined = view.model, view.activity.ids.joined
    if not joined:
        return {None: DelayModel(model.horizon)}
    key = (model.uid, selection, threshold, by)
    known: _Learned | None = view.reader.delays.get(key, model.revision)
    if known is None or not known.holds_for(view):
        start = windows.floor_to(view.now - learning_span(model.horizon), DAY)
        spans = finer_towards(start, view.now, floors=view.floors)
        cohorts = cohorts_in(view, selection, threshold, spans, by, late="delays")
        groups = {group: learn_delays(one, model.horizon, view.now) for group, one in cohorts.items()}
        known = _Learned(groups, view.now, view.activity.token, joined, _kept_for(groups))
        view.reader.delays.put(key, model.revision, known, _DELAY_MODEL_BYTES * len(groups))
    return known.groups
