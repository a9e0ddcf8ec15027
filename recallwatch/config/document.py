"""Reads the configuration file. Its errors name a line and a path, never a value, since any value may be a secret."""

import os
import re
import threading
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeVar

import yaml
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from recallwatch.core.errors import Invalid

SECTIONS = ("receivers", "tokens", "models", "sources")
Place = tuple[str | int, ...]
T = TypeVar("T")

_REFERENCE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)\}|\$\{", re.ASCII)
_SHOWABLE_KEY = re.compile(r"[\w.-]{1,64}")
_SHOWABLE_IN_TOKENS = re.compile(r"tokens?|name|rights|models|\d{1,4}")  # a token can be written as a key by mistake
_DEEPEST = 16


class _Loader(yaml.SafeLoader):
    """Plain scalars as in JSON. YAML 1.1 would read the country NO as false and the class 007 as 7."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": r"|~|null",
    "bool": r"true|false|True|False",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*|(?=\.[0-9]))(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"({_pattern})\Z"), None)


class Document:
    """The file, parsed but not yet checked. Without a path it is empty.

    `stand_in` gives the value at a place that refers to a variable which is not set. Without it, that is an error.
    """

    def __init__(self, path: Path | None, stand_in: Callable[[Place, str], str] | None = None) -> None:
        self._path, self._stand_in = path, stand_in
        self._lines: dict[Place, int] = {}
        self.text = b""  # as it was read
        content = self._read(path) if path else None
        if not isinstance(content, dict | None):
            self.refuse((), f"the file must be a mapping with any of the keys {', '.join(SECTIONS)}")
        self._sections: dict[str, Any] = content or {}
        for key in self._sections:
            if key not in SECTIONS:
                self.refuse((key,), f"no such section; there are {', '.join(SECTIONS)}")

    def section(self, name: str, shape: TypeAdapter[T], empty: T, *, secrets: bool = False) -> T:
        """Validate and return a section, or `empty` if it is absent. With `secrets`, expand each ${NAME} first."""
        content = self._sections.get(name)
        if content is None:
            return empty
        try:
            return shape.validate_python(self._expand(content, (name,)) if secrets else content)
        except ValidationError as error:
            faults = [self.describe((name, *_place(fault)), _reason(fault)) for fault in error.errors()]
            raise Invalid("\n".join(faults)) from None

    @property
    def is_empty(self) -> bool:
        return not self._sections

    def differs_in(self, name: str, other: "Document") -> bool:
        return self._sections.get(name) != other._sections.get(name)

    def with_stand_ins(self, stand_in: Callable[[Place, str], str]) -> "Document":
        """Return the same file, with other values for the variables that are not set."""
        other = copy(self)
        other._stand_in = stand_in
        return other

    def describe(self, place: Place, reason: str) -> str:
        known = next((place[:depth] for depth in range(len(place), 0, -1) if place[:depth] in self._lines), None)
        line = f", line {self._lines[known]}" if known else ""
        showable = _SHOWABLE_IN_TOKENS if place[:1] == ("tokens",) else _SHOWABLE_KEY
        path = ".".join(str(part) if showable.fullmatch(str(part)) else "(key)" for part in place)
        return f"{self._path}{line}{', at ' if path else ''}{path}: {reason}"

    def refuse(self, place: Place, reason: str) -> NoReturn:
        raise Invalid(self.describe(place, reason)) from None

    def _read(self, path: Path) -> object:
        try:
            self.text = path.read_bytes()
            loader = _Loader(self.text)
            root = loader.get_single_node()
            return self._build(loader, root, ()) if root else None
        except OSError as error:
            self.refuse((), f"cannot be read ({error.strerror}); check --config or RECALLWATCH_CONFIG")
        except yaml.MarkedYAMLError as error:
            # PyYAML's own message shows the line, and quotes pieces of it.
            problem = re.split(r"['\"]", error.problem or "")[0].removesuffix("but got ").removesuffix("but found ")
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            raise Invalid(f"{path}{line}: not valid YAML ({problem.strip(' ,')}); check indents and quotes") from None
        except (yaml.YAMLError, RecursionError):
            self.refuse((), "not valid YAML; it must be text in UTF-8")

    def _build(self, loader: _Loader, node: yaml.Node, place: Place) -> object:
        if len(place) > _DEEPEST:
            self.refuse(place, "nested too deeply; does an alias refer to itself?")
        if isinstance(node, yaml.SequenceNode):
            self._lines.update({(*place, index): item.start_mark.line + 1 for index, item in enumerate(node.value)})
            return [self._build(loader, item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._build_mapping(loader, node, place)
        try:
            return loader.construct_object(node)
        except (ValueError, KeyError, AttributeError):
            self.refuse(place, "the value does not fit its tag; remove the tag")

    def _build_mapping(self, loader: _Loader, node: yaml.MappingNode, place: Place) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                self.refuse(place, "a key must be plain text")
            here = (*place, key.value)
            self._lines[here] = key.start_mark.line + 1
            if key.value in own:
                self.refuse(here, "this key appears twice; keep one")
            built = self._build(loader, value, here)
            if key.tag.endswith(":merge") and isinstance(built, dict):
                merged |= built
            else:
                own[key.value] = built
        return merged | own

    def _expand(self, value: object, place: Place) -> object:
        if isinstance(value, dict):
            return {key: self._expand(item, (*place, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expand(item, (*place, index)) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        for name in filter(None, _REFERENCE.findall(value)):
            if self._stand_in and not os.environ.get(name, "").strip():
                return self._stand_in(place, name)
        return _REFERENCE.sub(lambda match: self._look_up(match, place), value)

    def _look_up(self, match: re.Match[str], place: Place) -> str:
        if match[0] == "$${":
            return "${"
        if not match[1]:
            self.refuse(place, "write a reference as ${NAME}, or $${ for the characters ${")
        # A secret mounted from a file often ends in a newline.
        if not (value := os.environ.get(match[1], "").strip()):
            self.refuse(place, f"the environment variable {match[1]} is not set, or is empty")
        return value


class LiveDocument:
    """The version of the file that a process runs on. The parts that can change without a restart follow it."""

    def __init__(self, document: Document) -> None:
        self.current = document
        self._followers: list[Callable[[Document], None]] = []
        self._lock = threading.Lock()

    def follow(self, follower: Callable[[Document], None]) -> None:
        """Call `follower` with the file now, and with each later version."""
        with self._lock:
            follower(self.current)
            self._followers.append(follower)

    def replace(self, document: Document) -> None:
        """Pass on a new version, which must have been checked."""
        with self._lock:
            self.current = document
            for follower in self._followers:
                follower(document)


def _place(fault: ErrorDetails) -> Place:
    place = tuple(part for part in fault["loc"] if part != "[key]")
    field = getattr(fault.get("ctx", {}).get("error"), "field", None)
    return (*place, field) if field and field not in place[-1:] and fault["loc"] == place else place


def _reason(fault: ErrorDetails) -> str:
    if fault["type"] == "extra_forbidden":
        return "no such key; check its spelling"
    if fault["type"] in ("model_type", "dict_type"):
        return "this must be a mapping of keys to values"
    return fault["msg"].removeprefix("Value error, ")
