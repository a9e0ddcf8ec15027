"""Finding the classes and segment values that a removal has left without events, so that their places are free."""

from dataclasses import replace

import numpy as np

from recallwatch.core.names import ALL_VERSIONS
from recallwatch.core.times import DAY, EARLIEST, LATEST
from recallwatch.counts import keys
from recallwatch.counts.windows import Span
from recallwatch.query.selection import Selection
from recallwatch.query.slicing import EVERY_COMBINATION, Slicer
from recallwatch.query.sums import Need, Reduced, Tables, cells_of
from recallwatch.query.view import View
from recallwatch.schema.catalog import OTHER_SEGMENTS, Model


def with_vacancies(view: View) -> Model:
    """Return the model, with the classes and combinations that its counts no longer mention marked as vacant."""
    model = view.model
    classes, combinations = set[int](), set[int]()
    if model.seen_classes or model.segments:
        as_stored = replace(model, late_places={})  # A number is in use whichever value's events it holds.
        source = Slicer(as_stored, Selection(ALL_VERSIONS), EVERY_COMBINATION).source(signs=False)
        need = Need([Span(DAY, EARLIEST, LATEST)], [source], Reduced("mentions", _mentions, 2), tuple)
        classes, combinations = (set(np.unique(cells_of(table)).tolist()) for table in view.get(need))
    if view.activity.ids.orphaned:  # a label that waits may name any class
        classes.update(number for number, name in enumerate(model.seen_classes) if name not in model.vacant_classes)
    vacated = replace(
        model,
        vacant_classes=[name for number, name in enumerate(model.seen_classes) if number not in classes],
        vacant_combinations=sorted(set(range(OTHER_SEGMENTS + 1, len(model.combinations))) - combinations),
        segments_overflowed=OTHER_SEGMENTS in combinations,
    )
    # A value whose numbers hold no events has no past to hide, and may be sent again for any time.
    places = {
        key: {value: place for value, place in own.items() if value in vacated.segments.get(key, ())}
        for key, own in model.late_places.items()
    }
    return replace(vacated, late_places={key: own for key, own in places.items() if own})


def _mentions(tables: Tables) -> Tables:
    """Reduce buckets to their rows by class, and their rows by combination."""
    (table,) = tables
    scores = table.where(keys.KIND.of(table.keys) < keys.EVENT)
    pairs = (scores, keys.CLASS), (table, keys.COMBINATION)
    return tuple(one.rekeyed(one.keys & keys.VERSION.mask | field.of(one.keys)) for one, field in pairs)
