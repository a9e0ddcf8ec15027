"""Finds what went wrong in a report's period, worst first."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

import numpy as np

from recallwatch.core.times import DAY, to_datetime
from recallwatch.core.wording import duration_text, moment_text, period_text, ratio_text
from recallwatch.quality.estimate.window import WindowQuality
from recallwatch.quality.problems import DataProblem, needs_attention
from recallwatch.query import results
from recallwatch.query.changes import LevelChange, metric_text
from recallwatch.query.model_problems import model_problems
from recallwatch.query.selection import Query
from recallwatch.query.view import View
from recallwatch.report.charts import Step
from recallwatch.schema.alerts import Alert, Change

_METRICS = ("recall", "precision")
_LEAST_FALL = 0.05  # a smaller difference between two periods is left to the table
_LEAST_DIP = 0.25  # real traffic strays about half as far from one day to the next
_EMPTY_SHARE = 0.25  # of the period; a shorter silence at its end is not mentioned


class Finding(NamedTuple):
    text: str
    detail: str = ""  # what fixes it, or what its alert found
    rule: str | None = None  # the rule whose page tells more


def problems_of(view: View, query: Query, quality: WindowQuality) -> list[DataProblem]:
    """Return the period's problems. One that runs up to now also has those of the model now."""
    is_current = query.period.is_all or quality.end >= view.now
    codes = {one.defect.code for one in quality.problems}
    current = model_problems(view, query.selection) if is_current else []
    return [*quality.problems, *(one for one in current if one.defect.code not in codes and needs_attention([one]))]


def of_problem(problem: DataProblem) -> Finding:
    text, fix = problem.defect.text, problem.defect.fix
    return Finding(f"{text[0].upper()}{text[1:].rstrip('.')}.", fix)


def firings(
    alerts: Sequence[Alert], histories: Mapping[str, Sequence[Change]], span: tuple[float, float], codes: set[str]
) -> tuple[list[Finding], list[Finding]]:
    """Return the alerts that fired at any time in the span: those that still do, and those that have resolved.

    One of the rule `data` is left out while its problem is among `codes`, since the problem says the same.
    """
    live, over = [], []
    for alert in alerts:
        history = histories.get(alert.name, ())
        ends: dict[str | None, datetime] = {}  # by group: the next resolution, which ends every fall before it
        for fired in history:  # newest first
            if fired.state == "resolved":
                ends[fired.group] = fired.at
            end = ends.get(fired.group)
            if fired.state != "firing" or fired.at.timestamp() >= span[1] or (end and end.timestamp() < span[0]):
                continue
            found = fired.summary.removeprefix(f"{alert.model}: ")
            if end:
                text = f"The alert {alert.name} fired from {moment_text(fired.at)} to {moment_text(end)}."
                over.append(Finding(text, found, alert.name))
            elif alert.state == "firing" and not (alert.rule.metric == "data" and fired.group in codes):
                text = f"The alert {alert.name} has been firing since {moment_text(fired.at)}."
                live.append(Finding(text, found, alert.name))
    return live, over


def silence(view: View, query: Query, quality: WindowQuality) -> list[Finding]:
    """Report a period that ends without events. A feed with a habit is judged by its problems instead."""
    last, end = view.activity.last_event_at(), min(quality.end, view.now)
    if last is None or query.period.is_all or view.feeds.events.deadline < math.inf:
        return []
    if end - last < max(_EMPTY_SHARE * (end - quality.start), DAY):
        return []
    text = f"The last {duration_text(end - last)} have no events: the latest is from {moment_text(to_datetime(last))}."
    return [Finding(text, "Check the job that sends events.")]


def falls(
    view: View,
    query: Query,
    quality: WindowQuality,
    before: WindowQuality | None,
    changes: Sequence[LevelChange],
    points: Sequence[Step],
) -> list[Finding]:
    """Return the deepest fall of recall and that of precision, the deeper first."""
    deepest = []
    for metric in _METRICS:
        found = [
            (one.before - one.after, one.summary)
            for one in changes
            if one.metric == metric and one.after < one.before and one.time >= quality.start
        ]
        # A lasting change has a date, so it is preferred to the same fall seen between the two periods.
        found = found or list(_against_before(query, metric, quality, before))
        usual = max((depth for depth, _ in found), default=0)
        found += [dip for dip in _dips(view, query, metric, points) if dip[0] > usual + _LEAST_FALL]
        deepest += [max(found)] if found else []
    return [Finding(text) for _, text in sorted(deepest, reverse=True)]


def _subject(query: Query, metric: str) -> str:
    return metric_text(metric, query.selection.weigh).capitalize()


def _against_before(
    query: Query, metric: str, quality: WindowQuality, before: WindowQuality | None
) -> Iterator[tuple[float, str]]:
    if before and (old := before.figure(metric)).interval and (new := quality.figure(metric)).interval:
        change, (_, high) = new.minus(old).known
        if high < 0 and -change >= _LEAST_FALL:
            levels = f"to {ratio_text(new.known[0])}, from {ratio_text(old.known[0])}"
            yield -change, f"{_subject(query, metric)} fell {levels} in the period before."


def _dips(view: View, query: Query, metric: str, points: Sequence[Step]) -> Iterator[tuple[float, str]]:
    """Yield each stretch that is surely far below the period's usual level, however briefly, with its depth."""
    known = [(point, point.figures[metric].known) for point in points if point.figures[metric].interval]
    if not known:
        return
    # The upper quartile is still a sound level when over half of the period is bad.
    usual = float(np.quantile([value for _, (value, _) in known], 0.75))
    for is_low, items in groupby(known, lambda item: item[1][0] < usual - _LEAST_DIP):
        run = list(items)
        if not is_low or all(high >= usual - _LEAST_DIP for _, (_, (_, high)) in run):
            continue
        start, end = run[0][0].start, run[-1][0].end
        if (value := results.metrics(view, query.between(start, end)).figure(metric).value) is not None:
            when = period_text(to_datetime(start), to_datetime(min(end, view.now)))
            levels = f"{ratio_text(value)} over {when}, against about {ratio_text(usual)} otherwise"
            yield usual - value, f"{_subject(query, metric)} was {levels}."
