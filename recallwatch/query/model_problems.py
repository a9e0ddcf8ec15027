"""All that is wrong with a model's data now. The overview, the rule `data` and Prometheus go by this."""

from dataclasses import replace
from typing import NamedTuple

from recallwatch.core.names import ALL_VERSIONS
from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.counts import windows
from recallwatch.quality import plausibility
from recallwatch.quality.defects import overlap
from recallwatch.quality.figures import ESTIMATED, Figures
from recallwatch.quality.observed import MetricOptions
from recallwatch.quality.problems import METRICS, DataProblem, Defect, Extent, judge
from recallwatch.query import results
from recallwatch.query.cache import Inputs, Validity
from recallwatch.query.problems import Problems, notices
from recallwatch.query.selection import Query, Selection
from recallwatch.query.view import View

EVERYTHING = Selection(ALL_VERSIONS)
# What the latest counts show is read again after this long, or once this share more requests have been counted.
_LIFETIME = 10 * MINUTE
_TOLERANCE = 0.05
_LATEST_BYTES = 4000


class _Latest(NamedTuple):
    """What the counts of the model's latest day show."""

    figures: Figures
    size: tuple[float, float]
    defects: list[Defect]
    unknown: tuple[str, ...]  # the figures that selective labels hide


def model_problems(view: View, selection: Selection = EVERYTHING) -> list[DataProblem]:
    """Return the current problems of the selected events, judged against the figures of their latest day.

    That day ends with the last event, since an imported history may end long ago. Where labels are slow it is longer.
    """
    last = min(view.activity.last_event_at() or view.now, view.now)
    first = windows.floor_to(last - max(DAY, 2 * view.feeds.label_reach), HOUR)
    start, end = view.round_out(first, windows.floor_to(view.now, HOUR) + HOUR)
    latest = _latest(view, selection, start, end)
    version = selection.version_in(view.model)
    touching = Problems(view, selection, [(start, end)]).of(
        start, end, version, latest.figures, latest.size, latest.defects
    )
    found = [
        replace(one, affects=latest.unknown) if one.defect.code == "labels_selective" else one
        for one in touching
        if one.defect.is_current
    ]
    others = (one for one in view.defects if one.is_current and not one.touches(start, end))
    if selection == EVERYTHING and view.model.settings.primary_version is None:
        for defect in overlap(view.feeds):
            if rows := sum(one.rows for one in defect.lost if one.end >= start):
                found.append(judge(defect, Extent(0, rows, *latest.size), latest.figures))
    return [*found, *(DataProblem(one) for one in others if version in (one.version or version, None))]


def _latest(view: View, selection: Selection, start: int, end: int) -> _Latest:
    counted = sum(partition.done for partition in view.activity.partitions)
    key, inputs = (view.model.uid, "latest", selection), Inputs(view.model.revision, counted, view.now)
    if (latest := view.reader.learned.get(key, inputs)) is None:
        query = Query(selection, options=MetricOptions(average="micro")).between(start, end)
        quality = results.metrics(view, query, use_scores=False, with_problems=False)
        observed = quality.observed
        defects = [*notices(quality), *([] if selection.segments else plausibility.defects(observed.window))]
        unknown = tuple(name for name in ESTIMATED if quality.figure(name).value is None)
        figures = {name: observed.figures[name] for name in METRICS}
        latest = _Latest(figures, (observed.rows, observed.confusion.support), defects, unknown)
        view.reader.learned.put(key, latest, Validity(inputs, _LIFETIME, _TOLERANCE), _LATEST_BYTES)
    return latest
