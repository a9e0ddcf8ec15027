"""The cache behind every read, and the one rule for when something learned from the counts is learned again."""

import math
import threading
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import ArrayLike

TOLERANCE = 0.01  # a change of this share in the labels moves what is learned far less than its own sampling error
_ENTRY_BYTES = 1000  # what the Python objects around an entry's arrays take


class Cache:
    """A least-recently-used cache with a limit in bytes. Thread-safe."""

    def __init__(self, max_bytes: int) -> None:
        self._entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(max_bytes, itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            return self._entries.get(key, (None,))[0]

    def put(self, key: Hashable, value: Any, nbytes: int) -> None:
        with self._lock, suppress(ValueError):  # raised for a value that is larger than the whole cache
            self._entries[key] = (value, nbytes + _ENTRY_BYTES)


@dataclass(frozen=True)
class Inputs:
    """What a result was learned from."""

    settings: Hashable  # what must be exactly equal, such as the model's revision
    amount: ArrayLike  # how much data there was, such as a count of labels
    time: float


@dataclass(frozen=True)
class Validity:
    """A result holds while its settings are equal, its data has hardly changed, and it is not too old."""

    inputs: Inputs
    lifetime: float = math.inf
    tolerance: float = TOLERANCE

    def holds(self, now: Inputs) -> bool:
        """Return whether the result may still be used.

        >>> validity = Validity(Inputs(7, 1000, 0), lifetime=60)
        >>> [validity.holds(Inputs(*now)) for now in [(7, 1005, 30), (8, 1000, 30), (7, 1020, 30), (7, 1000, 60)]]
        [True, False, False, False]
        """
        then = self.inputs
        if now.settings != then.settings or not 0 <= now.time - then.time < self.lifetime:
            return False
        return bool(np.all(np.abs(np.subtract(now.amount, then.amount)) <= self.tolerance * np.abs(then.amount)))


class LearnedCache:
    """Holds results that are costly to learn and change slowly, each for as long as its `Validity` holds."""

    def __init__(self, max_bytes: int) -> None:
        self._cache = Cache(max_bytes)

    def get(self, key: Hashable, inputs: Inputs) -> Any:
        validity, value = self._cache.get(key) or (None, None)
        return value if validity and validity.holds(inputs) else None

    def put(self, key: Hashable, value: Any, validity: Validity, nbytes: int) -> None:
        self._cache.put(key, (validity, value), nbytes)
