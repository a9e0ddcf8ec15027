"""Takes out of a table the rows that are not data: the header again, and a total at the foot."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import Invalid
from recallwatch.importing.header import folded
from recallwatch.importing.table import Chunk, Refused, Table, as_text, mask

_TOTALS = ("total", "totals", "grand total", "sum")


def data_chunks(table: Table, columns: Sequence[int]) -> Iterator[Chunk]:
    """Each chunk has the first column too, which is where a total's caption stands."""
    held = None
    for chunk in table.chunks(sorted({0, *columns})):
        chunk = _kept(chunk, ~_is_header(chunk, table.names))
        _stop_at_another_header(chunk, table)
        if held is not None and not len(chunk.lines):
            held.refused += chunk.refused
            continue
        if held is not None:
            yield held
        held = chunk
    if held is not None:
        yield _without_total(held)


def _is_header(chunk: Chunk, names: list[str]) -> Bools:
    """As where files were joined end to end."""
    found = np.ones(len(chunk.lines), bool)
    for at, cells in chunk.columns.items():
        if found.any():
            found &= pa.types.is_string(cells.type) and mask(pc.equal(as_text(cells).fill_null(""), names[at]))
    return found


def _stop_at_another_header(chunk: Chunk, table: Table) -> None:
    """Below a header in another order, scores would be read as labels."""
    names = pa.array([name for name in table.names if name], pa.string())
    found = np.full(len(chunk.lines), len(chunk.columns) > 1)
    moved = np.zeros(len(chunk.lines), bool)
    # Numbers first: no name is among them, which spares a look at the other columns.
    for at, cells in sorted(chunk.columns.items(), key=lambda item: pa.types.is_string(item[1].type)):
        if table.names[at] and found.any():
            found &= pa.types.is_string(cells.type) and mask(pc.is_in(as_text(cells), names))
            moved |= found.any() and mask(pc.not_equal(as_text(cells), table.names[at]))
    for row in np.flatnonzero(found & moved)[:1]:
        cells = [as_text(column)[row].as_py() for at, column in chunk.columns.items() if table.names[at]]
        if len(set(cells)) == len(cells) > 1:
            raise Invalid(
                f"{table.unit} {chunk.lines[row]} is another header, with the columns in another order. Split the "
                "file there, and import each part"
            )


def _kept(chunk: Chunk, keep: Bools) -> Chunk:
    if keep.all():
        return chunk
    columns = {at: cells.filter(keep) for at, cells in chunk.columns.items()}
    return Chunk(chunk.lines[keep], columns, chunk.progress, chunk.refused)


def _without_total(chunk: Chunk) -> Chunk:
    captions = as_text(chunk.columns[0])
    last = captions[-1].as_py() if len(captions) else None
    if folded(last or "").removesuffix(":") not in _TOTALS or captions.to_pylist().count(last) > 1:
        return chunk
    chunk.refused.append(Refused(int(chunk.lines[-1]), "this looks like a row of totals, not an event; remove it"))
    return _kept(chunk, chunk.lines != chunk.lines[-1])
