"""Find a table's header and its rows of data."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import Invalid, listed, quoted
from recallwatch.importing.options import PLACE, Options
from recallwatch.importing.table import Chunk, FileTable, Refused, array_of, as_text, mask
from recallwatch.inputs.meaning import folded
from recallwatch.inputs.pointers import Pointer
from recallwatch.inputs.score_lists import literal

ROWS_SEARCHED = 100  # for the header, which may follow a title and export details
_KEY = re.compile("['\"]:")  # matches a JSON key in a cell that the wrong separator has split
_NUMBER = re.compile(r"-?\d+[.,]\d+")


def bare(name: str) -> str:
    """Return a column's name without case, spaces or punctuation.

    >>> bare("Ground Truth") == bare("ground_truth") == bare("groundTruth")
    True
    """
    return re.sub(r"[\W_]+", "", folded(name))


_USUAL_NAMES = {
    "score": "score scores probability probabilities prob probs proba confidence logit y_score y_scores y_prob y_proba "
    "y_pred_proba y_pred_prob pred_prob pred_proba pred_score predict_proba predicted_prob predicted_proba "
    "predicted_probability predicted_score prediction_score prediction_probability model_score risk_score",
    "prediction": "prediction predictions predicted pred preds y_pred y_hat predicted_label predicted_class pred_label "
    "pred_class prediction_label predict",
    "label": "label labels y y_true y_test truth true ground_truth gt target actual actuals actual_label actual_class "
    "true_label true_class class outcome observed obs gold gold_label",
    # Not `verdict` alone, which is as often a person's.
    "judge": "judge judge_label judge_verdict llm_judge llm_label llm_verdict",
    "reported": "reported is_reported user_reported",
    "timestamp": "timestamp time date datetime ts event_time event_timestamp event_date created_at predicted_at "
    "scored_at prediction_time prediction_timestamp labelled_at labeled_at",
    "id": "id event_id prediction_id request_id transaction_id uuid",
    "version": "version model_version",
    "weight": "weight sample_weight",
    "amount": "amount",
    "observable": "observable",
}
USUAL = {role: frozenset(map(bare, names.split())) for role, names in _USUAL_NAMES.items()}


class Header(NamedTuple):
    """A candidate header row. Candidates compare by how likely they are."""

    known: int  # how many of its names are usual, or were given in options
    fits: bool  # whether it is as wide as most rows
    width: int
    at: int


def find_header(rows: Sequence[Sequence[str]], options: Options) -> Header | None:
    """Return the row that names the columns, below any title. Return None if every row is empty."""
    filled = [(at, place) for at, row in enumerate(rows) for place, cell in enumerate(row, 1) if cell.strip()]
    if not (widths := dict(filled)):  # a row's width ends at its last filled cell
        return None
    usual_width = max((count, width) for width, count in Counter(widths.values()).items())[1]
    known = frozenset().union(*USUAL.values(), map(bare, options.named_columns())) - {""}
    names = {at: known & {bare(cell) for cell in rows[at] if not _KEY.search(cell)} for at in widths}
    candidates = [Header(len(names[at]), width >= usual_width, width, at) for at, width in widths.items()]
    if options.header_row is not None:
        return next((header for header in candidates if header.at == options.header_row - 1), None)
    # One known word is weak evidence: export details hold "Date", and data holds "true".
    first_wide = next(header for header in candidates if header.fits)
    above = candidates[max(candidates.index(first_wide) - 1, 0)]
    if not first_wide.known and above.width > 1 and any(map(_NUMBER.fullmatch, rows[first_wide.at])):
        first_wide = above  # a header that leaves its last column without a name
    best = max(candidates, key=lambda header: (header.known, header.fits))
    return best if best.known > max(first_wide.known, 1) else first_wide


_TOTALS = ("total", "totals", "grand total", "sum")


class Frame:
    def __init__(self, table: FileTable) -> None:
        self._table, self.unit, self.names, self.width = table, table.unit, list(table.names), len(table.names)
        self._shared_names = {name for name, uses in Counter(["", *self.names]).items() if uses > 1}
        self._derived: dict[int, tuple[list[int], Callable[..., pa.Array]]] = {}
        first = next(self.chunks(range(self.width)), None)
        if first and first.refused and not len(first.lines):
            raise Invalid("no row can be read. {} {}: {}".format(self.unit.capitalize(), *min(first.refused)))
        if not first or not len(first.lines):
            raise Invalid(f"the file has no rows below its header, {listed(self.names)}")
        self.sample = first.columns  # the first rows of every column

    def add(self, name: str, sources: list[int], read: Callable[..., pa.Array]) -> int:
        """Add a column that `read` computes from the `sources` columns, and return its position."""
        self._derived[at := len(self.names)] = sources, read
        self.names.append(name)
        self.sample[at] = read(*(self.sample[source] for source in sources))
        return at

    def add_by_row(self, name: str, sources: list[int], read: Callable[..., object]) -> int:
        """Add a column by calling `read` on each row's cells, with lists and objects in text already parsed."""
        return self.add(name, sources, lambda *columns: array_of(list(map(read, *map(_cells, columns)))))

    def matching(self, name: str, option: str) -> list[int]:
        """Return the columns that `name` selects: as a position, as a name in any spelling, or else as JMESPath."""
        names = self.names[: self.width]
        if name not in names and (place := re.fullmatch(PLACE, name)) and -len(names) <= int(place[1]) < len(names):
            return [int(place[1]) % self.width]
        for spelling in (str.strip, folded, bare):
            if found := [at for at, other in enumerate(names) if spelling(other) == spelling(name) != ""]:
                return found
        if sources := [at for at, other in enumerate(names) if other and other.partition(".")[0] in name]:
            with suppress(Invalid):
                pointer, keys = Pointer(name), [names[at] for at in sources]
                at = self.add_by_row(name, sources, lambda *row: pointer(_nested(dict(zip(keys, row, strict=True)))))
                if len(self.sample[at].drop_null()):
                    return [at]
        raise Invalid(f"{option}: there is no column {quoted(name)}. The columns are {self.shown()}")

    def address(self, at: int) -> str:
        """Return what an option calls a column: its name, or its place if it has no name of its own."""
        return self.names[at] if self.names[at] not in self._shared_names else f"[{at}]"

    def shown(self, columns: Iterable[int] | None = None) -> str:
        return listed(map(self.address, range(self.width) if columns is None else columns), 40)

    def with_sources(self, columns: Collection[int]) -> set[int]:
        return {*columns}.union(*(self.with_sources(self._derived[at][0]) for at in columns if at >= self.width))

    def chunks(self, columns: Collection[int]) -> Iterator[Chunk]:
        """Yield the data rows. Each chunk includes the first column, where a totals row has its caption."""
        needed, held = sorted(self.with_sources([0, *columns])), None
        for chunk in self._table.chunks([at for at in needed if at < self.width]):
            chunk.unit = self.unit
            _filter_rows(chunk, ~_is_header(chunk, self._table))
            for at in needed[len(chunk.columns) :]:
                sources, read = self._derived[at]
                chunk.columns[at] = read(*(chunk.columns[source] for source in sources))
            if held is not None and len(held.lines) and len(chunk.lines):
                yield held
            elif held is not None:  # one of the two chunks has only refused rows
                held, chunk = sorted((held, chunk), key=lambda one: len(one.lines))
                chunk.refused += held.refused
            held = chunk
        if held is not None:
            yield _without_total(held)


def _cells(column: pa.Array) -> Iterator[Any]:
    return map(literal, column.to_pylist())


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    record = dict(flat)
    for parent in {name.partition(".")[0] for name in flat if "." in name}:
        inner = {name[len(parent) + 1 :]: value for name, value in flat.items() if name.startswith(f"{parent}.")}
        record[parent] = _nested(inner)
    return record


def _is_header(chunk: Chunk, table: FileTable) -> Bools:
    """Mark repeated headers, as in concatenated files. Raise Invalid for one whose columns are in another order."""
    found = np.ones(len(chunk.lines), bool)
    # Numeric columns go first: they cannot hold a name, which rules out every row at once.
    for cells in sorted(chunk.columns.values(), key=lambda cells: pa.types.is_string(cells.type)):
        if (found := found & pa.types.is_string(cells.type)).any():
            found &= mask(pc.is_in(as_text(cells).fill_null(""), pa.array(table.names)))
    for row in np.flatnonzero(found):
        header = [as_text(cells[row : row + 1])[0].as_py() or "" for cells in chunk.columns.values()]
        found[row] = header == [table.names[at] for at in chunk.columns]
        if not found[row] and len({*header} - {""}) == sum(bool(table.names[at]) for at in chunk.columns) > 1:
            advice = "Split the file there, and import each part"
            raise Invalid(f"{table.unit} {chunk.lines[row]} is another header, in another order. {advice}")
    return found


def _filter_rows(chunk: Chunk, keep: Bools) -> Chunk:
    if not keep.all():
        chunk.lines, chunk.columns = chunk.lines[keep], {at: cells.filter(keep) for at, cells in chunk.columns.items()}
    return chunk


def _without_total(chunk: Chunk) -> Chunk:
    captions = as_text(chunk.columns[0])
    last = captions[-1].as_py() if len(captions) else None
    if folded(last or "").removesuffix(":") not in _TOTALS or captions.to_pylist().count(last) > 1:
        return chunk
    chunk.refused.append(Refused(int(chunk.lines[-1]), "this looks like a row of totals, not an event; remove it"))
    return _filter_rows(chunk, chunk.lines != chunk.lines[-1])
