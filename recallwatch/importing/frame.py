"""A table's rows of data, without a repeated header or a total, and the columns that are worked out from its own."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import Invalid, listed, quoted
from recallwatch.importing.header import bare
from recallwatch.importing.options import PLACE
from recallwatch.importing.table import Chunk, FileTable, Refused, array_of, as_text, mask
from recallwatch.inputs.meaning import folded
from recallwatch.inputs.pointers import Pointer
from recallwatch.inputs.score_lists import literal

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
        """A column that `read` makes from the `sources`. Returns its position."""
        self._derived[at := len(self.names)] = sources, read
        self.names.append(name)
        self.sample[at] = read(*(self.sample[source] for source in sources))
        return at

    def add_by_row(self, name: str, sources: list[int], read: Callable[..., object]) -> int:
        """`read` is given one row's cells, with any list or object that they spell."""
        return self.add(name, sources, lambda *columns: array_of(list(map(read, *map(_cells, columns)))))

    def matching(self, name: str, option: str) -> list[int]:
        """By place, by name in any spelling, or else as JMESPath."""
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
        """Each chunk has the first column too, which is where a total's caption stands."""
        needed, held = sorted(self.with_sources([0, *columns])), None
        for chunk in self._table.chunks([at for at in needed if at < self.width]):
            chunk.unit = self.unit
            _kept(chunk, ~_is_header(chunk, self._table))
            for at in needed[len(chunk.columns) :]:
                sources, read = self._derived[at]
                chunk.columns[at] = read(*(chunk.columns[source] for source in sources))
            if held is not None and len(held.lines) and len(chunk.lines):
                yield held
            elif held is not None:  # one of the two has only refusals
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
    """As where files were joined end to end. Below a header in another order, scores would be read as labels."""
    found = np.ones(len(chunk.lines), bool)
    # Numbers first: no name is among them, which spares a look at the other columns.
    for cells in sorted(chunk.columns.values(), key=lambda cells: pa.types.is_string(cells.type)):
        if (found := found & pa.types.is_string(cells.type)).any():
            found &= mask(pc.is_in(as_text(cells).fill_null(""), pa.array(table.names)))
    for row in np.flatnonzero(found):
        header = [as_text(cells[row : row + 1])[0].as_py() or "" for cells in chunk.columns.values()]
        found[row] = header == [table.names[at] for at in chunk.columns]
        if not found[row] and len({*header} - {""}) == sum(bool(table.names[at]) for at in chunk.columns) > 1:
            mend = "Split the file there, and import each part"
            raise Invalid(f"{table.unit} {chunk.lines[row]} is another header, in another order. {mend}")
    return found


def _kept(chunk: Chunk, keep: Bools) -> Chunk:
    if not keep.all():
        chunk.lines, chunk.columns = chunk.lines[keep], {at: cells.filter(keep) for at, cells in chunk.columns.items()}
    return chunk


def _without_total(chunk: Chunk) -> Chunk:
    captions = as_text(chunk.columns[0])
    last = captions[-1].as_py() if len(captions) else None
    if folded(last or "").removesuffix(":") not in _TOTALS or captions.to_pylist().count(last) > 1:
        return chunk
    chunk.refused.append(Refused(int(chunk.lines[-1]), "this looks like a row of totals, not an event; remove it"))
    return _kept(chunk, chunk.lines != chunk.lines[-1])
