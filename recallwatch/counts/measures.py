"""The columns of a table of counts. All are integers and all simply add, so order and retraction leave no residue.

- ROWS: the number of events.
- SIGNS: eight bits of each score's hash, summed as +1 or -1. Equal scores push the same way, which shows ties.
- Only where some weight is not 1: the sums of weights and of their squares, in fixed point, split into limbs that
  cannot overflow. They hold the excess over 1, so a table without them is a table whose weights are all 1.
"""

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints

ROWS = 0
SIGNS = slice(1, 9)
PLAIN_WIDTH = 9  # columns: ROWS and SIGNS
WEIGHTED_WIDTH = 18  # those, four limbs of weights and five of squared weights
SMALLEST_WEIGHT = 1e-9
LARGEST_WEIGHT = 1e12

NO_SIGNS = 256  # the fingerprint of a count that needs no evidence of ties
_WEIGHT, _SQUARE = slice(9, 13), slice(13, 18)
_SQUARE_UNITS = np.array([1e18, 1e9, 1.0, 1e-9, 1e-18])

# Each fingerprint's eight signs plus 1, two to a 64-bit word, so that one addition sums two columns.
_LANES = np.ones((NO_SIGNS + 1, 8), dtype=np.int32)
_LANES[:NO_SIGNS] = 2 * ((np.arange(NO_SIGNS)[:, None] >> np.arange(8)) & 1)
_WORDS = np.ascontiguousarray(_LANES.view(np.int64).T)


def are_amounts(values: Floats) -> Bools:
    return (values >= 0) & (values <= LARGEST_WEIGHT)


def fingerprints(scores: Floats) -> Ints:
    """Return an eight-bit hash of each score."""
    bits = scores.view(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(multiplier)
    return (bits >> np.uint64(56)).view(np.int64)


def of_runs(starts: Ints, size: int, fingerprint: Ints | None, weight: Floats | None, sign: Ints | None) -> Ints:
    """Sum `size` events into one table row for each run that begins at `starts`. A `sign` of -1 subtracts the event.

    Without fingerprints and weights there is one column, ROWS.
    """
    sizes = np.diff(starts, append=size)
    width = WEIGHTED_WIDTH if weight is not None else 1 if fingerprint is None else PLAIN_WIDTH
    values = np.zeros((starts.size, width), dtype=np.int64)
    values[:, ROWS] = sizes if sign is None else np.add.reduceat(sign, starts)
    if fingerprint is not None:
        if sign is not None:
            fingerprint = np.where((sign < 0) & (fingerprint != NO_SIGNS), fingerprint ^ 255, fingerprint)
        words = np.column_stack([np.add.reduceat(word.take(fingerprint), starts) for word in _WORDS])
        np.subtract(words.view(np.int32), sizes[:, None], out=values[:, SIGNS])
    for column, limb in enumerate([] if weight is None else _limbs(weight), PLAIN_WIDTH):
        values[:, column] = np.add.reduceat(limb if sign is None else limb * sign, starts)
    return values


def _limbs(weight: Floats) -> list[Ints]:
    whole, fraction = np.divmod(weight, 1)
    limbs = [*np.divmod(whole, 1e6), *np.divmod(np.rint(fraction * 1e12), 1e6)]
    limbs[1] -= 1
    rest = weight * weight
    for unit in _SQUARE_UNITS:
        limb, rest = np.divmod(rest, unit)
        limbs.append(limb - (unit == 1))
    return [limb.astype(np.int64) for limb in limbs]


def is_weighted(values: Ints) -> bool:
    return values.shape[-1] > PLAIN_WIDTH


def without_signs(values: Ints) -> Ints:
    """Return the rows with their sign sums dropped or zeroed, as they are decoded without `signs`."""
    if not is_weighted(values):
        return values[:, :1]
    values = values.copy()
    values[:, SIGNS] = 0
    return values


def weights(values: Ints) -> Floats:
    """Return the sum of weights in each row. Columns are on the last axis."""
    if not is_weighted(values):
        return values[..., ROWS].astype(np.float64)
    millions, units, millionths, rest = np.moveaxis(values[..., _WEIGHT], -1, 0)
    carry, millionths = np.divmod(millionths, 10**6)
    return millions * 1e6 + (units + values[..., ROWS] + carry) + (millionths * 1e6 + rest) / 1e12


def squares(values: Ints) -> Floats:
    """Return the sum of squared weights in each row. Columns are on the last axis."""
    if not is_weighted(values):
        return weights(values)
    limbs = values[..., _SQUARE].copy()
    limbs[..., 2] += values[..., ROWS]
    return (limbs * _SQUARE_UNITS).sum(axis=-1)
