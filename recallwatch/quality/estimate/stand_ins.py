"""Fills in a side whose events lie in several strata, or whose labels were not all the team's own.

Within a stratum and a band of scores, labelled events stand in for the others. A judge's verdict only says which events
are alike, so it can narrow the estimate but never moves it: this is stratified prediction-powered inference (Fisch and
others, 2024). A drawn review is weighted by the inverse of its chance. A reported label is never a stand-in, since
it was chosen by its outcome; it only sets a limit that the estimate cannot pass.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints, sums_at
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED
from recallwatch.counts.strata import EXPANDED, JUDGED_NEGATIVE, JUDGED_POSITIVE, OWN, REPORTED, STRATUM, VERDICT
from recallwatch.quality.delays.arrival import ARRIVED, SIDES, Arrival
from recallwatch.quality.estimate import selection_bias
from recallwatch.quality.estimate.gaps import AUDIT, gap_in
from recallwatch.quality.estimate.sides import Amount, Filled, Side, Sides, Strata, Unknown
from recallwatch.quality.statistics import TINY, Sum, Z

# Drawn reviews to a band. Their chances are known, so bands need not be narrow, and each adds 1/size to the variance.
_DRAWN_BAND = 30
# A stratum that can expect fewer labels joins the largest: alone it would often have none, and bias the estimate.
_FEWEST_EXPECTED = 5
_OVERSAMPLED = 3  # unless it has that many, beyond this many times what it could expect
_BARE_BY_DESIGN = 10  # a stratum that could expect so many labels, and has none, was left out on purpose
LEAST_COVERED = 0.5  # of a window's events, which draws must have covered for their reviews to stand for it
_UNCOVERED_DOUBT = 0.5  # the relative error of the mistakes among events that no draw covered
_MANY_UNANSWERED = 0.2  # of the drawn reviews
# In standard errors. Passing either by chance costs only some precision, since the draws are right by themselves.
_DISAGREEMENT_Z = 2.5  # by which own labels may move the estimate that the draws give
_SURPLUS_Z = 3.0  # by which a stratum's drawn events may stand for more than it has

_DRAW = "draw reviews on the Review screen, with `recallwatch review` or with `POST reviews`"


class Sample(NamedTuple):
    """What the strata of a window hold."""

    is_stratified: bool = False
    has_verdicts: bool = False
    has_reports: bool = False
    has_own: bool = True  # whether the team has labelled any events by its own choice
    drawn: int = 0
    answered: int = 0
    covered: float = 0  # at most this share of the events had a chance of being drawn, at 95%
    is_own_fair: bool = True  # False where the team's own labels are known not to be a random sample

    @property
    def has_draws(self) -> bool:
        """Return whether drawn reviews can stand for the window by themselves."""
        return self.answered > 0 and self.covered >= LEAST_COVERED

    @property
    def unanswered(self) -> str | None:
        """Return a warning if so many reviews lack an answer that the answered ones may be the easier."""
        if (lacking := self.drawn - self.answered) <= _MANY_UNANSWERED * self.drawn:
            return None
        return (
            f"{lacking:,} of {self.drawn:,} drawn reviews have no answer. They are taken to be like the answered ones, "
            "so if hard cases are skipped, misses are undercounted."
        )


def in_use(sides: Sides) -> list[Side]:
    """Return the sides, without their strata if every event has its label."""
    is_complete = not any(side.rows[:, UNLABELLED:].any() for side in sides)
    return [replace(side, strata=None) if is_complete else side for side in sides]


def described(sides: list[Side]) -> Sample:
    if not (parts := [side.strata for side in sides if side.strata]):
        return Sample()
    cells = Strata._make(np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
    (rows, weight, square), is_drawn, is_labelled = cells.sums, cells.origin == EXPANDED, cells.outcome < UNLABELLED
    is_own = (cells.origin == OWN) & is_labelled
    # Events that had a label of the team's own were never drawn, and those that cannot be observed never are.
    frame = weight[cells.is_counted & ~is_own & (cells.outcome <= UNLABELLED)].sum()
    reach = weight[is_drawn].sum() + Z * math.sqrt(square[is_drawn].sum())
    return Sample(
        is_stratified=True,
        has_verdicts=bool(cells.verdict.any()),
        has_reports=bool((cells.origin == REPORTED).any()),
        has_own=bool(is_own.any()),
        drawn=round(rows[is_drawn].sum()),
        answered=round(rows[is_drawn & is_labelled].sum()),
        covered=min(float(reach / max(frame, TINY)), 1.0),
    )


def filled(side: Side, flagged: int, negatives: Arrival, positives: Arrival, sample: Sample) -> Filled | Unknown:
    assert side.strata
    if not side.rows[:, UNLABELLED:].any():
        return _amounts(side, side.strata, side.strata.is_counted.astype(float), side.strata.stratum, ARRIVED, ARRIVED)
    if sample.covered < LEAST_COVERED:
        side = replace(side, strata=side.strata.where(side.strata.is_counted))
    cells = side.strata
    assert cells
    if not cells.is_stand_in.any():
        return _without_stand_ins(side, flagged, sample)
    has_drawn, groups = (cells.is_stand_in & ~cells.is_counted).any(), _groups(cells)
    if not has_drawn and (gap := _gap(side, groups, flagged)):
        return gap
    if reason := positives.unknown or negatives.unknown:
        return Unknown(reason, awaits_labels=True)

    factors = expansion(side, negatives, positives)
    if has_drawn and (cells.is_stand_in & cells.is_counted).any():
        by_draws = _by_draws_alone(side)
        factors = factors if sample.is_own_fair and _agree(cells, factors, by_draws) else by_draws
    found = _amounts(side, cells, factors, groups, negatives, positives)
    doubt = math.hypot(negatives.doubt, positives.doubt)
    uncovered = _UNCOVERED_DOUBT * (1 - sample.covered) * has_drawn
    # The mistakes are the misses on one side, and the false alarms on the other.
    found = replace(
        found,
        positives=_doubted(found.positives, math.hypot(doubt, 0 if flagged else uncovered)),
        negatives=_doubted(found.negatives, uncovered if flagged else 0),
    )
    return _within_known(found, side)


def expansion(side: Side, negatives: Arrival = ARRIVED, positives: Arrival = ARRIVED) -> Floats:
    """Return the factor for each cell of the side's strata that brings its stand-ins up to the whole side."""
    cells = side.strata
    assert cells
    factors, groups, late = np.zeros(cells.bin.size), _groups(cells), np.array([negatives.scale, positives.scale])
    for group in np.unique(groups[cells.is_stand_in]).tolist():
        own, drawn = side.own(chosen := groups == group), side.drawn(chosen)
        own_rows, drawn_rows = (one.rows[:, :UNLABELLED].sum(axis=1) for one in (own, drawn))
        if own_rows.sum() > drawn_rows.sum():
            starts = selection_bias.bands(own_rows + drawn_rows, own.rows.sum(axis=1))
        else:
            starts = selection_bias.even_bands(own_rows + drawn_rows, own.rows.sum(axis=1), _DRAWN_BAND)
        own_weight, own_square, drawn_weight, drawn_square, total = np.add.reduceat(
            [
                own.weight[:, :UNLABELLED] @ late,
                own.square[:, :UNLABELLED] @ late**2,
                *(sums[:, :UNLABELLED].sum(axis=1) for sums in (drawn.weight, drawn.square)),
                own.weight.sum(axis=1),
            ],
            starts,
            axis=1,
        )
        own_factor, drawn_factor = selection_bias.blend((own_weight, own_square), (drawn_weight, drawn_square), total)
        at = np.flatnonzero(chosen & cells.is_stand_in)
        band = np.searchsorted(starts, cells.bin[at], side="right") - 1
        factors[at] = np.where(cells.origin[at] == OWN, own_factor[band] * late[cells.outcome[at]], drawn_factor[band])
    if factors.any() and not np.isin(groups, groups[cells.is_stand_in]).all():
        # A stratum with no label at all, such as the events that the judge has yet to see, is like the others together.
        standing = sums_at(cells.bin, cells.sums[0] * cells.is_stand_in, side.floor.size)
        starts = selection_bias.bands(standing, side.rows.sum(axis=1))
        weight = sums_at(cells.bin, cells.sums[1] * factors, side.floor.size)
        factors *= selection_bias.scales(starts, weight, side.weight.sum(axis=1))[cells.bin]
    return factors


def _by_draws_alone(side: Side) -> Floats:
    """Return the factors under which the team's own labels count only for themselves, and draws for all the rest."""
    assert side.strata
    factors, is_rest = np.ones(side.strata.bin.size), ~(side.strata.is_stand_in & side.strata.is_counted)
    factors[is_rest] = expansion(side.of_cells(is_rest))
    return factors


def _agree(cells: Strata, together: Floats, by_draws: Floats) -> bool:
    """Return whether own labels leave the positives where the draws put them, whose chances are known to be fair."""
    is_drawn, (_, weight, square) = ~cells.is_counted, cells.sums * by_draws ** np.arange(3)[:, None]
    unit = float(square @ is_drawn / max(weight @ is_drawn, TINY))
    negatives, positives = (
        Sum(float(weight @ chosen), float(square @ (chosen & is_drawn)), unit).with_unseen_half()
        for chosen in (cells.outcome == NEGATIVE, cells.outcome == POSITIVE)
    )
    moved = float((cells.sums[1] * together - weight) @ (cells.outcome == POSITIVE))
    return moved**2 <= _DISAGREEMENT_Z**2 * min(negatives.variance, positives.variance)


def _verdicts_follow_draws(cells: Strata) -> bool:
    """Return whether the drawn events of some stratum stand for far more events than it has.

    That happens when a judge is asked about events because they were reviewed. Such verdicts go with the outcome.
    """
    events, expanded, square = (
        sums_at(cells.stratum, sums * chosen, STRATUM.size)
        for sums, chosen in ((cells.sums[1], cells.is_counted), *((one, ~cells.is_counted) for one in cells.sums[1:]))
    )
    variance = events * square / np.maximum(expanded, TINY)
    return bool((expanded > events + _SURPLUS_Z * np.sqrt(variance)).any())


def _groups(cells: Strata) -> Ints:
    """Return each cell's stratum, after the small ones have joined the one with the most labels."""
    strata = cells.stratum & ~(VERDICT.size - 1) if _verdicts_follow_draws(cells) else cells.stratum
    labels, expected = _labels_by_stratum(cells, strata)
    is_alone = (expected >= _FEWEST_EXPECTED) | (labels >= _FEWEST_EXPECTED + _OVERSAMPLED * expected)
    return np.where(is_alone, np.arange(STRATUM.size), labels.argmax())[strata]


def _labels_by_stratum(cells: Strata, strata: Ints) -> tuple[Floats, Floats]:
    """Count each stratum's stand-ins, and those that it would have if they were spread evenly over the side."""
    labels, events = (
        sums_at(strata, cells.sums[0] * chosen, STRATUM.size) for chosen in (cells.is_stand_in, cells.is_counted)
    )
    return labels, events * labels.sum() / max(events.sum(), 1)


def _gap(side: Side, groups: Ints, flagged: int) -> Unknown | None:
    """Return why a side is unknown if the team's own labels leave out a stratum, or a stretch of its scores."""
    cells = side.strata
    assert cells
    labels, expected = _labels_by_stratum(cells, groups)
    for group in np.unique(groups).tolist():
        own, first = side.own(chosen := groups == group), np.argmax(cells.stratum == group)
        if labels[group] and own.rows[:, UNLABELLED:].any():
            kept = own.rows.any(axis=1)
            own = Side(own.floor[kept], own.tied[kept], own.rows[kept], own.weight[kept], own.square[kept])
            if gap := gap_in(own, flagged, "sampled", own.rows[:, :UNLABELLED].sum(axis=1)):
                return gap
        is_bare = not labels[group] and expected[group] >= _BARE_BY_DESIGN
        if is_bare and (which := _name(int(cells.verdict[first]), cells.is_queued, chosen)):
            return Unknown(f"no event {SIDES[flagged]} that {which} has a label; {AUDIT}, or {_DRAW}")
    return None


def _name(verdict: int, is_queued: Bools, chosen: Bools) -> str | None:
    """Name a stratum. Return None for one that differs from the others only by not having been judged."""
    if is_queued.any() and not is_queued[chosen].any():
        return "was flagged for no class"
    return {JUDGED_NEGATIVE: "the judge called negative", JUDGED_POSITIVE: "the judge called positive"}.get(verdict)


def _without_stand_ins(side: Side, flagged: int, sample: Sample) -> Unknown:
    if sample.answered and sample.covered < LEAST_COVERED:
        reason = f"reviews were drawn from at most {sample.covered:.0%} of these events"
        return Unknown(f"{reason}; for this window and these filters, {_DRAW}", awaits_labels=True)
    if sample.drawn:
        return Unknown(f"no drawn review {SIDES[flagged]} has an answer yet; answer them, or {_DRAW}", True)
    if sample.has_verdicts or sample.has_reports:
        lack = "a label to check the judge by" if sample.has_verdicts else "a label"
        others = ", other than reports, which stand in for no others" * sample.has_reports
        return Unknown(f"no event {SIDES[flagged]} has {lack}{others}; {AUDIT}, or {_DRAW}", awaits_labels=True)
    gap = gap_in(side, flagged, "sampled", np.zeros(side.floor.size))
    assert gap
    return gap


def _amounts(
    side: Side, cells: Strata, factors: Floats, groups: Ints, negatives: Arrival, positives: Arrival
) -> Filled:
    weight, square = cells.sums[1] * factors, cells.sums[2] * factors**2
    unit = float(square.sum() / max(weight.sum(), TINY))
    typical = float(side.square.sum() / max(side.weight.sum(), TINY))
    settled = np.minimum(typical * weight, square)  # the variance that would remain with every label in
    # Strata say nothing of the events in those that have no label.
    events = cells.sums[0] * cells.is_counted
    represented = events @ np.isin(groups, groups[factors > 0]) / max(events.sum(), 1)
    saved = represented * (1 - _design_effect(cells.outcome, groups, weight, square))
    variance = square - saved * (square - settled)

    def amount(outcome: int, arrival: Arrival) -> Amount:
        chosen = cells.outcome == outcome
        by_bin = (sums_at(cells.bin, one * chosen, side.floor.size) for one in (weight, variance))
        found = Amount(next(by_bin), next(by_bin), unit * arrival.unit_scale / arrival.scale)
        whole = found.total.with_unseen_half().variance
        return replace(found, unsettled=max(1 - (settled @ chosen + typical**2 / 2) / whole, 0) if whole else 0)

    return Filled(side.floor, side.tied, amount(POSITIVE, positives), amount(NEGATIVE, negatives))


def _design_effect(outcome: Ints, groups: Ints, weight: Floats, square: Floats) -> float:
    """Return the variance of a side's share of positives within strata, over what it would be without them."""

    def variance(groups: Ints) -> float:
        (negative, positive), (of_negatives, of_positives) = (
            np.array([np.bincount(groups, sums * (outcome == one), STRATUM.size) for one in (NEGATIVE, POSITIVE)])
            for sums in (weight, square)
        )
        # Half a label of each outcome keeps a stratum that happens to have only one from seeming certain.
        unit = (of_negatives + of_positives) / np.maximum(negative + positive, TINY)
        share = (positive + unit / 2) / np.maximum(negative + positive + unit, TINY)
        return float((1 - share) ** 2 @ of_positives + share**2 @ of_negatives)

    return min(variance(groups) / max(variance(np.zeros_like(groups)), TINY), 1.0)


def _doubted(amount: Amount, doubt: float) -> Amount:
    before, after = (one.total.with_unseen_half().variance for one in (amount, replace(amount, doubt=doubt)))
    return replace(amount, doubt=doubt, unsettled=1 - (1 - amount.unsettled) * before / after if after else 0)


def _within_known(found: Filled, side: Side) -> Filled:
    """Raise an outcome that is estimated below the weight of the events known to have it, at the other's expense."""
    amounts = [found.negatives, found.positives]
    for outcome, other in ((POSITIVE, NEGATIVE), (NEGATIVE, POSITIVE)):
        known = side.weight[:, outcome]
        if (lack := known.sum() - amounts[outcome].weight.sum()) > 0:
            rest = amounts[other].weight
            variance = np.maximum(amounts[outcome].variance, side.square[:, outcome])
            amounts[outcome] = replace(amounts[outcome], weight=known, variance=variance)
            amounts[other] = replace(amounts[other], weight=rest * max(1 - lack / max(rest.sum(), TINY), 0))
    return replace(found, negatives=amounts[NEGATIVE], positives=amounts[POSITIVE])
