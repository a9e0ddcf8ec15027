"""What a model's partitions have recorded of its feeds, put together: their habits, delays and losses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.counts.rhythm import Habit, habit_of
from recallwatch.quality.figures import ESTIMATED
from recallwatch.schema.catalog import Model
from recallwatch.store.activity import Activity
from recallwatch.store.feed_log import DelayCounts, FeedLog, Loss, LossKind, learned_horizon

LASTING = 15 * MINUTE  # a problem that may pass by itself pages only after this long
_WITHOUT_PRECISION = tuple(name for name in ESTIMATED if name != "precision")


@dataclass(frozen=True)
class Feeds:
    """One model's feeds at one moment."""

    model: Model
    activity: Activity
    now: float

    @cached_property
    def delays(self) -> tuple[DelayCounts, DelayCounts]:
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
        return min(learned_horizon(*self.delays), self.id_lifetime // HOUR * HOUR)

    @cached_property
    def label_reach(self) -> float:
        return max(log.label_reach for log in self.activity.feeds)

    @cached_property
    def events(self) -> Habit:
        return habit_of(log.events for log in self.activity.feeds)

    @cached_property
    def primary(self) -> Habit:
        return habit_of(log.primary for log in self.activity.feeds if self.model.settings.primary_version)

    @cached_property
    def amounts(self) -> Habit:
        return habit_of(log.amounts for log in self.activity.feeds)

    @cached_property
    def labels(self) -> list[tuple[str, Habit, tuple[str, ...]]]:
        """Return the labels of each side of the threshold: how to name them, their habit, and what rests on them."""
        logs = self.activity.feeds
        return [
            (" for an event that was not flagged", habit_of(log.sides[0].labels for log in logs), _WITHOUT_PRECISION),
            (" for a flagged event", habit_of(log.sides[1].labels for log in logs), ESTIMATED),
        ]

    @cached_property
    def audit_weight(self) -> float:
        """Return how many times as much a label of the less reviewed side stands for as one of the other."""
        if self.model.settings.labels.unlabelled != "sampled":
            return 1
        sides = zip(*(log.sides for log in self.activity.feeds), strict=True)
        rates = [(1 + sum(one.labelled for one in side)) / (1 + sum(one.events for one in side)) for side in sides]
        return max(rates) / min(rates)

    def weighed(self, share: float) -> float:
        """Return the share of the events that this share of the labels may stand for."""
        return share * self.audit_weight / (1 + share * (self.audit_weight - 1))

    @property
    def next_deadline(self) -> float:
        """Return when a feed will count as stopped if nothing comes, or infinity."""
        habits = [self.events, self.primary, self.amounts, *(habit for _, habit, _ in self.labels)]
        return min((habit.deadline for habit in habits if habit.deadline > self.now), default=math.inf)

    def losses(self, logs: Sequence[FeedLog], *kinds: LossKind) -> list[Loss]:
        accepted_at = self.model.problems_accepted_at
        found = [one for log in logs for one in log.losses if one.kind in kinds and one.last > accepted_at]
        return sorted(found, key=lambda one: one.last)

    def recent(self, losses: list[Loss]) -> list[Loss]:
        """Return the losses of the last day, or of the last batch if those are further apart."""
        gap = self.events.usual_gap
        return [one for one in losses if self.now - one.last < max(DAY, gap if gap < math.inf else 0)]

    def pages_after(self, losses: list[Loss]) -> float | None:
        """Whoever makes a one-off import sees its faults at once, so those never page."""
        has_lasted = bool(losses) and losses[-1].last - min(one.first for one in losses) >= LASTING
        return LASTING if has_lasted or self.events.deadline < math.inf else None
