"""Parse a request body, detecting its shape: one object, an array, JSON Lines, columns, or Arrow."""

import difflib
import json
import re
import struct
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from recallwatch.core.errors import Invalid, Malformed, TooLarge, quoted
from recallwatch.ingest.columns import Column, Columns, Rejections, as_list, types_in
from recallwatch.inputs.json_text import Broken, json_value
from recallwatch.settings import MIB, Settings

ARROW_MAGIC = b"\xff\xff\xff\xff"
ARROW_FILE_MAGIC = b"ARROW1"
_SHARED = ("version", "timestamp", "weight", "amount", "observable", "reported")  # in columns, one may serve all rows
_BY_NAME = ("scores", "segments", "label", "judge")  # in columns, these may have a column for each name
_MOST_BROKEN_LINES = 10_000  # bounds the time spent on a body that is not JSON Lines
_HEAD_BYTES = 600  # scanned for field names, to choose a specialised decoder
_decoder = msgspec.json.Decoder()
_FILLED_LINE = re.compile(rb"\S[^\r\n]*")
_OBJECT_A_LINE = re.compile(rb"\{.+\}\r?\n\{")

Body = bytes | dict[str, Any]  # raw bytes, or columns that are already parsed


@dataclass(frozen=True, eq=False)
class Shape:
    """The fields of a route's rows."""

    fields: tuple[str, ...]
    required: tuple[str, ...] = ()  # these fields must be present, but may be null
    excused_by: str | None = None  # a row that has a value for this field needs only the first of those

    def needs(self, name: str, row: dict[str, Any]) -> bool:
        return name == self.required[0] or self.excused_by is None or row.get(self.excused_by) is None


EVENTS = Shape(
    (
        "score",
        "label",
        "id",
        "timestamp",
        "version",
        "segments",
        "weight",
        "scores",
        "prediction",
        "observable",
        "amount",
        "judge",
        "reported",
    )
)
LABELS = Shape(("id", "label", "timestamp", "judge", "reported"), required=("id", "label"), excused_by="judge")
_FIELD = re.compile(f'"({"|".join(EVENTS.fields)})"'.encode())


def read(body: Body, shape: Shape, multilabel: bool, limits: Settings) -> Columns:
    if isinstance(body, dict):
        return _from_columns(body, shape, limits)
    if body.startswith((ARROW_MAGIC, ARROW_FILE_MAGIC)):
        from recallwatch.ingest.arrow import read_arrow  # pyarrow takes tens of megabytes

        return _from_columns(read_arrow(body, limits), shape, limits)
    body = _as_utf8(body)
    # A parsed object or array takes many times the bytes that spell it, so count them first.
    if len(body) > MIB and body.count(b"{") + body.count(b"[") > max(1.5 * limits.max_rows, MIB):
        raise TooLarge("the body has too many objects and arrays; send smaller batches")
    if columns := _from_regular_rows(body, shape, limits):
        return columns
    document = _parse(body, limits)
    if isinstance(document, dict):
        if _is_columns(document, multilabel):
            return _from_columns(document, shape, limits)
        document = [document]
    if not isinstance(document, list):
        raise Invalid('the body must be an object such as {"score": 0.9, "label": 1}, or an array of them')
    return _from_rows(document, shape, limits)


def _as_utf8(body: bytes) -> bytes:
    encoding = json.detect_encoding(body)
    try:
        return body if encoding == "utf-8" else body.decode(encoding).encode()
    except UnicodeError:
        raise Malformed("the body is not text; send JSON in UTF-8, or an Arrow IPC stream") from None


def _parse(body: bytes, limits: Settings) -> Any:
    document = json_value(body)
    if not isinstance(document, Broken):
        return document
    if not body.strip():
        raise Malformed('the body is empty; send JSON such as {"score": 0.9, "label": 1}')
    _check_size(body.count(b"\n") // 2, limits)
    first, *others = islice(_filled_lines(body), 2)
    # In JSON Lines each line is a whole object. The first line of a broken multi-line document is not.
    if others and first.strip() != b"{" and not first.startswith(b"["):
        rows = _lines(body)
        if dict in types_in(rows):
            return rows
    raise Malformed(f"the body is not JSON or JSON Lines: {document.reason}. For a CSV file, use `recallwatch import`")


def _filled_lines(body: bytes) -> Iterator[bytes]:
    return (match[0] for match in _FILLED_LINE.finditer(body))


def _lines(body: bytes) -> list[Any]:
    try:
        return _decoder.decode_lines(body)
    except (ValueError, RecursionError):
        pass
    rows, broken = [], 0
    for line in _filled_lines(body):
        rows.append(row := json_value(line))
        broken += isinstance(row, Broken)
        if broken > _MOST_BROKEN_LINES:
            raise Malformed(f"over {_MOST_BROKEN_LINES} lines of the body are not JSON; send one object a line")
    return rows


def _is_columns(document: dict[str, Any], multilabel: bool) -> bool:
    if isinstance(scores := document.get("scores"), list) and scores and dict not in types_in(scores):
        raise Invalid('`scores` must name its classes, like {"cat": 0.7, "dog": 0.3}', "scores")
    if any(isinstance(document.get(name), list) for name in ("score", "scores", "id")):
        return True
    if isinstance(scores, dict):
        return list in types_in(scores.values())
    prediction = document.get("prediction")
    return isinstance(prediction, list) and (not multilabel or list in types_in(prediction))


def _check_size(rows: int, limits: Settings) -> None:
    if rows > limits.max_rows:
        raise TooLarge(f"the body has over {limits.max_rows} rows; send smaller batches, or raise RECALLWATCH_MAX_ROWS")


def _unknown(name: str, shape: Shape) -> tuple[str, str]:
    shown = name[:60].encode(errors="replace").decode()
    close = difflib.get_close_matches(shown.lower(), shape.fields, n=1)
    return shown, f"unknown field {quoted(name)}; " + (f"did you mean {close[0]!r}?" if close else _known(shape.fields))


def _known(fields: Collection[str]) -> str:
    return f"the fields are {', '.join(fields)}"


@cache
def _rows_decoder(shape: Shape, seen: frozenset[bytes], as_array: bool) -> tuple[Callable[[bytes], Any], list[str]]:
    shown = dict.fromkeys((name.decode() for name in seen), True)
    required = [name for name in shape.required if name in shown or shape.needs(name, shown)]
    names = [name for name in shape.fields if name in required or name in shown]
    fields = [(name, float if name == "score" else Any) for name in names]
    optional = [field if field[0] in (*required, "score") else (*field, None) for field in fields]
    row = msgspec.defstruct("Row", optional, kw_only=True, forbid_unknown_fields=True, gc=False)
    if as_array:
        return msgspec.json.Decoder(list[row]).decode, names  # type: ignore[valid-type]
    return msgspec.json.Decoder(row).decode_lines, names


def _from_regular_rows(body: bytes, shape: Shape, limits: Settings) -> Columns | None:
    """Decode on a fast path, for rows whose first ones show every field and that all have a score if any does."""
    as_array = body.startswith(b"[")
    if not as_array and not _OBJECT_A_LINE.match(body, 0, _HEAD_BYTES):
        return None
    decode, names = _rows_decoder(shape, frozenset(_FIELD.findall(body, 0, _HEAD_BYTES)), as_array)
    try:
        rows = decode(body)
    except (ValueError, RecursionError):
        return None
    _check_size(len(rows), limits)
    plain: dict[str, Column] = {}
    for name in names:
        if name == "score":
            plain[name] = np.frombuffer(struct.pack(f"{len(rows)}d", *[row.score for row in rows]))
        else:  # a literal attribute access is twice as fast as getattr
            plain[name] = [row.label for row in rows] if name == "label" else list(map(attrgetter(name), rows))
    return Columns(len(rows), Rejections(len(rows)), plain)


def _from_rows(rows: list[Any], shape: Shape, limits: Settings) -> Columns:
    _check_size(len(rows), limits)
    rejections = Rejections(len(rows))
    if types_in(rows) != {dict}:
        bad = [index for index, row in enumerate(rows) if type(row) is not dict]
        rejections.add(bad, None, lambda place: _not_an_object(rows[bad[place]]))
        rows = [row if type(row) is dict else {} for row in rows]
    names = set().union(*rows)
    if unknown := names.difference(shape.fields):
        culprits: dict[str, list[int]] = {}
        for index, row in enumerate(rows):
            if not unknown.isdisjoint(row):
                name = next(name for name in row if name in unknown)
                culprits.setdefault(name if name in culprits or len(culprits) < 100 else "", []).append(index)
        for name, indexes in culprits.items():
            rejections.add(
                indexes, *(_unknown(name, shape) if name else (None, f"unknown field; {_known(shape.fields)}"))
            )
    for name in shape.required:
        lacking = [index for index, row in enumerate(rows) if name not in row and shape.needs(name, row)]
        rejections.add(lacking, name, f"`{name}` is required")
    return Columns(len(rows), rejections, {name: [row.get(name) for row in rows] for name in names - unknown})


def _not_an_object(row: Any) -> str:
    return f"this line is not JSON: {row.reason}" if isinstance(row, Broken) else "a row must be a JSON object"


def _from_columns(document: dict[str, Any], shape: Shape, limits: Settings) -> Columns:
    for name in document:
        if name not in shape.fields:
            field, detail = _unknown(name, shape)
            raise Invalid(detail, field)
    for name in shape.required:
        if name not in document and shape.needs(name, document):
            raise Invalid(f"`{name}` is required", name)
    wide = {name: value for name in _BY_NAME if isinstance(value := document.get(name), dict)}
    plain = {name: value for name, value in document.items() if name not in wide and value is not None}
    everything = [*plain.values(), *(value for group in wide.values() for value in group.values())]
    size = next((len(value) for value in everything if isinstance(value, list | np.ndarray)), 0)
    _check_size(size, limits)
    if size * len(everything) > limits.max_body_bytes:
        raise TooLarge("the body stands for too many values; send smaller batches")

    def column(name: str, value: Any, shared: bool) -> Column:
        if not isinstance(value, list | np.ndarray):
            if not shared:
                raise Invalid(f"`{name}` must be an array, as the other columns are", name)
            return [value] * size
        if len(value) != size:
            raise Invalid(f"`{name}` has {len(value)} values where another column has {size}; make them equal", name)
        return value

    columns = Columns(
        size,
        Rejections(size),
        {name: column(name, value, name in _SHARED) for name, value in plain.items()},
        {name: {key: column(name, v, name == "segments") for key, v in group.items()} for name, group in wide.items()},
    )
    for name in {"label", "judge"} & wide.keys():
        columns.plain[name] = _as_objects(columns.wide.pop(name), size)
    if shape is LABELS and "label" in wide:  # a row in which no class was reviewed must not pass for a retraction
        blank = np.flatnonzero(~columns.given("label") & ~columns.given("judge"))
        columns.rejections.add(blank, "label", "is null for every class; to retract a label, send a plain null")
    return columns


def _as_objects(group: dict[str, Column], size: int) -> list[Any]:
    """Turn a column for each class into an object for each row, or into None where the row has no value at all."""
    rows = zip(*map(as_list, group.values()), strict=True) if group else [()] * size
    return [{name: one for name, one in zip(group, row, strict=True) if one is not None} or None for row in rows]
