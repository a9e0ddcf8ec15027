"""Whether broken data is noticed, and healthy feeds are left alone."""

import argparse
from pathlib import Path

import numpy as np
import pytest

from benchmarks import rig
from testbed import feed_faults, feed_rhythms
from tests.support.clocked import Clocked

FIRST_SEED = 3000  # the constants were set on lower ones


def rhythms(years: int, files: list[Path]) -> None:
    rig.heading("a healthy feed", "pages a year", "% of the time", "time to page, over the bound")
    runs = {
        name: [feed_rhythms.year_of(name, FIRST_SEED + year) for year in range(years)] for name in feed_rhythms.FEEDS
    }
    for name, feeds in (runs | {path.name: [feed_rhythms.flight_times(path)] for path in files}).items():
        pages, stopped, patience = np.array([feed_rhythms.silences(times) for times in feeds]).T
        rig.show(name, f"{pages.mean():.2f}", f"{100 * stopped.mean():.2f}", f"{patience.max():.2f}")


def faults(runs: int) -> None:
    rig.heading("fault", "runs", "null", "covered", "wrong", "gate passed")
    for fault in feed_faults.FAULTS:
        outcomes = []
        for way in (way for way in feed_faults.WAYS if feed_faults.applies(way, fault)):
            for seed in range(FIRST_SEED, FIRST_SEED + runs):
                with pytest.MonkeyPatch.context() as patch, Clocked(patch, max_segment_combinations=2) as service:
                    outcomes.append(feed_faults.run(service, way, fault, seed))
        known = [one for one in outcomes if one.interval]
        covered = sum(one.interval[0] <= one.truth <= one.interval[1] for one in known)
        passed = sum(one.gate == "pass" for one in outcomes)
        rig.show(fault, *map(str, (len(outcomes), len(outcomes) - len(known), covered, len(known) - covered, passed)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="CSV files of real traffic, with times in the first column")
    parser.add_argument("--years", type=int, default=40, help="of each simulated feed, each from its first day")
    parser.add_argument("--runs", type=int, default=10, help="of each way that labels come with each fault")
    options = parser.parse_args()
    rhythms(options.years, options.files)
    if options.runs:
        faults(options.runs)


if __name__ == "__main__":
    main()
