"""When simulated events happen."""

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.times import DAY

RETENTION = {"minute": "5h"}  # fewer buckets to fill, so that the history loads quickly


def arrivals(random: np.random.Generator, start: float, end: float, per_second: float) -> Floats:
    """Return ascending random event times, at a rate that peaks in the UTC afternoon."""
    times = np.sort(random.uniform(start, end, random.poisson(1.3 * per_second * max(end - start, 0))))
    busy = 1 + 0.3 * np.sin(2 * np.pi * (times / DAY - 0.35))
    return times[random.uniform(0, 1.3, times.size) < busy]
