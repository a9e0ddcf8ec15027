"""The second pass over a file, which converts each chunk to the API's columns and refuses invalid rows."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import quoted
from recallwatch.counts.measures import are_amounts
from recallwatch.importing.dates import read_times, time_advice
from recallwatch.importing.lists import class_list
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.plan import Plan
from recallwatch.importing.table import Chunk, Refused, as_ids, as_names, as_text, fits, mapped, mask, without_point
from recallwatch.inputs.labels import (
    NEGATIVE_LABEL,
    NO_LABEL,
    NOT_A_LABEL,
    POSITIVE_LABEL,
    USUAL_LABELS,
    BinaryLabels,
    no_label_words,
)
from recallwatch.inputs.meaning import canonical
from recallwatch.inputs.score_lists import binary_scores

LINE = "line"  # the column of line numbers, which is never sent
_NO_SIDE = "is neither positive nor negative; see --positive, --negative and --missing"


class Conversion:
    def __init__(self, chunk: Chunk, plan: Plan) -> None:
        self._chunk, self._plan, self._names = chunk, plan, plan.frame.names
        self._good, self._refused = np.ones(len(chunk.lines), bool), list(chunk.refused)

    def result(self) -> tuple[pa.Table, list[Refused]]:
        layout = self._plan.layout
        readers: dict[str, Callable[[int], pa.Array]] = {
            "score": self._score,
            "prediction": self._prediction,
            "label": lambda at: self._required(at, self._label(at)) if layout.labels_only else self._label(at),
            "id": self._id,
            "timestamp": self._time,
            "weight": self._number,
            "amount": self._amount,
            "version": self._name,
            "observable": lambda at: self._side(at, USUAL_LABELS, "is neither true nor false"),
        }
        columns = {role: read(layout.fields[role]) for role, read in readers.items() if role in layout.fields}
        for role, members, read in (
            ("scores", layout.class_scores, lambda at: self._number(at, optional=layout.top_scores)),
            ("segments", layout.segments, self._name),
        ):
            if members:
                order = sorted(members)  # so that the order of the file's columns does not change the batch
                columns[role] = pa.StructArray.from_arrays([read(members[name]) for name in order], order)
        if self._plan.options.version is not None:
            columns["version"] = pa.repeat(self._plan.options.version, len(self._good))
        events = pa.table(columns | {LINE: self._chunk.lines})
        return events if self._good.all() else events.filter(self._good), sorted(self._refused)

    def _refuse(self, at: int, rows: Bools, why: str | Callable[[str], str]) -> None:
        found = np.flatnonzero(rows & self._good)
        self._good[found] = False
        cells = as_text(self._chunk.columns[at].take(found)).to_pylist()
        for line, cell in zip(self._chunk.lines[found].tolist(), cells, strict=True):
            problem = "no value" if cell is None else f"{quoted(cell)} {why if isinstance(why, str) else why(cell)}"
            self._refused.append(Refused(line, f"{self._names[at]}: {problem}"))

    def _required(self, at: int, values: pa.Array) -> pa.Array:
        self._refuse(at, mask(values.is_null()), "stands for no value, and one is needed")
        return values

    def _number(self, at: int, optional: bool = False) -> pa.Array:
        numbers = read_numbers(self._chunk.columns[at], self._plan.decimal)
        absent = mask(self._chunk.columns[at].is_null()) & optional
        self._refuse(at, ~np.isfinite(numbers) & ~absent, "is not a finite number")
        return pa.array(numbers, mask=absent)

    def _amount(self, at: int) -> pa.Array:
        """Read amounts. In a column that no option named, a cell that is none, such as a refund, costs no row."""
        if self._plan.options.amount:
            return self._number(at, optional=True)
        numbers = read_numbers(self._chunk.columns[at], self._plan.decimal)
        return pa.array(numbers, mask=~are_amounts(numbers))

    def _score(self, at: int) -> pa.Array:
        scores, decision = self._number(at), self._plan.layout.decision
        if not self._plan.layout.is_confidence or decision is None:
            return scores
        confidence, unscored = scores.to_numpy(), np.full(len(scores), np.nan)
        self._refuse(at, (confidence < 0.5) | (confidence > 1), "is not from 0.5 to 1, as the likelier of two is")
        predicted = self._required(decision, self._side(decision, self._plan.labels, _NO_SIDE))
        return pa.array(np.where(mask(predicted), confidence, binary_scores(unscored, confidence, "probability")))

    def _name(self, at: int) -> pa.Array:
        names = as_names(self._chunk.columns[at])
        return without_point(names) if self._plan.is_whole(at) else names

    def _id(self, at: int) -> pa.Array:
        ids = as_ids(self._chunk.columns[at])
        ids = without_point(ids) if self._plan.is_whole(at) else ids
        # A spreadsheet or a float keeps 15 digits of a long number, so that different ids become one.
        rounded = fits(ids, r"^(\d([.,]\d+)?[eE]\+\d+|\d{16,}\.0)$")
        self._refuse(at, rounded, "is an id that has been rounded; export the column as text")
        return self._required(at, ids) if self._plan.layout.labels_only else ids

    def _time(self, at: int) -> pa.Array:
        times = read_times(self._chunk.columns[at], self._plan.date_format)
        self._refuse(at, mask(times.is_null()), time_advice)
        return times

    def _label(self, at: int) -> pa.Array:
        return self._outcome(at, self._without_missing(at), empty_is_no_class="" in self._plan.options.negatives)

    def _prediction(self, at: int) -> pa.Array:
        cells = self._without_missing(at) if self._plan.task == "binary" else self._name(at)
        predictions = self._outcome(at, cells, empty_is_no_class=True)
        return predictions if self._plan.layout.has_scores else self._required(at, predictions)

    def _without_missing(self, at: int) -> pa.Array:
        if not (missing := {*map(canonical, self._plan.options.missing)}):
            return self._name(at)
        return mapped(self._name(at), lambda cell: None if canonical(cell) in missing else cell, pa.string())

    def _outcome(self, at: int, cells: pa.Array, empty_is_no_class: bool) -> pa.Array:
        """Read a column of labels or predictions. A cell that stands for no label becomes null."""
        plan = self._plan
        if plan.task == "binary":
            sides = self._side(at, plan.labels, _NO_SIDE, cells)
            return pc.if_else(sides, *plan.spelled) if plan.spelled else sides
        if plan.task == "multiclass":
            return mapped(cells, plan.classes.get, pa.string())
        if empty_is_no_class and plan.options.class_separator:
            cells = pc.if_else(self._name(at).is_null(), "[]", cells)
        lists = mapped(cells, self._classes, pa.list_(pa.string()))
        is_meant = mapped(cells, lambda cell: not no_label_words([cell], ()), pa.bool_())
        why = 'is not a list of classes, each named once, such as ["cat", "dog"] or []; see --class-separator'
        self._refuse(at, mask(lists.is_null()) & mask(is_meant), why)
        return lists

    def _classes(self, cell: str) -> list[str] | None:
        options, classes = self._plan.options, self._plan.classes
        if canonical(cell) in map(canonical, options.negatives):
            return []
        names = [cell] if options.class_separator and cell in classes else class_list(cell, options.class_separator)
        return None if names is None or not classes.keys() >= set(names) else [classes[name] for name in names]

    def _side(self, at: int, labels: BinaryLabels, why: str, cells: pa.Array | None = None) -> pa.Array:
        sides = (
            mapped(self._name(at) if cells is None else cells, labels.side, pa.int8()).fill_null(NO_LABEL).to_numpy()
        )
        self._refuse(at, sides == NOT_A_LABEL, why)
        return pa.array(sides == POSITIVE_LABEL, mask=sides < NEGATIVE_LABEL)
