"""Signs that live traffic is misread, from counts that a poll has read already."""

from functools import lru_cache
from typing import Protocol

import numpy as np

from recallwatch.core.errors import quoted
from recallwatch.counts import grid, keys, measures
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE
from recallwatch.inputs.plausibility import MINUS_ONE, UNLIKELY, Suspicion, of_classes, of_ids, of_scores, of_spellings
from recallwatch.quality.observed import WindowCounts
from recallwatch.schema.catalog import Model


class IdTotals(Protocol):
    """What has become of a model's ids."""

    waiting: int
    expired: int
    joined: int
    orphaned: int
    orphans_expired: int


def warnings(model: Model, ids: IdTotals, window: WindowCounts | None) -> list[str]:
    """List the signs of misread data. `window` must hold every segment, since one may well have only high scores."""
    found: list[Suspicion] = []
    if window is not None:
        found += _of_classes(window) if model.has_classes else _of_scores(window)
    if ids.waiting + ids.expired > ids.joined:  # else the labels may just be early, or only some predictions are sent
        found += of_ids(ids.joined, ids.orphaned + ids.orphans_expired)
    names = {"classes": model.classes_with_data} if not model.settings.classes else {}
    names |= {f"values of {quoted(key)}": values for key, values in model.segments.items()}
    for what, spellings in names.items():
        found += _of_spellings(what, tuple(spellings))
    details = [finding.detail for finding in found if finding.chance < UNLIKELY]
    return details + [MINUS_ONE] * (len(model.negatives_seen) == 2 and model.settings.negative_label is None)


_of_spellings = lru_cache(256)(of_spellings)


def _of_scores(window: WindowCounts) -> list[Suspicion]:
    histogram = window.histogram(None)
    rows = histogram.values[::-1, :, measures.ROWS].astype(np.float64)
    outcomes = np.array([rows[:, POSITIVE], rows[:, NEGATIVE], rows[:, UNLABELLED] + rows[:, UNOBSERVABLE]]).T
    return of_scores(histogram.floor[::-1], outcomes, window.model.settings.threshold)


def _of_classes(window: WindowCounts) -> list[Suspicion]:
    table, names = window.table, list(window.model.class_numbers)
    kind, number, rows = keys.KIND.of(table.keys), keys.CLASS.of(table.keys), table.values[:, measures.ROWS]
    true = kind == POSITIVE
    scored = (kind <= UNOBSERVABLE) & (keys.CELL.of(table.keys) != grid.NEVER)
    labels, scores = (np.bincount(number[chosen], rows[chosen], len(names)).tolist() for chosen in (true, scored))
    return of_classes(
        {name: count for name, count in zip(names, labels, strict=False) if count},
        dict.fromkeys(name for name, count in zip(names, scores, strict=False) if count),
    )
