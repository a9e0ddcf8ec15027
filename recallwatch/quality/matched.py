"""Two versions compared on the labelled ids that both scored, and what should make a reader doubt that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from recallwatch.core.errors import Invalid
from recallwatch.counts import measures
from recallwatch.quality import paired, shared_ids
from recallwatch.quality.estimate.window import WindowQuality
from recallwatch.quality.figures import NO_SCORES, RANKING, Figure
from recallwatch.quality.observed import MetricOptions, WindowCounts, assess
from recallwatch.quality.paired import VersionScores
from recallwatch.quality.shared_ids import SharedIds
from recallwatch.quality.thresholds import check_tunable

_SELECTIVE = (
    "whether an id has a label depends on which version flagged it, and that favours the version whose flags are "
    "followed up; compare on a window whose labels are all in, or on a random audit with its weights"
)
_LATE = "labels are still to come, and those that have come are not like the rest; compare on an older window"
_AS_DECIDED = (
    "for a model with classes, shared ids are compared by the decisions that were counted, at no other threshold"
)


@dataclass(frozen=True)
class MatchedQuality:
    """Two versions on the labelled ids that both scored."""

    ids: int
    only_candidate: int
    only_baseline: int
    differences: dict[str, Figure]
    threshold: float | None  # the candidate's
    distorted: bool  # whether late or selective labels make the differences unfit to decide by
    skips_hard_events: bool
    warnings: list[str]


def matched(
    shared: SharedIds,
    candidate: WindowQuality,
    baseline: WindowQuality,
    while_running: WindowCounts,
    options: MetricOptions,
    equal_flag_rate: bool,
    unpaired: Mapping[str, Figure],
) -> MatchedQuality | None:
    """Compare two versions over one range. Return None if they share no labelled id.

    `while_running` has the baseline's events from the time in which the candidate ran. `options` are the baseline's.
    """
    model, name = shared.model, candidate.observed.class_name
    labelled = shared_ids.labelled_outcomes(model.unlabelled_negative)
    ids, ours, theirs = (
        int(totals[labelled, measures.ROWS].sum())
        for totals in (shared.totals, candidate.observed.window.totals, baseline.observed.window.totals)
    )
    if not ids:
        return None

    warnings: list[str] = []
    gains: dict[str, Figure] = {}
    threshold = candidate.observed.threshold
    if not model.has_classes:
        threshold, gains = _by_scores(shared, options, equal_flag_rate, candidate.version, baseline.version)
        is_overruled = candidate.observed.window.overrules or baseline.observed.window.overrules
        if is_overruled and options.threshold is None and not equal_flag_rate:
            joint, threshold = shared.joint(None), candidate.observed.threshold
            gains |= paired.gains(*shared.decisions(joint), joint)
    elif equal_flag_rate or (options.threshold is not None and (name or model.task == "multilabel")):
        warnings.append(_AS_DECIDED)
    else:
        gains = _by_decisions(shared, name, options)
        warnings += [_AS_DECIDED] if model.task == "multilabel" and len(model.epochs) > 1 else []

    distortion = _distortion(shared, name, (candidate, baseline))
    # Where most of the candidate's events are its own, the traffic is split and nothing was skipped.
    skipping = (
        _skipping(candidate, baseline, shared, while_running, options) if 2 * ids >= ours and theirs > ids else None
    )
    misleading = _misleading(gains, unpaired, skipping) if max(ours, theirs) > ids else None
    warnings += [warning for warning in (distortion, skipping, misleading) if warning]
    return MatchedQuality(
        ids=ids,
        only_candidate=max(ours - ids, 0),
        only_baseline=max(theirs - ids, 0),
        differences={metric: _clipped(gains.get(metric, Figure(None))) for metric in unpaired},
        threshold=threshold,
        distorted=distortion is not None,
        skips_hard_events=skipping is not None,
        warnings=warnings,
    )


def _clipped(gain: Figure) -> Figure:
    return replace(gain, interval=gain.interval and (max(gain.interval[0], -1.0), min(gain.interval[1], 1.0)))


def threshold_for_flag_rate(window: WindowCounts, class_name: str | None, flag_rate: float | None) -> float:
    """Return the threshold whose flag rate is nearest."""
    check_tunable(window, class_name)
    curve = window.histogram(class_name).curve()
    rates = window.flag_rates(class_name, curve.threshold)
    if window.has_hard_predictions or flag_rate is None or not np.isfinite(rates).any():
        reason = NO_SCORES if window.has_hard_predictions else "one side has no events, or broken data"
        raise Invalid(f"flag rates cannot be matched: {reason}", "match")
    return float(curve.threshold[np.nanargmin(np.abs(rates - flag_rate))])


def _by_scores(
    shared: SharedIds, options: MetricOptions, equal_flag_rate: bool, candidate: str | None, baseline: str | None
) -> tuple[float, dict[str, Figure]]:
    """Return the candidate's threshold, and its gains. By default each version has the threshold that it has today."""
    threshold, old_threshold = (
        shared.model.threshold_of(version=name) if options.threshold is None else options.threshold
        for name in (candidate, baseline)
    )
    old = VersionScores(shared.baseline.histogram(None), old_threshold, not shared.baseline.has_hard_predictions)
    if equal_flag_rate:
        flag_rate = old.histogram.split(old_threshold).confusion.metrics()["flag_rate"]
        threshold = threshold_for_flag_rate(shared.candidate, None, flag_rate)
    new = VersionScores(shared.candidate.histogram(None), threshold, not shared.candidate.has_hard_predictions)
    return threshold, paired.gains(new, old, shared.joint(None))


def _by_decisions(shared: SharedIds, class_name: str | None, options: MetricOptions) -> dict[str, Figure]:
    def of(name: str | None) -> tuple[dict[str, Figure], float]:
        new, old = shared.decisions(joint := shared.joint(name))
        return paired.gains(new, old, joint), float(measures.weights(new.histogram.positives).sum())

    pooled, _ = of(class_name)
    if class_name:
        return pooled
    gains: dict[str, Figure | None] = dict(pooled)
    is_multiclass, hit_rate = shared.model.task == "multiclass", gains.get("recall")
    if options.average != "micro":
        each = [of(name) for name in shared.model.classes]
        for metric in gains.keys() - {"accuracy", "flag_rate"}:
            known = [(found[metric], support) for found, support in each if metric in found]
            shares = np.array([support if options.average == "weighted" else 1.0 for _, support in known])
            # A multiclass event that changes its top class moves two classes' figures together.
            together = 2 if is_multiclass and metric != "recall" else 1
            gains[metric] = paired.averaged([gain for gain, _ in known], shares, together) if shares.any() else None
    elif is_multiclass:
        gains |= dict.fromkeys(("precision", "f1"), hit_rate)
    gains["accuracy"] = hit_rate if is_multiclass else None
    if is_multiclass:
        gains["flag_rate"] = None
    return {metric: gain for metric, gain in gains.items() if gain}


def _distortion(shared: SharedIds, class_name: str | None, sides: tuple[WindowQuality, WindowQuality]) -> str | None:
    """Return why the labelled events are not like the rest, if they are not."""
    is_sampled = shared.model.settings.labels.unlabelled == "sampled"
    for side in (side for side in sides if side.observed.unlabelled):
        observed, estimated = side.observed.figures, side.estimated.figures
        is_open = side.observed.window.label_status().waiting and not side.is_final
        if is_open and estimated["recall"].value is None and observed["recall"].value is not None:
            return f"the true recall of {side.version} is unknown: {estimated['recall'].reason}"
        if is_open and side.estimated.from_scores:
            return _LATE
        for metric in ("recall", "precision", *RANKING):
            seen, true, ends = observed[metric].value, estimated[metric].value, estimated[metric].interval
            if seen is None or true is None or abs(seen - true) < shared_ids.MATTERS:
                continue
            if "delays" in side.estimated.basis:
                return _LATE
            if is_sampled and ends and not ends[0] <= seen <= ends[1]:
                return _SELECTIVE
    selective = shared_ids.labels_follow_decisions(shared.joint(class_name), shared.model.unlabelled_negative)
    return _SELECTIVE if selective else None


def _skipping(
    candidate: WindowQuality, baseline: WindowQuality, shared: SharedIds, whole: WindowCounts, options: MetricOptions
) -> str | None:
    """Return a warning if the events that only the baseline scored are clearly harder than the shared ones."""
    model, name, version = shared.model, baseline.observed.class_name, candidate.version
    if model.has_classes:
        _, old = shared.decisions(shared.joint(name))
        inside, options = old.histogram.split(old.threshold).confusion, MetricOptions()
    else:
        inside = assess(shared.baseline, None, options).confusion
    if found := shared_ids.harder_outside(inside, assess(whole, name, options).confusion):
        metric, on_shared, on_others = found
        return (
            f"{version} skips hard events: for {baseline.version}, the {metric} is {on_others:.3f} on those "
            f"that {version} did not score, against {on_shared:.3f} on the shared ids"
        )
    return None


def _misleading(gains: Mapping[str, Figure], unpaired: Mapping[str, Figure], skipping: str | None) -> str | None:
    for metric in ("recall", "precision", *RANKING):
        gain, other = gains.get(metric), unpaired[metric]
        if (
            not gain
            or gain.value is None
            or other.value is None
            or not other.interval
            or abs(other.value - gain.value) < shared_ids.MATTERS
        ):
            continue
        if skipping or not other.interval[0] <= gain.value <= other.interval[1]:
            return (
                f"the unmatched figures mislead, since they are of different events: {metric} differs by "
                f"{other.value:+.3f} there, but by {gain.value:+.3f} on the shared ids"
            )
    return None
