"""The first pass over a file, which gathers the evidence for how to read it."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing import dates, doubts, lists, numbers, table
from recallwatch.importing.columns import Layout
from recallwatch.importing.frame import Frame
from recallwatch.importing.options import Options, Question, answer
from recallwatch.importing.table import Chunk, as_ids, as_text, counted, mask
from recallwatch.inputs.meaning import canonical
from recallwatch.inputs.tasks import TaskClues


class Survey:
    """Inspects every chunk, and raises a Question as soon as one cannot be read without an option."""

    def __init__(self, path: Path, frame: Frame, layout: Layout, options: Options) -> None:
        self._path, self._frame, self._layout, self._options = path, frame, layout, options
        self._check_encoding = options.encoding is None
        self._check_ids = "id" in layout.fields and options.id is None and not layout.labels_only
        self._first_ids: pa.Array | None = None
        self._missing = {*map(canonical, options.missing)}
        self.listed: set[str] = set()  # the fields in which some row lists its classes, or answers for them
        self.empty_label: str | None = None  # where the first empty label is, such as "line 7"
        self.decimals, self.dates = numbers.DecimalSurvey(), dates.DateSurvey()
        self.scores = doubts.ScoreSurvey(layout, frame)
        self.counts: dict[str, Counter[str]] = {"label": Counter(), "prediction": Counter(), "judge": Counter()}
        self.by_class: set[str] = set()  # the fields in which some row is an object that answers for single classes
        for name in layout.segments | layout.class_scores:
            self._ask_encoding(f"the column {quoted(name)}" if table.UNDECODED in name else None)

    def see(self, chunk: Chunk) -> None:
        fields = self._layout.fields
        for cells in map(chunk.columns.__getitem__, self._layout.used()):
            if self._check_encoding and pa.types.is_string(cells.type):
                self._ask_encoding(chunk.cite(cells, mask(pc.match_substring(cells, table.UNDECODED))))
        for at in [
            *(fields[key] for key in ("label", "prediction", "id", "version") if key in fields),
            *self._layout.segments.values(),
        ]:
            self._stop_at_spreadsheet_error(chunk, at)
        numeric = [fields[key] for key in ("score", "weight", "amount") if key in fields]
        for at in [*self._layout.class_scores.values(), *numeric]:
            self.decimals.see(chunk, at)
        if "timestamp" in fields:
            self.dates.see(chunk, fields["timestamp"])
        for role in self.counts.keys() & fields:
            self._count(role, counted(chunk.columns[fields[role]]))
        may_be_empty_list = self._options.class_separator and not self._layout.is_review_sheet
        if may_be_empty_list and "label" in fields and not self.empty_label and "label" not in self.by_class:
            rows = chunk.lines[mask(as_text(chunk.columns[fields["label"]]).is_null())]
            self.empty_label = f"{chunk.unit} {rows[0]}" if rows.size else None
        if "score" in fields:
            self.scores.see(chunk)
        if self._check_ids:
            self._ask_if_ids_repeat(chunk)

    @property
    def labels(self) -> Counter[str]:
        """Return the labels' counts, or else the verdicts' if nothing else shows how labels are spelled."""
        is_meant = self._layout.labels_only or self._options.judge or self._options.positive
        return self.counts["label"] or (
            self.counts["judge"] if is_meant and not self.counts["prediction"] else Counter()
        )

    def evidence(self, decimal: str) -> TaskClues:
        """Return the evidence from which the file's task is inferred."""
        scores = lists.first_scores(self._frame, self._layout.class_scores, decimal)
        has_score = "score" in self._layout.fields
        return TaskClues(self.labels, self.counts["prediction"], has_score, bool(self.listed), scores, True)

    def _stop_at_spreadsheet_error(self, chunk: Chunk, at: int) -> None:
        """Stop at a cell such as #REF!, which would count as a name. Among numbers and times its row is refused."""
        cells, is_label = chunk.columns[at], at == self._layout.fields.get("label")
        errors = [one for one in table.SPREADSHEET_ERRORS if not is_label or canonical(one) not in self._missing]
        if (
            not pa.types.is_string(cells.type)
            or not (rows := mask(pc.is_in(cells, pa.array(errors, pa.string())))).any()
        ):
            return
        error = cells[int(rows.argmax())].as_py()
        cause = "a formula with no saved value" if error == table.UNCALCULATED else "a formula's error"
        raise Question(
            f"{chunk.cite(cells, rows)} in {quoted(self._frame.names[at])} is {cause}. Fix or recalculate it in a "
            "spreadsheet, and save the file again",
            *[answer("such rows have no label", ("--missing", error))] * is_label,
        )

    def _ask_encoding(self, place: str | None) -> None:
        if place and self._check_encoding and table.TextFile(self._path, None).is_undecodable():
            raise table.ask_encoding(f"{place} cannot be decoded")
        self._check_encoding &= not place

    def _count(self, role: str, values: Counter[str]) -> None:
        if role != "prediction" and self._missing:
            values = Counter({value: rows for value, rows in values.items() if canonical(value) not in self._missing})
        separator = self._options.class_separator
        if "score" not in self._layout.fields and any(
            lists.named_classes(one, separator) is not None for one in values
        ):
            if role != "prediction" and any(lists.class_answers(one) is not None for one in values):
                self.by_class.add(role)
            self.listed.add(role)
            values = lists.members(values, separator)
        self.counts[role].update(values)
        if role == "judge" and not self._options.judge:  # it may hold prose, which must not stop the import
            self.counts[role] = Counter(dict(self.counts[role].most_common(lists.MOST_LABELS)))
        if len(self.counts[role]) > lists.MOST_LABELS:
            name = quoted(self._frame.names[self._layout.fields[role]])
            raise Invalid(f"{name} has over {lists.MOST_LABELS:,} values; name the right column with --{role}")

    def _ask_if_ids_repeat(self, chunk: Chunk) -> None:
        """Ask if ids repeat, as customer ids do. To bound memory, a chunk is compared with itself and the first."""
        fields = self._layout.fields
        ids = keys = as_ids(chunk.columns[fields["id"]])
        if "version" in fields:
            keys = pc.binary_join_element_wise(as_text(chunk.columns[fields["version"]]).fill_null(""), ids, "\n")
        codes = keys.dictionary_encode().indices.fill_null(-1).to_numpy()
        repeated = codes >= 0
        repeated[np.unique(codes, return_index=True)[1]] = False
        if self._first_ids is None:
            self._first_ids = keys.drop_null()
        else:
            repeated |= mask(pc.is_in(keys, self._first_ids))
        if place := chunk.cite(ids, repeated):
            name = self._frame.address(fields["id"])
            raise Question(
                f"{place} is an id that occurs more than once",
                answer("each id is to count once", ("--id", name)),
                answer("every row is to count", ("--ignore", name)),
            )
