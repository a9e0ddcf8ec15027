"""What more reviews would buy."""

from dataclasses import replace
from typing import NamedTuple

from recallwatch.quality.estimate import review_design, summary
from recallwatch.quality.estimate.totals import totals_of
from recallwatch.quality.estimate.window import WindowQuality, sides_of
from recallwatch.quality.statistics import Interval

_COUNTS = (100, 200, 500, 1000, 2000, 5000)  # from an hour of one reviewer to a week of several


class Expected(NamedTuple):
    reviews: int
    recall: Interval | None
    precision: Interval | None
    misses: Interval | None


def outlook(quality: WindowQuality) -> tuple[list[Expected], str | None]:
    """Return the intervals to expect after each of several numbers of reviews, or else why that cannot be said."""
    observed, estimated = quality.observed, quality.estimated
    if observed.average:
        return [], "each class has an outlook of its own; give `class`"
    if not observed.incomplete:
        return [], "every event of this window has a label" if observed.rows else "this window has no events"
    if not estimated.adjusted:
        return [], "the labels so far are a uniform sample; the outlook begins with the first drawn reviews"
    if not estimated.sides or estimated.from_scores:
        return [], f"there is no estimate from labels to narrow yet: {quality.projected_recall.reason}"
    plan, found = review_design.design(sides_of(observed)[0]), []
    for count in (0, *(count for count in _COUNTS if count < plan.unlabelled.sum())):
        below, above = sides = review_design.after_reviews(estimated.sides, plan, count)
        figures, totals = summary.decided([below], [above]), totals_of(observed, replace(estimated, sides=sides))
        found.append(Expected(count, figures["recall"].interval, figures["precision"].interval, totals.misses.interval))
    return found, None
