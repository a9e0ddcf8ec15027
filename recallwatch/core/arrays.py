"""The arrays that the core passes around."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


def running_sums(values: ArrayLike) -> NDArray[Any]:
    """Along the last axis, from 0, so that the sum of any stretch is the difference of two.

    >>> running_sums([2, 3]).tolist()
    [0, 2, 5]
    """
    sums = np.cumsum(values, axis=-1)
    return np.concatenate([np.zeros((*sums.shape[:-1], 1), sums.dtype), sums], axis=-1)
