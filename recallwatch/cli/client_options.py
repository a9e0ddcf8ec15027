"""What the commands that talk to a server share: their options, and the client."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import update_wrapper
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recallwatch.core.errors import Refusal, quoted
from recallwatch.schema.queries import Events, MetricsOptions, Scope, options_of

if TYPE_CHECKING:
    from recallwatch.client import Client

INCOMPLETE = 3  # the exit status for refused rows, or too little data; 1 is any error, and 2 a wrong option


def option(flag: str, text: str, metavar: str | None = None, variable: str | None = None, **more: Any) -> Any:
    variable = "RECALLWATCH_" + (variable or flag.removeprefix("--").replace("-", "_").upper())
    return typer.Option(flag, help=text, metavar=metavar, envvar=variable, show_envvar=False, **more)


Model = Annotated[str, typer.Argument(help="The model's name.", metavar="MODEL", envvar="RECALLWATCH_MODEL")]
Url = Annotated[str | None, option("--url", "The server. Default: http://127.0.0.1:8000", "URL")]
Json = Annotated[bool, option("--json", "Print the API's reply as JSON.")]
_SHARED = options_of(MetricsOptions)
# Not RECALLWATCH_VERSION, which deployments tend to use for the release of recallwatch itself.
_VARIABLES = {"version": "MODEL_VERSION"}
EVENTS = tuple(options_of(Events))
SCOPE = tuple(options_of(Scope))
QUERY = (*SCOPE, "threshold", "average")


def with_query(*names: str, **helps: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command some of the shared query options, which it gets together as `query`, spelled for the client."""

    def parameter(name: str) -> Parameter:
        shared = _SHARED[name]
        info = option(f"--{shared.name or name}", helps.get(name, shared.help), shared.metavar, _VARIABLES.get(name))
        return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[shared.type | None, info])

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(**given: Any) -> None:
            query = {name: given.pop(name) for name in names}
            if query.get("segments"):
                query["segments"] = _by_key(query["segments"])
            command(query=query, **given)

        own = [one for one in signature(command).parameters.values() if one.name != "query"]
        update_wrapper(run, command, assigned=("__name__", "__doc__"))
        parameters = [*own, *map(parameter, names)]
        run.__annotations__ = {one.name: one.annotation for one in parameters}
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def _by_key(pairs: list[str]) -> dict[str, list[str]]:
    chosen: dict[str, list[str]] = {}
    for pair in pairs:
        key, colon, value = pair.partition(":")
        if not colon:
            raise typer.BadParameter(f"{quoted(pair)}: write it like country:BR", param_hint="--segment")
        chosen.setdefault(key, []).append(value)
    return chosen


@contextmanager
def connected(url: str | None, model: str | None) -> Iterator["Client"]:
    from recallwatch.cli.terminal import visible
    from recallwatch.client import Client, RecallwatchError, Unauthorized

    try:
        with Client(url, model=model) as client:
            yield client
    except (RecallwatchError, Refusal) as error:
        hint = " (the token is read from RECALLWATCH_TOKEN)" if isinstance(error, Unauthorized) else ""
        raise Refusal(visible(error.detail) + hint) from None
