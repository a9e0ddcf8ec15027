"""Finds the segment values or versions that answered reviews do not stand for."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recallwatch.counts.cohorts import UNLABELLED, Cohorts
from recallwatch.quality.estimate.stand_ins import LEAST_COVERED
from recallwatch.quality.statistics import TINY, effective_size, shortfall

_LACKING_Z = 3.5  # standard errors; a model may have hundreds of values, and each is tested


class Neglected(NamedTuple):
    groups: list[str | None]  # the most neglected first
    share: float  # of the estimate, which other groups' reviews supply in place of theirs


def neglected(groups: Mapping[str | None, Cohorts]) -> Neglected | None:
    """Compare each group's share of the unlabelled events with its share of what the answered reviews stand for.

    A group falls short if draws were filtered to others, or if its reviews are open or were abandoned.
    """
    if len(groups) < 2:
        return None
    events, own, drawn, answered, square = np.array([_sums(one) for one in groups.values()]).T
    # Draws that are far from covering the window are not used at all.
    if not answered.any() or drawn.sum() < LEAST_COVERED * events.sum() / 2:
        return None
    size, expected = float(effective_size(answered.sum(), square.sum())), events / max(events.sum(), TINY)
    found = answered / answered.sum()
    # A group that was reviewed more thinly than the others is known less well.
    sizes = np.minimum(
        size, np.divide(answered.sum() * answered, square, out=np.full(found.size, size), where=square > 0)
    )
    is_lacking = shortfall(sizes * found, sizes * expected, sizes) > _LACKING_Z
    lack = (expected - found) * is_lacking
    if not lack.any():
        return None
    names = list(groups)
    # Where the team has an audit of its own, the reviews supply only their part of the estimate.
    return Neglected(
        [names[at] for at in np.argsort(-lack)[: is_lacking.sum()]], lack.sum() * size / (size + own.sum())
    )


def _sums(cohorts: Cohorts) -> tuple[float, float, float, float, float]:
    """Return the unlabelled weight, the own labels, the drawn weight, and the answered weight with its square.

    All are of the unflagged events, where the misses are and where nearly all of the weight is.
    """
    events, own = cohorts.weight[:, 0, UNLABELLED].sum(), cohorts.rows[:, 0, :UNLABELLED].sum()
    if (drawn := cohorts.drawn) is None:
        return events, own, 0, 0, 0
    answered, square = (one[:, 0, :UNLABELLED].sum() for one in (drawn.weight, drawn.square))
    return events, own, drawn.weight[:, 0].sum(), answered, square
