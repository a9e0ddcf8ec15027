"""The second pass over a file, which converts each chunk to the API's columns and refuses invalid rows."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import quoted
from recallwatch.counts.measures import are_amounts
from recallwatch.importing import review_sheet
from recallwatch.importing.dates import read_times, time_advice
from recallwatch.importing.lists import class_answers, class_list, is_blank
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
_NEEDED = "stands for no value, and one is needed"
_ANSWERS = pa.map_(pa.string(), pa.bool_())


class Conversion:
    def __init__(self, chunk: Chunk, plan: Plan) -> None:
        self._chunk, self._plan, self._names = chunk, plan, plan.frame.names
        self._good, self._refused = np.ones(len(chunk.lines), bool), list(chunk.refused)
        self.unanswered = 0  # a review sheet's rows that have no label yet, which are neither sent nor refused

    def result(self) -> tuple[pa.Table, list[Refused]]:
        layout = self._plan.layout
        readers: dict[str, Callable[[int], pa.Array]] = {
            "score": self._score,
            "prediction": self._prediction,
            "label": self._label,
            "judge": self._verdict,
            "id": self._id,
            "timestamp": self._time,
            "weight": self._number,
            "amount": self._amount,
            "version": self._name,
            "observable": lambda at: self._side(at, USUAL_LABELS, "is neither true nor false"),
            "reported": lambda at: self._side(at, USUAL_LABELS, "is neither true nor false"),
        }
        columns = {role: read(layout.fields[role]) for role, read in readers.items() if role in layout.fields}
        if layout.labels_only:
            self._drop_unanswered({role: columns[role] for role in ("label", "judge") if role in columns})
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

    def _drop_unanswered(self, outcomes: dict[str, pa.Array]) -> None:
        """Leave out the late rows with neither a label nor a verdict, which the server would take for retractions."""
        rows = np.all([mask(one.is_null()) for one in outcomes.values()], axis=0) & self._good
        if self._plan.layout.is_review_sheet:
            self.unanswered, self._good = int(rows.sum()), self._good & ~rows
        else:
            self._refuse(self._plan.layout.fields[next(iter(outcomes))], rows, _NEEDED)

    def _required(self, at: int, values: pa.Array) -> pa.Array:
        self._refuse(at, mask(values.is_null()), _NEEDED)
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
        ids = mapped(ids, review_sheet.id_in, pa.string()) if self._plan.layout.is_review_sheet else ids
        return self._required(at, ids) if self._plan.layout.labels_only else ids

    def _time(self, at: int) -> pa.Array:
        times = read_times(self._chunk.columns[at], self._plan.date_format)
        self._refuse(at, mask(times.is_null()), time_advice)
        return times

    def _label(self, at: int) -> pa.Array:
        if "label" in self._plan.by_class:
            return self._by_class(at)
        return self._outcome(at, self._without_missing(at), empty_is_no_class="" in self._plan.options.negatives)

    def _verdict(self, at: int) -> pa.Array:
        """Read verdicts. In a column that no option named, a cell that is none costs no event."""
        plan, cells = self._plan, self._without_missing(at)
        if "judge" in plan.by_class:
            return self._by_class(at)
        if not plan.options.judge and not plan.layout.labels_only:
            cells = mapped(cells, lambda cell: cell if self._is_verdict(cell) else None, pa.string())
        return self._outcome(at, cells, empty_is_no_class=False, spellings=plan.verdicts)

    def _is_verdict(self, cell: str) -> bool:
        if self._plan.task == "binary":
            return self._plan.verdicts.side(cell) != NOT_A_LABEL
        return self._classes(cell) is not None

    def _by_class(self, at: int) -> pa.Array:
        """Read labels or verdicts as an answer for each class that has one. A row with no answer becomes null."""
        answers = mapped(cells := self._without_missing(at), self._answers, _ANSWERS)
        self._refuse(at, mask(cells.is_valid()) & mask(answers.is_null()), "needs a 1, a 0 or a blank for each class")
        return answers.take(pa.array(np.arange(len(answers)), mask=np.diff(answers.offsets) == 0))

    def _answers(self, cell: str) -> list[tuple[str, bool]] | None:
        """Return a cell's answer for each class, or None if it cannot be read. A list answers for every class."""
        plan, missing = self._plan, {*map(canonical, self._plan.options.missing)}
        if is_blank(cell):
            return []
        if (given := class_answers(cell)) is None:
            true = self._classes(cell)
            return None if true is None else [(name, name in true) for name in plan.every_class]
        sides = {
            plan.classes.get(name, ""): USUAL_LABELS.side(one)
            for name, one in given.items()
            if canonical(one) not in missing
        }
        if "" in sides or NOT_A_LABEL in sides.values():
            return None
        return sorted((name, side == POSITIVE_LABEL) for name, side in sides.items() if side != NO_LABEL)

    def _prediction(self, at: int) -> pa.Array:
        cells = self._without_missing(at) if self._plan.task == "binary" else self._name(at)
        predictions = self._outcome(at, cells, empty_is_no_class=True)
        return predictions if self._plan.layout.has_scores else self._required(at, predictions)

    def _without_missing(self, at: int) -> pa.Array:
        if not (missing := {*map(canonical, self._plan.options.missing)}):
            return self._name(at)
        return mapped(self._name(at), lambda cell: None if canonical(cell) in missing else cell, pa.string())

    def _outcome(
        self, at: int, cells: pa.Array, empty_is_no_class: bool, spellings: BinaryLabels | None = None
    ) -> pa.Array:
        """Read a column of labels, predictions or verdicts. A cell that stands for no label becomes null."""
        plan = self._plan
        if plan.task == "binary":
            sides = self._side(at, spellings or plan.labels, _NO_SIDE, cells)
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
