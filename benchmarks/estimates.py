"""Bias and coverage of the estimate, and how often a confident gate passes a bad model, by how labels come."""

import argparse

import numpy as np

from benchmarks import rig
from recallwatch.quality.delays.arrival import Kind
from testbed.label_ways import WAYS, Way, events_for, population, tally
from testbed.score_shapes import SHAPES

METRICS = ("recall", "precision", "average_precision")


def _sizes(way: Way) -> list[tuple[float, Kind]]:
    """How many labels of which kind a window should expect. With one miss expected, a third of audits find none."""
    if way.selection == "holdout":  # its hits are the scarcer
        return [(20, Kind.HIT)]
    return [(1, Kind.MISS), (20, Kind.MISS)] if way.selection and not way.late else [(20, Kind.MISS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    given = parser.parse_args()
    print(f"{given.runs} runs a row. The score shapes take turns, starting from the seed.\n")
    print(
        "| labels come | scores | positives | labelled | recall known | bias: recall / precision / AP | coverage "
        "| width | passed: declared / not |"
    )
    print("| --- " * 9 + "|")
    cases = [(name, positives, *size) for name in WAYS for positives in (0.002, 0.05) for size in _sizes(WAYS[name])]
    for seed, (name, positives, labelled, kind) in enumerate(cases, given.seed):
        if name not in given.ways:
            continue
        shape = list(SHAPES)[seed % len(SHAPES)]
        way, events = WAYS[name], population(shape, positives)
        found = tally(way, events, events_for(way, events, labelled, kind), given.runs, seed)
        rig.show(
            name,
            shape,
            f"{positives:.1%}",
            f"{labelled:g} {'misses' if kind == Kind.MISS else 'hits'}",
            f"{found.known:.0%}",
            " / ".join(f"{found.bias(metric):+.3f}" for metric in METRICS),
            " / ".join(f"{found.coverage(metric):.1%}" for metric in METRICS),
            f"{np.median(found.widths or np.nan):.2f}",
            " / ".join(f"{count / found.runs:.1%}" for count in found.passed),
        )
    if "holdout, uniform" not in given.ways:
        return
    closed = tally(
        Way("negative", True, "holdout", 0), population("tree with 8 leaves", 0.05), 100_000, given.runs, given.seed
    )
    print(f"\nWith nothing let through, recall is known in {closed.known:.0%} of runs.")


if __name__ == "__main__":
    main()
