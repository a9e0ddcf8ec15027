"""The metrics of many models over one sliding window. A model is read again only when its numbers can have changed.

An estimate costs many times what the observed figures do, and moves slowly. So all observed figures come first, and
the estimates take turns in the time that is left.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from recallwatch.core.errors import Unavailable
from recallwatch.core.times import LATEST, MINUTE
from recallwatch.counts import windows
from recallwatch.quality.estimate.window import WindowQuality, as_observed
from recallwatch.quality.figures import Figure
from recallwatch.quality.observed import MetricOptions, assess
from recallwatch.query import results
from recallwatch.query.cache import Inputs, Validity
from recallwatch.query.problems import Problems
from recallwatch.query.selection import Period, Query, Selection
from recallwatch.query.view import View
from recallwatch.schema.model import ModelSettings

FIGURES = ("precision", "recall", "f1", "accuracy", "specificity", "mcc", "average_precision", "roc_auc", "flag_rate")
ESTIMATED = ("precision", "recall", "f1", "average_precision", "roc_auc")
ESTIMATING_SECONDS = 1  # of each call
_OUTCOMES = ("tp", "fp", "fn", "tn", "unlabelled")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EstimateSnapshot:
    figures: dict[str, Figure]
    basis: tuple[str, ...]
    projected_recall: float | None
    validity: Validity  # an estimate also moves as its events age


@dataclass(frozen=True)
class Snapshot:
    """A model's figures over the window. Those that are undefined are left out."""

    figures: dict[str, float]
    counts: dict[str, float]
    settings: ModelSettings
    stamp: tuple[int, bytes]
    bounds: tuple[int, int]
    taken_at: float
    first_bucket: float | None = None  # the start of the earliest in the window, once that has been needed
    incomplete: bool = False  # whether labels are outstanding or the data has defects, so that the estimate may differ
    estimate: EstimateSnapshot | None = None

    @property
    def estimated_at(self) -> float:
        return self.estimate.validity.inputs.time if self.estimate else 0

    def needs_estimating(self, now: float) -> bool:
        return self.incomplete and not (self.estimate and self.estimate.validity.holds(Inputs(self.stamp, 0, now)))


def _stamp(view: View) -> tuple[int, bytes]:
    return view.model.revision, view.activity.token


class Snapshots:
    """Holds each model's latest snapshot over a window of one length. Thread-safe."""

    def __init__(self, seconds: float) -> None:
        self._period = Period(seconds)
        self._known: dict[str, Snapshot] = {}
        self._lock = threading.Lock()

    def of(self, views: Sequence[View], deadline: float) -> tuple[list[Snapshot | None], int]:
        """Return each model's snapshot, and how many are out of date because `time.monotonic()` passed `deadline`."""
        with self._lock:
            known = self._known
            outdated = [view for view in views if not self._is_current(view)]
            outdated.sort(key=lambda view: known[view.model.uid].taken_at if view.model.uid in known else 0)
            behind = len(outdated) - self._update(outdated, self._observed, deadline)

            due = [view for view in views if (one := known.get(view.model.uid)) and one.needs_estimating(view.now)]
            due.sort(key=lambda view: known[view.model.uid].estimated_at)
            until = time.monotonic() + ESTIMATING_SECONDS
            lacks_any = bool(due) and known[due[0].model.uid].estimate is None
            self._update(due, self._estimated, max(until, deadline) if lacks_any else until)
            return [known.get(view.model.uid) for view in views], behind

    def keep_only(self, uids: set[str]) -> None:
        with self._lock:
            self._known = {uid: snapshot for uid, snapshot in self._known.items() if uid in uids}

    def _update(self, views: Sequence[View], take: Callable[[View], Snapshot], deadline: float) -> int:
        updated = 0
        for view in views:
            try:
                self._known[view.model.uid] = take(replace(view))  # a copy, which lets go of what it has fetched
                updated += 1
            except Unavailable:
                raise
            except Exception:  # one damaged model must not blind the monitoring of all the others
                log.exception("The metrics of model %r cannot be read.", view.model.name)
            if time.monotonic() > deadline:
                break
        return updated

    def _is_current(self, view: View) -> bool:
        known = self._known.get(view.model.uid)
        if known is None or known.stamp != _stamp(view) or (view.defects and not known.incomplete and known.estimate):
            return False
        if (bounds := self._period.resolve(view)) == known.bounds:
            return True
        # The window has slid. Events may have left it, and those that are dated ahead may have entered.
        has_all = (view.activity.last_event_at() or 0) < known.bounds[1]
        return has_all and known.first_bucket is not None and bounds[0] <= known.first_bucket

    def _observed(self, view: View) -> Snapshot:
        start, end = bounds = self._period.resolve(view)
        before = self._known.get(view.model.uid)
        empty = Snapshot({}, dict.fromkeys(_OUTCOMES, 0.0), view.model.settings, _stamp(view), bounds, view.now, LATEST)
        if (view.activity.last_event_at() or 0) < start:
            return empty
        observed = assess(results.counts(view, Selection(), start, end), None, MetricOptions())
        first_bucket: float | None = None
        if before is None or before.stamp == empty.stamp:  # it may be idle, and then need not be read every minute
            first_bucket = min((entry.bucket.start for entry in view.listed(windows.cover(start, end))), default=LATEST)
        taken = replace(
            empty,
            figures={name: value for name in FIGURES if (value := observed.figures[name].value) is not None},
            counts=dict(zip(_OUTCOMES, map(float, (*observed.confusion.counts, observed.unlabelled)), strict=True)),
            first_bucket=first_bucket,
            incomplete=observed.incomplete or bool(view.defects),
        )
        if not taken.incomplete:
            quality = WindowQuality(None, start, end, False, observed, as_observed(observed))
            quality = Problems(view, Selection(), [bounds]).applied(
                replace(quality, version=Selection().version_within(view.model, *bounds))
            )
            return _with_estimate(taken, view, quality) if observed.rows else taken
        return (
            taken if before is None or before.settings != taken.settings else replace(taken, estimate=before.estimate)
        )

    def _estimated(self, view: View) -> Snapshot:
        return _with_estimate(self._known[view.model.uid], view, results.metrics(view, Query(period=self._period)))


def _with_estimate(snapshot: Snapshot, view: View, quality: WindowQuality) -> Snapshot:
    figures, validity = (
        {name: quality.figure(name) for name in ESTIMATED},
        Validity(Inputs(_stamp(view), 0, view.now), MINUTE),
    )
    return replace(
        snapshot, estimate=EstimateSnapshot(figures, quality.estimated.basis, quality.projected_recall.value, validity)
    )
