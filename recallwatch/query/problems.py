"""Sets the defects of a model's data against the windows of a request. Nothing is read for a model that has none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from recallwatch.core.errors import quoted
from recallwatch.core.names import ALL_VERSIONS, OTHER
from recallwatch.core.times import MINUTE, to_datetime
from recallwatch.core.wording import moment_text, period_text
from recallwatch.counts.cohorts import Cohorts
from recallwatch.counts.windows import round_down, round_up
from recallwatch.quality import plausibility
from recallwatch.quality.defects import OVERFLOW, overlap
from recallwatch.quality.estimate.summary import allowing_for
from recallwatch.quality.estimate.window import WindowQuality
from recallwatch.quality.figures import Figures
from recallwatch.quality.problems import (
    METRICS,
    SMALLEST_SHIFT,
    STOPS,
    DataProblem,
    Defect,
    Extent,
    Volume,
    extent_in,
    judge,
)
from recallwatch.query import needs
from recallwatch.query.selection import Period, Selection
from recallwatch.query.view import View

_WIDENED = 0.1  # a window that is rounded out by a smaller share of its length is the one that was asked for
_FOUND_TWICE = ("score_scale", "labels_unmatched")  # each has two kinds of evidence, and is listed once


class Problems:
    """Judges the windows of `ranges`, which ascend. `period` is the one that was asked for, if there is one window."""

    def __init__(
        self,
        view: View,
        selection: Selection,
        ranges: Sequence[tuple[int, int]],
        by: str | None = None,
        period: Period | None = None,
        threshold: float | None = None,
    ) -> None:
        self._threshold = threshold
        self._view, self._selection, self._ranges, self._by, self._period = view, selection, ranges, by, period
        self._volumes: dict[Selection, Volume] = {}

    def applied(self, quality: WindowQuality) -> WindowQuality:
        """Return a window's quality with its problems, and with the figures that those affect made unknown."""
        observed = quality.observed
        own = list(notices(quality))
        if len(self._ranges) == 1 and not self._by and not self._selection.segments:
            own += plausibility.defects(observed.window)  # one segment may well have only high scores
        if not (own or self._defects):
            return quality
        figures = {name: quality.figure(name) for name in METRICS}
        figures |= {name: observed.figures[name] for name, figure in figures.items() if figure.value is None}
        size = observed.rows, observed.confusion.support
        problems = self.of(quality.start, quality.end, quality.version, figures, size, own)
        return replace(quality, estimated=allowing_for(quality.estimated, problems), problems=problems)

    def of(
        self,
        start: int,
        end: int,
        version: str | None,
        figures: Figures,
        size: tuple[float, float],
        own: Sequence[Defect] = (),
    ) -> tuple[DataProblem, ...]:
        """Return the problems of a window that has so many rows and positives, those that affect a figure first.

        `own` are the defects that its own counts show.
        """
        defects = [
            one for one in self._defects if one.touches(start, end) and version in (one.version or version, None)
        ]
        if any(defect.code in (*STOPS, "backlog") for defect in defects):
            own = [one for one in own if one.code != "labels_overdue"]
        problems = [judge(defect, self._extent(defect, start, end, version, size), figures) for defect in defects]
        problems += [judge(defect, Extent(defect.share), figures) for defect in own]
        distinct: dict[object, DataProblem] = {}
        for problem in sorted(problems, key=lambda problem: not problem.affects):
            code = problem.defect.code
            first = distinct.setdefault(code if code in _FOUND_TWICE else problem.defect.text, problem)
            if first is not problem and code in _FOUND_TWICE:
                affects = tuple(dict.fromkeys(first.affects + problem.affects))
                doubt = {name: max(first.doubt.get(name, 0), share) for name, share in problem.doubt.items()}
                distinct[code] = replace(first, doubt={**first.doubt, **doubt}, affects=affects)
        return tuple(distinct.values())

    @cached_property
    def _defects(self) -> list[Defect]:
        view, is_served = self._view, self._selection.version is None and self._by != "version"
        return [
            *_of_selection(view, self._selection, self._by),
            *self._widened(),
            *self._blurred(),
            *(overlap(view.feeds) if is_served else ()),
            *view.defects,
        ]

    def _blurred(self) -> Iterator[Defect]:
        """Find a change of threshold or version inside a bucket that has no finer ones left, if that may matter."""
        view, shortest = self._view, min(end - start for start, end in self._ranges)
        eras = view.model.serving.eras_within(self._ranges[0][0], self._ranges[-1][1])
        for time in view.model.serving.since[eras][1:]:
            sets = self._selection.thresholds_within(view.model, time - 1, time + 1)
            is_promotion = len({view.model.primary_at(at) for at in (time - 1, time)}) > 1
            if not ((is_promotion and self._selection.version is None) or (len(sets) > 1 and self._threshold is None)):
                continue
            first, last = round_down(time, view.floors), round_up(time, view.floors)
            start, end = (first, time) if time - first <= last - time else (time, last)
            if end - start > SMALLEST_SHIFT * shortest:
                text = (
                    f"The change of {moment_text(to_datetime(time))} lies inside a stored bucket, which counts as one."
                )
                fix = "Ask for a longer window."
                yield Defect(
                    "window_widened", text, fix, start=start, end=end - 1, share=(end - start) / (last - first)
                )

    def _widened(self) -> Iterator[Defect]:
        """Find a period that was asked for more finely than events of its age are stored."""
        if self._period is None or self._period.is_all:
            return
        (start, end), (first, last) = self._ranges[0], self._period.exact(self._view.now)
        extra = max(first - start, 0) + max(min(end, self._view.now) - last, 0)
        if extra > max(_WIDENED * (end - start), 2 * MINUTE):
            covered = period_text(to_datetime(start), to_datetime(end))
            text = f"Events of that age are stored coarsely, so the window is {covered}."
            fix = "Ask for that window, or lengthen the retention."
            yield Defect("window_widened", text, fix)

    def _extent(self, defect: Defect, start: int, end: int, version: str | None, size: tuple[float, float]) -> Extent:
        now = self._view.now
        if defect is OVERFLOW:
            keys = _keys(self._view, self._selection, self._by)
            others = Selection(version or ALL_VERSIONS, tuple((key, OTHER) for key in keys))
            return Extent(0, self._volume(others).within(start, end)[0], *size)
        if defect.code == "window_widened" and not defect.share and self._period:
            volume = self._volume(replace(self._selection, version=version or ALL_VERSIONS, class_name=None))
            rows = volume.rows.sum()
            return Extent(1 - volume.within(*self._period.exact(now))[0] / rows if rows else 0)
        if not defect.needs_volume:
            return Extent()
        if defect.is_silence and self._period and self._period.is_all:
            return Extent()  # all the events that there are
        whole = Selection(version if defect.version and version else ALL_VERSIONS)
        return extent_in(defect, start, end, self._volume(whole), now)

    def _volume(self, selection: Selection) -> Volume:
        view = self._view
        if selection not in self._volumes:
            need = needs.cohorts(view.model, selection, None, needs.covering(self._ranges), late=None)
            cohorts: Cohorts = view.get(need)[None]
            self._volumes[selection] = Volume.of(cohorts, len(view.model.classes), view.now)
        return self._volumes[selection]


def notices(quality: WindowQuality) -> Iterator[Defect]:
    """List what a window's metrics and estimate have noticed. The estimate allows for these by itself."""
    for text in quality.observed.warnings:
        yield Defect("query_mismatch", text, "")
    for text in quality.estimated.warnings:
        yield Defect("labels_selective", text, "")
    for text in quality.estimated.label_warnings:
        yield Defect("labels_overdue", text, "Check the job that sends labels.")


def _of_selection(view: View, selection: Selection, by: str | None) -> Iterator[Defect]:
    """List the reasons why the selected events may be fewer than the caller expects."""
    model, version = view.model, selection.version_in(view.model)
    if version and version not in model.version_numbers:
        yield Defect("query_mismatch", f"no event has version {quoted(version)}", "")
    for key, value in selection.segments:
        if value != OTHER and value not in model.segments.get(key, ()):
            yield Defect("query_mismatch", f"no event is counted under segment {quoted(f'{key}:{value}')}", "")
    keys = _keys(view, selection, by)
    is_exact = len(keys) == 1 and model.lone_values and not model.lone_values_missing
    if keys and model.segments_overflowed and not is_exact and OTHER not in dict(selection.segments).values():
        yield OVERFLOW


def _keys(view: View, selection: Selection, by: str | None) -> list[str]:
    """List the segment keys that a query filters or groups by."""
    return sorted(key for key in view.model.segments if key == by or key in dict(selection.segments))
