"""`recallwatch report`: a period of one model, as a file to hand on."""

from pathlib import Path
from typing import Annotated, Any

import typer

from recallwatch.cli import client_options as options
from recallwatch.cli.client_options import connected, option, with_query
from recallwatch.core.errors import Invalid, quoted


@with_query(*options.QUERY, window="How far back, such as 30d or all. Default: 7d")
def report(
    model: options.Model,
    query: dict[str, Any],
    output: Annotated[Path, option("--output", "The file to write.", "FILE")] = Path("report.html"),
    url: options.Url = None,
) -> None:
    """Write a report on a period: one HTML file that opens with no server and no network."""
    query["window"] = query["window"] or (None if query["start"] else "7d")
    with connected(url, model) as client:
        document = client.report(**query)
    try:
        output.write_text(document, encoding="utf-8")
    except OSError as error:
        raise Invalid(f"cannot write {quoted(str(output), 200)}: {error.strerror}") from None
    typer.echo(f"Wrote {output}")
