"""`recallwatch check`: an exit status that can gate a deploy."""

from typing import Annotated, Any, Literal

import typer

from recallwatch.cli import client_options as options
from recallwatch.cli.client_options import INCOMPLETE, connected, option, with_query
from recallwatch.core.errors import Invalid

Limits = list[str] | None
_SHOWN = {"pass": ("pass", "green"), "fail": ("FAIL", "red"), "unknown": ("UNKNOWN", "yellow")}


@with_query(*options.QUERY)
def check(
    model: options.Model,
    query: dict[str, Any],
    minimums: Annotated[Limits, option("--min", "Such as recall=0.8. May be repeated.", "METRIC=N")] = None,
    maximums: Annotated[Limits, option("--max", "Such as fpr=0.01. May be repeated.", "METRIC=N")] = None,
    gains: Annotated[
        Limits, option("--min-gain", "Of --version over the baseline, such as recall=-0.01.", "METRIC=N")
    ] = None,
    baseline_version: Annotated[
        str | None, option("--baseline-version", "For --min-gain. By default the primary version.", "NAME")
    ] = None,
    match: Annotated[
        Literal["threshold", "flag_rate"] | None,
        option("--match", "flag_rate compares the versions at equal flag rates.", "HOW"),
    ] = None,
    gaps: Annotated[Limits, option("--max-gap", "Between the groups of --by, such as recall=0.1.", "METRIC=N")] = None,
    by: Annotated[str | None, option("--by", "For --max-gap: a segment key.", "KEY")] = None,
    min_rows: Annotated[int, option("--min-rows", "The fewest events that a metric may rest on.", "N", min=1)] = 30,
    confident: Annotated[bool, option("--confident", "The whole 95% interval must meet each limit.")] = False,
    url: options.Url = None,
    trust_scores: Annotated[bool, option("--trust-scores", "An estimate from scores alone may pass.")] = False,
) -> None:
    """Exit with 0 if the estimate meets every limit, 1 if it fails one, and 3 if that cannot be known."""
    from recallwatch.cli import terminal
    from recallwatch.schema.gates import parse_limits

    limits: dict[str, Any] = {"min": minimums, "max": maximums, "min_gain": gains, "max_gap": gaps}
    others: dict[str, Any] = {"baseline_version": baseline_version, "match": match, "by": by}
    try:
        parse_limits(limits | others | query, lambda name: f"--{name.replace('_', '-')}")
    except Invalid as error:  # a mistyped limit must not pass for a model that fails it
        terminal.console(stderr=True).print(terminal.line(f"error: {error.detail}"))
        raise typer.Exit(2) from None
    with connected(url, model) as client:
        found = client.check(
            **limits, **others, min_rows=min_rows, confident=confident, trust_scores=trust_scores, **query
        )
    for verdict in found.verdicts:
        word, style = _SHOWN[verdict.result]
        terminal.console().print(terminal.line(f"{word:7}  {verdict.limit}: {verdict.detail}", style))
    raise typer.Exit({"pass": 0, "fail": 1, "unknown": INCOMPLETE}[found.result])
