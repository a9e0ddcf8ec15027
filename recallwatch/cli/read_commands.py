"""The commands that print what a server knows."""

import csv
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recallwatch.cli import client_options as options
from recallwatch.cli.client_options import connected, option, with_query
from recallwatch.core.errors import Invalid, quoted

if TYPE_CHECKING:
    from recallwatch.schema.replies import Curve, Metrics


def models(url: options.Url = None, json: options.Json = False) -> None:
    """List the models."""
    from recallwatch.cli import terminal
    from recallwatch.schema.replies import ModelList

    with connected(url, None) as client:
        found = client.models()
    if json:
        terminal.print_json(ModelList(models=found))
    else:
        terminal.console().print(terminal.models_view(found))


@with_query(*options.QUERY)
def metrics(
    model: options.Model,
    query: dict[str, Any],
    url: options.Url = None,
    json: options.Json = False,
    watch: Annotated[bool, option("--watch", "Keep refreshing. With --json, one line each time.")] = False,
    interval: Annotated[float, option("--interval", "How often --watch refreshes.", "SECONDS", min=0.1)] = 2,
) -> None:
    """Print a model's current metrics."""
    from recallwatch.cli import terminal

    with connected(url, model) as client:

        def read() -> "Metrics":
            return client.metrics(**query)

        if watch:
            _watch(read, json, interval)
        elif json:
            terminal.print_json(read())
        else:
            terminal.console().print(terminal.metrics_view(read()))


def _watch(read: Callable[[], "Metrics"], json: bool, interval: float) -> None:
    """Outlasts a restart of the server, and never leaves old figures on show as if they were current."""
    from rich.live import Live

    from recallwatch.cli import terminal
    from recallwatch.client import Unavailable

    console = terminal.console()
    redraw = console.is_terminal and not json
    live = Live(console=console, auto_refresh=False)
    try:
        if redraw:
            live.start()
        while True:
            try:
                reply = read()
            except Unavailable as error:
                if redraw:
                    live.update(terminal.line(error.detail, "red"), refresh=True)
                else:
                    terminal.console(stderr=True).print(terminal.line(error.detail))
            else:
                if redraw:
                    live.update(terminal.metrics_view(reply), refresh=True)
                elif json:
                    terminal.print_json(reply, indent=None)
                else:
                    console.print(terminal.metrics_view(reply), "")
            time.sleep(interval)
    except KeyboardInterrupt:
        pass
    finally:
        live.stop()


@with_query(*options.SCOPE)
def curve(
    model: options.Model,
    query: dict[str, Any],
    url: options.Url = None,
    max_points: Annotated[int | None, option("--max-points", "Thin the curve to this many points.", "N")] = None,
    output: Annotated[Path | None, option("--output", "Write to this file, not to standard output.", "FILE")] = None,
    json: options.Json = False,
) -> None:
    """Export the precision-recall and ROC curve as CSV, one threshold a row."""
    from recallwatch.cli import terminal

    with connected(url, model) as client:
        reply = client.curve(max_points=max_points, **query)
        if not reply.points and not json:
            raise Invalid(f"there is no curve: {reply.reason}")
    write = terminal.print_json if json else _print_csv
    if output is None:
        write(reply)
        return
    try:
        with output.open("w", newline="") as file, redirect_stdout(file):
            write(reply)
    except OSError as error:
        raise Invalid(f"cannot write {quoted(str(output), 200)}: {error.strerror}") from None


def _print_csv(reply: "Curve") -> None:
    """Numbers only, so that no name can reach a spreadsheet as a formula."""
    rows = [point.model_dump() for point in reply.points]
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)


def alerts(
    model: Annotated[
        str | None, typer.Argument(help="One model. Default: all", metavar="[MODEL]", envvar="RECALLWATCH_MODEL")
    ] = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """List the alert rules, with their states."""
    from recallwatch.cli import terminal
    from recallwatch.schema.alerts import Alerts

    with connected(url, model) as client:
        found = client.alerts()
    if json:
        terminal.print_json(Alerts(alerts=found))
    else:
        terminal.console().print(terminal.alerts_view(found))
