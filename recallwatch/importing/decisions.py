"""A file's own predicted classes, held against its scores: they show a confidence, or another threshold."""

import math

import numpy as np
import pyarrow as pa

from recallwatch.core.arrays import Bools, Floats
from recallwatch.importing.labels import Sides
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.table import as_names

MOST_VALUES = 100  # a column with more holds no decisions


class DecisionSurvey:
    def __init__(self) -> None:
        self._ranges: dict[str, tuple[float, float]] = {}  # of the scores, for each predicted value

    def see(self, decisions: pa.Array, scores: pa.Array) -> None:
        numbers = read_numbers(scores, ".")
        finite = np.isfinite(numbers)
        coded = as_names(decisions).dictionary_encode()
        codes = coded.indices.fill_null(-1).to_numpy()
        for code, value in enumerate(coded.dictionary.to_pylist()):
            if len(self._ranges) <= MOST_VALUES and (own := numbers[finite & (codes == code)]).size:
                low, high = self._ranges.get(value, (math.inf, -math.inf))
                self._ranges[value] = min(low, float(own.min())), max(high, float(own.max()))

    def boundary(self, sides: Sides) -> tuple[float, float]:
        """The highest score predicted negative, and the lowest predicted positive."""
        return (
            max((high for value, (_, high) in self._ranges.items() if sides.side(value) is False), default=-math.inf),
            min((low for value, (low, _) in self._ranges.items() if sides.side(value)), default=math.inf),
        )


def positive_scores(confidence: Floats, predicted_positive: Bools) -> Floats:
    """Rounded, since 1 - 0.9 falls short of 0.1. A negative stays under 0.5, even at a confidence of just that."""
    return np.where(predicted_positive, confidence, np.minimum(np.round(1 - confidence, 15), np.nextafter(0.5, 0)))
