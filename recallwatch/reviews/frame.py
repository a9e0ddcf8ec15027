"""The events that reviews can be drawn from, each as its id's own row has it now."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.counts import annotations
from recallwatch.counts.annotations import VERDICT, with_class_labels
from recallwatch.counts.batch import Batch, concatenated
from recallwatch.counts.tally import are_labelled, decisions
from recallwatch.ingest.values import id_hashes
from recallwatch.quality.estimate.review_design import Design
from recallwatch.quality.window_counts import class_number
from recallwatch.query.examples import are_selected
from recallwatch.query.selection import Selection
from recallwatch.query.view import View
from recallwatch.schema.catalog import Model
from recallwatch.store.join import pages


def classes_of(model: Model, class_name: str | None) -> list[str | None]:
    """List the classes that a review is to answer for. A binary model's one class is None."""
    if class_name is not None:
        class_number(model, class_name)
        return [class_name]
    return list(model.classes_with_data) if model.has_classes else [None]


@dataclass(frozen=True)
class Frame:
    """The selected predictions of some ids. Its tables are indexed [id, class], by the selected classes."""

    model: Model
    names: list[str]
    hashes: pages.Hashes
    classes: Ints
    rows: Batch  # one for each selected version of an id
    owner: Ints  # each row's place in `names`

    @classmethod
    def of(cls, view: View, selection: Selection, names: Iterable[str]) -> "Frame":
        """Look the ids up. Those that are forgotten, deleted, unobservable or not selected are left out."""
        model, names = view.model, list(dict.fromkeys(names))
        hashes, partitions = id_hashes([*names]), view.reader.store.partitions(model)
        homes = pages.partitions_of(hashes, len(partitions))
        found = [pages.look_up_all(partitions[at], np.unique(hashes[homes == at])) for at in np.unique(homes).tolist()]
        rows = with_class_labels(concatenated(found))
        if rows.size:
            is_known = ~rows["orphan"] & rows["observable"] & ~pages.has_expired(rows, model.id_lifetime, view.now)
            rows = rows.where(is_known & are_selected(model, rows, replace(selection, class_name=None)))
        order = np.argsort(hashes)
        places, owner = np.unique(order[np.searchsorted(hashes[order], rows["id"])], return_inverse=True)
        classes = np.array([model.class_numbers.get(one or "", 0) for one in classes_of(model, selection.class_name)])
        return cls(model, [names[at] for at in places.tolist()], hashes[places], classes.astype(np.int64), rows, owner)

    @property
    def times(self) -> Ints:
        return self._by_id(self.rows["time"]).astype(np.int64)

    @property
    def is_labelled(self) -> Bools:
        return self._by_id(self._table(are_labelled(self.rows, *self._pairs)))

    @property
    def is_own(self) -> Bools:
        """Mark the labels that the team chose to give, whose events are in no draw's frame."""
        return self.is_labelled & ~self._by_id(self._table(annotations.are_apart(self.rows, *self._pairs)))

    def annotated(self, kind: int) -> Floats:
        return self._by_id(self._table(annotations.values_at(self.rows, kind, *self._pairs)))

    def rates(self, designs: Mapping[int, Design], start: int, end: int) -> Floats:
        """Return each id's chance of being drawn for each review, or 0 if it lies outside the window."""
        rows, width = self.rows, max(len(self.model.class_numbers), 1)
        score, flagged = np.full((rows.size, width), -np.inf), np.zeros((rows.size, width), np.bool_)
        if rows.size:
            decided = decisions(rows, self.model.scheme)
            score[decided.event, decided.class_], flagged[decided.event, decided.class_] = (
                decided.score,
                decided.flagged,
            )
        verdict = self._table(np.nan_to_num(annotations.values_at(rows, VERDICT, *self._pairs) + 1)).astype(np.int64)
        by_class = [
            designs[number].rates(score[:, number], flagged[:, number], verdict[:, at])
            for at, number in enumerate(self.classes.tolist())
        ]
        # One review answers for all the classes, whose variances add.
        by_row = np.linalg.norm(by_class, axis=0) * ((rows["time"] >= start) & (rows["time"] < end))
        rates = np.zeros(len(self.names))
        np.maximum.at(rates, self.owner, by_row)
        return rates

    @property
    def _pairs(self) -> tuple[Ints, Ints]:
        return np.repeat(np.arange(self.rows.size), self.classes.size), np.tile(self.classes, self.rows.size)

    def _table(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.rows.size, self.classes.size)

    def _by_id(self, by_row: np.ndarray) -> np.ndarray:
        """Take one row's value for each id. Labels and annotations are alike in them all."""
        return by_row[np.unique(self.owner, return_index=True)[1]]
