"""Signs that live traffic is misread, from counts that a poll has read already."""

from functools import lru_cache

import numpy as np

from recallwatch.core.errors import quoted
from recallwatch.counts import grid, keys, measures
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE
from recallwatch.inputs.plausibility import UNLIKELY, Suspicion, of_classes, of_scores, of_spellings
from recallwatch.quality.figures import DECIDED
from recallwatch.quality.problems import Defect
from recallwatch.quality.window_counts import WindowCounts


def defects(window: WindowCounts) -> list[Defect]:
    """List the signs of misread data in a window that holds every segment."""
    model = window.model
    found = _of_classes(window) if model.has_classes else _of_scores(window)
    names = {"classes": model.classes_with_data} if not model.settings.classes else {}
    names |= {f"values of {quoted(key)}": values for key, values in model.segments.items()}
    for what, spellings in names.items():
        found += _of_spellings(what, tuple(spellings))
    return [_defect(one) for one in found if one.chance < UNLIKELY]


def _defect(suspicion: Suspicion) -> Defect:
    """Let only a wrong scale affect figures. Scores that are all low, or reversed, may be the model's real output."""
    if suspicion.kind == "scale":
        return Defect("score_scale", suspicion.detail, "", share=1, metrics=(*DECIDED, "flag_rate"))
    return Defect("score_scale" if suspicion.kind == "low" else "misread", suspicion.detail, "")


_of_spellings = lru_cache(256)(of_spellings)


def _of_scores(window: WindowCounts) -> list[Suspicion]:
    histogram = window.histogram(None)
    rows = histogram.values[::-1, :, measures.ROWS].astype(np.float64)
    outcomes = np.array([rows[:, POSITIVE], rows[:, NEGATIVE], rows[:, UNLABELLED] + rows[:, UNOBSERVABLE]]).T
    threshold, *others = window.thresholds_of(None)
    if others or window.overrules:  # The scales may differ, and need not fit any one threshold.
        return []
    return of_scores(histogram.floor[::-1], outcomes, threshold)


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
