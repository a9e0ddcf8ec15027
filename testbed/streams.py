"""Labelled positives hour by hour, simulated or real, and the default rule's pages on them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recallwatch.alerts.drop import verdict
from recallwatch.alerts.drop.rule import DropRule
from recallwatch.alerts.drop.segments import Cells
from recallwatch.alerts.drop.trials import FLAGS, PASSES, flag_trials, trials_of
from recallwatch.alerts.drop.verdict import DropTest
from recallwatch.alerts.states import Timing, replay
from recallwatch.core.times import DAY, HOUR
from recallwatch.quality.delays.arrival import RECALL, DelayModel
from recallwatch.schema.alert_state import AlertState
from recallwatch.schema.rules import flagging_rule
from testbed.simulations import START, inline_cohorts

TRAITS = ("cycle", "weekends", "mix", "rings")
DEFAULT_RULE = DropRule(drop=0.05)
INLINE = DelayModel(7 * DAY)


@dataclass(frozen=True)
class Stream:
    """`hits` and `misses` are [period, combination], from START."""

    hits: np.ndarray
    misses: np.ndarray
    combinations: tuple = ({},)
    step: int = HOUR
    miss_weight: float = 1

    @property
    def years(self):
        return len(self.hits) * self.step / (365.25 * DAY)

    def first(self, periods):
        return replace(self, hits=self.hits[:periods], misses=self.misses[:periods])

    def dropped(self, rng, start, by, end=None, where=None):
        """Hits turn into misses at random, so that recall falls by `by` in these periods and combinations."""
        member = np.array([(where or {}).items() <= one.items() for one in self.combinations])
        recall = self.hits[:, member].sum() / (self.hits + self.misses)[:, member].sum()
        turned = np.zeros_like(self.hits)
        turned[start:end] = rng.binomial(self.hits[start:end], min(by / recall, 1) * member)
        return replace(self, hits=self.hits - turned, misses=self.misses + turned)

    def days_shuffled(self, rng):
        """All the variation within and between days, and no lasting change."""
        order = (rng.permutation(len(self.hits) // 24)[:, None] * 24 + np.arange(24)).ravel()
        return replace(self, hits=self.hits[order], misses=self.misses[order])

    def audited(self, rng, share):
        """Every flagged event is reviewed, and this share of the others, which are sent with weights."""
        return replace(self, misses=rng.binomial(self.misses, share), miss_weight=1 / share)

    def test(self, rule=DEFAULT_RULE, first_step=0):
        start = START + self.step * np.arange(len(self.hits))
        cohorts = inline_cohorts(start, self.step, self.hits.sum(axis=1), self.misses.sum(axis=1))
        weight = np.array([[self.miss_weight], [1]])
        cohorts = replace(cohorts, weight=cohorts.rows * weight, square=cohorts.rows * weight**2)
        period, combination = np.nonzero(self.hits + self.misses)
        hits, misses = (1.0 * table[period, combination] for table in (self.hits, self.misses))
        sums = hits + misses, hits, misses * self.miss_weight, hits, misses * self.miss_weight**2
        cells = Cells(start[period], combination, *sums, self.combinations)
        times = 1.0 * (start + self.step)[first_step:]
        return DropTest(rule, trials_of(cohorts, INLINE, RECALL, times[-1]), INLINE, times, False, cells)

    def pages(self, rule=DEFAULT_RULE, first_step=0):
        """By backtest, with a step at the end of each period."""
        test, timing = self.test(rule, first_step), Timing(catch_up=0)
        return replay(
            lambda states, now: {None: test.step(states.get(None, AlertState()), timing, now)},
            test.whole.times.tolist(),
        ).episodes

    def flagging_pages(self, first_step=0):
        """Of the built-in rule that needs no labels. Here the hits are the flagged events, and the misses the rest."""
        start = START + self.step * np.arange(len(self.hits))
        cohorts = inline_cohorts(start, self.step, self.hits.sum(axis=1), self.misses.sum(axis=1))
        built_in, times = flagging_rule(has_classes=False), 1.0 * (start + self.step)[first_step:]
        rule = DropRule(verdict.FLAG_DROP, verdict.FLAG_BUDGET, factor=built_in.factor)
        falling, rising = (DropTest(rule, flag_trials(cohorts, one), INLINE, times, False) for one in (FLAGS, PASSES))

        def step(states, now):
            reading = verdict.judge_both_ways(falling, rising, state := states.get(None, AlertState()), now)
            return {None: (falling.advanced(state, reading, Timing(catch_up=0), now), reading)}

        return replay(step, times.tolist()).episodes


def simulated(rng, days, a_day, traits=(), step=HOUR):
    """Recall is near 0.8, and volume swings by 60% with the hour.

    cycle: recall is 0.05 up and down with the hour. weekends: it is 0.05 lower. mix: a segment with recall 0.60 against
    0.85 is 20% of the traffic, varies by a quarter daily, and doubles three days a month. rings: twice a month, 200
    extra misses come within an hour.
    """
    time = (np.arange(days * DAY // step) + 0.5) * step
    day = (time // DAY).astype(int)
    volume = a_day * step / DAY * (1 + 0.6 * np.sin(2 * np.pi * (time / DAY + rng.random())))
    moved = np.zeros(time.size)
    if "cycle" in traits:
        moved += 0.05 * np.sin(2 * np.pi * (time / DAY + rng.random()))
    if "weekends" in traits:
        moved -= 0.05 * ((day + rng.integers(7)) % 7 >= 5)
    shares, recalls, combinations = np.ones((time.size, 1)), np.array([0.8]), ({},)
    if "mix" in traits:
        doubled = (np.arange(days) - rng.integers(0, 28, days // 30 + 1)[np.arange(days) // 30]) % 30 < 3
        weak = (0.2 * rng.lognormal(0, 0.25, days) * (1 + doubled)).clip(0, 0.9)[day]
        shares, recalls = np.column_stack([1 - weak, weak]), np.array([0.85, 0.6])
        combinations = ({"kind": "usual"}, {"kind": "weak"})
    count = rng.poisson(volume[:, None] * shares)
    hits = rng.binomial(count, recalls + moved[:, None])
    misses = count - hits
    for begins in rng.uniform(0, days * DAY - HOUR, rng.poisson(days / 15)) if "rings" in traits else ():
        periods = ((begins + rng.uniform(0, HOUR, 200)) // step).astype(int)
        np.add.at(
            misses, (periods, rng.choice(len(recalls), 200 if rng.random() < 0.5 else 1, p=shares[periods[0]])), 1
        )
    return Stream(hits, misses, combinations, step)


def segmented(rng, days, a_day=10_000):
    """Five countries by four systems, at a recall of 0.85. BR on android is 4% of the positives."""
    countries = {"US": 0.35, "DE": 0.2, "IN": 0.17, "BR": 0.16, "GB": 0.12}
    systems = {"ios": 0.4, "android": 0.25, "web": 0.25, "other": 0.1}
    shares = np.outer(list(countries.values()), list(systems.values())).ravel()
    time = (np.arange(days * 24) + 0.5) / 24
    count = rng.poisson(a_day / 24 * (1 + 0.6 * np.sin(2 * np.pi * (time + rng.random())))[:, None] * shares)
    hits = rng.binomial(count, 0.85)
    return Stream(hits, count - hits, tuple({"country": one, "os": other} for one in countries for other in systems))


def recorded(time, hit, segments=None):
    """From positives: their times in seconds, whether each was found, and a frame of their segments."""
    hour = ((time - time.min() // DAY * DAY) // HOUR).astype(int)
    names, combination = ({},), np.zeros(hour.size, int)
    if segments is not None:
        combination = segments.groupby(list(segments)).ngroup().to_numpy()
        names = tuple(segments.drop_duplicates().sort_values(list(segments)).to_dict("records"))
    tables = np.zeros((2, (hour.max() // 24 + 1) * 24, len(names)), int)
    np.add.at(tables, (np.asarray(hit).astype(int), hour, combination), 1)
    return Stream(tables[1], tables[0], names)


def hourly_counts(path):
    """From a table of hour, airport, tp, fn, fp and tn: the positives, found or not; and all events, flagged or not."""
    frame = pd.read_csv(path, parse_dates=["hour"])
    hour = (frame.hour - frame.hour.min().normalize()) // pd.Timedelta(hours=1)
    airport, names = pd.factorize(frame.airport, sort=True)
    tables = np.zeros((4, (hour.max() + 1) // 24 * 24 + 24, len(names)), int)
    tables[:, hour, airport] = frame[["tp", "fn", "fp", "tn"]].to_numpy().T
    tp, fn, fp, tn = tables[:, :-24]
    flagged, passed = (one.sum(axis=1, keepdims=True) for one in (tp + fp, fn + tn))
    return Stream(tp, fn, tuple({"airport": name} for name in names)), Stream(flagged, passed)
