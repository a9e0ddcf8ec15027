"""Days of traffic with and without a lasting change, as hits and trials for recall and for precision."""

import numpy as np
import pandas as pd

from recallwatch.quality.change_points import change_points


def flight_days(path):
    """[day, (tp, fn, fp)] of the public flights file, at threshold 0.5."""
    rows = pd.read_csv(path)
    flagged, positive = rows.score >= 0.5, rows.label == 1
    cells = pd.DataFrame({"tp": flagged & positive, "fn": ~flagged & positive, "fp": flagged & ~positive})
    return cells.groupby(rows.time.str[:10]).sum().to_numpy()


def simulated_days(random, days, positives=3000, wobble=0.03, likeness=0.0, weekend=0.0, growth=1.0):
    """`likeness` is the correlation of one day's wobble with the next's. Volume grows `growth` times in all."""
    noise = random.standard_normal((days + 30, 2))
    for day in range(1, days + 30):
        noise[day] = likeness * noise[day - 1] + np.sqrt(1 - likeness**2) * noise[day]
    rates = 0.8 + wobble * noise[30:] - weekend * ((np.arange(days) + random.integers(7)) % 7 < 2)[:, None]
    total = random.poisson(positives * np.geomspace(1, growth, days))
    hits = random.binomial(total, rates[:, 0].clip(0, 1))
    return np.column_stack([hits, total - hits, random.poisson(hits * (1 / rates[:, 1].clip(0.1, 1) - 1))])


def with_drop(random, days, at, drop):
    """Hits turn into misses at random from day `at` on, so that recall falls by about `drop`."""
    days = days.copy()
    lost = random.binomial(days[at:, 0], drop * days[:, :2].sum() / days[:, 0].sum())
    days[at:, :2] += np.column_stack([-lost, lost])
    return days


def found_in(days, metric):
    trials = days[:, 0] + days[:, 1 if metric == "recall" else 2]
    return change_points(days[trials > 0, 0] / trials[trials > 0], trials[trials > 0].astype(float))


def claims_a_change(days):
    return bool(found_in(days, "recall") or found_in(days, "precision"))
