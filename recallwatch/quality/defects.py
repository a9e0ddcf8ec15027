"""Finds the defects of a model's data in what its partitions and sources have recorded. It reads no counts."""

import math
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate

from recallwatch.core.errors import quoted
from recallwatch.core.names import ALL_VERSIONS
from recallwatch.core.times import DAY, HOUR, MINUTE, to_datetime
from recallwatch.core.wording import duration_text, moment_text, period_text
from recallwatch.counts.rhythm import Habit, habit_of
from recallwatch.counts.windows import CLOCK_SLACK
from recallwatch.inputs.plausibility import MINUS_ONE
from recallwatch.quality.figures import ESTIMATED
from recallwatch.quality.problems import SKEW, Code, Defect, LostRows
from recallwatch.schema.catalog import Model
from recallwatch.schema.sources import SourceStatus
from recallwatch.store.activity import Activity
from recallwatch.store.feed_log import GAPS, DelayCounts, FeedLog, Loss, LossKind, learned_horizon

LASTING = 15 * MINUTE  # a problem that may pass by itself pages only after this long
USUAL_LAG = 5  # seconds; a worker rests for two after a join
_SOURCE_PATIENCE = 5 * MINUTE  # a database or a broker may be restarting
_ROW_BYTES = 9  # the least that a row takes in the stream, so that a backlog is never taken for smaller than it is
_SET_ASIDE_ROWS = 1000  # assumed of an entry that could not be read
_FEWEST_UNMATCHED = 8  # fewer labels may miss by chance
_MOSTLY = 0.9
_FEWEST_PAST_HORIZON = 3
_EDGE = 0.5  # labels that come after this share of the horizon show how many more are likely to come after it
_FIRST_LOSSES_BY = 1.3  # horizons from the first event, by when labels that are too late would have begun to show
_SHARE_KNOWN_BY = 3  # and by when their share can be measured
_FEWEST_PROBABILITIES = 20
_STRAY = 0.01  # a period with less than this share of the odd scores of the worst one does not date a change of scale
_LIVE_HOURS = 3  # a feed that ran for so long was more than an import, even if it had no habit yet
_LONG_WEEKEND = 4 * DAY
_ACCEPT = "If that is as it should be, reset the rule `data`."
_WITHOUT_PRECISION = tuple(name for name in ESTIMATED if name != "precision")


@dataclass(frozen=True)
class Feeds:
    """One model's feeds at one moment."""

    model: Model
    activity: Activity
    now: float

    @cached_property
    def _delays(self) -> tuple[DelayCounts, DelayCounts]:
        """Return the delays of the positive labels and of the negative ones."""
        logs = self.activity.feeds
        return (
            reduce(DelayCounts.plus, (log.positive_delays for log in logs)),
            reduce(DelayCounts.plus, (log.negative_delays for log in logs)),
        )

    @property
    def id_lifetime(self) -> float:
        """Return how long ids are in fact held, which is less than the setting while room is short."""
        return min(self.model.id_lifetime, max(self.now - self.activity.forgotten_before, HOUR))

    @cached_property
    def horizon(self) -> float:
        """Return the age at which a prediction's label counts as complete."""
        if not self.model.has_auto_horizon:
            return self.model.id_lifetime
        return min(learned_horizon(*self._delays), self.id_lifetime // HOUR * HOUR)

    @cached_property
    def label_reach(self) -> float:
        return max(log.label_reach for log in self.activity.feeds)

    @cached_property
    def events(self) -> Habit:
        return habit_of(log.events for log in self.activity.feeds)

    @cached_property
    def _primary(self) -> Habit:
        return habit_of(log.primary for log in self.activity.feeds if self.model.settings.primary_version)

    @cached_property
    def _labels(self) -> list[tuple[str, Habit, tuple[str, ...]]]:
        """Return the labels of each side of the threshold: how to name them, their habit, and what rests on them."""
        logs = self.activity.feeds
        return [
            (" for an event that was not flagged", habit_of(log.sides[0].labels for log in logs), _WITHOUT_PRECISION),
            (" for a flagged event", habit_of(log.sides[1].labels for log in logs), ESTIMATED),
        ]

    @cached_property
    def _audit_weight(self) -> float:
        """Return how many times as much a label of the less reviewed side stands for as one of the other."""
        if self.model.settings.labels.unlabelled != "sampled":
            return 1
        sides = zip(*(log.sides for log in self.activity.feeds), strict=True)
        rates = [(1 + sum(one.labelled for one in side)) / (1 + sum(one.events for one in side)) for side in sides]
        return max(rates) / min(rates)

    def _weighed(self, share: float) -> float:
        """Return the share of the events that this share of the labels may stand for."""
        return share * self._audit_weight / (1 + share * (self._audit_weight - 1))

    @property
    def next_deadline(self) -> float:
        """Return when a feed will count as stopped if nothing comes, or infinity."""
        habits = [self.events, self._primary, *(habit for _, habit, _ in self._labels)]
        return min((habit.deadline for habit in habits if habit.deadline > self.now), default=math.inf)

    def defects(self, sources: Sequence[SourceStatus]) -> list[Defect]:
        """List the defects, those that explain others first."""
        failing = list(self._sources(sources))
        # What waits in the stream may have ended a silence.
        stops = [] if self.activity.backlog else [*self._events_stopped()] or [*self._labels_stopped()]
        has_losses = any(log.losses for log in self.activity.feeds)
        losses = [*self._lost_rows(), *self._gaps(), *self._unmatched()] if has_losses else []
        return [*failing, *stops, *self._uncounted(), *losses, *self._past_horizon(), *self._scales(), *self._notices()]

    def _sources(self, sources: Sequence[SourceStatus]) -> Iterator[Defect]:
        for source in sources:
            if source.trouble is None:
                continue
            cause, since = source.trouble
            text, fix = f"The source {source.name} {cause.rstrip('.')}.", "Check the source and its configuration."
            defect = Defect("source_failing", text, fix, since, since, is_silence=True, pages_after=_SOURCE_PATIENCE)
            yield defect if source.kind == "events" else self._without_labels(defect, since, ESTIMATED)

    def _events_stopped(self) -> Iterator[Defect]:
        habit, model = self.events, self.model
        was_live = any(log.events.hours >= _LIVE_HOURS for log in self.activity.feeds)
        if not habit.last:  # nothing has come since the log was begun, but events may be stored from before
            habit = habit._replace(last=self.activity.events_arrived or 0)
            was_live = habit.last - model.created_at >= _LIVE_HOURS * HOUR
        if habit.last <= model.problems_accepted_at:
            return
        fix = "Check the job that sends events. If the model is retired, reset the rule `data`."
        start = min(habit.last, self.activity.last_event_at() or habit.last)
        if self.now >= habit.deadline:
            text = self._silence_text("event", habit)
            yield Defect("events_stopped", text, fix, habit.last, start, is_silence=True, pages_after=0)
        elif habit.deadline == math.inf and was_live and self.now - habit.last > _LONG_WEEKEND:
            text = f"No event has come for {duration_text(self.now - habit.last)}."
            yield Defect("events_stopped", text, fix, habit.last, start)
        elif self.now >= (own := self._primary).deadline and model.problems_accepted_at < own.last < habit.last:
            name = model.settings.primary_version
            text = self._silence_text(f"event of the primary version {name}", own)
            fix = "Check the job that sends events. If another version serves now, make that one the primary."
            yield Defect("events_stopped", text, fix, own.last, own.last, is_silence=True, version=name, pages_after=0)

    def _labels_stopped(self) -> Iterator[Defect]:
        """Find labels that have stopped although their events go on. A model that flags nothing needs no reviews."""
        logs = self.activity.feeds
        events_at = [max(log.sides[side].event_at for log in logs) for side in (0, 1)]
        latest = max(habit.last for _, habit, _ in self._labels)
        stopped = [
            (name, habit, metrics)
            for (name, habit, metrics), goes_on in zip(self._labels, events_at, strict=True)
            if self.now >= habit.deadline and self.model.problems_accepted_at < habit.last < goes_on
        ]
        if stopped:
            name, habit, metrics = min(stopped, key=lambda one: one[1].usual_gap)
            if self.now - latest >= habit.deadline - habit.last:  # the other side's have stopped too
                name, habit, metrics = "", habit._replace(last=latest), ESTIMATED
            text, fix = self._silence_text(f"label{name}", habit), f"Check the job that sends labels. {_ACCEPT}"
            yield self._without_labels(
                Defect("labels_stopped", text, fix, habit.last, pages_after=0), habit.last, metrics
            )

    def _silence_text(self, what: str, habit: Habit) -> str:
        usual = f"at least every {duration_text(habit.usual_gap)}" if habit.usual_gap else "every few minutes or sooner"
        return f"No {what} has come for {duration_text(self.now - habit.last)}; they usually come {usual}."

    def _without_labels(self, defect: Defect, since: float, metrics: tuple[str, ...]) -> Defect:
        """Give a defect the extent of the labels that should have come since some time."""
        silence = max(self.now - since, 1)
        share = silence / (silence + self.label_reach)
        return replace(defect, start=since - self.label_reach, share=share, is_silence=False, metrics=metrics)

    def _uncounted(self) -> Iterator[Defect]:
        activity = self.activity
        if (lag := activity.lag(self.now)) > USUAL_LAG and activity.backlog_bytes:
            text = f"Events have waited for {duration_text(lag)} to be counted."
            fix = "Check that a worker is running, or add workers and partitions."
            rows = activity.backlog_bytes / _ROW_BYTES
            yield Defect("backlog", text, fix, self.now - lag, uncounted=rows, pages_after=LASTING)
        if activity.set_aside:
            text = f"{activity.set_aside} stored batches could not be counted, and are set-aside entries now."
            fix = "`GET set-aside` says why. Replay them, or discard them."
            yield Defect("uncounted", text, fix, uncounted=activity.set_aside * _SET_ASIDE_ROWS, pages_after=LASTING)

    def _losses(self, logs: Sequence[FeedLog], *kinds: LossKind) -> list[Loss]:
        accepted_at = self.model.problems_accepted_at
        found = [one for log in logs for one in log.losses if one.kind in kinds and one.last > accepted_at]
        return sorted(found, key=lambda one: one.last)

    def _lost_rows(self) -> Iterator[Defect]:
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
            if losses := self._losses(self.activity.feeds, kind):
                recent, weight = self._recent(losses), self._audit_weight if kind == "labels" else 1
                yield Defect(
                    code,
                    text.format(f"{sum(one.rows for one in losses):,}", losses[-1].detail.rstrip(".")),
                    fix,
                    min(one.first for one in recent or losses),
                    min(one.start for one in losses),
                    max(one.end for one in losses),
                    lost=tuple(LostRows(one.start, one.end, weight * one.rows) for one in losses),
                    skew=math.inf if kind == "labels" else SKEW,  # a label may be rejected for being positive
                    is_current=bool(recent),
                    pages_after=self._pages_after(recent),
                )

    def _gaps(self) -> Iterator[Defect]:
        """Find the stops of labels that are over, but whose labels never came."""
        for kind, (name, _, metrics) in zip(GAPS, self._labels, strict=True):
            gaps = self._losses(self.activity.feeds, kind)
            if not gaps or self.model.settings.labels.unlabelled != "negative":
                continue
            largest = max(gaps, key=lambda one: one.rows)
            period = period_text(to_datetime(largest.first), to_datetime(largest.last))
            yield Defect(
                "labels_stopped",
                f"No label{name} came from {period}, so positives of that time read as negatives.",
                "Send those labels, and reset the rule `data`.",
                largest.first,
                min(one.start for one in gaps),
                max(one.end for one in gaps),
                lost=tuple(LostRows(one.start, one.end, one.rows) for one in gaps),
                skew=math.inf,
                metrics=metrics,
                is_current=False,
            )

    def _recent(self, losses: list[Loss]) -> list[Loss]:
        """Return the losses of the last day, or of the last batch if those are further apart."""
        gap = self.events.usual_gap
        return [one for one in losses if self.now - one.last < max(DAY, gap if gap < math.inf else 0)]

    def _pages_after(self, losses: list[Loss]) -> float | None:
        """Whoever makes a one-off import sees its faults at once, so those never page."""
        has_lasted = bool(losses) and losses[-1].last - min(one.first for one in losses) >= LASTING
        return LASTING if has_lasted or self.events.deadline < math.inf else None

    def _unmatched(self) -> Iterator[Defect]:
        """Judge the labels that found no prediction. Ids are spread evenly, so one partition stands for all."""
        logs, ids = self.activity.feeds, self.activity.ids
        log = max(logs, key=lambda log: sum(one.rows for one in self._losses([log], "unmatched", "unmatched at start")))
        losses = self._losses([log], "unmatched", "unmatched at start")
        if log.early_labels > (1 - _MOSTLY) * log.joined[0]:  # they often come first, so give their predictions time
            patience = max(min(self.events.deadline - self.events.last, 7 * DAY), DAY)
            losses = [one for one in losses if self.now - one.first > patience]
        unlabelled = ids.waiting + ids.expired
        if not losses or not unlabelled or ids.orphaned + ids.orphans_expired > unlabelled / _MOSTLY <= ids.joined:
            return  # There are no predictions for them to belong to. Only some predictions are sent.
        differ = bool(log.sample_id and losses[-1].detail) and _shape(log.sample_id) != _shape(losses[-1].detail)
        # Each period runs from some loss to the latest.
        periods = list(accumulate(reversed(losses), lambda later, earlier: earlier.plus(later)))
        if failed := [one for one in periods if _matches_nothing(one, log.joined[0], len(logs))]:
            worst, share = failed[-1], 1.0
        else:
            usual = log.joined[1] * DAY / max(self.now - log.began, DAY)  # a day's positives; less shows no rate
            count = sum(differ or one.kind == "unmatched" for one in losses)
            shares = [
                one.positives / max(one.positives + max(one.joined_after[1] - one.joined_before[1], usual), 1)
                for one in periods[:count]
            ]
            if not any(shares):
                return
            worst, share = periods[shares.index(max(shares))], max(shares)
        is_late = ids.expired > 0 and not differ and share < 1
        recent = self._recent([worst])
        # In a new model they may be for predictions from before its first event, which no one needs to be woken for.
        is_sure = differ or worst.kind == "unmatched"
        yield Defect(
            "labels_unmatched",
            *self._unmatched_texts(worst, log, share, is_late),
            worst.first,
            -math.inf if is_late or not log.joined[0] else worst.start,
            math.inf if recent else worst.last,
            share=self._weighed(share),
            metrics=ESTIMATED,
            is_current=bool(recent),
            pages_after=self._pages_after(recent) if is_sure else None,
        )

    def _unmatched_texts(self, loss: Loss, log: FeedLog, share: float, is_late: bool) -> tuple[str, str]:
        if share < 1:
            text = f"About {100 * share:.2g}% of the positive labels match no prediction."
        elif log.joined[0] > loss.joined_before[0]:
            text = "Hardly any label matches a prediction."
        else:
            text = "No label matches a prediction."
        if is_late:
            return f"{text} They may have come after their ids were forgotten.", self._horizon_fix()
        if log.sample_id and loss.detail:
            text += f" A label has the id {quoted(loss.detail)}, and a prediction the id {quoted(log.sample_id)}."
        return (
            text,
            "Spell the ids of labels and predictions alike, and send labels only for predictions that are sent.",
        )

    def _horizon_fix(self) -> str:
        held = f"Ids are held for {duration_text(self.id_lifetime)}."
        if self.id_lifetime < self.model.id_lifetime:
            return f"{held} Give the store more memory, or raise RECALLWATCH_MAX_IDS."
        return f"{held} Lengthen the label horizon{'' if self.model.has_auto_horizon else ', or set it to auto'}."

    def _past_horizon(self) -> Iterator[Defect]:
        """Find a horizon that is too short, before enough labels have missed it to tell their share."""
        positives, lifetime, logs = self._delays[0], self.id_lifetime, self.activity.feeds
        if positives.longest < _EDGE * lifetime:
            return
        text, began = "Labels take longer than ids are held.", min(log.began or math.inf for log in logs)
        found = Defect("labels_unmatched", text, self._horizon_fix(), metrics=ESTIMATED)
        losses, age = self._losses(logs, "unmatched"), (self.now - began) / lifetime
        has_lost = sum(one.positives for one in losses) >= _FEWEST_PAST_HORIZON and self.activity.ids.expired > 0
        # As the first ids expire, labels that run right up to the horizon are the only sign.
        will_lose = _MOSTLY < age < _FIRST_LOSSES_BY and positives.longest > _MOSTLY * lifetime
        if will_lose or (has_lost and age < _SHARE_KNOWN_BY):
            # Only the oldest predictions have had the time for such slow labels.
            share = min(positives.share_beyond(_EDGE * lifetime) / (1 - (1 + _EDGE) / 2 / max(age, 1)), 1)
            yield replace(
                found, share=self._weighed(share), pages_after=self._pages_after(losses) if has_lost else None
            )
        # Imported labels join whatever their delay, so only the windows that still wait for such labels are wrong.
        elif (self.activity.labels_arrived or 0) > self.model.problems_accepted_at and positives.covering(
            0.005
        ) > lifetime:
            yield replace(
                found, start=self.now - positives.longest, share=self._weighed(positives.share_beyond(lifetime))
            )

    def _scales(self) -> Iterator[Defect]:
        """Find versions whose scores are no probabilities, in a model whose threshold and other scores are."""
        scales = [item for log in self.activity.feeds for item in log.scales.items()]
        accepted_at = self.model.problems_accepted_at
        odd = {number: scale for number, scale in scales if scale.outside and scale.outside[0].first > accepted_at}
        if not odd or sum(scale.inside for _, scale in scales) < _FEWEST_PROBABILITIES:
            return
        names = {number: name for name, number in self.model.version_numbers.items()}
        for number, scale in odd.items():
            threshold = self.model.threshold_of(version=names.get(number, ALL_VERSIONS))
            if not 0 < threshold < 1 or names.get(number) in self.model.settings.version_thresholds:
                continue
            losses = [loss for other, one in scales if other == number for loss in one.outside]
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
                min(loss.start for loss in losses),
                end,
                lost=tuple(LostRows(loss.start, loss.end, loss.rows) for loss in losses),
                version=names.get(number),
                is_current=end > (self.activity.last_event_at() or 0) - DAY,
                pages_after=LASTING if self.events.deadline < math.inf else None,
            )

    def overlap(self) -> Iterator[Defect]:
        """Find the ids that several versions scored at a time when none was primary, so that they count twice."""
        model = self.model
        losses = [
            one
            for log in self.activity.feeds
            for one in log.losses
            if one.kind == "shared"
            and any(model.history.primary_at(model.settings, at) is None for at in (one.start, one.end))
        ]
        if losses:
            yield Defect(
                "versions_overlap",
                "Several versions score the same ids and none is primary, so those events count more than once.",
                "Set `primary_version` to the version that is served. Its events must name it.",
                min(one.first for one in losses),
                min(one.start for one in losses),
                max(one.end for one in losses),
                lost=tuple(LostRows(one.start, one.end, one.rows) for one in losses),
                skew=1,
            )

    def _notices(self) -> Iterator[Defect]:
        """List what is worth knowing, but moves no figure."""
        model, activity = self.model, self.activity
        if (ahead := (activity.last_event_at() or 0) - self.now) > CLOCK_SLACK:
            text = f"Some events are dated up to {duration_text(ahead)} ahead, so windows that end now leave them out."
            yield Defect("events_ahead", text, "Check the producer's clock.")
        if len(model.negatives_seen) == 2 and model.settings.negative_label is None:
            yield Defect("misread", MINUS_ONE, "")
        # These touch no window by themselves.
        if activity.past_retention:
            text = (
                f"{activity.past_retention:,} events were older than the retention when they came, and went uncounted."
            )
            yield Defect("over_limit", text, "Lengthen the retention, and send them again.", end=-math.inf)
        if model.segments_overflowed:
            yield replace(OVERFLOW, end=-math.inf)


OVERFLOW = Defect(
    "over_limit",
    "The model's segment combinations overflow, so a filter on several keys misses the events under __other__.",
    "Filter on one key, send fewer values, or raise RECALLWATCH_MAX_SEGMENT_COMBINATIONS.",
)


def _matches_nothing(period: Loss, joined_now: int, partitions: int) -> bool:
    joined = joined_now - period.joined_before[0]
    return period.rows * partitions >= _FEWEST_UNMATCHED and period.rows >= _MOSTLY * (period.rows + joined)


def _shape(id_text: str) -> set[str]:
    """Return the kinds of character in an id, digits aside.

    >>> _shape("tx-1") == _shape("tx-20"), _shape("tx-1") == _shape("TX1")
    (True, False)
    """
    return {"a" if one.islower() else "A" if one.isupper() else one for one in id_text if one not in string.digits}
