"""The estimate of a simulated window that is known only as cohorts, with one score on each side of the threshold."""

from typing import NamedTuple

import numpy as np

from recallwatch.counts.cohorts import Cohorts
from recallwatch.counts.confusion import Confusion
from recallwatch.quality.at_threshold import threshold_figure
from recallwatch.quality.delays.arrival import RECALL, DelayModel, Ratio, arrivals
from recallwatch.quality.estimate.from_labels import Labels, from_labels
from recallwatch.quality.estimate.sides import Side
from recallwatch.quality.figures import DECIDED, ESTIMATED, Figure


class Projection(NamedTuple):
    value: float | None
    interval: tuple[float, float] | None
    settles: tuple[float, float]  # where the window's own figure may end
    reason: str | None
    complete: bool


def project(cohorts: Cohorts, delay_model: DelayModel, ratio: Ratio, now: float) -> Projection:
    metric = "recall" if ratio == RECALL else "precision"
    setting = "negative" if ratio == RECALL or ratio.other is None else "ignore"
    rows, weight, square = (table.sum(axis=0) * 1.0 for table in (cohorts.rows, cohorts.weight, cohorts.square))
    sides = tuple(Side(np.array([at]), np.array([True]), rows[[at]], weight[[at]], square[[at]]) for at in (0, 1))
    confusion = Confusion(weight, square, setting == "negative")
    observed = dict.fromkeys(ESTIMATED, Figure(None)) | {name: threshold_figure(name, confusion) for name in DECIDED}
    found = from_labels(Labels(sides, setting, arrivals(cohorts, delay_model, now), cohorts), observed)
    figure = found.figures[metric]
    settles = found.plausible.get(metric, (0, 1) if figure.value is None else (figure.value,) * 2)
    return Projection(figure.value, figure.interval, settles, figure.reason, found.basis == ("labels",))
