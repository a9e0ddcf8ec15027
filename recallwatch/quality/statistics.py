"""The statistical formulas that the whole service shares. Intervals are at 95%."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from msgspec import Struct
from scipy.special import betaincinv, rel_entr

from recallwatch.core.arrays import Floats

Interval = tuple[float, float]

RISK = 0.05  # the chance that an interval misses the truth
Z = 1.959963984540054  # the standard errors to each side that leave that chance
TINY = 1e-300  # a floor for a divisor whose dividend is 0 whenever it is, so that 0/0 gives 0
_LEAST_EXPECTED = 1e-9  # keeps a deviance finite where something impossible was seen


def widening(risk: float) -> float:
    """Return how many times as wide an interval must be to miss the truth with this chance."""
    return -NormalDist().inv_cdf(risk / 2) / Z


def effective_size(weight: Floats, square: Floats) -> Floats:
    """Return Kish's effective sample size, from sums of weights and of their squares.

    It is how many unweighted events would tell as much.
    """
    return weight**2 / np.maximum(square, TINY)


class Sum(Struct, frozen=True):
    """A sum of random weights."""

    value: float
    variance: float
    unit: float  # what one more event would add

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(self.value + other.value, self.variance + other.variance, max(self.unit, other.unit))

    def with_unseen_half(self) -> "Sum":
        """Add half an event that the sample might have shown, as Jeffreys' prior does."""
        return Sum(self.value + self.unit / 2, self.variance + self.unit**2 / 2, self.unit)


def share_size(part: Sum, rest: Sum) -> float:
    """Return the effective sample size of `part` as a share of both.

    Kish's size is too hopeful when weights go with the outcome, as when only a sample of the misses is reviewed. So
    the delta method's is taken where it is smaller.

    >>> round(share_size(Sum(80, 80, 1), Sum(20, 20, 1))), round(share_size(Sum(80, 80, 1), Sum(20, 200, 10)))
    (100, 12)
    """
    total = part.value + rest.value
    share, size = part.value / total, total**2 / (part.variance + rest.variance)
    variance = ((1 - share) ** 2 * part.variance + share**2 * rest.variance) / total**2
    return min(size, share * (1 - share) / variance) if 0 < share < 1 and variance > 0 else size


def wilson(share: float, size: float) -> Interval:
    """Return Wilson's score interval for a share of so many trials.

    >>> [round(end, 3) for end in wilson(100 / 120, 120)]
    [0.757, 0.889]
    """
    pull = Z * Z / size
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(max(pull * share * (1 - share), 0) + pull * pull / 4) / (1 + pull)
    return max(min(centre - half, share), 0.0), min(max(centre + half, share), 1.0)


def gamma_interval(part: Sum, rest: Sum) -> Interval:
    """Return the interval of a share whose two sums are gamma variables.

    Each end allows for half an unseen event of the kind that works against it, so it stays honest when a heavy kind
    of event was never seen. For 275 hits, and no miss in an audit whose rows stand for 100 events each:

    >>> [round(end, 2) for end in gamma_interval(Sum(275, 275, 1), Sum(0, 0, 100))]
    [0.52, 1.0]
    """
    share = part.value / (part.value + rest.value)
    return min(_lowest_share(part, rest), share), max(1 - _lowest_share(rest, part), share)


def _lowest_share(part: Sum, rest: Sum) -> float:
    rest = rest.with_unseen_half()
    if part.value <= 0 or part.variance <= 0:
        return 0.0
    if rest.value <= 0 or rest.variance <= 0:
        return 1.0
    # Of two gamma variables at one scale, the share of the first is a beta variable.
    share = float(betaincinv(part.value**2 / part.variance, rest.value**2 / rest.variance, RISK / 2))
    own, other = share * part.variance / part.value, (1 - share) * rest.variance / rest.value
    return own / (own + other)


def combined(terms: Sequence[tuple[float, float, Interval]]) -> Interval:
    """Return the interval of a sum of independent (coefficient, estimate, interval) terms, end by end (MOVER)."""
    centre = sum(coefficient * value for coefficient, value, _ in terms)
    reaches = [sorted(coefficient * (end - value) for end in ends) for coefficient, value, ends in terms]
    return centre - math.hypot(*(down for down, _ in reaches)), centre + math.hypot(*(up for _, up in reaches))


def poisson_deviance(count: Floats, expected: Floats) -> Floats:
    """Return twice the log likelihood ratio of counts against their expectation.

    Unlike a squared distance, it stays honest for rare events and small samples.
    """
    return np.maximum(2 * (rel_entr(count, expected) - count + expected), 0)


def binomial_deviance(hits: Floats, expected: Floats, trials: Floats) -> Floats:
    """Return the same for the hits among so many trials."""
    return np.maximum(2 * (rel_entr(hits, expected) + rel_entr(trials - hits, trials - expected)), 0)


def shortfall(hits: Floats, expected: Floats, trials: Floats) -> Floats:
    """Return by how many standard errors the hits of so many trials are under those expected.

    >>> shortfall(np.array([0.0, 70, 90]), np.array([8.0, 80, 80]), np.array([10.0, 100, 100])).round(1).tolist()
    [5.7, 2.4, -2.7]
    """
    least = _LEAST_EXPECTED * trials
    hits, expected = np.clip(hits, 0, trials), np.clip(expected, least, trials - least)
    return np.sign(expected - hits) * np.sqrt(binomial_deviance(hits, expected, trials))


def surplus(count: Floats, expected: Floats) -> Floats:
    """Return by how many standard errors a number of events is over that expected."""
    expected = np.maximum(expected, _LEAST_EXPECTED)
    return np.sign(count - expected) * np.sqrt(poisson_deviance(count, expected))
