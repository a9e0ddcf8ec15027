"""The options that all read routes share. The client, the server and the command line are built from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal, TypedDict, get_type_hints

Time = date | str | float
Average = Literal["macro", "micro", "weighted"]
Weigh = Literal["amount"]


@dataclass(frozen=True)
class Option:
    help: str
    type: Any  # of its value in a URL or on a command line
    metavar: str
    name: str | None = None  # in a URL or on a command line, where that is not its name in Python
    default: Any = None
    limits: dict[str, float] = field(default_factory=dict)  # as pydantic names them


class Events(TypedDict, total=False):
    """The options that select events."""

    window: Annotated[str | None, Option("How far back, such as 15m, 7d or all. Default: 24h", str, "SPAN")]
    start: Annotated[
        Time | None, Option("The start of the range, which is rounded out to stored buckets.", str, "TIME")
    ]
    end: Annotated[Time | None, Option("The end of the range, exclusive.", str, "TIME")]
    version: Annotated[str | None, Option("One version, or * for all. Default: the primary one, or all", str, "NAME")]
    segments: Annotated[
        Mapping[str, str | list[str]] | None,
        Option(
            "A segment. If repeated: any of a key's values, and all of the keys.",
            list[str],
            "KEY:VALUE",
            "segment",
            limits={"max_length": 500},
        ),
    ]
    class_name: Annotated[str | None, Option("One class against the rest.", str, "NAME", "class")]


class Scope(Events, total=False):
    """The options that select events, and say what each counts for."""

    weigh: Annotated[
        Weigh | None, Option("Count each event by its amount. The flag rate still counts events.", Weigh, "BY")
    ]


class Scoring(Scope, total=False):
    """The options that select events and define the metrics."""

    beta: Annotated[
        float | None,
        Option(
            "For f_beta: how many times recall outweighs precision.",
            float,
            "N",
            default=1,
            limits={"ge": 1e-6, "le": 1e6},
        ),
    ]
    zero_division: Annotated[
        float | None, Option("What to give for 0/0, instead of null.", float, "N", limits={"ge": 0, "le": 1})
    ]


class MetricsOptions(Scoring, total=False):
    """The options that select events, turn scores into decisions, and define the metrics."""

    threshold: Annotated[
        float | None, Option("A score at or above it is positive. Default: the model's", float, "SCORE")
    ]
    average: Annotated[
        Average | None, Option("How classes are averaged. Default: macro", Average, "HOW", default="macro")
    ]


def options_of(declaration: type) -> dict[str, Option]:
    """Return the options of one of the classes above, by their names in Python."""
    return {name: hint.__metadata__[0] for name, hint in get_type_hints(declaration, include_extras=True).items()}


_RENAMED = {name: option.name for name, option in options_of(MetricsOptions).items() if option.name}


def url_parameters(options: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    """Spell the client's keyword arguments as a URL's parameters.

    >>> url_parameters({"segments": {"os": ["ios", "web"]}, "class_name": "cat"})
    {'segment': ['os:ios', 'os:web'], 'class': 'cat'}
    """
    named = {**options, **more}
    for ours, spelling in _RENAMED.items():
        if spelling in named:  # the server refuses any other unknown name
            raise TypeError(f"the client's name for `{spelling}` is `{ours}`")
    if segments := named.get("segments"):
        lists = {key: values if isinstance(values, list) else [values] for key, values in segments.items()}
        named["segments"] = [f"{key}:{value}" for key, values in lists.items() for value in values]
    return {
        _RENAMED.get(name, name): value.isoformat() if isinstance(value, date) else value
        for name, value in named.items()
        if value != {}
    }
