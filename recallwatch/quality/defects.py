"""Finds the defects of a model's data in what its partitions and sources have recorded. It reads no counts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypedDict

from recallwatch.core.names import ALL_VERSIONS
from recallwatch.core.times import DAY, HOUR, MINUTE, to_datetime
from recallwatch.core.wording import duration_text, moment_text, period_text
from recallwatch.counts.rhythm import Habit
from recallwatch.counts.windows import CLOCK_SLACK
from recallwatch.inputs.plausibility import MINUS_ONE
from recallwatch.quality.feeds import LASTING, Feeds
from recallwatch.quality.figures import ESTIMATED
from recallwatch.quality.problems import SKEW, Code, Defect, LostRows
from recallwatch.quality.unmatched import past_horizon, unmatched
from recallwatch.schema.sources import SourceStatus
from recallwatch.store.feed_log import GAPS, Loss, LossKind

USUAL_LAG = 5  # seconds; a worker rests for two after a join
_SOURCE_PATIENCE = 5 * MINUTE  # a database or a broker may be restarting
_ROW_BYTES = 9  # the least that a row takes in the stream, so that a backlog is never taken for smaller than it is
_SET_ASIDE_ROWS = 1000  # assumed of an entry that could not be read
_FEWEST_PROBABILITIES = 20
_STRAY = 0.01  # a period with less than this share of the odd scores of the worst one does not date a change of scale
_LIVE_HOURS = 3  # a feed that ran for so long was more than an import, even if it had no habit yet
_FEWEST_REVERSED = 10  # labels in each direction; fewer are ordinary slips, which their corrections mend
_MANY_CORRECTED = 0.05  # of all labels, in each direction
_CONFIRMED_PER_REVERSAL = 2  # reviewers who are right four times in five agree with each other about this often
_LONG_WEEKEND = 4 * DAY
_ACCEPT = "If that is as it should be, reset the rule `data`."
OVERFLOW = Defect(
    "over_limit",
    "The model's segment combinations overflow, so a filter on several keys misses the events under __other__.",
    "Filter on one key, send fewer values, or raise RECALLWATCH_MAX_SEGMENT_COMBINATIONS.",
)


def defects_of(feeds: Feeds, sources: Sequence[SourceStatus]) -> list[Defect]:
    """List the defects, those that explain others first."""
    failing = list(_sources(feeds, sources))
    # What waits in the stream may have ended a silence.
    stops = (
        []
        if feeds.activity.backlog
        else [*_events_stopped(feeds)] or [*_labels_stopped(feeds), *_amounts_stopped(feeds)]
    )
    has_losses = any(log.losses for log in feeds.activity.feeds)
    losses = [*_lost_rows(feeds), *_gaps(feeds), *_reversals(feeds), *unmatched(feeds)] if has_losses else []
    return [*failing, *stops, *_uncounted(feeds), *losses, *past_horizon(feeds), *_scales(feeds), *_notices(feeds)]


def _sources(feeds: Feeds, sources: Sequence[SourceStatus]) -> Iterator[Defect]:
    for source in sources:
        if source.trouble is None:
            continue
        cause, since = source.trouble
        text, fix = f"The source {source.name} {cause.rstrip('.')}.", "Check the source and its configuration."
        defect = Defect("source_failing", text, fix, since, since, is_silence=True, pages_after=_SOURCE_PATIENCE)
        yield defect if source.kind == "events" else _without_labels(feeds, defect, since, ESTIMATED)


def _events_stopped(feeds: Feeds) -> Iterator[Defect]:
    habit, model = feeds.events, feeds.model
    was_live = any(log.events.hours >= _LIVE_HOURS for log in feeds.activity.feeds)
    if not habit.last:  # nothing has come since the log was begun, but events may be stored from before
        habit = habit._replace(last=feeds.activity.events_arrived or 0)
        was_live = habit.last - model.created_at >= _LIVE_HOURS * HOUR
    if habit.last <= model.problems_accepted_at:
        return
    fix = "Check the job that sends events. If the model is retired, reset the rule `data`."
    start = min(habit.last, feeds.activity.last_event_at() or habit.last)
    if feeds.now >= habit.deadline:
        text = _silence_text(feeds, "event", habit)
        yield Defect("events_stopped", text, fix, habit.last, start, is_silence=True, pages_after=0)
    elif habit.deadline == math.inf and was_live and feeds.now - habit.last > _LONG_WEEKEND:
        text = f"No event has come for {duration_text(feeds.now - habit.last)}."
        yield Defect("events_stopped", text, fix, habit.last, start)
    elif feeds.now >= (own := feeds.primary).deadline and model.problems_accepted_at < own.last < habit.last:
        name = model.settings.primary_version
        text = _silence_text(feeds, f"event of the primary version {name}", own)
        fix = "Check the job that sends events. If another version serves now, make that one the primary."
        yield Defect("events_stopped", text, fix, own.last, own.last, is_silence=True, version=name, pages_after=0)


def _labels_stopped(feeds: Feeds) -> Iterator[Defect]:
    """Find labels that have stopped although their events go on. A model that flags nothing needs no reviews."""
    logs = feeds.activity.feeds
    events_at = [max(log.sides[side].event_at for log in logs) for side in (0, 1)]
    latest = max(habit.last for _, habit, _ in feeds.labels)
    stopped = [
        (name, habit, metrics)
        for (name, habit, metrics), goes_on in zip(feeds.labels, events_at, strict=True)
        if feeds.now >= habit.deadline and feeds.model.problems_accepted_at < habit.last < goes_on
    ]
    if stopped:
        name, habit, metrics = min(stopped, key=lambda one: one[1].usual_gap)
        if feeds.now - latest >= habit.deadline - habit.last:  # the other side's have stopped too
            name, habit, metrics = "", habit._replace(last=latest), ESTIMATED
        text, fix = _silence_text(feeds, f"label{name}", habit), f"Check the job that sends labels. {_ACCEPT}"
        yield _without_labels(
            feeds, Defect("labels_stopped", text, fix, habit.last, pages_after=0), habit.last, metrics
        )


def _amounts_stopped(feeds: Feeds) -> Iterator[Defect]:
    """Find amounts that have stopped although events go on. Each figure by amount counts what it lacks by itself."""
    habit = feeds.amounts
    if feeds.now >= habit.deadline and feeds.model.problems_accepted_at < habit.last < feeds.events.last:
        text, fix = _silence_text(feeds, "event with an amount", habit), f"Send `amount` again. {_ACCEPT}"
        yield Defect("amounts_stopped", text, fix, habit.last, end=-math.inf, pages_after=0)


def _silence_text(feeds: Feeds, what: str, habit: Habit) -> str:
    usual = f"at least every {duration_text(habit.usual_gap)}" if habit.usual_gap else "every few minutes or sooner"
    return f"No {what} has come for {duration_text(feeds.now - habit.last)}; they usually come {usual}."


def _without_labels(feeds: Feeds, defect: Defect, since: float, metrics: tuple[str, ...]) -> Defect:
    """Give a defect the extent of the labels that should have come since some time."""
    silence = max(feeds.now - since, 1)
    share = silence / (silence + feeds.label_reach)
    return replace(defect, start=since - feeds.label_reach, share=share, is_silence=False, metrics=metrics)


def _uncounted(feeds: Feeds) -> Iterator[Defect]:
    activity = feeds.activity
    if (lag := activity.lag(feeds.now)) > USUAL_LAG and activity.backlog_bytes:
        text = f"Events have waited for {duration_text(lag)} to be counted."
        fix = "Check that a worker is running, or add workers and partitions."
        rows = activity.backlog_bytes / _ROW_BYTES
        yield Defect("backlog", text, fix, feeds.now - lag, uncounted=rows, pages_after=LASTING)
    if activity.set_aside:
        text = f"{activity.set_aside} stored batches could not be counted, and are set-aside entries now."
        fix = "`GET set-aside` says why. Replay them, or discard them."
        yield Defect("uncounted", text, fix, uncounted=activity.set_aside * _SET_ASIDE_ROWS, pages_after=LASTING)


def _lost_rows(feeds: Feeds) -> Iterator[Defect]:
    resend = "Fix the producer. Then send the rows again, and reset the rule `data`."
    kinds: list[tuple[LossKind, Code, str, str]] = [
        ("events", "rows_rejected", "Events that were rejected or never sent: {}. The latest cause: {}.", resend),
        (
            "labels",
            "rows_rejected",
            "Rows with labels that were rejected or never sent: {}. The latest cause: {}.",
            resend,
        ),
        (
            "reused",
            "ids_reused",
            "{} rows were left out, since their ids are reused: each contradicts an earlier row with the same id.",
            f"Give every prediction an id of its own, or send corrections with `replace=true`. {_ACCEPT}",
        ),
    ]
    for kind, code, text, fix in kinds:
        if losses := feeds.losses(feeds.activity.feeds, kind):
            recent, weight = feeds.recent(losses), feeds.audit_weight if kind == "labels" else 1
            yield Defect(
                code,
                text.format(f"{sum(one.rows for one in losses):,}", losses[-1].detail.rstrip(".")),
                fix,
                min(one.first for one in recent or losses),
                **_extent_of(losses, weight),
                skew=math.inf if kind == "labels" else SKEW,  # a label may be rejected for being positive
                is_current=bool(recent),
                pages_after=feeds.pages_after(recent),
            )


def _gaps(feeds: Feeds) -> Iterator[Defect]:
    """Find the stops of labels that are over, but whose labels never came."""
    for kind, (name, _, metrics) in zip(GAPS, feeds.labels, strict=True):
        gaps = feeds.losses(feeds.activity.feeds, kind)
        if not gaps or feeds.model.settings.labels.unlabelled != "negative":
            continue
        largest = max(gaps, key=lambda one: one.rows)
        period = period_text(to_datetime(largest.first), to_datetime(largest.last))
        yield Defect(
            "labels_stopped",
            f"No label{name} came from {period}, so positives of that time read as negatives.",
            "Send those labels, and reset the rule `data`.",
            largest.first,
            **_extent_of(gaps),
            skew=math.inf,
            metrics=metrics,
            is_current=False,
        )


def _reversals(feeds: Feeds) -> Iterator[Defect]:
    """Find labels that overturn each other in both directions. Those that go one way, as chargebacks do, are no defect.

    Where most later labels agree with the one before, they are second opinions, and the last is no truer than the
    first. Otherwise they are corrections, which move no figure from the truth.
    """
    losses = feeds.losses(feeds.activity.feeds, "reversed")
    rows, gains, confirmed = (sum(getattr(one, name) for one in losses) for name in ("rows", "positives", "confirmed"))
    each_way, are_opinions = min(gains, rows - gains), confirmed >= _CONFIRMED_PER_REVERSAL * rows
    labelled = sum(side.labelled for log in feeds.activity.feeds for side in log.sides)
    if each_way < max(_FEWEST_REVERSED, 0 if are_opinions else _MANY_CORRECTED * labelled):
        return
    recent = feeds.recent(losses)
    yield Defect(
        "labels_reversed",
        f"{gains:,} labels were later turned positive, and {rows - gains:,} negative. The last one counts.",
        "Send one label for each id, such as the reviewers' majority, and a model's verdict as `judge`. "
        f"Send corrections with `replace=true`. {_ACCEPT}",
        min(one.first for one in recent or losses),
        **_extent_of(losses, are_opinions * feeds.audit_weight * 2 * each_way / rows),
        skew=math.inf,
        metrics=ESTIMATED,
        is_current=bool(recent),
        pages_after=feeds.pages_after(recent) if are_opinions else None,
    )


def _scales(feeds: Feeds) -> Iterator[Defect]:
    """Find versions whose scores are no probabilities, in a model whose threshold and other scores are."""
    scales = [item for log in feeds.activity.feeds for item in log.scales.items()]
    accepted_at = feeds.model.problems_accepted_at
    odd = {number: scale for number, scale in scales if scale.outside and scale.outside[0].first > accepted_at}
    if not odd or sum(scale.inside for _, scale in scales) < _FEWEST_PROBABILITIES:
        return
    names = feeds.model.version_names
    for number, scale in odd.items():
        threshold = feeds.model.threshold_of(version=names.get(number, ALL_VERSIONS))
        if not 0 < threshold < 1 or names.get(number) in feeds.model.settings.version_thresholds:
            continue
        since = feeds.model.owned_since[number]
        if not (losses := [loss for own, one in scales if own == number for loss in one.outside if loss.end >= since]):
            continue
        most = max(loss.rows for loss in losses)
        changed = min((loss for loss in losses if loss.rows >= _STRAY * most), key=lambda loss: loss.start)
        whose, end = f" of version {names[number]}" if number in names else "", max(loss.end for loss in losses)
        text = (
            f"The scores{whose} run from {scale.low:.3g} to {scale.high:.3g} since "
            f"{moment_text(to_datetime(changed.start))}, but the threshold of {threshold:g} is for probabilities."
        )
        yield Defect(
            "score_scale",
            text,
            f"Send probabilities, and delete the events on the other scale. {_ACCEPT}",
            changed.first,
            **_extent_of(losses),
            version=names.get(number),
            is_current=end > (feeds.activity.last_event_at() or 0) - DAY,
            pages_after=LASTING if feeds.events.deadline < math.inf else None,
        )


def overlap(feeds: Feeds) -> Iterator[Defect]:
    """Find the ids that several versions scored at a time when none was primary, so that they count twice."""
    model = feeds.model
    losses = [
        one
        for log in feeds.activity.feeds
        for one in log.losses
        if one.kind == "shared" and any(model.primary_at(at) is None for at in (one.start, one.end))
    ]
    if losses:
        yield Defect(
            "versions_overlap",
            "Several versions score the same ids and none is primary, so those events count more than once.",
            "Set `primary_version` to the version that is served. Its events must name it.",
            min(one.first for one in losses),
            **_extent_of(losses),
            skew=1,
        )


def _notices(feeds: Feeds) -> Iterator[Defect]:
    """List what is worth knowing, but moves no figure."""
    model, activity = feeds.model, feeds.activity
    if (ahead := (activity.last_event_at() or 0) - feeds.now) > CLOCK_SLACK:
        text = f"Some events are dated up to {duration_text(ahead)} ahead, so windows that end now leave them out."
        yield Defect("events_ahead", text, "Check the producer's clock.")
    if len(model.negatives_seen) == 2 and model.settings.negative_label is None:
        yield Defect("misread", MINUS_ONE, "")
    # These touch no window by themselves.
    if activity.past_retention:
        text = f"{activity.past_retention:,} events were older than the retention when they came, and went uncounted."
        yield Defect("over_limit", text, "Lengthen the retention, and send them again.", end=-math.inf)
    if model.segments_overflowed:
        yield replace(OVERFLOW, end=-math.inf)


class _LostExtent(TypedDict):
    start: float
    end: float
    lost: tuple[LostRows, ...]


def _extent_of(losses: Sequence[Loss], weight: float = 1) -> _LostExtent:
    """Return the fields of a defect that consists of these losses, in which each row stands for `weight` events."""
    lost = tuple(LostRows(one.start, one.end, weight * one.rows) for one in losses)
    return {"start": min(one.start for one in lost), "end": max(one.end for one in lost), "lost": lost}
