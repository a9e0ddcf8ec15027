"""What the commands that talk to a server share: their options, and the client."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recallwatch.core.errors import Invalid, Refusal, quoted

if TYPE_CHECKING:
    from recallwatch.client import Client
    from recallwatch.client.queries import Scope

INCOMPLETE = 3  # the exit status for refused rows, or too little data; 1 is any error, and 2 a wrong option


def option(flag: str, text: str, metavar: str | None = None, variable: str | None = None, **more: Any) -> Any:
    variable = "RECALLWATCH_" + (variable or flag.removeprefix("--").replace("-", "_").upper())
    return typer.Option(flag, help=text, metavar=metavar, envvar=variable, show_envvar=False, **more)


Model = Annotated[str, typer.Argument(help="The model's name.", metavar="MODEL", envvar="RECALLWATCH_MODEL")]
Url = Annotated[str | None, option("--url", "The server. Default: http://127.0.0.1:8000", "URL")]
Json = Annotated[bool, option("--json", "Print the API's reply as JSON.")]
Window = Annotated[str | None, option("--window", "How far back, such as 15m, 7d or all. Default: 24h", "SPAN")]
Start = Annotated[str | None, option("--start", "The start of the range, in place of --window.", "TIME")]
End = Annotated[str | None, option("--end", "The end of the range, exclusive.", "TIME")]
# Not RECALLWATCH_VERSION, which deployments tend to use for the release of recallwatch itself.
Version = Annotated[str | None, option("--version", "One version of the model.", "NAME", "MODEL_VERSION")]
Segments = Annotated[list[str] | None, option("--segment", "Only this segment. May be repeated.", "KEY:VALUE")]
Class = Annotated[str | None, option("--class", "One class against the rest.", "NAME")]
Threshold = Annotated[float | None, option("--threshold", "The decision threshold. Default: the model's", "SCORE")]
Average = Annotated[str | None, option("--average", "Over classes: macro, micro or weighted. Default: macro", "HOW")]


@contextmanager
def connected(url: str | None, model: str | None) -> Iterator["Client"]:
    from recallwatch.cli.terminal import visible
    from recallwatch.client import Client, RecallwatchError, Unauthorized

    try:
        with Client(url, model=model) as client:
            yield client
    except (RecallwatchError, Refusal) as error:
        mend = " (the token is read from RECALLWATCH_TOKEN)" if isinstance(error, Unauthorized) else ""
        raise Refusal(visible(error.detail) + mend) from None


def scope(
    window: str | None,
    start: str | None,
    end: str | None,
    version: str | None,
    segments: list[str] | None,
    class_name: str | None,
) -> "Scope":
    chosen: dict[str, list[str]] = {}
    for pair in segments or ():
        key, colon, value = pair.partition(":")
        if not colon:
            raise Invalid(f"--segment {quoted(pair)}: write it like country:BR")
        chosen.setdefault(key, []).append(value)
    return {
        "window": window,
        "start": start,
        "end": end,
        "version": version,
        "segments": chosen,
        "class_name": class_name,
    }
