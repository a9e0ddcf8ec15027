"""How settled a window's labels are."""

from collections.abc import Sequence

from recallwatch.query.reader import View
from recallwatch.query.selection import Selection
from recallwatch.schema.replies import Maturity


def of_ranges(
    view: View, selection: Selection, threshold: float | None, ranges: Sequence[tuple[int, int]]
) -> list[Maturity]:
    """For one window, or for the successive points of a series. A threshold of None is the model's own."""
    return [Maturity(final=end <= view.now - view.model.horizon) for _, end in ranges]


def of_groups(
    view: View, selection: Selection, threshold: float | None, start: int, end: int, by: str, groups: Sequence[str | None]
) -> list[Maturity]:
    """For each group of a breakdown."""
    return [Maturity(final=end <= view.now - view.model.horizon) for _ in groups]


def label_delays(view: View) -> tuple[dict[str, dict[str, float] | None], list[str]]:
    """`delay_seconds` and `warnings` of the label health reply."""
    return {}, []
