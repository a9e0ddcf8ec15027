"""Extract columns of event or label fields from a source's records, ignoring everything else in them."""

import codecs
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import xxhash
from pydantic import TypeAdapter

from recallwatch.config.sources import Fields
from recallwatch.counts.measures import are_amounts
from recallwatch.ingest.bodies import EVENTS, LABELS
from recallwatch.ingest.columns import Columns, Rejections, types_in
from recallwatch.ingest.inferences import named_scores
from recallwatch.ingest.values import as_floats, sides
from recallwatch.inputs.json_text import Broken, json_value
from recallwatch.inputs.labels import NOT_A_LABEL, USUAL_LABELS
from recallwatch.inputs.meaning import plain
from recallwatch.inputs.pointers import Pointer
from recallwatch.schema.catalog import Model
from recallwatch.schema.sources import SourceKind
from recallwatch.sources.cursors import Cursor, Marks

Place = tuple[str, str | None]  # a field, and perhaps the name of a class or a segment in it
Values = dict[Place, list[Any]]

_ABSENT = ("absent",)  # a sentinel; no record holds a tuple
_BY_CLASS = ("label", "judge")  # the fields in which a record may answer for only some classes
_ANNOTATIONS = ("judge", "reported")
# Schema Registry's serializers write a zero byte and a four-byte schema id before the payload.
_REGISTRY_MAGIC, _REGISTRY_PREFIX_BYTES = b"\0", 5
_JSON_TYPES = {str, int, float, bool, type(None)}
_FIELDS: TypeAdapter[Fields | None] = TypeAdapter(Fields | None)
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=str).encode


@dataclass(frozen=True)
class Unreadable:
    reason: str


def decoded(values: list[Any]) -> list[Any]:
    """Decode each value as JSON, with Unreadable for those that fail."""
    try:
        return list(map(_decode, values))
    except (ValueError, TypeError, RecursionError):
        return list(map(_decoded, values))


def _decoded(value: bytes | None) -> Any:
    """Decode one record, which may be in Schema Registry's wire format. Return Unreadable if it is not JSON."""
    if not value:
        return Unreadable("the record has no value")
    if value.startswith(_REGISTRY_MAGIC):
        record = json_value(value[_REGISTRY_PREFIX_BYTES:])
        if not isinstance(record, dict):  # a short Avro record can be valid JSON by chance, such as b"2"
            return Unreadable("the record is not JSON; it looks like a schema registry's Avro or Protobuf")
        return record
    record = json_value(value.removeprefix(codecs.BOM_UTF8))
    return Unreadable("the record is not JSON") if isinstance(record, Broken) else record


class RecordReader:
    """Extracts fields from records, by the expressions in a source's `fields`."""

    def __init__(self, kind: SourceKind, fields: Fields | None, find_model: Callable[[], Model | None]) -> None:
        self._is_label, self._by_own_names, self._find_model = kind == "labels", fields is None, find_model
        self.fields_json = fields.model_dump_json(exclude_none=True) if fields else "null"
        own_names = {name: name for name in (LABELS if self._is_label else EVENTS).fields}
        self._pointers: dict[Place, Pointer] = {}
        for field, given in dict(fields or own_names).items():
            named = given if isinstance(given, dict) else {None: given}
            self._pointers |= {(field, name): Pointer(expression) for name, expression in named.items() if expression}
        paths = [pointer.steps for pointer in self._pointers.values() if pointer.steps and fields]
        self.names = [str(steps[0]) for steps in paths]  # the top-level keys, where a path is plain
        # These stay out of the marks, so that a stored event is still known if its mark was made without them.
        self.unmarked = ("amount", *(_ANNOTATIONS if self._by_own_names and not self._is_label else ()))

    def as_declared(self, fields_json: str | None) -> "RecordReader":
        """Return the reader that made earlier marks, so that a change to `fields` counts no event again.

        Labels are read again instead: a label that is repeated changes nothing, and one that differs is a correction.
        """
        if self._is_label or fields_json in (None, self.fields_json):
            return self
        return RecordReader("events", _FIELDS.validate_json(fields_json or ""), self._find_model)

    def values(self, records: list[Any], foreign: bool = False) -> Values:
        """Extract each field's values. With `foreign`, also convert a database's own types."""
        values, pointers = {}, self._pointers
        if self._by_own_names:  # skip the fields that no record has
            used = set().union(*[record for record in records if type(record) is dict])
            used |= {*LABELS.fields}.difference(_ANNOTATIONS) if self._is_label else set()
            pointers = {place: pointer for place, pointer in pointers.items() if place[0] in used}
        for place, pointer in pointers.items():
            # A null label retracts, so a missing label must be distinguished from it.
            column = pointer.column(records, _ABSENT if self._is_label and place == ("label", None) else None)
            values[place] = list(map(plain, column)) if foreign and types_in(column) - _JSON_TYPES else column
        return values

    def columns(self, records: list[Any], times: list[float | None], values: Values | None = None) -> Columns:
        """Build columns from records, using `times` for missing timestamps."""
        size = len(records)
        columns = Columns(size, Rejections(size))
        if Unreadable in types_in(records):
            bad = [row for row, record in enumerate(records) if type(record) is Unreadable]
            columns.rejections.add(bad, None, lambda place: records[bad[place]].reason)
        for (field, name), column in (values or self.values(records)).items():
            if name is not None:
                columns.wide.setdefault(field, {})[name] = column
            elif column.count(None) < size or self._is_label:
                columns.plain[field] = column
        for field in _BY_CLASS:
            _gather_classes(columns, field, _ABSENT if self._is_label and field == "label" else None)
        if self._by_own_names and not columns.plain.keys().isdisjoint(_ANNOTATIONS):
            self._drop_unusable_annotations(columns)
        if self._is_label and _ABSENT in (labels := columns.values("label")):
            places = ", ".join(one.expression for (field, _), one in self._pointers.items() if field == "label")
            is_absent = np.array([label is _ABSENT for label in labels]) & ~columns.given("judge")
            columns.rejections.add(np.flatnonzero(is_absent), "label", f"the record has nothing at {places}")
            columns.plain["label"] = [None if label is _ABSENT else label for label in labels]
        if self._by_own_names and "amount" in columns.plain:
            # Nobody named this field, so one that means something else, as a refund's does, must not cost the event.
            pairs = zip(columns.values("amount"), are_amounts(as_floats(columns.plain["amount"])).tolist(), strict=True)
            columns.plain["amount"] = [amount if is_usable else None for amount, is_usable in pairs]
        if "scores" in columns.plain:
            model = self._find_model()
            columns.plain["scores"] = [named_scores(value, model) or value for value in columns.plain["scores"]]
        dates = zip(columns.values("timestamp"), times, strict=True)
        columns.plain["timestamp"] = [time if given is None else given for given, time in dates]
        return columns

    def _drop_unusable_annotations(self, columns: Columns) -> None:
        """Leave out a `judge` or `reported` that means something else. Nobody named it, so it must not cost its row."""
        model = self._find_model()
        if "reported" in columns:
            can_count = not model or model.task != "multiclass" or model.task_is_provisional
            flags = columns.values("reported")
            usable = (sides(flags, USUAL_LABELS) != NOT_A_LABEL) & can_count
            columns.plain["reported"] = [
                flag if is_usable else None for flag, is_usable in zip(flags, usable, strict=True)
            ]
        if "judge" in columns:
            # Without its verdict, a late row with a null label would retract. It is better rejected.
            columns.plain["judge"] = [
                verdict if (self._is_label and label is None) or _could_be_verdict(verdict, model) else None
                for verdict, label in zip(columns.values("judge"), columns.values("label"), strict=True)
            ]


def _could_be_verdict(value: Any, model: Model | None) -> bool:
    if type(value) in (list, dict):
        return not model or model.task != "binary"
    if model and model.has_classes:
        return False
    return (model.labels if model else USUAL_LABELS).side(value) != NOT_A_LABEL


def _gather_classes(columns: Columns, field: str, blank: Any) -> None:
    """Join a field's columns by class into an object for each row. One that answers for no class becomes `blank`."""
    if group := columns.wide.pop(field, None):
        columns.plain[field] = [dict(zip(group, row, strict=True)) for row in zip(*group.values(), strict=True)]
    if field in columns and dict in types_in(cells := columns.values(field)):
        columns.plain[field] = [
            blank if type(cell) is dict and types_in(cell.values()) == {type(None)} else cell for cell in cells
        ]


def marks_of(cursors: Sequence[Cursor], values: Values, unmarked: Container[str]) -> Marks:
    """Hash each row's cursor and extracted values. A change to an unused or `unmarked` field is not a new row."""
    columns = [column for (field, _), column in values.items() if field not in unmarked]
    rows = map(_encode, zip(cursors, *columns, strict=True))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64, len(cursors))
