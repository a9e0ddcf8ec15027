"""Builds the replies of the read routes from results. Nothing computes from a reply."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any, TypedDict

import numpy as np

from recallwatch.core.times import to_datetime
from recallwatch.counts.confusion import NO_LABELS, REASONS, ratio
from recallwatch.quality import calibration, gates
from recallwatch.quality.comparison import COMPARED, ComparedQuality
from recallwatch.quality.estimate.judge import has_changed
from recallwatch.quality.figures import NO_SCORES, Figure
from recallwatch.quality.problems import DataProblem
from recallwatch.quality.thresholds import Choice
from recallwatch.quality.window_counts import WindowCounts
from recallwatch.query import results
from recallwatch.query.changes import LevelChanges, SegmentMoves
from recallwatch.query.judge import JudgedPeriod
from recallwatch.query.selection import Query
from recallwatch.query.view import View
from recallwatch.schema import replies
from recallwatch.schema.problems import Problem
from recallwatch.service.metrics_replies import MetricsWriter, count_of, figure_fields, problem_of


class _Windowed(TypedDict):
    model: str
    start: datetime
    end: datetime


class _Problems(TypedDict):
    problems: list[Problem]
    warnings: list[str]


class _Selected(_Windowed, _Problems):
    version: str | None


def _windowed(view: View, start: int, end: int) -> _Windowed:
    return {"model": view.model.name, "start": to_datetime(start), "end": to_datetime(end)}


def problem_fields(problems: Iterable[DataProblem]) -> _Problems:
    listed = [Problem(**problem_of(one)) for one in problems]
    return {"problems": listed, "warnings": [one.text for one in listed]}


def selected(view: View, query: Query, window: WindowCounts) -> _Selected:
    """Return the fields that say which events a reply is about, and what is wrong with them."""
    version, problems = (
        query.selection.version_within(view.model, *query.period.resolve(view)),
        results.problems(view, query, window),
    )
    return {**_windowed(view, *query.period.resolve(view)), "version": version, **problem_fields(problems)}


def operating_point(view: View, query: Query, choice: Choice) -> replies.OperatingPoint:
    fields = MetricsWriter(view, query).of(choice.quality)
    if reason := choice.reason:
        fields |= dict.fromkeys(("threshold", "threshold_used", "classes", *REASONS)) | {
            "counts": replies.Counts(tp=0, fp=0, fn=0, tn=0, unlabelled=0),
            "intervals": {name: None if name in REASONS else ends for name, ends in fields["intervals"].items()},
            "undefined": fields["undefined"] | dict.fromkeys(REASONS, reason),
            "maturity": replies.Maturity(final=choice.quality.is_final, reason=reason),
        }
    return replies.OperatingPoint(**fields, found=not reason, reason=reason, cost=choice.cost)


def _differences(figures: Mapping[str, Figure]) -> dict[str, replies.Difference]:
    return {name: replies.Difference(value=one.value, interval=one.interval) for name, one in figures.items()}


def comparison(view: View, query: Query, found: ComparedQuality) -> replies.Comparison:
    matched, writer = found.matched, MetricsWriter(view, query)
    return replies.Comparison(
        model=view.model.name,
        candidate=replies.Metrics(**writer.of(found.candidate)),
        baseline=replies.Metrics(**writer.of(found.baseline)),
        differences=_differences(found.differences),
        note=found.note,
        matched=replies.Matched(**vars(matched) | {"differences": _differences(matched.differences)})
        if matched
        else None,
        like_traffic=_like_for_like(found) if matched or found.like else None,
    )


def _like_for_like(found: ComparedQuality) -> replies.LikeForLike:
    gains = {name: gates.gain(found, name, gates.Standard(gates.MIN_ROWS)) for name in COMPARED}
    fields: dict[str, Any] = {
        "description": gains["recall"][1],
        "differences": _differences({name: gain for name, (gain, _) in gains.items()}),
        "undefined": {name: gain.reason for name, (gain, _) in gains.items() if gain.value is None},
    }
    if (like := found.like) is None:
        threshold = found.matched.threshold if found.matched else None
        return replies.LikeForLike(**fields, basis="shared_ids", threshold=threshold)
    if like.period is None:
        return replies.LikeForLike(**fields, basis=None)
    figures = {name: like.figures(name) for name in COMPARED}
    thresholds = {one.candidate.observed.threshold for one in like.strata}
    return replies.LikeForLike(
        **fields,
        basis="standardised" if like.divided_by else "same_period",
        threshold=thresholds.pop() if len(thresholds) == 1 else None,
        start=to_datetime(like.period[0]),
        end=to_datetime(like.period[1]),
        by=list(like.by),
        candidate={name: ours.value for name, (ours, _) in figures.items()},
        baseline={name: theirs.value for name, (_, theirs) in figures.items()},
    )


def curve(context: _Selected, window: WindowCounts, class_name: str | None, max_points: int) -> replies.Curve:
    full = window.histogram(class_name).curve()
    if window.has_hard_predictions or not full.threshold.size:
        return replies.Curve(
            **context, points=[], reason=NO_SCORES if window.has_hard_predictions else "there are no events"
        )
    rows = np.column_stack([full.threshold, full.tp, full.fp, full.fn, full.tn])[full.thinned(max_points)]
    points = [
        replies.CurvePoint(
            threshold=threshold,
            tp=count_of(tp),
            fp=count_of(fp),
            fn=count_of(fn),
            tn=count_of(tn),
            precision=ratio(tp, tp + fp),
            recall=ratio(tp, tp + fn),
            fpr=ratio(fp, fp + tn),
        )
        for threshold, tp, fp, fn, tn in rows.tolist()
    ]
    return replies.Curve(**context, points=points)


def reliability(context: _Selected, window: WindowCounts, class_name: str | None, bins: int) -> replies.Calibration:
    histogram = window.histogram(class_name)
    if window.has_hard_predictions:
        reason = NO_SCORES
    elif not calibration.are_probabilities(histogram):
        reason = "some scores lie outside 0 to 1, so they are not probabilities"
    elif found := calibration.reliability(histogram, bins):
        top = calibration.top_label_error_of(window, bins) if class_name is None else Figure(None)
        return replies.Calibration(
            **context,
            bins=[replies.CalibrationBin(**asdict(entry) | {"count": count_of(entry.count)}) for entry in found.bins],
            expected_calibration_error=found.expected_calibration_error,
            brier_score=found.brier_score,
            top_label_calibration_error=top.value,
            bounds=found.bounds | ({"top_label_calibration_error": top.bounds} if top.bounds else {}),
            undefined={"top_label_calibration_error": top.reason} if top.reason else {},
        )
    else:
        reason = NO_LABELS
    return replies.Calibration(
        **context, bins=[], expected_calibration_error=None, brier_score=None, bounds={}, reason=reason
    )


def judge_quality(now: JudgedPeriod | None, before: JudgedPeriod | None) -> replies.JudgeQuality | None:
    def period(one: JudgedPeriod) -> dict[str, Any]:
        unflagged, flagged = (figure_fields(side.figures) | {"labels": side.labels} for side in one.sides)
        return {
            "start": to_datetime(one.start),
            "end": to_datetime(one.end),
            "flagged": flagged,
            "unflagged": unflagged,
        }

    if now is None:
        return None
    earlier = {"before": before and period(before), "changed": bool(before and has_changed(now.sides, before.sides))}
    return replies.JudgeQuality.model_validate(period(now) | earlier)


def lasting_changes(view: View, found: LevelChanges) -> replies.LastingChanges:
    rows = [
        replies.LastingChange(
            metric=one.metric,
            time=to_datetime(one.time),
            time_range=(to_datetime(one.likely[0]), to_datetime(one.likely[1])),
            start=to_datetime(one.start),
            end=to_datetime(one.end),
            before=one.before,
            after=one.after,
            summary=one.summary,
        )
        for one in found.changes
    ]
    return replies.LastingChanges(**_windowed(view, *found.searched), changes=rows, summary=found.summary)


def segment_changes(view: View, found: SegmentMoves) -> replies.SegmentChanges:
    rows = [
        replies.SegmentChange(
            key=key, value=value, before=before, after=after, interval=change.known[1], lost_hits=lost_hits, fell=fell
        )
        for key, value, before, after, change, lost_hits, fell, _ in found.segments
    ]
    start, end = map(to_datetime, found.earlier)
    return replies.SegmentChanges(
        **_windowed(view, *found.later), baseline_start=start, baseline_end=end, segments=rows, summary=found.summary
    )
