"""The estimate of one window, from its counts and from how its labels arrive."""

from dataclasses import dataclass, replace

import numpy as np

from recallwatch.core.lazy import Lazy
from recallwatch.counts import keys, measures
from recallwatch.counts.cohorts import POSITIVE, UNLABELLED, UNOBSERVABLE, Cohorts
from recallwatch.counts.histogram import Histogram
from recallwatch.counts.table import Table
from recallwatch.quality.delays.arrival import Arrival, DelayModel, Kind, arrivals
from recallwatch.quality.delays.gaps import find_shortfall
from recallwatch.quality.estimate import summary
from recallwatch.quality.estimate.from_labels import DRAWN_REVIEWS
from recallwatch.quality.estimate.one_class import estimate_class
from recallwatch.quality.estimate.sides import Side, Sides, split_at, split_by_argmax
from recallwatch.quality.estimate.summary import Estimated
from recallwatch.quality.figures import ESTIMATED, Figure
from recallwatch.quality.observed import Assessment
from recallwatch.quality.problems import DataProblem, reasons
from recallwatch.quality.window_counts import class_number

MOST_CLASSES_BY_GROUP = 10  # each class of each group takes a read of its own
FEW_LABELS = 0.1  # where a smaller share has a label, and no more are known to be coming, the scores may say more

_TOO_MANY = (
    f"labels are outstanding, and groups are projected for at most {MOST_CLASSES_BY_GROUP} classes; give `class`"
)
_OWN_VERSION = "Reviews and blocks went by this version's own scores, and not by another's."
_POOLED_DELAYS = "This group's labels take as long as the others'; too few have come to check that."


@dataclass(frozen=True)
class WindowQuality:
    """All that is known of a model's quality over one window. Replies, gates, rules and the report are made from it."""

    version: str | None  # None where all are pooled
    start: int
    end: int
    is_final: bool  # whether the label horizon has passed for all its events
    observed: Assessment
    estimated: Estimated
    problems: tuple[DataProblem, ...] = ()

    def figure(self, metric: str) -> Figure:
        """Return the best figure for a metric: the estimate, except for the flag rate, which needs no labels."""
        if self.problems and (reason := reasons(self.problems).get(metric)):
            return Figure(None, reason=reason)
        return self.observed.figures[metric] if metric == "flag_rate" else self.estimated.figures[metric]

    def from_labels(self, metric: str) -> Figure | None:
        """Return the estimate if it is known and rests on labels. Scores alone cannot show that a model got worse."""
        figure = self.estimated.figures[metric]
        return None if self.estimated.from_scores or figure.value is None or figure.interval is None else figure

    @property
    def projected_recall(self) -> Figure:
        """Return the recall that is expected once all labels have come, as far as labels tell it."""
        recall = self.estimated.projected or self.estimated.figures["recall"]
        return recall if recall.interval else Figure(None, reason=recall.reason)

    def of_class(self, name: str) -> "WindowQuality":
        return replace(self, observed=self.observed.classes[name], estimated=self.estimated.classes[name])


@dataclass(frozen=True)
class LabelHistory:
    """What is known of how the labels of one class in one group arrive."""

    cohorts: Cohorts | None  # the window's events by period; None where there were too many classes to read them
    delays: DelayModel
    pooled_delays: DelayModel | None = None  # those of all groups together, which a small group borrows


def as_observed(observed: Assessment, like: Estimated | None = None) -> Estimated:
    """Return the observed figures as an estimate: because all labels are in, or on the grounds that `like` gives."""
    figures = Lazy(ESTIMATED, observed.figures.__getitem__)
    classes = Lazy(observed.classes, lambda name: as_observed(observed.classes[name], like and like.classes[name]))
    if like is None:
        return Estimated(("labels",), figures, adjusted=False, classes=classes)
    return replace(like, figures=figures, classes=classes)


def estimate_window(observed: Assessment, history: LabelHistory, end: int, now: float) -> Estimated:
    """Estimate one class against the rest from its labels, allowing for those that are late or will never come."""
    model = observed.window.model
    mode = model.settings.labels.unlabelled
    is_open = end > now - history.delays.horizon and bool(observed.confusion.weight[:, UNLABELLED].any())
    if is_open and history.cohorts is None and history.pooled_delays and history.pooled_delays.distributions:
        return Estimated(("delays",), summary.unknown(_TOO_MANY), unknown=_TOO_MANY)

    delays = history.delays if is_open else DelayModel(history.delays.horizon)
    cohorts = history.cohorts if delays.distributions or mode == "ignore" else None
    coming: dict[Kind, Arrival] = {}
    assumes: list[str] = []
    if cohorts is not None and delays.distributions:
        if history.pooled_delays:
            delays, assumes = _with_borrowed(delays, history.pooled_delays, mode)
        coming = arrivals(cohorts, delays, now, model.has_classes, mode == "negative")
    elif is_open and _has_no_miss_yet(observed):
        coming = {Kind.MISS: Arrival(unknown=delays.why_unknown(Kind.MISS), unlearned=True)}

    found = estimate_class(*sides_of(observed), mode, coming, cohorts, observed.figures, model.task or "binary")
    has_stand_ins = mode == "sampled" or observed.confusion.weight[:, UNOBSERVABLE].any()
    if has_stand_ins and len(model.versions) > 1 and (mode != "sampled" or DRAWN_REVIEWS not in found.assumes):
        assumes.append(_OWN_VERSION)
    warnings = tuple(warning.detail for warning in delays.warnings)
    if cohorts is not None and not delays.distributions and (shortfall := find_shortfall(cohorts)):
        warnings += (shortfall.detail,)
    return replace(found, assumes=(*found.assumes, *assumes), label_warnings=warnings)


def _with_borrowed(own: DelayModel, pooled: DelayModel, mode: str) -> tuple[DelayModel, list[str]]:
    """Fill in the pooled delays where a group has too few late labels. Also return what that assumes."""
    kinds = (Kind.HIT, Kind.MISS) if mode == "negative" else tuple(Kind)
    if not (lacking := [kind for kind in kinds if own.is_unknown(kind)]):
        return own, []
    known = pooled.distributions
    borrowed = {kind: known[kind] for kind in lacking if kind in known and known[kind].curve}
    # An outage may be too short to show in a small group.
    paused = {side: times for side, times in pooled.paused.items() if any(kind.side == side for kind in borrowed)}
    found = replace(own, distributions=own.distributions | borrowed, paused=paused | own.paused)
    return found, [_POOLED_DELAYS] if borrowed else []


def _has_no_miss_yet(observed: Assessment) -> bool:
    """Return whether misses may still be on their way: unflagged events wait, and none is a miss yet."""
    misses, unlabelled = observed.confusion.weight[0, [POSITIVE, UNLABELLED]]
    return bool(unlabelled and not misses and observed.window.label_status().waiting)


def lacks_labels(observed: Assessment, found: Estimated) -> bool:
    """Return whether labels say so little that scores should be used. They cannot be for an argmax decision."""
    weight, mode = observed.confusion.weight, observed.window.model.settings.labels.unlabelled
    few = mode == "ignore" and not found.adjusted and weight[:, :UNLABELLED].sum() < FEW_LABELS * weight.sum()
    # A calibration would take labels that were reported, or chosen by a judge, for a fair sample.
    is_fair = not observed.window.model.has_strata
    return observed.threshold_used is not None and is_fair and (found.awaits_labels or bool(few))


def sides_of(observed: Assessment) -> tuple[Sides, Sides]:
    """Split one class's events by the decision, and by score. The two differ unless one threshold decides."""
    sides, by_score = _sides_of(observed)
    if observed.by_count is None:
        return sides, by_score

    def beside(own: Sides, by_count: Sides) -> Sides:
        return replace(own[0], by_count=by_count[0]), replace(own[1], by_count=by_count[1])

    counted, counted_by_score = _sides_of(observed.by_count)
    found = beside(sides, counted)
    return found, found if by_score is sides else beside(by_score, counted_by_score)


def _sides_of(observed: Assessment) -> tuple[Sides, Sides]:
    histogram, strata = observed.window.histogram(observed.class_name), observed.window.strata_of(observed.class_name)
    if observed.threshold_used is not None:
        flagged_bins = int((histogram.floor >= observed.threshold_used).sum())
        below, above = sides = split_at(histogram, flagged_bins)
        if len(strata):
            table = strata.without(keys.FLAGGED) if observed.window.model.has_decisions_by_row else strata
            bins = histogram.bins_of(table.keys)
            sides = below.with_strata(table, bins - flagged_bins), above.with_strata(table, bins)
        return sides, sides
    if observed.window.model.task != "multiclass":
        below, above = (
            _served_side(one, strata, flagged)
            for flagged, one in enumerate(observed.window.served_sides(observed.class_name))
        )
        top_bins = np.searchsorted(
            np.cumsum(histogram.values[..., measures.ROWS].sum(axis=1)), above.rows.sum(), "right"
        )
        return (below, above), split_at(histogram, int(top_bins))
    argmax, number = observed.window.argmax, class_number(observed.window.model, observed.class_name or "")
    # The class's highest scores are, near enough, those of the events that it was predicted for.
    so_far, predicted = np.cumsum(histogram.values[..., measures.ROWS].sum(axis=1)), argmax.sums[number, 1]
    top_bins = int(np.searchsorted(so_far, predicted[:, measures.ROWS].sum(), side="right"))
    return split_by_argmax(argmax, number), split_at(histogram, top_bins)


def _served_side(scores: Histogram, strata: Table, flagged: int) -> Side:
    side = Side.of(scores.floor, scores.tied, scores.values)
    if not len(strata):
        return side
    own = strata.where(keys.FLAGGED.of(strata.keys) == flagged).without(keys.FLAGGED)
    return side.with_strata(own, scores.bins_of(own.keys))
