"""The metrics of two filled sides, with their intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from recallwatch.counts.confusion import NO_POSITIVES, REASONS, Confusion
from recallwatch.quality import ranking
from recallwatch.quality.estimate.sides import Filled, resplit
from recallwatch.quality.figures import DECIDED, ESTIMATED, RANKING, Figure, Figures
from recallwatch.quality.problems import SMALLEST_SHIFT, DataProblem, reasons, total_shift
from recallwatch.quality.statistics import Interval, Sum, Z

Basis = Literal["labels", "delays", "sampling", "scores", "judge"]

_NOT_CARRIED = "labels are incomplete, and what was known at the model's own threshold does not carry over to this one"
_UNSEEN = 2.5  # the upper end of half an unseen event, in events


@dataclass(frozen=True)
class Estimated:
    """The model's true quality over a window. `figures` has every metric of ESTIMATED."""

    basis: tuple[Basis, ...]
    figures: Figures
    assumes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    unknown: str | None = None  # why recall cannot be known; not set where it is merely 0/0
    # Where this window's own figure may stand, if that is not simply its value. It may be known of a null figure too.
    plausible: Mapping[str, Interval] = field(default_factory=dict)
    sides: tuple[Filled, ...] = ()  # unflagged and flagged, of each class; none unless all is known
    by_score: tuple[Filled, ...] = ()  # the same in bins of scores, which the sides of an argmax are not
    positives: tuple[Sum, Sum] | None = None  # the hits and the misses, where they are known
    adjusted: bool = True  # False where the figures are the observed ones
    awaits_labels: bool = False  # whether it is unknown only because too few labels have come
    projected: Figure | None = None  # what `maturity` says of recall, where that is not the figure above
    from_labels: "Estimated | None" = None  # the little that labels say, beside an estimate from scores
    label_warnings: tuple[str, ...] = ()  # about the feed of labels
    unanswered: str | None = None  # a warning, if many drawn reviews have no answer
    classes: Mapping[str, "Estimated"] = field(default_factory=dict)

    @property
    def from_scores(self) -> bool:
        return "scores" in self.basis


def unknown(reason: str) -> dict[str, Figure]:
    return dict.fromkeys(ESTIMATED, Figure(None, reason=reason))


def decided(below: Sequence[Filled], above: Sequence[Filled]) -> dict[str, Figure]:
    """Return the metrics at the threshold, pooled over as many classes as there are sides."""
    nothing = Sum(0, 0, 0)
    tp, fn = (sum((side.positives.total for side in sides), nothing) for sides in (above, below))
    fp, tn = (sum((side.negatives.total for side in sides), nothing) for sides in (above, below))
    weight = np.array([[tn.value, fn.value, 0, 0], [fp.value, tp.value, 0, 0]])
    values = Confusion(weight, weight, False).metrics()
    recall, precision = Figure.estimated(tp, fn), Figure.estimated(tp, fp)
    accuracy, fpr = Figure.estimated(tp + tn, fp + fn), Figure.estimated(fp, tn)
    if any(side.remainder for side in above) and tp.value + fp.value:
        # The ratio above lets more hits add to the flagged, where in truth they take the place of false alarms.
        error = Z * math.sqrt(max(side.positives.unsettled for side in above) * tp.with_unseen_half().variance)
        flagged, everything = tp.value + fp.value, float(weight.sum())
        precision = precision.widened(error * math.sqrt(1 - (fp.value / flagged) ** 2) / flagged)
        accuracy, fpr = accuracy.widened(error / everything), fpr.widened(error / (fp.value + tn.value or 1))
    # Recall and precision rise and fall together, so their ends are taken together.
    (least_recall, most_recall), (least, most) = recall.interval or (0, 1), precision.interval or (0, 1)
    f1 = Figure(None, (_harmonic(least_recall, least), _harmonic(most_recall, most)))
    errors = {"recall": recall, "precision": precision, "f1": f1, "accuracy": accuracy}
    errors |= {"fpr": fpr, "specificity": fpr.mapped(lambda rate: 1 - rate)}
    figures = {}
    for name in DECIDED:
        value, error_of = values[name], errors.get(name, Figure(None))
        figures[name] = (
            Figure(None, reason=REASONS[name])
            if value is None
            else Figure(value, error_of.interval, size=error_of.size)
        )
    return figures


def recall_of(hits: Sum, misses: Sum) -> Figure:
    recall = Figure.estimated(hits, misses)
    return Figure(None, reason=NO_POSITIVES) if recall.value is None else recall


def ranked(below: Filled, above: Filled) -> dict[str, Figure]:
    positives, negatives = (above.positives, below.positives), (above.negatives, below.negatives)
    positive, negative = (np.concatenate([one.weight for one in amounts]) for amounts in (positives, negatives))
    variances = (np.concatenate([one.variance for one in amounts]) for amounts in (positives, negatives))
    if not (total := float(positive.sum())):
        return dict.fromkeys(RANKING, Figure(None, reason=NO_POSITIVES))
    ap, auc = ranking.of_weights(positive, negative, np.append(above.tied, below.tied), *variances)
    # The delta method sees neither an error that all bins share, nor positives that no label happened to find.
    shared = Z * math.hypot(*(one.doubt * float(one.weight.sum()) for one in positives)) / total
    if above.remainder:
        shared = math.hypot(shared, Z * math.sqrt(above.positives.unsettled * above.positives.total.variance) / total)
    unseen = [_UNSEEN * one.unit * one.unsettled for one in positives]
    up, down = (math.hypot(shared, more / (total + more)) for more in unseen)
    assert ap.value is not None
    found = {"average_precision": ap.widened(down * ap.value, up)}
    if auc.value is None:
        return found | {"roc_auc": Figure(None, reason=REASONS["balanced_accuracy"])}
    return found | {"roc_auc": auc.widened(down / 2, up * (1 - auc.value))}


def plausible(figures: Figures, sides: Sequence[Filled], flagged: Sequence[Filled]) -> dict[str, Interval]:
    """Return each interval, less the chance variation that would remain with every label in."""
    found = {}
    for name, figure in figures.items():
        if figure.value is not None and figure.interval:
            behind = flagged if name == "precision" else sides
            amounts = [side.positives for side in behind] + [side.negatives for side in behind if name != "recall"]
            part, (low, high) = math.sqrt(max(one.unsettled for one in amounts)), figure.interval
            found[name] = figure.value - part * (figure.value - low), figure.value + part * (high - figure.value)
    return found


def _harmonic(one: float, other: float) -> float:
    return 2 * one * other / (one + other) if one + other else 0.0


def allowing_for(estimated: Estimated, problems: Sequence[DataProblem]) -> Estimated:
    """Make the affected figures unknown, and widen the interval of one that could move, but less than it reaches."""
    if not any(one.doubt for one in problems):
        return estimated
    unknown, figures = reasons(problems), dict(estimated.figures)
    for name, figure in figures.items():
        shift = total_shift(problems, name, figure)
        if name in unknown:
            figures[name] = Figure(None, reason=unknown[name])
        elif figure.interval and shift > SMALLEST_SHIFT:
            figures[name] = figure._replace(
                interval=(max(figure.interval[0] - shift, 0), min(figure.interval[1] + shift, 1))
            )
    classes = {name: allowing_for(one, problems) for name, one in estimated.classes.items()}
    plausible = {name: ends for name, ends in estimated.plausible.items() if name not in unknown}
    found = replace(estimated, figures=figures, plausible=plausible, classes=classes)
    if (reason := unknown.get("recall") or unknown.get("precision")) is None:
        return found
    # Nothing that thresholds, breakdowns or rules compute from may be left.
    found = replace(found, sides=(), by_score=(), adjusted=True, from_labels=None)
    if "recall" not in unknown:
        return found
    return replace(found, unknown=reason, positives=None, projected=None, awaits_labels=False)


def at_threshold(estimated: Estimated, threshold: float) -> Estimated:
    """Return what an estimate implies for another threshold, for each class as well."""
    classes = {name: at_threshold(one, threshold) for name, one in estimated.classes.items()}
    if not estimated.by_score:
        figures = unknown(estimated.unknown or _NOT_CARRIED)
        return replace(estimated, figures=figures, plausible={}, sides=(), projected=None, classes=classes)
    below, above = sides = resplit(estimated.by_score, threshold)
    figures = decided([below], [above]) | {name: estimated.figures[name] for name in RANKING}
    if classes:  # these have no meaning for classes that are pooled
        figures |= {name: estimated.figures[name] for name in ("accuracy", "balanced_accuracy", "mcc")}
    return replace(
        estimated,
        figures=figures,
        plausible=plausible(figures, sides, [above]),
        sides=sides,
        positives=(above.positives.total, below.positives.total),
        classes=classes,
    )
