"""Judges, reports and drawn reviews: the estimate's bias and coverage, what a review is worth, and the time to page.

The peer needs `pip install ppi-python`, and the real scores need `--data`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import rig
from recallwatch.alerts.drop.budget import YEAR
from recallwatch.alerts.drop.trials import trials_of
from recallwatch.alerts.drop.verdict import DropTest
from recallwatch.alerts.states import Timing, replay
from recallwatch.core.times import DAY
from recallwatch.quality.delays.arrival import RECALL
from recallwatch.schema.alert_state import AlertState
from testbed.moderation import Posts, judged, posts, with_recall
from testbed.reviewed import Day, Reviews, truth_of
from testbed.simulations import START
from testbed.streams import DEFAULT_RULE, INLINE

EVENTS, DAYS, POSITIVES, REPORTED = 200_000, 7, 0.02, 0.3
RUNS_A_WEEK = 10  # that share their posts and verdicts, and differ in their reviews
UNIFORM_RUNS = 5  # to each run, since they cost little
JUDGES = (None, "good", "blind", "useless", "adversarial", "inverted", "good, then blind")
METRICS = ("recall", "precision", "prevalence", "fn")
HEALTHY_DAYS, DAYS_AFTER = 60, 90

Source = Callable[[np.random.Generator], Posts]


def flights(path: Path) -> Source:
    """The real scores, with the positives thinned to the usual share."""
    frame = pd.read_csv(path)
    score, truth = frame.score.to_numpy(), frame.label.to_numpy() > 0

    def source(rng: np.random.Generator) -> Posts:
        kept = np.flatnonzero(
            ~truth | (rng.random(truth.size) < POSITIVES / (1 - POSITIVES) * (~truth).sum() / truth.sum())
        )
        kept = np.sort(rng.choice(kept, EVENTS, replace=False))
        return Posts(score[kept], truth[kept])

    return source


def week(rng: np.random.Generator, source: Source, judge: str | None, reported: float) -> list[Day]:
    found, days = source(rng), []
    for at, rows in enumerate(np.array_split(np.arange(EVENTS), DAYS)):
        name = judge and judge.split(", then ")[-1 if at >= DAYS / 2 else 0]
        days.append(Day.of(rng, judged(rng, Posts(found.score[rows], found.truth[rows]), name), reported))
    return days


def uniform_errors(rng: np.random.Generator, days: list[Day], count: int, with_peer: bool) -> tuple[list, list]:
    """The errors in recall of uniform reviews: as counted, and by ppi_py from the judge's verdicts."""
    truth, flagged = (np.concatenate([getattr(day.posts, name) for day in days]) for name in ("truth", "flagged"))
    true, plain, peer = flagged[truth].mean(), [], []
    verdict = np.concatenate([day.posts.verdict for day in days]) if with_peer else None
    for _ in range(UNIFORM_RUNS):
        sample = rng.choice(truth.size, count, replace=False)
        plain.append(flagged[sample][truth[sample]].mean() - true)
        if verdict is None:
            continue
        from ppi_py import ppi_mean_pointestimate

        hits, misses = (
            ppi_mean_pointestimate(
                *(1.0 * (one & side)[rows] for one, rows in ((truth, sample), (verdict, sample), (verdict, ...)))
            )[0]
            for side in (flagged, ~flagged)
        )
        peer.append(hits / (hits + misses) - true)
    return plain, peer


def measured(source: Source, judge: str | None, reported: float, is_drawn: bool, runs: int, seed: int) -> list[str]:
    rng, with_peer = np.random.default_rng(seed), find_spec("ppi_py") is not None and is_drawn and bool(judge)
    errors, held, plain, peer = [], [], [], []
    for run in range(runs):
        if not run % RUNS_A_WEEK:
            days = week(rng, source, judge, reported)
            true = truth_of(days)
        team = Reviews(rng, is_drawn=is_drawn)
        for day in days:
            team.review(day)
        figures = team.estimate()
        if all(figure.interval for figure in figures.values()):
            errors.append(
                [figures[name].value - true[name] for name in METRICS]
                / np.array([1, 1, true["prevalence"], true["fn"]])
            )
            held.append([figures[name].interval[0] <= true[name] <= figures[name].interval[1] for name in METRICS])
        for found, more in zip((plain, peer), uniform_errors(rng, days, team.a_day * DAYS, with_peer), strict=True):
            found += more
    bias, ours = np.mean(errors, axis=0), np.mean(np.square(errors), axis=0)[0]
    return [
        f"{len(errors) / runs:.0%}",
        f"{bias[0]:+.3f} / {bias[1]:+.3f} / {bias[2]:+.1%}",
        " / ".join(f"{share:.1%}" for share in np.mean(held, axis=0)),
        *(f"{np.mean(np.square(theirs)) / ours:.1f}" if theirs else "" for theirs in (plain, peer)),
    ]


def pages(team: Reviews, first_day: int) -> list[float]:
    """The days on which the built-in rule pages, evaluated once each day's reviews are in."""
    times = START + DAY * np.arange(first_day + 1.0, len(team.days) + 1)
    test = DropTest(DEFAULT_RULE, trials_of(team.cohorts(), INLINE, RECALL, times[-1], True), INLINE, times, False)
    step = lambda states, now: {None: test.step(states.get(None, AlertState()), Timing(catch_up=0), now)}  # noqa: E731
    return [(page.start - START) / DAY for page in replay(step, times.tolist()).episodes]


def paging(runs: int, years: int, seed: int) -> None:
    rng = np.random.default_rng(seed)

    def some_days(recall: float, harmless: bool = False) -> list[Day]:
        found = (with_recall(rng, EVENTS // DAYS, recall, harmless) for _ in range(40))
        return [Day.of(rng, judged(rng, one, "good")) for one in found]

    def team_of(is_drawn: bool, *stretches: tuple[list[Day], int]) -> Reviews:
        team = Reviews(rng, is_drawn=is_drawn)
        for days, count in stretches:
            for at in rng.integers(len(days), size=count).tolist():
                team.review(days[at])
        return team

    healthy, falls = some_days(0.7), (some_days(0.5), some_days(0.5, harmless=True))
    rig.heading("reviews", "days to page: scores sink", "a new kind looks harmless", "false pages a year")
    for is_drawn in (False, True):
        cells = []
        for fallen in falls:
            teams = (team_of(is_drawn, (healthy, HEALTHY_DAYS), (fallen, DAYS_AFTER)) for _ in range(runs))
            median = np.median([next(iter(pages(team, HEALTHY_DAYS)), np.inf) - HEALTHY_DAYS for team in teams])
            cells.append(f"{median:g}" if median < np.inf else f"over {DAYS_AFTER}")
        false = sum(len(pages(team_of(is_drawn, (healthy, round(YEAR / DAY))), 0)) for _ in range(years))
        rig.show("drawn" if is_drawn else "uniform", *cells, f"{false / years:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--years", type=int, default=40)
    parser.add_argument("--seed", type=int, default=2700)
    parser.add_argument("--data", type=Path, help="A folder with nyc_flights.csv.gz.")
    parser.add_argument("--parts", nargs="+", default=["drawn", "uniform", "pager"])
    parser.add_argument("--scores", nargs="+", default=["simulated", "30% look harmless", "flights"])
    given = parser.parse_args()
    sources = {
        "simulated": partial(posts, count=EVENTS),
        "30% look harmless": partial(posts, count=EVENTS, harmless=0.3),
    }
    sources |= {"flights": flights(given.data / "nyc_flights.csv.gz")} if given.data else {}
    for part in (part for part in ("drawn", "uniform") if part in given.parts):
        print(f"\n{part.capitalize()} reviews, {given.runs} runs a row")
        columns = "known", "bias: recall / precision / prevalence", "coverage: the same, and misses"
        rig.heading("scores", "judge", "reports", *columns, "worth: uniform", "worth: ppi_py")
        cases = [(name, judge, reported) for name in sources for judge in JUDGES for reported in (0, REPORTED)]
        for seed, (name, judge, reported) in enumerate(cases, given.seed):
            if name in given.scores:
                found = measured(sources[name], judge, reported, part == "drawn", given.runs, seed)
                rig.show(name, judge or "none", "yes" if reported else "no", *found)
    if "pager" in given.parts:
        paging(given.runs, given.years, given.seed)


if __name__ == "__main__":
    main()
