"""A mapping whose values are worked out only when they are read."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

Value = TypeVar("Value")


class Lazy(Mapping[str, Value]):
    """Computes each name's value once, when it is first read.

    It holds on to whatever `compute` needs, so copy it into a `dict` before caching it.

    >>> lengths = Lazy(["a", "abc"], len)
    >>> lengths["abc"], dict(lengths), lengths.get("ab")
    (3, {'a': 1, 'abc': 3}, None)
    """

    __slots__ = ("_compute", "_known", "_names")

    def __init__(self, names: Collection[str], compute: Callable[[str], Value]) -> None:
        self._names, self._compute = names, compute
        self._known: dict[str, Value] = {}

    def __getitem__(self, name: str) -> Value:
        if name not in self._known:
            if name not in self._names:
                raise KeyError(name)
            self._known[name] = self._compute(name)
        return self._known[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
