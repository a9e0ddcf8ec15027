"""Sets groups of events against each other: the groups of a breakdown, and a candidate against a baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

from recallwatch.counts.cohorts import POSITIVE
from recallwatch.quality.estimate.window import WindowQuality
from recallwatch.quality.figures import Figure
from recallwatch.quality.matched import MatchedQuality
from recallwatch.quality.statistics import Sum

COMPARED = ("precision", "recall", "f1", "accuracy", "specificity", "fpr", "flag_rate", "average_precision", "roc_auc")


class GroupQuality(NamedTuple):
    value: str | None  # None for the events that have no value of the key
    quality: WindowQuality
    excess_misses: Figure  # the misses that would go away if it did as well as the other groups


def ranked_groups(qualities: Mapping[str | None, WindowQuality]) -> list[GroupQuality]:
    """Return the groups with the most excess misses first."""
    positives = {value: _positives(quality) for value, quality in qualities.items()}
    groups = []
    for value, quality in qualities.items():
        others = [one for other, one in positives.items() if other != value and one]
        groups.append(GroupQuality(value, quality, _excess_misses(positives[value], others)))
    return sorted(
        groups, key=lambda one: (one.excess_misses.value is None, -(one.excess_misses.value or 0), one.value or "")
    )


class _Positives(NamedTuple):
    """A group's hits and misses, on the scale of all its events."""

    hits: Sum
    misses: Sum
    counted: bool  # whether they are simply those that were labelled

    @property
    def recall(self) -> Figure:
        return (Figure.counted if self.counted else Figure.estimated)(self.hits, self.misses)


def _positives(quality: WindowQuality) -> _Positives | None:
    estimated, confusion = quality.estimated, quality.observed.confusion
    if estimated.unknown:
        return None
    if estimated.adjusted and estimated.positives:
        return _Positives(*estimated.positives, counted=False)
    pairs = zip(confusion.weight[:, POSITIVE].tolist(), confusion.square[:, POSITIVE].tolist(), strict=True)
    misses, hits = (Sum(value, variance, variance / (value or 1)) for value, variance in pairs)
    return _Positives(hits, misses, counted=True)


def _excess_misses(group: _Positives | None, others: list[_Positives]) -> Figure:
    """Return the group's positives, times how far its recall is under that of all the others together."""
    if group is None or not others:
        return Figure(None)
    hits, misses = reduce(add, (one.hits for one in others)), reduce(add, (one.misses for one in others))
    rest, support = _Positives(hits, misses, all(one.counted for one in others)), group.hits.value + group.misses.value
    return rest.recall.minus(group.recall).mapped(lambda gap: support * gap)


def differences(candidate: WindowQuality, baseline: WindowQuality) -> dict[str, Figure]:
    """Return the candidate's figures less the baseline's, taking the two as independent samples."""
    return {name: candidate.figure(name).minus(baseline.figure(name)) for name in COMPARED}


@dataclass(frozen=True)
class ComparedQuality:
    candidate: WindowQuality
    baseline: WindowQuality
    differences: dict[str, Figure]
    matched: MatchedQuality | None  # where two versions scored the same labelled ids
    share_events: bool  # whether two periods overlap

    @property
    def note(self) -> str:
        """Say what the intervals assume, and how far the two sides' ids overlap."""
        candidate, baseline, matched = self.candidate, self.baseline, self.matched
        note = "Unpaired: the intervals of `differences` treat the two sides as independent samples."
        if self.share_events:
            note += " The two periods overlap, so some events are on both sides and the differences are too small."
        bases = {*candidate.estimated.basis, *baseline.estimated.basis}
        if bases - {"labels"}:
            note += " Labels are incomplete, so the differences are between the two sides' estimates."
        if "scores" in bases:
            note += " An estimate from scores alone cannot see a new kind of positive."
        if matched:
            note += (
                f" Both versions scored {matched.ids:,} labelled ids, which `matched` compares; "
                f"{matched.only_candidate:,} more are the candidate's alone, "
                f"and {matched.only_baseline:,} the baseline's."
            )
            note += "".join(f" Note that {warning}." for warning in matched.warnings)
        elif (candidate.start, candidate.end) == (baseline.start, baseline.end):
            note += " The versions share no labelled id, so a difference may be one of their traffic."
        return note
