"""The whole estimate of one class against the rest, which is all that a binary model has."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.counts.annotations import MOST_CLASSES
from recallwatch.counts.cohorts import UNLABELLED, UNOBSERVABLE, Cohorts
from recallwatch.quality.delays.arrival import Arrival, Kind
from recallwatch.quality.estimate import summary
from recallwatch.quality.estimate.from_labels import RANDOM_HOLDOUT, RANDOM_REVIEWS, Labels, from_labels
from recallwatch.quality.estimate.from_scores import ScoreCalibration, Shift
from recallwatch.quality.estimate.selection_bias import is_uneven
from recallwatch.quality.estimate.sides import Filled, Side, Sides, resplit
from recallwatch.quality.estimate.summary import Estimated
from recallwatch.quality.figures import NO_SCORES, RANKING, Figure, Figures

SAME_MEANING = (
    "A score means what it meant in the latest labelled events. Without labels, a new kind of positive cannot be seen."
)
_BY_CLASS = {
    RANDOM_REVIEWS: "Reviews are random among events with the same predicted class.",
    RANDOM_HOLDOUT: "The events that can be observed are a random sample of those with the same predicted class.",
}
_BY_QUEUE = {
    RANDOM_REVIEWS: "Reviews are random among events flagged for some class, and among those flagged for none."
}
# Scores are stored class by class, so a choice that went by several of them at once cannot be undone.
_BY_SEVERAL = {
    "multiclass": "which events have a label depends on the top score, and a multiclass model can be corrected only "
    "for its predicted class; send the reviewed events with weights",
    "multilabel": "which events have a label depends on the scores, and a multilabel model is corrected only for "
    f"whether an event was flagged, if it has up to {MOST_CLASSES} classes and each event scores them all; "
    "draw reviews with `POST reviews`, or send the reviewed events with weights",
}
_NEARLY_ALL = 0.99  # of the flagged events, which must be known as queued; those that lack some score are not
_NO_RANKING = "labels depend on the predicted class, so one class's scores cannot be ranked from them"


def estimate_class(
    sides: Sides,
    by_score: Sides,
    unlabelled: str,
    arrivals: Mapping[Kind, Arrival],
    cohorts: Cohorts | None,
    observed: Figures,
    task: str = "binary",
) -> Estimated:
    """Estimate all metrics of one class. `by_score` is `sides` itself, where one threshold decides."""
    found = from_labels(Labels(sides, unlabelled, arrivals, cohorts), observed)
    stands_in = any(text in found.assumes for text in _BY_CLASS)
    uneven = stands_in and task != "binary" and any(_is_uneven(rows, unlabelled) for rows in _audited(sides, by_score))
    if uneven and (
        task == "multilabel" or sides is by_score or _is_uneven(_by_confidence(sides[1], by_score), unlabelled)
    ):
        return Estimated(found.basis, summary.unknown(_BY_SEVERAL[task]), unknown=_BY_SEVERAL[task])
    if task == "multilabel" and sides[0].strata and sides[0].strata.is_queued.any():
        found = replace(found, assumes=tuple(_BY_QUEUE.get(text, text) for text in found.assumes))
    ranks = found
    if sides is not by_score:
        if task == "multiclass":
            found = replace(found, assumes=tuple(_BY_CLASS.get(text, text) for text in found.assumes))
        if found.sides and uneven:
            return replace(found, figures={**found.figures, **dict.fromkeys(RANKING, Figure(None, reason=_NO_RANKING))})
        if found.sides and task == "multiclass":
            ranks = from_labels(Labels(by_score, unlabelled, arrivals, cohorts), observed)
        elif found.sides:  # Labels follow the served decision, so each side is filled in before the scores are pooled.
            ranks = replace(found, sides=resplit(found.sides, by_score[1].floor.min(initial=np.inf)))
    if not ranks.sides:
        return replace(found, figures={**found.figures, **{name: ranks.figures[name] for name in RANKING}})
    return _ranked(found, ranks.sides, observed) if found.adjusted else replace(found, by_score=ranks.sides)


def with_scores(
    found: Estimated,
    sides: Sides,
    calibration: ScoreCalibration,
    shift: tuple[Shift, Shift],
    start: int,
    end: int,
    observed: Figures,
) -> Estimated:
    """Replace an estimate that lacks labels by one from scores, if the calibration covers these scores."""
    if not calibration.reaches(sides):
        return found
    below, above = (calibration.filled(sides[flagged], flagged, start, end, shift[flagged]) for flagged in (0, 1))
    figures = summary.decided([below], [above])
    reason = found.figures["recall"].reason or "too few events have a label"
    scored = Estimated(
        ("scores",),
        figures,
        (SAME_MEANING,),
        plausible=summary.plausible(figures, (below, above), (above,)),
        sides=(below, above),
        positives=(above.positives.total, below.positives.total),
        projected=Figure(None, reason=reason),
        label_warnings=found.label_warnings,
        from_labels=found,
    )
    return _ranked(scored, (below, above), observed)


def _ranked(found: Estimated, sides: tuple[Filled, ...], observed: Figures) -> Estimated:
    if observed["roc_auc"].reason == NO_SCORES:
        return replace(found, figures={**found.figures, **{name: observed[name] for name in RANKING}})
    figures = summary.ranked(*sides)
    plausible = {**found.plausible, **summary.plausible(figures, sides, sides[1:])}
    return replace(found, figures={**found.figures, **figures}, plausible=plausible, by_score=sides)


def _audited(sides: Sides, by_score: Sides) -> list[Floats]:
    """Return the groups of rows, each by falling score, within which the team's own labels must be spread evenly.

    All rows are one group, unless the events that were flagged for some class are known, and so are a stratum apart.
    """
    below, above = sides
    if below.strata is None or above.strata is None:
        return [np.concatenate([side.rows for side in by_score[::-1]])]
    if above.own(above.strata.is_queued).rows.sum() < _NEARLY_ALL * above.rows.sum():
        return [np.concatenate([above.own().rows, below.own().rows])]
    groups = above.own(), below.own(below.strata.is_queued), below.own(~below.strata.is_queued)
    return [side.rows[side.rows.any(axis=1)] for side in groups]


def _by_confidence(predicted: Side, by_score: Sides) -> Floats:
    """Bin the rows predicted as a class: by score where it is over a half, and so the top one; then the rest."""
    sure = np.concatenate([side.rows[side.floor > 0.5] for side in by_score[::-1]])
    return np.vstack([sure, (predicted.rows.sum(axis=0) - sure.sum(axis=0)).round().clip(0)])


def _is_uneven(rows: Floats, unlabelled: str) -> bool:
    """Return whether the labelled share changes anywhere along these bins."""
    return is_uneven(rows[:, : UNLABELLED if unlabelled == "sampled" else UNOBSERVABLE].sum(axis=1), rows.sum(axis=1))
