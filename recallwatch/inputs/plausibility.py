"""Detect misread data from its values, never from a column's name.

`import` runs these checks before it sends, and the server runs them on its counts. Each finding carries the probability
that sound data of this size would show it by chance, so a caller can choose its own significance level.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import listed, quoted
from recallwatch.inputs.meaning import MISSING, canonical

UNLIKELY = 0.005  # significance level at which a finding is treated as real
WORTH_A_WARNING = 0.1  # looser level for a warning before an import, when the user can still check the file
MINUS_ONE = (
    "the labels hold both 0 and -1, and both count as negative. If -1 stands for no label, send null in its place; if "
    "it is negative, set negative_label to -1"
)


class Suspicion(NamedTuple):
    kind: Literal["confidence", "reversed", "scale", "low", "classes", "ids", "spelling"]
    detail: str
    chance: float


def of_scores(scores: Floats, rows: Floats, threshold: float) -> list[Suspicion]:
    """Check a binary model's ascending `scores`. `rows` counts the positives, negatives and unlabelled of each.

    >>> [finding.kind for finding in of_scores(np.array([0.1, 0.9]), np.array([[9, 0, 0], [0, 9, 0]]), 0.5)]
    ['reversed']
    """
    is_scored = np.isfinite(scores) & rows.any(axis=1)  # hard predictions are stored as infinite scores
    if not is_scored.all():
        scores, rows = scores[is_scored], rows[is_scored]
    if not scores.size:
        return []
    low, high, p_value = scores[0], scores[-1], 0.5 ** float(rows.sum())
    auc, chance = _roc_auc(rows[:, 0], rows[:, 1])
    found = []
    if low >= 0.5 and high <= 1 and scores.size > 2 and (threshold <= 0.5 or (threshold <= 1 and auc < 0.5)):
        detail = (
            "no score is under 0.5, so the scores may be the confidence in whichever class was predicted, and not the "
            "positive class's probability"
        )
        found.append(Suspicion("confidence", detail, p_value))
    elif auc < 0.4:
        detail = (
            f"the ranking is far worse than chance (ROC AUC {auc:.2f}), so the score may be the negative class's, or "
            "the labels reversed"
        )
        found.append(Suspicion("reversed", detail, chance))
    flagged = rows[scores.searchsorted(threshold) :].sum()
    percentages = 0 < threshold < 1 and low >= 0 and rows[scores.searchsorted(2, side="right") :].sum() > 0.05 * flagged
    too_small = threshold > 2 and low >= 0 and high <= 1
    # Where positives are rare, low scores are natural: only positives among them are evidence.
    missed = rows[:, 0].sum() if threshold > 0 and high < threshold / 10 else 0
    if percentages or too_small or missed:
        detail = (
            f"the scores run from {low:.3g} to {high:.3g}, but the threshold is {threshold:g}, which seems meant for "
            "another scale. Set the model's threshold, or send probabilities"
        )
        is_sure = percentages or too_small
        found.append(
            Suspicion("scale", detail, p_value) if is_sure else Suspicion("low", detail, 0.85 ** float(missed))
        )
    return found


def _roc_auc(positives: Floats, negatives: Floats) -> tuple[float, float]:
    """Return ROC AUC and its one-sided p-value, by the normal approximation of the Mann-Whitney test."""
    p, n = float(positives.sum()), float(negatives.sum())
    if not p or not n:
        return math.nan, 1.0
    auc = float(positives @ (np.cumsum(negatives) - negatives / 2)) / (p * n)
    return auc, math.erfc((0.5 - auc) / math.sqrt((p + n + 1) / (6 * p * n))) / 2


def of_classes(labels: Mapping[str, float], scored: Collection[str]) -> list[Suspicion]:
    """Check for labels that are never scored or predicted. `labels` counts the rows of each true class."""
    unscored = sorted((name for name in labels if labels[name] and name not in scored), key=lambda name: -labels[name])
    missed = sum(labels[name] for name in unscored)
    if not scored or not missed:
        return []
    unmatched = {canonical(name): name for name in scored if name not in labels}
    for name in sorted(unscored):
        if twin := unmatched.get(canonical(name)):
            detail = f"the labels have {quoted(name)} where the predictions have {quoted(twin)}"
            return [Suspicion("spelling", f"{detail}, which counts as another class. Spell them alike", 0)]
    no_class = any(canonical(name) in MISSING for name in unscored)
    if not no_class and missed < sum(labels.values()) / 5:
        return []
    detail = (
        f"{missed / sum(labels.values()):.0%} of the labels, such as {listed(unscored, 3)}, are never among the "
        f"scored or predicted classes, such as {listed(scored, 3)}"
    )
    return [Suspicion("classes", detail, 0 if no_class or not any(map(labels.get, scored)) else 0.5**missed)]


def of_ids(joined: int, unjoined: int) -> list[Suspicion]:
    """Check whether almost all late labels fail to match a prediction's id."""
    if joined * 9 > unjoined or not unjoined:
        return []
    detail = (
        f"{unjoined:,} of {joined + unjoined:,} late labels match no prediction's id. Check that both spell it alike "
        "(the text 101.0 is not 101), and that the labels come within labels.horizon"
    )
    return [Suspicion("ids", detail, 0.5**unjoined)]


def of_spellings(what: str, names: Iterable[str]) -> list[Suspicion]:
    """Check for two names that differ only in spelling.

    >>> of_spellings("values of 'country'", ["Brazil", "Peru", "BRAZIL"])[0].detail
    "the values of 'country' hold both 'Brazil' and 'BRAZIL', which count apart. If they are one, spell them alike"
    """
    first: dict[str, str] = {}
    for name in names:
        if (twin := first.setdefault(canonical(name), name)) != name:
            detail = f"the {what} hold both {quoted(twin)} and {quoted(name)}, which count apart"
            return [Suspicion("spelling", f"{detail}. If they are one, spell them alike", 0)]
    return []
