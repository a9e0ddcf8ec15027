"""Days of posts that are reviewed by the server's own draw, counted by its tally, and estimated by its estimator.

Only Redis and HTTP are left out, so that hundreds of runs take a minute.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from recallwatch.core.arrays import Bools, Floats
from recallwatch.core.times import DAY, HOUR
from recallwatch.counts import annotations, keys
from recallwatch.counts.batch import NO_LABEL, Batch, concatenated
from recallwatch.counts.cohorts import UNLABELLED, Cohorts, Sums
from recallwatch.counts.table import EMPTY, Table, merged
from recallwatch.counts.tally import marked
from recallwatch.quality.delays.arrival import DelayModel
from recallwatch.quality.estimate import review_design
from recallwatch.quality.estimate.totals import totals_of
from recallwatch.quality.estimate.window import LabelHistory, estimate_window, sides_of
from recallwatch.quality.figures import Figure
from recallwatch.quality.observed import Assessment, MetricOptions, assess
from recallwatch.quality.window_counts import WindowCounts
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import LabelSettings, ModelSettings
from recallwatch.settings import Settings
from recallwatch.store.examples import candidates
from testbed.moderation import Posts
from testbed.simulations import START, inline_cohorts

_SETTINGS = ModelSettings(task="binary", labels=LabelSettings(unlabelled="sampled"), examples=Settings().examples)
_MODEL = Model("m", "m", 0, _SETTINGS, has_annotations=True)
_LEARNED_DAYS = 28
Tables = tuple[Table, Table]  # the counts and the strata


@dataclass(frozen=True)
class Day:
    """One day's posts. Users report some mistakes before the day's draw, and some that it left after it."""

    posts: Posts
    reported_before: Bools
    reported_after: Bools

    @classmethod
    def of(cls, rng: np.random.Generator, posts: Posts, reported: float = 0) -> "Day":
        chance = np.where(posts.truth != posts.flagged, rng.random(posts.truth.size), 1)
        return cls(posts, chance < reported / 2, (chance >= reported / 2) & (chance < reported))

    def batch(self, rows, labelled: Bools, reported: Bools, chance: Floats | None = None) -> Batch:
        posts, places = self.posts, np.arange(rows.size)
        said = [(places[reported], annotations.REPORT, 1)]
        said += [] if posts.verdict is None else [(places, annotations.VERDICT, posts.verdict[rows])]
        said += [] if chance is None else [(places[chance > 0], annotations.CHANCE, chance[chance > 0])]
        items = [annotations.made(kind, 0, np.broadcast_to(value, at.size)) for at, kind, value in said]
        columns = annotations.as_columns(np.concatenate([at for at, *_ in said]), np.concatenate(items), rows.size)
        label = np.where(labelled | reported, posts.truth[rows], NO_LABEL).astype(np.int16)
        own = {"id": rows.astype(np.uint64) + 1, "score": posts.score[rows], "time": np.full(rows.size, float(START))}
        return Batch(rows.size, columns | own | {"label": label})

    @cached_property
    def at_draw(self) -> Batch:
        return self.batch(np.arange(self.posts.truth.size), self.reported_before, self.reported_before)

    @cached_property
    def tables(self) -> Tables:
        return _counted(self.at_draw)

    @cached_property
    def candidates(self) -> Batch:
        return candidates.candidates(self.at_draw, _MODEL, START)

    def changes(self, labelled: Bools, chance: Floats) -> Tables:
        """Return what the day's reviews, and then its later reports, add to its tables."""
        rows = np.flatnonzero(labelled | (chance > 0) | self.reported_after)
        reported = ((self.reported_before | self.reported_after) & ~labelled)[rows]
        before = self.at_draw.in_order(rows).with_columns(sign=np.full(rows.size, -1, np.int8))
        return _counted(concatenated([before, self.batch(rows, labelled[rows], reported, chance[rows])]))


def _counted(batch: Batch) -> Tables:
    changes = marked(batch, _MODEL.scheme)
    return changes[keys.COUNTS].table(), changes[keys.STRATA].table() if keys.STRATA in changes else EMPTY


def _added(*parts: Tables) -> Tables:
    return merged([counts for counts, _ in parts]), merged([strata for _, strata in parts])


@dataclass
class Reviews:
    """A team that reviews so many posts a day: those that the server draws, or else a uniform sample."""

    rng: np.random.Generator
    a_day: int = 200
    is_drawn: bool = True
    days: list[Day] = field(default_factory=list)
    labelled: list[Bools] = field(default_factory=list)
    chances: list[Floats] = field(default_factory=list)
    _by_day: list[Tables] = field(default_factory=list)
    _recent: Tables = (EMPTY, EMPTY)

    def review(self, day: Day) -> None:
        size = day.posts.truth.size
        labelled, chance = np.zeros(size, bool), np.zeros(size)
        if len(self.days) >= _LEARNED_DAYS:
            counts, strata = self._by_day[-_LEARNED_DAYS]
            self._recent = _added(self._recent, (-counts, -strata))
        self._recent = _added(self._recent, day.tables)
        if self.is_drawn:
            self._draw(day, labelled, chance)
        else:
            labelled[self.rng.choice(size, self.a_day, replace=False)] = True
        changes = day.changes(labelled, chance)
        self._recent = _added(self._recent, changes)
        self._by_day.append(_added(day.tables, changes))
        self.days.append(day), self.labelled.append(labelled), self.chances.append(chance)

    def _draw(self, day: Day, labelled: Bools, chance: Floats) -> None:
        model = replace(_MODEL, uid=str(self.rng.integers(1 << 62)))  # as new ids would give new positions
        kept = candidates.thinned(model, day.candidates, max(candidates.quotas(model, {0: None}).values()))
        rows, posts = kept["id"].astype(np.int64) - 1, day.posts
        verdict = np.zeros(rows.size, np.int64) if posts.verdict is None else posts.verdict[rows] + 1
        rates = review_design.design(sides_of(self._observed())[0]).rates(
            posts.score[rows], posts.flagged[rows], verdict
        )
        available, positions = ~day.reported_before[rows], candidates.positions(model, kept["id"])
        found = review_design.draw(positions, rates, kept["score"], available, available & False, self.a_day)
        labelled[rows[found.reviews]], chance[rows] = True, found.chance

    def _observed(self) -> Assessment:
        counts, strata = self._recent
        return assess(WindowCounts(_MODEL, counts, strata=strata), None, MetricOptions())

    def estimate(self) -> dict[str, Figure]:
        """Estimate the latest 28 days."""
        observed = self._observed()
        estimated = estimate_window(observed, LabelHistory(None, DelayModel(DAY)), START, START + 2 * DAY)
        totals = totals_of(observed, estimated)
        figures = {name: estimated.figures[name] for name in ("recall", "precision")}
        return figures | {"prevalence": totals.prevalence, "fn": totals.misses}

    def cohorts(self) -> Cohorts:
        """Return the days as the pager reads them. The posts of a day are spread over its hours in turn."""
        own, drawn = np.zeros((2, 3, 24 * len(self.days), 2, 4))
        for at, (day, labelled, chance) in enumerate(zip(self.days, self.labelled, self.chances, strict=True)):
            posts, hours = day.posts, slice(24 * at, 24 * at + 24)
            cell = (np.arange(chance.size) % 24 * 2 + posts.flagged) * 4
            outcome = np.where(labelled & (chance == 0), posts.truth, UNLABELLED)
            own[:, hours] = np.bincount(cell + outcome, minlength=192).reshape(24, 2, 4)
            for power in range(3):
                weights = chance[chance > 0] ** -power
                drawn[power, hours] = np.bincount((cell + posts.truth)[chance > 0], weights, 192).reshape(24, 2, 4)
        start = START + HOUR * np.arange(24 * len(self.days))
        empty = inline_cohorts(start, HOUR, 0 * start, 0 * start)
        samples = Sums(drawn[0].astype(np.int64), *drawn[1:]) if self.is_drawn else None
        return replace(empty, rows=own[0].astype(np.int64), weight=own[1], square=own[2], drawn=samples)


def truth_of(days: list[Day]) -> dict[str, float]:
    truth, flagged = (np.concatenate([getattr(day.posts, name) for day in days]) for name in ("truth", "flagged"))
    hits, positives = (truth & flagged).sum(), truth.sum()
    figures = {"recall": hits / positives, "precision": hits / flagged.sum(), "prevalence": truth.mean()}
    return figures | {"fn": positives - hits}
