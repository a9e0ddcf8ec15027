"""The estimate, run on simulated models whose labels come in each of five ways.

Runs are drawn as counts, so one of millions of events takes milliseconds. They go through the server's own code, from
the table of counts onwards.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.special import ndtr

from recallwatch.core.arrays import Floats, Ints
from recallwatch.core.times import DAY
from recallwatch.counts import grid, keys, measures
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE, Cohorts, LateLabels, between
from recallwatch.counts.table import summed
from recallwatch.quality.delays.arrival import DelayModel, Kind, arrivals
from recallwatch.quality.delays.curves import edges_within
from recallwatch.quality.delays.learning import learn_delays
from recallwatch.quality.estimate.one_class import estimate_class
from recallwatch.quality.estimate.summary import Estimated
from recallwatch.quality.estimate.window import sides_of
from recallwatch.quality.observed import Assessment, MetricOptions, assess
from recallwatch.quality.window_counts import WindowCounts
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import LabelSettings, ModelSettings
from testbed.score_shapes import SHAPES
from testbed.simulations import START

HISTORY_DAYS, WINDOW_DAYS, HORIZON = 90, 28, 30 * DAY
NOW = START + HISTORY_DAYS * DAY
MEDIAN_DAYS = {Kind.HIT: 0.7, Kind.FALSE_ALARM: 1.5, Kind.MISS: 8, Kind.PASS: 3}


@dataclass(frozen=True)
class Way:
    """How labels come. `share` is of the audit or of the holdout, and `by` says how it depends on the score."""

    unlabelled: str
    late: bool = False
    selection: str | None = None  # "audit" or "holdout"
    share: float = 0
    by: str = "uniform"  # or "score", or "steps"


WAYS = {
    "all at once": Way("ignore"),
    "late": Way("ignore", late=True),
    "only positives": Way("negative", late=True),
    "audit, uniform": Way("sampled", False, "audit", 0.01),
    "audit, by score": Way("sampled", False, "audit", 0.01, "score"),
    "audit, in steps": Way("sampled", False, "audit", 0.01, "steps"),
    "audit, late": Way("sampled", True, "audit", 0.01),
    "holdout, uniform": Way("negative", True, "holdout", 0.05),
    "holdout, by score": Way("negative", True, "holdout", 0.05, "score"),
}


@dataclass(frozen=True)
class Population:
    cells: Ints  # by falling score
    chance: Floats  # [label, bin]: of an event having that label and score
    threshold: float

    @property
    def flagged(self):
        return grid.edges()[self.cells] >= self.threshold


@cache
def population(shape: str, positives: float, recall: float = 0.65) -> Population:
    label = np.repeat([NEGATIVE, POSITIVE], 300_000)
    cell = grid.cells_of(SHAPES[shape][1](np.random.default_rng(0).standard_normal(label.size), label))
    cells, place = np.unique(-cell, return_inverse=True)
    chance = (
        np.array([np.bincount(place[label == one], minlength=cells.size) for one in (NEGATIVE, POSITIVE)]) / 300_000
    )
    threshold = grid.edges()[-cells[np.searchsorted(np.cumsum(chance[POSITIVE]), recall)]]
    return Population(-cells, chance * [[1 - positives], [positives]], float(threshold))


def _chosen(way: Way, events: Population) -> Floats:
    """For each bin, the chance of being reviewed, or of being let through."""
    chosen = np.ones(events.cells.size)
    if way.selection:
        bins = events.flagged if way.selection == "holdout" else ~events.flagged
        mass = events.chance.sum(axis=0)[bins]
        rank = (np.cumsum(mass) - mass / 2) / mass.sum()  # 0 at the highest score
        near = rank if way.selection == "audit" else 1 - rank  # 0 at the threshold
        lean = {"uniform": near * 0 + 1, "score": (near + 0.003) ** -0.5, "steps": np.where(near < 0.02, 30, 1)}[way.by]
        chosen[bins] = np.minimum(way.share * lean / np.average(lean, weights=mass), 1)
    return chosen


@cache
def _delay_chances(kind: Kind) -> Floats:
    """[day, delay bin]: that a label has come with that delay. The last column is that it has not come yet."""
    ages = NOW - START - DAY * (np.arange(HISTORY_DAYS)[:, None, None] + np.linspace(1 / 48, 47 / 48, 24)[:, None])

    def within(seconds):
        return ndtr(np.log(np.maximum(seconds, 1e-9) / (MEDIAN_DAYS[kind] * DAY)) / 0.6)

    come = np.diff(within(np.minimum(edges_within(HORIZON), ages)).mean(axis=1) / within(HORIZON))
    return np.column_stack([come, np.maximum(1 - come.sum(axis=1), 0)])


def events_for(way: Way, events: Population, labelled: float, kind: Kind = Kind.MISS) -> float:
    """How many events a window needs, for this many labels of one kind to be expected in it."""
    bins = events.flagged == kind.side
    come = 1 - _delay_chances(kind)[-WINDOW_DAYS:, -1].mean() if way.late else 1
    return labelled / (events.chance[POSITIVE] * _chosen(way, events))[bins].sum() / come


@dataclass(frozen=True)
class Run:
    cohorts: Cohorts
    window: Ints  # [bin, outcome]
    truth: dict[str, float]


def simulate(way: Way, events: Population, size: float, rng: np.random.Generator) -> Run:
    chosen, days = _chosen(way, events), np.arange(HISTORY_DAYS)
    rows, late = np.zeros((HISTORY_DAYS, 2, 4), np.int64), []
    window, true = np.zeros((chosen.size, 4), np.int64), np.zeros((2, chosen.size))

    def add(kind: Kind, outcome: int, counts: Ints, chance: Floats) -> None:
        rows[:, kind.side, outcome] += counts
        if chance.any():
            drawn = rng.multinomial(counts[-WINDOW_DAYS:].sum(), chance / chance.sum())
            window[:, outcome] += drawn
            true[kind.value[1]] += drawn

    for kind in Kind:
        label = kind.value[1]
        chance = events.chance[label] * (events.flagged == kind.side)
        picked, left = (rng.poisson(size / WINDOW_DAYS * (chance @ part), days.size) for part in (chosen, 1 - chosen))
        add(kind, UNOBSERVABLE if way.selection == "holdout" else UNLABELLED, left, chance * (1 - chosen))
        come = picked * (label == POSITIVE or way.unlabelled != "negative")
        if way.late:
            delays = rng.multinomial(come, _delay_chances(kind))[:, :-1]
            come, (day, delay) = delays.sum(axis=1), np.nonzero(delays)
            late.append(np.array([day, day * 0 + kind.side, day * 0 + label, delay, delays[day, delay]]))
        add(kind, label, come, chance * chosen)
        add(kind, UNLABELLED, picked - come, chance * chosen)
    columns = np.concatenate([np.zeros((5, 0), np.int64), *late], axis=1)
    start = START + DAY * days
    cohorts = Cohorts(start, start + DAY, rows, rows * 1.0, rows * 1.0, LateLabels(*columns[:, np.argsort(columns[0])]))
    return Run(cohorts, window, _truth(*true, events))


def _truth(negative: Floats, positive: Floats, events: Population) -> dict[str, float]:
    hits, total = positive[events.flagged].sum(), positive.sum()
    seen = np.cumsum(positive + negative) - (positive + negative - 1) / 2
    with np.errstate(invalid="ignore"):
        return {
            "recall": hits / total,
            "precision": hits / (positive + negative)[events.flagged].sum(),
            "average_precision": positive @ ((np.cumsum(positive) - (positive - 1) / 2) / seen) / total,
        }


def estimates(run: Run, events: Population, settings: list[str]) -> list[Estimated]:
    """Under each of these values of `labels.unlabelled`."""
    delay_model = learn_delays(run.cohorts, HORIZON, NOW) if len(run.cohorts.late.rows) else DelayModel(HORIZON)
    cohorts = between(run.cohorts, NOW - WINDOW_DAYS * DAY, NOW)
    coming = arrivals(cohorts, delay_model, NOW)
    bins, outcome = np.nonzero(run.window)
    found = []
    for setting in settings:
        observed = assessed(
            events.cells[bins], grid.INSIDE, outcome, run.window[bins, outcome], setting, events.threshold
        )
        found.append(estimate_class(*sides_of(observed), setting, coming, cohorts, observed.figures))
    return found


def assessed(cells: Ints, parts: Ints | int, outcome: Ints, rows: Ints, setting: str, threshold: float) -> Assessment:
    """So many rows of each place on the grid and outcome, as a binary model's window."""
    values = np.zeros((rows.size, measures.PLAIN_WIDTH), np.int64)
    values[:, measures.ROWS] = rows
    model = Model("m", "m", 0, ModelSettings(task="binary", labels=LabelSettings(unlabelled=setting)))
    return assess(
        WindowCounts(model, summed(keys.pack(outcome, 0, cells, parts), values)), None, MetricOptions(threshold)
    )


@dataclass
class Tally:
    """Over runs. Errors and coverage are of those that gave a figure."""

    runs: int = 0
    errors: dict[str, list[float]] = field(default_factory=dict)
    held: dict[str, list[bool]] = field(default_factory=dict)
    widths: list[float] = field(default_factory=list)  # of recall's interval
    passed: list[int] = field(default_factory=lambda: [0, 0])  # a limit 0.1 above the truth: declared, and not

    def bias(self, metric: str) -> float:
        return float(np.mean(self.errors.get(metric, np.nan)))

    def coverage(self, metric: str) -> float:
        return float(np.mean(self.held.get(metric, np.nan)))

    @property
    def known(self) -> float:
        return len(self.errors.get("recall", ())) / self.runs


def tally(way: Way, events: Population, size: float, runs: int, seed: int) -> Tally:
    rng, found = np.random.default_rng(seed), Tally(runs)
    for _ in range(runs):
        run = simulate(way, events, size, rng)
        both = estimates(run, events, list(dict.fromkeys([way.unlabelled, "ignore"])))
        for at, estimated in enumerate((both[0], both[-1])):
            interval = estimated.figures["recall"].interval
            found.passed[at] += bool(interval and interval[0] >= run.truth["recall"] + 0.1)
        for metric, truth in run.truth.items():
            figure = both[0].figures[metric]
            if figure.interval and not np.isnan(truth):
                found.errors.setdefault(metric, []).append(figure.value - truth)
                found.held.setdefault(metric, []).append(
                    figure.interval[0] - 1e-9 <= truth <= figure.interval[1] + 1e-9
                )
                found.widths += [np.ptp(figure.interval)] * (metric == "recall")
    return found
