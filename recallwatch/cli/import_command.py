"""`recallwatch import`."""

import sys
from typing import Annotated, Any, Literal

import typer

from recallwatch.cli import client_options as options
from recallwatch.cli.client_options import INCOMPLETE, connected, option


def _column(flag: str, text: str, metavar: str | None = "COL") -> Any:
    return option(flag, text, metavar, rich_help_panel="Columns: needed only where the usual names do not settle it")


def _reading(flag: str, text: str, metavar: str) -> Any:
    return option(flag, text, metavar, rich_help_panel="Values")


def import_file(
    file: Annotated[str, typer.Argument(help="The file, a folder of parts, or - for standard input.", metavar="FILE")],
    model: Annotated[str, option("--model", "The model, which is created if it is new.", "NAME")],
    url: options.Url = None,
    version: Annotated[str | None, option("--version", "The version of every row.", "NAME", "MODEL_VERSION")] = None,
    source: Annotated[str | None, option("--source", "Tells apart files that begin with the same row.", "NAME")] = None,
    dry_run: Annotated[bool, option("--dry-run", "Check the file and report refused rows; send nothing.")] = False,
    score: Annotated[str | None, _column("--score", "A binary model's score.")] = None,
    confidence: Annotated[
        str | None, _column("--confidence", "A binary model's probability of whichever class it predicted.")
    ] = None,
    class_scores: Annotated[
        list[str] | None, _column("--class-score", "One class's score. Repeat it for each.", "[CLASS=]COL")
    ] = None,
    prediction: Annotated[str | None, _column("--prediction", "The decision that was served.")] = None,
    label: Annotated[str | None, _column("--label", "The true label.")] = None,
    judge: Annotated[str | None, _column("--judge", "A judge's verdict, which never counts as a label.")] = None,
    reported: Annotated[
        str | None, _column("--reported", "Whether the label was volunteered, as by a complaint.")
    ] = None,
    timestamp: Annotated[str | None, _column("--timestamp", "The time of the event, or of the late label.")] = None,
    id: Annotated[str | None, _column("--id", "The prediction's id.")] = None,
    weight: Annotated[str | None, _column("--weight", "The inverse of the row's chance of being sampled.")] = None,
    amount: Annotated[str | None, _column("--amount", "Money or another size.")] = None,
    version_column: Annotated[str | None, _column("--version-column", "The version of each row.")] = None,
    segments: Annotated[list[str] | None, _column("--segment", "A segment. May be repeated.")] = None,
    ignore: Annotated[list[str] | None, _column("--ignore", "A column to leave out. May be repeated.")] = None,
    labels_only: Annotated[bool, _column("--labels-only", "The file holds late labels, with ids.", None)] = False,
    unlabelled: Annotated[bool, _column("--unlabelled", "The file holds no labels.", None)] = False,
    positive: Annotated[str | None, _reading("--positive", "The label that is positive.", "VALUE")] = None,
    negatives: Annotated[
        list[str] | None, _reading("--negative", "A negative label. May be repeated.", "VALUE")
    ] = None,
    date_format: Annotated[
        str | None, _reading("--date-format", "day-first, month-first, excel, or a strptime pattern.", "FORMAT")
    ] = None,
    decimal: Annotated[str | None, _reading("--decimal", "The decimal mark: point or comma.", "MARK")] = None,
    encoding: Annotated[str | None, _reading("--encoding", "Of text that is not Unicode: cp1252, say.", "NAME")] = None,
    sheet: Annotated[str | None, _reading("--sheet", "The sheet of a workbook.", "NAME")] = None,
    missing: Annotated[
        list[str] | None, _reading("--missing", "A value that stands for no label. May be repeated.", "VALUE")
    ] = None,
    na_is_class: Annotated[
        bool, option("--na-is-class", "The labels NA and N/A name classes.", rich_help_panel="Values")
    ] = False,
    separator: Annotated[
        str | None, _reading("--separator", "Between the fields of a row: one character, or tab.", "MARK")
    ] = None,
    class_separator: Annotated[
        str | None, _reading("--class-separator", "Between the classes in one cell, as in a|b, or newline.", "MARK")
    ] = None,
    header_row: Annotated[
        int | None,
        option(
            "--header-row",
            "The row with the columns' names, from 1.",
            "N",
            min=1,
            max=100_000,
            rich_help_panel="Values",
        ),
    ] = None,
    spellings: Annotated[
        Literal["merge", "keep"] | None, _reading("--spellings", "merge or keep classes such as Cat and cat.", "HOW")
    ] = None,
    output_values: Annotated[
        Literal["rows", "classes"] | None,
        _reading(
            "--output-values", "rows or classes: what the values on a line of SageMaker's output are for.", "WHAT"
        ),
    ] = None,
    text_columns: Annotated[
        list[str] | None, _reading("--text", "A column of names in which 2.0 is not 2.", "COL")
    ] = None,
    whole_columns: Annotated[
        list[str] | None, _reading("--whole", "A column of names in which 2.0 is 2.", "COL")
    ] = None,
    task: Annotated[
        Literal["binary", "multiclass", "multilabel"] | None, option("--task", "The task of a new model.")
    ] = None,
    threshold: Annotated[
        float | None, option("--threshold", "The threshold of a new model.", "SCORE", "IMPORT_THRESHOLD")
    ] = None,
) -> None:
    """
    Load a file of predictions or labels, and print its metrics.

    It may be CSV, TSV, JSON, JSON Lines, Parquet, Arrow or xlsx, compressed or not.
    COL is a name, a place such as [3], counted from 0, or JMESPath such as probs[1].
    Running it again counts nothing twice. The exit status is 3 if some rows were refused.
    """
    from recallwatch.cli.import_report import Report
    from recallwatch.importing.job import run_import
    from recallwatch.importing.options import Options, Question

    reading = Options(
        score=score,
        confidence=confidence,
        class_scores=class_scores or (),
        prediction=prediction,
        label=label,
        judge=judge,
        reported=reported,
        timestamp=timestamp,
        id=id,
        weight=weight,
        amount=amount,
        version_column=version_column,
        segments=segments or (),
        ignore=ignore or (),
        labels_only=labels_only,
        unlabelled=unlabelled,
        version=version,
        positive=positive,
        negatives=negatives or (),
        date_format=date_format,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
        missing=missing or (),
        separator="\t" if separator in ("tab", r"\t") else separator,
        class_separator="\n" if class_separator in ("newline", r"\n") else class_separator,
        na_is_class=na_is_class,
        header_row=header_row,
        spellings=spellings,
        output_values=output_values,
        text_columns=text_columns or (),
        whole_columns=whole_columns or (),
        task=task,
        threshold=threshold,
    )
    with connected(url, model) as client:
        with Report() as report:
            try:
                outcome = run_import(client, file, reading, source, dry_run, report)
            except Question as question:
                report.ask(question, sys.argv[1:])
                raise typer.Exit(1) from None
        report.conclude(client, outcome, dry_run)
    raise typer.Exit(INCOMPLETE if outcome.tally.refused else 0)
