"""The metrics over the labelled events of one window, for any task."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.core.errors import Invalid, quoted
from recallwatch.counts import grid, keys, measures
from recallwatch.counts.classes import Argmax, event_totals, unreviewed, with_unscored
from recallwatch.counts.cohorts import UNLABELLED, UNOBSERVABLE
from recallwatch.counts.confusion import NO_LABELS, NO_POSITIVES, REASONS, Confusion, threshold_bounds
from recallwatch.counts.decisions import scores_flagged
from recallwatch.counts.histogram import Histogram, Split
from recallwatch.counts.strata import TAGS
from recallwatch.counts.table import EMPTY, Table, merged
from recallwatch.quality import ranking
from recallwatch.quality.figures import NO_SCORES, RANKING, Figure, Figures, averaged
from recallwatch.quality.statistics import Sum
from recallwatch.schema.catalog import Model
from recallwatch.schema.queries import Average as Average

_THINNER = 2  # a side counts as sampled where its typical weight is this many times the other's
_NO_FIGURE = Figure(None)
NO_ONE_MEANING = "it has no one meaning for a multilabel model; see each class's"
OF_THE_MATRIX = ("accuracy", "balanced_accuracy", "mcc")
_AVERAGED = ("precision", "recall", "f1", "f_beta", "specificity", "fpr", "average_precision", "roc_auc")
# Those for which any value can stand in for 0/0, in an average too. For the rest, only a plain 0 is given if asked.
_FILLED = ("precision", "recall", "f1", "f_beta", "average_precision")


@dataclass(frozen=True)
class MetricOptions:
    threshold: float | None = None  # None is the model's own
    average: Average = "macro"
    beta: float = 1.0
    zero_division: float | None = None


class LabelCounts(NamedTuple):
    """The weight of the events without a label, by the reason."""

    waiting: float
    expired: float
    unobservable: float


@dataclass(frozen=True)
class WindowCounts:
    """The selected events of one window. Keys hold no version and no combination."""

    model: Model
    table: Table
    thresholds: Floats | None = None  # [set, class]: those that decided its events; by default today's
    flagged: Table | None = None  # the scores that were flagged as served, unless one set decides them all
    overrules: bool = False  # whether events came with decisions that the thresholds may not give
    by_count: "WindowCounts | None" = None  # the same events by count, where this weighs them by amount
    strata: Table = EMPTY  # the same window of the strata layer, as it was read
    _histograms: dict[str | None, Histogram] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, model: Model, table: Table, thresholds: Floats | None) -> "WindowCounts":
        """Take a table as it was read, in which FLAGGED may hold the served decisions."""
        if thresholds is None or not model.has_decisions_by_row:
            return cls(model, table, thresholds)
        overrules = model.has_own_decisions and (len(thresholds) > 1 or not _agree(model, table, thresholds[0]))
        flagged = table.where(keys.FLAGGED.of(table.keys) > 0) if overrules or len(thresholds) > 1 else None
        plain = table.without(keys.FLAGGED)
        return cls(model, plain, thresholds, None if flagged is None else flagged.without(keys.FLAGGED), overrules)

    def flag_rates(self, class_name: str | None, thresholds: Floats) -> Floats:
        """Return the share of the events, by count, that each threshold flags."""
        return (self.by_count or self).histogram(class_name).flag_rates(thresholds, self.thresholds_of(class_name)[0])

    def thresholds_of(self, class_name: str | None) -> list[float]:
        """List the distinct thresholds that decided a class's events."""
        if self.thresholds is None:
            return [self.model.threshold_of(class_name)]
        column = self.model.class_numbers.get(class_name or "", -1) if self.thresholds.shape[1] > 1 else -1
        return list(dict.fromkeys(self.thresholds[:, column].tolist()))

    def served_sides(self, class_name: str | None) -> tuple[Histogram, Histogram]:
        """Return the scores that were not flagged and those that were, where no one threshold divides them."""
        assert self.flagged is not None
        model, whole, flagged = self.model, self._scores, self.flagged
        if class_name is not None:
            number = class_number(model, class_name)
            whole, flagged = self._by_class.get(number, EMPTY), flagged.where(keys.CLASS.of(flagged.keys) == number)
        tables = merged([whole, -(flagged := flagged.without(keys.CLASS))]), flagged
        below, above = (Histogram.of(one, model.scheme.cuts, model.unlabelled_negative) for one in tables)
        return below, above

    @cached_property
    def _scores(self) -> Table:
        if self.model.has_classes:
            numbers = self.model.class_numbers
            scores = with_unscored(self.table, len(numbers))
            gone = [numbers[name] for name in self.model.vacant_classes if name not in self.model.classes]
            return scores.where(~np.isin(keys.CLASS.of(scores.keys), gone)) if gone else scores
        return self.table.part(0, keys.pack(keys.EVENT))

    @cached_property
    def _by_class(self) -> dict[int, Table]:
        return dict(self._scores.split(keys.CLASS))

    @cached_property
    def has_hard_predictions(self) -> bool:
        cells = keys.CELL.of(self._scores.keys.astype(np.int32))
        unscored = cells == grid.NEVER
        lacking = unscored.all() if self.model.has_classes else unscored.any()
        return bool(cells.size and (lacking or cells.max() == grid.edges().size - 1))

    def histogram(self, class_name: str | None) -> Histogram:
        """Return the scores of one class against the rest, or of all classes pooled."""
        if class_name not in self._histograms:
            if class_name is None:
                table = self._scores.without(keys.CLASS) if self.model.has_classes else self._scores
            else:
                table = self._by_class.get(class_number(self.model, class_name), EMPTY)
            self._histograms[class_name] = Histogram.of(table, self.model.scheme.cuts, self.model.unlabelled_negative)
        return self._histograms[class_name]

    def strata_of(self, class_name: str | None) -> Table:
        """Return one class's rows of the strata layer."""
        if not self.model.has_classes or not len(self.strata):
            return self.strata
        return self.strata.where(keys.CLASS.of(self.strata.keys & ~TAGS) == class_number(self.model, class_name or ""))

    @cached_property
    def argmax(self) -> Argmax:
        return Argmax.of(self.table, len(self.model.class_numbers))

    @cached_property
    def totals(self) -> Ints:
        """Return the sums by [outcome, measure], in which an event counts once however many classes it scores."""
        if self.model.has_classes:
            return event_totals(self.table)
        return self.histogram(None).values.sum(axis=0)

    def without_label(self, class_name: str | None) -> Ints:
        """Return the sums over the events that lack a class's label, or that of the class which lacks the most."""
        missing = self.totals[UNLABELLED:].sum(axis=0)
        if self.model.task != "multilabel" or not self.model.has_annotations:
            return missing
        names = self.model.classes if class_name is None else [class_name]
        lacking = self._unreviewed[[class_number(self.model, name) for name in names]]
        return missing + lacking[lacking[:, measures.ROWS].argmax()] if names else missing

    @cached_property
    def _unreviewed(self) -> Ints:
        return unreviewed(self.table, len(self.model.class_numbers))

    def label_status(self) -> LabelCounts:
        waits = self.table.part(keys.pack(keys.WAITING), keys.pack(keys.WAITING) + 1)
        waiting = waits.values.sum(axis=0)[: self.totals.shape[1]]
        sums = measures.weights(np.stack([waiting, self.totals[UNLABELLED] - waiting, self.totals[UNOBSERVABLE]]))
        return LabelCounts(*sums.tolist())


def _agree(model: Model, table: Table, thresholds: Floats) -> bool:
    """Return whether the served decisions of a table are just those that the thresholds give."""
    scores = table.keys[keys.KIND.of(table.keys) <= UNOBSERVABLE]
    which = np.minimum(keys.CLASS.of(scores), thresholds.size - 1)
    flagged = scores_flagged(scores & ~keys.FLAGGED.mask, thresholds, which, model.scheme.cuts)
    return bool((flagged == keys.FLAGGED.of(scores)).all())


def class_number(model: Model, class_name: str) -> int:
    if class_name not in model.class_numbers:
        have = "see `seen_classes` in the model" if model.has_classes else "it has no classes, so leave `class` out"
        raise Invalid(f"the model has no class {quoted(class_name)}; {have}", "class")
    return model.class_numbers[class_name]


@dataclass(frozen=True)
class Assessment:
    """The figures over a window's labelled events: of one class against the rest, or averaged over `classes`."""

    window: WindowCounts
    class_name: str | None
    figures: Figures
    confusion: Confusion  # summed over the classes
    threshold: float | None = None  # None where the decision is argmax, or varies by class
    threshold_used: float | None = None
    threshold_exact: bool = True
    average: Average | None = None
    classes: Mapping[str, "Assessment"] = field(default_factory=dict)
    matrix: Floats | None = None  # of a multiclass model: [actual, predicted], in the order of its classes
    warnings: tuple[str, ...] = ()
    by_count: "Assessment | None" = None  # the same by count, where this weighs events by amount

    @property
    def rows(self) -> int:
        return int(self.window.totals[:, measures.ROWS].sum())

    @property
    def unlabelled(self) -> float:
        """Return the weight of the events without a label, observable or not."""
        return float(measures.weights(self.window.without_label(self.class_name)))

    @property
    def incomplete(self) -> bool:
        """Return whether some events have no label. The figures may then be far from the truth."""
        return bool(self.window.without_label(self.class_name)[measures.ROWS])


def assess(window: WindowCounts, class_name: str | None, options: MetricOptions) -> Assessment:
    if class_name is not None or not window.model.has_classes:
        found = _one_class(window, class_name, options.beta, options.threshold)
    else:
        found = _all_classes(window, options)
    if window.by_count:
        found = _beside_counts(found, assess(window.by_count, class_name, options))
    return _filled(found, options.zero_division)


def _beside_counts(by_amount: Assessment, by_count: Assessment) -> Assessment:
    """Attach the figures by count to those by amount. The flag rate always counts events."""
    classes = {name: _beside_counts(one, by_count.classes[name]) for name, one in by_amount.classes.items()}
    figures = {**by_amount.figures, "flag_rate": by_count.figures["flag_rate"]}
    return replace(by_amount, figures=figures, classes=classes, by_count=by_count)


def _filled(found: Assessment, filler: float | None) -> Assessment:
    """Put the value of `zero_division` in place of 0/0."""
    if filler is None:
        return found
    figures = {
        name: replace(figure, value=filler)
        for name, figure in found.figures.items()
        if figure.value is None and figure.reason != NO_SCORES and (filler == 0 or name in _FILLED)
    }
    classes = {name: _filled(one, filler) for name, one in found.classes.items()}
    return replace(found, figures={**found.figures, **figures}, classes=classes)


def _one_class(window: WindowCounts, name: str | None, beta: float, threshold: float | None) -> Assessment:
    model, histogram = window.model, window.histogram(name)
    ranked = _ranked(None if window.has_hard_predictions else histogram)
    if model.task == "multiclass" and name is not None and threshold is None:
        confusion = Confusion.of(window.argmax.sums[model.class_numbers[name]])
        return Assessment(window, name, threshold_figures(confusion, beta) | ranked, confusion)
    is_overruled = threshold is None and window.overrules
    threshold, *others = window.thresholds_of(name) if threshold is None else [threshold]
    if others or is_overruled:
        confusion, doubtful = _as_served(window, name)
        figures = threshold_figures(confusion, beta, doubtful) | ranked
        return Assessment(window, name, figures, confusion, threshold_exact=doubtful is None)
    split = histogram.split(threshold)
    if window.has_hard_predictions and not np.isfinite(histogram.floor).any():
        split = Split(split.confusion, threshold, None)
    figures = threshold_figures(split.confusion, beta, split.doubtful) | ranked
    return Assessment(window, name, figures, split.confusion, threshold, split.used, split.doubtful is None)


def _as_served(window: WindowCounts, name: str | None) -> tuple[Confusion, Confusion | None]:
    """Return the confusion under several thresholds, and the same with all flagged that might be, if any is in doubt.

    That is so for a score that was counted before its threshold was declared, and lies in that threshold's own cell.
    """
    sides, thresholds = window.served_sides(name), np.array(window.thresholds_of(name))[:, None]
    below, negative = sides[0], window.model.unlabelled_negative
    in_doubt = ((below.floor < thresholds) & (below.ceiling > thresholds) & ~below.tied).any(axis=0)
    in_doubt &= ~np.isin(below.ceiling, thresholds)  # these were counted under a threshold of their own

    def side(values: Ints, flagged: int) -> Confusion:
        sums = np.zeros((2, *values.shape[1:]), np.int64)
        sums[flagged] = values.sum(axis=0)
        return Confusion.of(sums, negative)

    certain = side(below.values[~in_doubt], 0) + side(sides[1].values, 1)
    confusion = certain + side(below.values[in_doubt], 0)
    return confusion, certain + side(below.values[in_doubt], 1) if in_doubt.any() else None


def threshold_figures(confusion: Confusion, beta: float = 1.0, doubtful: Confusion | None = None) -> dict[str, Figure]:
    """Return the metrics of a confusion matrix. `doubtful` is the same with all events flagged that might be."""
    tp, fp, fn, tn = cells = [
        Sum(value, square, 0) for value, square in zip(confusion.counts, confusion.squares, strict=True)
    ]
    passed, flagged = (Sum(weight, square, 0) for weight, square in confusion.events)
    shares = {name: Figure.counted(*pair) for name, pair in _shares(*cells).items()}
    # Where one side was sampled more thinly, an outcome that it did not show may yet weigh much.
    below, above = (side.variance / (side.value or 1) for side in (fn + tn, tp + fp))
    if 0 < _THINNER * min(below, above) < max(below, above):
        with_units = [replace(cell, unit=unit) for cell, unit in zip(cells, (above, above, below, below), strict=True)]
        shares = {name: _covering(shares[name], Figure.estimated(*pair)) for name, pair in _shares(*with_units).items()}
    shares |= {
        "precision": Figure.counted(tp, fp),
        "f1": shares["overlap"].mapped(lambda overlap: 2 * overlap / (1 + overlap)),
        "specificity": shares["fpr"].mapped(lambda fpr: 1 - fpr),
        "flag_rate": Figure.counted(flagged, passed),
    }
    bounds, figures = threshold_bounds(confusion, doubtful) if doubtful else {}, {}
    for name, value in confusion.metrics(beta).items():
        share = shares.get(name, _NO_FIGURE)
        figures[name] = Figure(
            value, share.interval, bounds.get(name), REASONS[name] if value is None else None, share.size
        )
    return figures


def _shares(tp: Sum, fp: Sum, fn: Sum, tn: Sum) -> dict[str, tuple[Sum, Sum]]:
    """Return the part and the rest of each share that spans both sides. F1 rises with the one called overlap."""
    return {"recall": (tp, fn), "overlap": (tp, fp + fn), "accuracy": (tp + tn, fp + fn), "fpr": (fp, tn)}


def _covering(one: Figure, other: Figure) -> Figure:
    """Return the first figure, with an interval that covers both and with the smaller size."""
    if not (one.interval and other.interval):
        return one
    interval = min(one.interval[0], other.interval[0]), max(one.interval[1], other.interval[1])
    return replace(one, interval=interval, size=min(one.size or 0, other.size or 0))


def _ranked(histogram: Histogram | None) -> dict[str, Figure]:
    if histogram is None:
        return dict.fromkeys(RANKING, Figure(None, reason=NO_SCORES))
    return {
        "average_precision": ranking.average_precision(histogram) or Figure(None, reason=NO_POSITIVES),
        "roc_auc": ranking.roc_auc(histogram) or Figure(None, reason=REASONS["balanced_accuracy"]),
    }


def _all_classes(window: WindowCounts, options: MetricOptions) -> Assessment:
    model = window.model
    threshold = options.threshold if model.task == "multilabel" else None
    classes = {name: _one_class(window, name, options.beta, threshold) for name in model.classes}
    nothing = Confusion(np.zeros((2, 4)), np.zeros((2, 4)), model.unlabelled_negative)
    pooled = reduce(add, (one.confusion for one in classes.values()), nothing)
    exact, doubtful = all(one.threshold_exact for one in classes.values()), None
    if options.average == "micro" and not exact:
        doubtful = reduce(add, (_at_most(one) for one in classes.values()))

    figures = threshold_figures(pooled, options.beta, doubtful)
    hit_rate = figures["recall"]
    # One event is in several classes' counts, so these shares are not of independent trials.
    figures |= {name: replace(figures[name], interval=None) for name in ("f1", "flag_rate")}
    if options.average == "micro":
        figures |= _ranked(None if window.has_hard_predictions else window.histogram(None))
    else:
        supports = {name: one.confusion.support for name, one in classes.items()}
        for metric in _AVERAGED:
            each = {name: one.figures[metric] for name, one in classes.items()}
            filler = options.zero_division if metric in _FILLED else None
            figures[metric] = averaged(metric, each, supports if options.average == "weighted" else None, filler)

    matrix, warnings = None, []
    if model.task == "multiclass":
        order = [model.class_numbers[name] for name in model.classes]
        matrix = window.argmax.matrix[np.ix_(order, order)]
        figures |= argmax_figures(window.argmax, hit_rate)
        if options.average == "micro":
            figures["f1"] = replace(figures["f1"], interval=hit_rate.interval)  # micro F1 is accuracy
        figures["flag_rate"] = Figure(None, reason="each event flags one class; see each class's")
        if options.threshold is not None:
            warnings.append("the decision is argmax; `threshold` applies only together with `class`")
    else:
        figures |= dict.fromkeys(OF_THE_MATRIX, Figure(None, reason=NO_ONE_MEANING))
    asked, used = {one.threshold for one in classes.values()}, {one.threshold_used for one in classes.values()}
    return Assessment(
        window,
        None,
        figures,
        pooled,
        threshold=asked.pop() if len(asked) == 1 else None,
        threshold_used=used.pop() if len(used) == 1 else None,
        threshold_exact=exact,
        average=options.average,
        classes=classes,
        matrix=matrix,
        warnings=tuple(warnings),
    )


def _at_most(one: Assessment) -> Confusion:
    """Return one class's confusion with every event flagged that might be."""
    if one.threshold is None:
        return _as_served(one.window, one.class_name)[1] or one.confusion
    return one.window.histogram(one.class_name).split(one.threshold).doubtful or one.confusion


def argmax_figures(argmax: Argmax, hit_rate: Figure) -> dict[str, Figure]:
    """Return the metrics of the multiclass confusion matrix. Accuracy has the error of the pooled recall."""
    reason = NO_LABELS if argmax.accuracy is None else REASONS["mcc"]
    values = dict(zip(OF_THE_MATRIX, (argmax.accuracy, argmax.balanced_accuracy, argmax.mcc), strict=True))
    figures = {name: Figure(value, reason=reason if value is None else None) for name, value in values.items()}
    return figures | {"accuracy": replace(figures["accuracy"], interval=hit_rate.interval, size=hit_rate.size)}
