"""A first pass over the whole file, which settles how to read it, or asks, before anything is sent."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.errors import Invalid, quoted
from recallwatch.core.names import binary_labels
from recallwatch.importing.columns import ColumnFinder, Layout
from recallwatch.importing.dates import DateSurvey
from recallwatch.importing.labels import Sides, are_binary, canonical, choose_sides, is_fraction, same_class
from recallwatch.importing.numbers import DecimalSurvey
from recallwatch.importing.options import Options
from recallwatch.importing.rows import data_chunks
from recallwatch.importing.table import MISSING, Chunk, Refused, Table, as_ids, as_names, as_text, listed, mask
from recallwatch.importing.text import UNDECODED, encoding_advice
from recallwatch.schema.model import ModelSettings

MOST_LABELS = 10_000


@dataclass
class Plan:
    layout: Layout
    first_row: list[str]  # every cell of it, used or not
    version: str | None
    decimal: str
    date_format: str
    sides: Sides | None = None  # None unless the labels are binary
    spelled: tuple[str, str] | None = None  # positive and negative, for a model that does not take true and false
    classes: dict[str, str] = field(default_factory=dict)  # the class that each label or prediction stands for


def make_plan(
    path: Path, table: Table, options: Options, model: ModelSettings | None, advance: Callable[[float], None]
) -> Plan:
    """`model` is the settings of the model, if it exists."""
    sample = _sample(table)
    layout = ColumnFinder(table.names, sample.columns, options).layout()
    survey = _Survey(path, table, layout, options)
    for chunk in data_chunks(table, layout.used()):
        survey.see(chunk)
        advance(chunk.progress)
    plan = Plan(
        layout,
        [as_names(cells[:1])[0].as_py() or "" for cells in sample.columns.values()],
        options.version,
        survey.decimals.mark(options.decimal),
        survey.dates.date_format(options.date_format),
    )
    _settle_labels(plan, survey.labels, survey.predictions, options, model)
    return plan


def _sample(table: Table) -> Chunk:
    refused: list[Refused] = []
    for chunk in data_chunks(table, range(len(table.names))):
        if len(chunk.lines):
            return chunk
        refused = refused or chunk.refused
    if refused:
        raise Invalid(f"no row can be read. {table.unit.capitalize()} {refused[0].line}: {refused[0].detail}")
    raise Invalid(f"the file has no rows below its header, {listed(table.names)}")


class _Survey:
    def __init__(self, path: Path, table: Table, layout: Layout, options: Options) -> None:
        self._path, self._table, self._layout = path, table, layout
        self._check_encoding = options.encoding is None
        self._check_ids = "id" in layout.fields and options.id is None and not layout.labels_only
        self._first_ids: pa.Array | None = None
        self.decimals, self.dates = DecimalSurvey(), DateSurvey()
        self.labels: Counter[str] = Counter()
        self.predictions: Counter[str] = Counter()
        for name, at in (layout.segments | layout.class_scores).items():
            if UNDECODED in name:
                self._ask_encoding(f"the column {quoted(table.names[at])}")

    def see(self, chunk: Chunk) -> None:
        unit, fields = self._table.unit, self._layout.fields
        for at in self._layout.used():
            if self._check_encoding and pa.types.is_string(chunk.columns[at].type):
                for row in np.flatnonzero(mask(pc.match_substring(chunk.columns[at], UNDECODED)))[:1]:
                    self._ask_encoding(f"{unit} {chunk.lines[row]}: {quoted(chunk.columns[at][row].as_py())}")
        for at in (
            *self._layout.class_scores.values(),
            *(fields[role] for role in fields.keys() & {"score", "weight"}),
        ):
            self.decimals.see(chunk.columns[at], chunk.lines, unit)
        if "timestamp" in fields:
            self.dates.see(chunk.columns[fields["timestamp"]], chunk.lines, unit)
        for role, counts in (("label", self.labels), ("prediction", self.predictions)):
            if role in fields:
                self._count(role, chunk.columns[fields[role]], counts)
        if self._check_ids:
            self._ask_if_ids_repeat(chunk)

    def _ask_encoding(self, place: str) -> None:
        if self._check_encoding and (advice := encoding_advice(self._path)):
            raise Invalid(f"{place} cannot be decoded: {advice}")
        self._check_encoding = False

    def _count(self, role: str, cells: pa.Array, counts: Counter[str]) -> None:
        found = as_names(cells).drop_null().value_counts()
        counts.update(dict(zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True)))
        if len(counts) > MOST_LABELS:
            name = quoted(self._table.names[self._layout.fields[role]])
            raise Invalid(f"{name} has over {MOST_LABELS:,} different values; name the right column with --{role}")

    def _ask_if_ids_repeat(self, chunk: Chunk) -> None:
        """A customer's id, or a row number in each fold, would drop rows. Flat memory allows only a partial check."""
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
        for row in np.flatnonzero(repeated)[:1]:
            name = quoted(self._table.names[fields["id"]])
            raise Invalid(
                f"{self._table.unit} {chunk.lines[row]}: the id {quoted(ids[row].as_py())} occurs more than once. "
                f"Pass --id {name} to count each id once, or --ignore {name} to count every row"
            )


def _settle_labels(
    plan: Plan, labels: Counter[str], predictions: Counter[str], options: Options, model: ModelSettings | None
) -> None:
    layout = plan.layout
    task = model.task if model else None
    if task == "multilabel" or any(label.startswith('["') for label in labels):
        raise Invalid("import takes one label a row. Send lists of labels with the Python client or the API")
    positive, negatives = options.positive, options.negatives
    values = labels + predictions
    classes = (model and model.classes) or []
    if positive is None and model and model.positive_label is not None:
        own = [str(label) for label in (model.positive_label, model.negative_label) if label is not None]
        if not are_binary(values) or {*map(canonical, own)} & {*map(canonical, values)}:
            positive, negatives = own[0], negatives or own[1:]
    if layout.class_scores:
        if options.positive or options.negatives:
            raise Invalid("--positive and --negative are for one score a row; name its column with --score")
        layout.class_scores = _spelled_as(layout.class_scores, classes, labels)
        plan.classes = {label: name for label in labels if (name := same_class(label, layout.class_scores))}
    elif task != "multiclass" and ("score" in layout.fields or task or positive or _two_valued(values)):
        plan.sides = choose_sides(values, positive, negatives)
        plan.spelled = _own_spelling(model) if model else None
    elif "score" in layout.fields:
        raise Invalid("the model is multiclass, so one score a row will not do; use --class-score or --prediction")
    else:
        known = {*predictions, *classes}
        # "None" is a likely name for a class, but NA that is never predicted is R's word for no label.
        gaps = {label for label in labels if label not in known and canonical(label) in set(MISSING) - {"none"}}
        plan.classes = {value: _without_point(value, known) for value in values if value not in gaps}


def _own_spelling(model: ModelSettings) -> tuple[str, str] | None:
    """Where 1 is a model's negative label, true must not be sent for a positive."""
    meanings = binary_labels(model.positive_label, model.negative_label)
    if (meanings.get(True), meanings.get(False)) == (1, 0):
        return None
    if model.positive_label is None or model.negative_label is None:
        raise Invalid("the model gives 0 or 1 an unusual meaning; set both its positive_label and its negative_label")
    return str(model.positive_label), str(model.negative_label)


def _two_valued(values: Counter[str]) -> bool:
    return are_binary(values) or len({canonical(value) for value in values if not is_fraction(value)}) <= 2


def _spelled_as(columns: dict[str, int], classes: list[str], labels: Collection[str]) -> dict[str, int]:
    """A header's letter case never matters, so a class is spelled as the model or the labels spell it."""
    spelled = {
        same_class(name, classes) or _without_point(same_class(name, labels) or name, columns): at
        for name, at in columns.items()
    }
    return spelled if len(spelled) == len(columns) else columns


def _without_point(value: str, known: Collection[str]) -> str:
    """pandas writes the class 7 as 7.0 in a column that has gaps."""
    return value[:-2] if value.endswith(".0") and value[:-2] in known and value not in known else value
