"""A moderation model, its judges, and the users who report its mistakes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from recallwatch.core.arrays import Bools, Floats

THRESHOLD = 0.5
# The share that each judge calls positive: of the model's hits, of its misses, and of the negatives.
JUDGES = {
    "good": (0.9, 0.9, 0.02),
    "blind": (0.97, 0.4, 0.02),  # it shares the model's blind spots
    "useless": (0.3, 0.3, 0.3),
    "adversarial": (0.98, 0.0, 0.1),  # it hides every miss, and draws attention to harmless posts
    "inverted": (0.1, 0.1, 0.98),
}
_NEGATIVES_AT, _POSITIVES_AT = -2.66, 0.457  # in log odds; at 2% positives, recall is 0.676 and precision 0.78


@dataclass(frozen=True)
class Posts:
    score: Floats
    truth: Bools
    verdict: Bools | None = None

    @property
    def flagged(self) -> Bools:
        return self.score >= THRESHOLD


def posts(
    rng: np.random.Generator, count: int, positives: float = 0.02, judge: str | None = None, harmless: float = 0
) -> Posts:
    """Draw posts. The share `harmless` of the positives is scored as the negatives are."""
    truth = rng.random(count) < positives
    centre = np.where(truth & (rng.random(count) >= harmless), _POSITIVES_AT, _NEGATIVES_AT)
    return judged(rng, Posts(expit(centre + rng.standard_normal(count)), truth), judge)


def judged(rng: np.random.Generator, found: Posts, judge: str | None) -> Posts:
    if judge is None:
        return found
    of_hits, of_misses, of_negatives = JUDGES[judge]
    chance = np.where(found.truth, np.where(found.flagged, of_hits, of_misses), of_negatives)
    return Posts(found.score, found.truth, rng.random(chance.size) < chance)


def with_recall(
    rng: np.random.Generator, count: int, recall: float, harmless: bool = False, positives: float = 0.02
) -> Posts:
    """Draw posts at a recall of 0.7 or less. Either all positives' scores sink, or some are scored as negatives are."""
    truth = rng.random(count) < positives
    is_seen = truth & (rng.random(count) < (recall / 0.7 if harmless else 1))
    centre = np.where(is_seen, ndtri(0.7 if harmless else recall), _NEGATIVES_AT)
    return Posts(expit(centre + rng.standard_normal(count)), truth)
