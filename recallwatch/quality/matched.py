"""Two versions compared on the labelled ids that both scored, and what should make a reader doubt that."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recallwatch.counts import measures
from recallwatch.counts.strata import set_apart
from recallwatch.quality import paired, shared_ids
from recallwatch.quality.estimate.window import WindowQuality
from recallwatch.quality.figures import RANKING, Figure
from recallwatch.quality.observed import MetricOptions, assess
from recallwatch.quality.paired import VersionScores
from recallwatch.quality.shared_ids import SharedIds
from recallwatch.quality.window_counts import WindowCounts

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
    has_own_threshold: bool,
    unpaired: Mapping[str, Figure],
) -> MatchedQuality | None:
    """Compare two versions over one range. Return None if they share no labelled id.

    `while_running` has the baseline's events from the time in which the candidate ran. `options` are the baseline's,
    and `has_own_threshold` says that the candidate was assessed at another.
    """
    model, name = shared.model, candidate.observed.class_name
    ids, ours, theirs = shared.labelled(candidate.observed.window, baseline.observed.window)
    if not ids:
        return None

    warnings: list[str] = []
    gains: dict[str, Figure] = {}
    is_what_if = has_own_threshold or (options.threshold is not None and (name or model.task == "multilabel"))
    if model.has_classes and is_what_if:
        warnings.append(_AS_DECIDED)
    else:
        gains = _gains(shared, candidate, baseline, options)
        if shared.by_count and (flag_rate := _gains(shared.by_count, candidate, baseline, options).get("flag_rate")):
            gains["flag_rate"] = flag_rate
        warnings += [_AS_DECIDED] if model.task == "multilabel" and len(model.epochs) > 1 else []

    distortion = _distortion(shared.by_count or shared, name, (candidate, baseline))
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
        threshold=candidate.observed.threshold if model.has_classes else _threshold(candidate),
        distorted=distortion is not None,
        skips_hard_events=skipping is not None,
        warnings=warnings,
    )


def _clipped(gain: Figure) -> Figure:
    return gain._replace(interval=gain.interval and (max(gain.interval[0], -1.0), min(gain.interval[1], 1.0)))


def baseline_flag_rate(shared: SharedIds, baseline: WindowQuality) -> float | None:
    """Return the share of a binary model's shared ids, by count, that the baseline flags."""
    counted, threshold = shared.by_count or shared, _threshold(baseline)
    if threshold is None:
        side = counted.decisions(counted.joint(None))[1]
    else:
        side = VersionScores(counted.baseline.histogram(None), threshold)
    return side.histogram.split(side.threshold).confusion.metrics()["flag_rate"]


def _threshold(side: WindowQuality) -> float | None:
    """Return the threshold that decides a binary version's shared ids, or None if its events' own decisions do.

    If its threshold changed within the window, today's is used throughout.
    """
    observed = side.observed
    if observed.threshold is not None or observed.window.overrules:
        return observed.threshold
    return observed.window.model.threshold_of(version=side.version)


def _gains(
    shared: SharedIds, candidate: WindowQuality, baseline: WindowQuality, options: MetricOptions
) -> dict[str, Figure]:
    """Return the candidate's gains on the shared ids. Ranking metrics go by the scores, whatever was served."""
    if shared.model.has_classes:
        return _by_decisions(shared, candidate.observed.class_name, options)
    joint, thresholds = shared.joint(None), [_threshold(candidate), _threshold(baseline)]
    scored = [
        VersionScores(window.histogram(None), threshold or 0.0, not window.has_hard_predictions)
        for window, threshold in zip((shared.candidate, shared.baseline), thresholds, strict=True)
    ]
    gains = paired.gains(scored[0], scored[1], joint)
    if None not in thresholds:
        return gains
    served = shared.decisions(joint)
    new, old = (served[at] if threshold is None else scored[at] for at, threshold in enumerate(thresholds))
    return {name: gains[name] for name in RANKING if name in gains} | paired.gains(new, old, joint)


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
    is_sampled = shared.model.settings.labels.unlabelled == "sampled" or shared.model.has_strata
    for side in (side for side in sides if side.observed.unlabelled):
        observed, estimated = side.observed.figures, side.estimated.figures
        is_open = side.observed.window.label_status().waiting and not side.is_final
        if is_open and estimated["recall"].value is None and observed["recall"].value is not None:
            return f"the true recall of {side.version} is unknown: {estimated['recall'].reason}"
        if (cells := side.observed.window.strata.keys).size and set_apart(cells).any():
            return _SELECTIVE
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
