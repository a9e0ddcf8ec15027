"""Read JSON Lines, JSON arrays of objects, and JSON objects of columns."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing import sagemaker
from recallwatch.importing.table import CHUNK_ROWS, Chunk, Refused, TextFile, array_of
from recallwatch.inputs.json_text import Broken, json_value

MOST_KEYS = 20_000  # each distinct key becomes a column, so this bounds memory
BLOCK_CHARACTERS = 1 << 18  # read at a time, which bounds memory
LONGEST_RECORD = 1 << 24  # characters; bounds how far invalid JSON is read before it is reported
_NOT_A_RECORD = re.compile(r"\s*(//|#|```|$)")
_SPACE = re.compile(r"[\s,]*")

Numbered = Iterator[tuple[int, Any]]  # a line number, and a record or the reason that there is none


def json_opening(file: TextFile) -> str | None:
    """Return the bracket that opens the file's JSON, or None if the file is not JSON."""
    with file.open() as stream:
        head = io.StringIO(stream.read(1 << 16))
    text = "".join(line for line in head if not _NOT_A_RECORD.match(line))
    # A bracket alone is not enough: a CSV header may read [score],[label].
    return text.lstrip()[0] if re.match(r'\s*(\{\s*["\'}]|\[\s*[\[\]{\d])', text) else None


class JsonTable:
    """A JSON file. Nested objects become columns with dotted names, such as segments.country."""

    def __init__(self, file: TextFile, opening: str, output_values: sagemaker.ValuesAre | None = None) -> None:
        self._file, self._is_array, self._output_values = file, opening == "[", output_values
        self._whole = None if self._is_array else _whole_document(file)
        self.unit = "line" if self._whole is None else "record"
        # A key may first appear anywhere, as when only the later events have labels.
        keys: dict[str, Any] = {}
        listed: set[str] = set()  # the fields that are a list in some records, and may be an object in others
        with file.open() as stream:
            for line, record in self._records(stream):
                keys.update(record if isinstance(record, dict) else ())
                listed.update(field for field in ("label", "judge") if keys.get(field) is not None)
                if len(keys) > MOST_KEYS:
                    raise Invalid(f"{self.unit} {line}: more than {MOST_KEYS:,} different keys; keep only those needed")
        if not keys:
            raise Invalid('the file holds no JSON objects; write one an event, such as {"score": 0.9, "label": 1}')
        # "scores": null beside "scores": {...} means that those columns are absent. It is not a further column.
        parents = {key.partition(".")[0] for key in keys if "." in key} - listed
        self._keys = [key for key in keys if key not in parents or keys[key] is not None]
        self.names = [key.strip() for key in self._keys]

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        with self._file.open() as stream:
            records = self._records(stream)
            while numbered := list(islice(records, min(CHUNK_ROWS, 1 + (1 << 19) // len(self._keys)))):
                rows = [record for _, record in numbered if isinstance(record, dict)]
                lines = np.array([line for line, record in numbered if isinstance(record, dict)], np.int64)
                arrays = {at: array_of([row.get(self._keys[at]) for row in rows]) for at in columns}
                refused = [Refused(line, str(bad)) for line, bad in numbered if not isinstance(bad, dict)]
                yield Chunk(lines, arrays, self._file.progress(stream), refused)

    def _records(self, stream: io.TextIOWrapper) -> Numbered:
        lines = ((at, line) for at, line in enumerate(stream, 1) if line[0] == "{" or not _NOT_A_RECORD.match(line))
        decoded = ((at, json_value(line.rstrip().removesuffix(","))) for at, line in lines)
        records = _items(stream) if self._is_array else decoded
        for line, record in records if self._whole is None else enumerate(self._whole, 1):
            if not isinstance(record, dict):
                yield line, "not a JSON object: " + (record.reason if isinstance(record, Broken) else quoted(record))
            elif sagemaker.is_record(record):
                rows = sagemaker.rows_of(record, self._output_values)
                yield from ((line, _flat(row) if isinstance(row, dict) else row) for row in rows)
            else:
                yield line, _flat(record)


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    if dict not in map(type, record.values()):
        return record
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update({f"{key}.{inner}": item for inner, item in _flat(value).items()})
        else:
            flat[key] = value
    return flat


def _items(stream: io.TextIOBase, longest: int = LONGEST_RECORD) -> Numbered:
    """Yield the items of top-level arrays, and any top-level objects, without loading the whole file."""
    decode = json.JSONDecoder().raw_decode
    text, at, line, inside = "", 0, 1, False
    while True:
        start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        line, at = line + text.count("\n", at, start), start
        if len(text) - at < 1024 and (more := stream.read(BLOCK_CHARACTERS)):
            text, at = text[at:] + more, 0
        elif at == len(text):
            if inside:
                raise Invalid(f"line {line}: the JSON array is never closed; is the file cut short?")
            return
        elif text[at] == ("]" if inside else "["):
            at, inside = at + 1, not inside
        elif not inside and _NOT_A_RECORD.match(text, at):
            at = end if (end := text.find("\n", at)) >= 0 else len(text)
        else:
            try:
                item, end = decode(text, at)
            except (ValueError, RecursionError) as error:
                if len(text) - at > longest or not (more := stream.read(max(len(text), BLOCK_CHARACTERS))):
                    raise Invalid(f"line {line}: not valid JSON: {getattr(error, 'msg', error)}") from None
                text, at = text[at:] + more, 0
                continue
            yield line, item
            line, at = line + text.count("\n", at, end), end


def _whole_document(file: TextFile) -> list[Any] | None:
    """Return the records of a file that is one object, or multi-line objects. Return None for JSON Lines."""
    with file.open() as stream:
        head = list(islice((line for line in stream if not _NOT_A_RECORD.match(line)), 20))
        if len(head) > 1 and sum(line.startswith("{") and "}" in line for line in head) * 2 >= len(head):
            return None
        stream.seek(0)
        text = "".join("\n" if _NOT_A_RECORD.match(line) else line for line in stream)
    documents = [document for _, document in _items(io.StringIO(text), len(text))]
    return _unwrapped(documents[0]) if len(documents) == 1 else documents


def _unwrapped(document: dict[str, Any]) -> list[Any]:
    """Convert one object to records. It may be a pandas frame in any orientation, a wrapped array, or one event."""
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and all(isinstance(row, list) for row in data):
        if any(len(row) != len(names) for row in data):
            raise Invalid('a row of "data" is not as long as "columns"')
        return [dict(zip(map(str, names), row, strict=True)) for row in data]
    flat = _flat(document)
    arrays = {key: value for key, value in flat.items() if isinstance(value, list)}
    shared = {key: value for key, value in flat.items() if key not in arrays}
    wrapped = [key for key, value in arrays.items() if value and isinstance(value[0], dict)]
    # Beside scalars, lists may be one event's classes. Lists with fractions must be columns.
    if len(arrays) > 1 and (not shared or (not wrapped and any(float in map(type, one) for one in arrays.values()))):
        if len({len(column) for column in arrays.values()}) > 1:
            raise Invalid("the JSON arrays differ in length; give each column one value an event")
        return [dict(zip(arrays, row, strict=True)) | shared for row in zip(*arrays.values(), strict=True)]
    if len(wrapped) == 1 or "data" in wrapped:
        return arrays["data" if "data" in wrapped else wrapped[0]]
    if all(isinstance(value, dict) for value in document.values()) and not sagemaker.is_record(document):
        if all(key.isdigit() for key in document):
            return list(document.values())
        index = dict.fromkeys(key for column in document.values() for key in column)
        return [{name: column.get(key) for name, column in document.items()} for key in index]
    return [document]
