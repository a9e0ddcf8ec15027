"""The arrays that the core passes around."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]


def running_sums(values: ArrayLike) -> NDArray[Any]:
    """Return cumulative sums along the last axis, starting from 0, so that any range's sum is a difference of two.

    >>> running_sums([2, 3]).tolist()
    [0, 2, 5]
    """
    sums = np.cumsum(values, axis=-1)
    return np.concatenate([np.zeros((*sums.shape[:-1], 1), sums.dtype), sums], axis=-1)


def largest(values: NDArray[Any]) -> int:
    """Return the largest absolute value."""
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def holding(size: int) -> np.dtype[Any]:
    """Return the narrowest integer type for numbers up to this size, of either sign."""
    return np.min_scalar_type(-min(size + 1, 1 << 63))


def narrowed(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(holding(largest(values)), copy=False)


def sums_at(places: Ints, values: ArrayLike, size: int) -> Floats:
    """Add each value at its place in an array of `size` zeros.

    >>> sums_at(np.array([2, 0, 2]), [1, 2, 3], 4).tolist()
    [2.0, 0.0, 4.0, 0.0]
    """
    return np.bincount(places, np.asarray(values, np.float64), size).astype(np.float64, copy=False)
