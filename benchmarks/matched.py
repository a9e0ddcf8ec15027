"""Matched intervals against a retrained model: their coverage, their width, and the labels that they save."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import rig
from recallwatch.counts import grid, keys
from recallwatch.counts.batch import Batch
from recallwatch.counts.pairs import pair_deltas, pairs_of
from recallwatch.counts.tally import Binning
from recallwatch.quality import paired
from recallwatch.quality.observed import MetricOptions, assess
from recallwatch.quality.shared_ids import SharedIds
from recallwatch.quality.statistics import combined
from recallwatch.schema.catalog import Model
from testbed import retrained
from testbed.retrained import METRICS, Scored

BINNING = Binning("binary", np.array([[0.5]]), grid.Cuts([0.5]))
BOOTSTRAPPED, RESAMPLES = 4, 250


def _shared(scored: Scored) -> SharedIds:
    """As a worker counts them."""
    size = 2 * scored.labels.size
    columns = {"id": np.arange(size) // 2, "version": np.arange(size) % 2, "time": np.zeros(size)}
    rows = Batch(size, columns | {"score": np.column_stack(scored[1:]).ravel(), "label": scored.labels.repeat(2)})
    table = pair_deltas([pairs_of(rows, np.ones(size, bool), 1)], BINNING)[keys.PAIRS].table()
    tables = [part.without(keys.CLASS) for _, part in table.split(keys.VERSION)]
    return SharedIds.of(Model("m", "m", 0), *tables, candidate_is_low=True)


def _measure(name: str, population: Scored, positives: int, samples: int) -> None:
    random, size = np.random.default_rng(positives + 1), round(positives / population.labels.mean())
    truth = retrained.exact_gains(population, np.ones((1, population.labels.size)))
    covered, widths, savings = [], [], []
    for number in range(samples):
        sample = population.take(random.integers(population.labels.size, size=size))
        shared = _shared(sample)
        sides = [paired.VersionScores(one.histogram(None), 0.5) for one in (shared.candidate, shared.baseline)]
        gains = paired.gains(*sides, shared.joint(None))
        ends = np.array([gains[metric].interval for metric in METRICS])
        covered.append([low <= truth[metric][0] <= high for metric, (low, high) in zip(METRICS, ends, strict=True)])
        if number < 30:
            new, old = (assess(one, None, MetricOptions()).figures for one in (shared.candidate, shared.baseline))
            unpaired = [
                combined([(1, new[m].value, new[m].interval), (-1, old[m].value, old[m].interval)]) for m in METRICS
            ]
            savings.append([np.ptp(unpaired, axis=1), np.ptp(ends, axis=1)])
        if number < BOOTSTRAPPED:
            widths.append([np.ptp(ends, axis=1), list(retrained.bootstrap_widths(sample, RESAMPLES, number).values())])
    width, saving = (np.divide(*np.mean(one, axis=0)) for one in (widths, savings))
    cells = [
        f"{100 * c:.0f}% / {w:.2f} / {s**2:.0f}" for c, w, s in zip(np.mean(covered, 0), width, saving, strict=True)
    ]
    rig.show(f"{name}, {positives:,} positives", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="A folder with nyc_flights.csv.gz.")
    parser.add_argument("--samples", type=int, default=300)
    arguments = parser.parse_args()
    populations = {"simulated, 5% positive": retrained.simulated(150_000, 0.05, seed=11)}
    if arguments.data:
        populations["flights"] = retrained.flights(arguments.data / "nyc_flights.csv.gz")
    rig.heading("coverage / width over a paired bootstrap's / times fewer labels than unpaired", *METRICS)
    for name, population in populations.items():
        for positives in (100, 500):
            _measure(name, population, positives, arguments.samples)


if __name__ == "__main__":
    main()
