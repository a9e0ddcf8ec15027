"""What `recallwatch import` prints: progress and refused rows on standard error, the result on standard output."""

import math
import re
import shlex
from typing import Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from recallwatch.cli import terminal
from recallwatch.client import Client, Unauthorized
from recallwatch.core.errors import Unavailable, listed, quoted
from recallwatch.core.times import to_datetime
from recallwatch.importing.job import Outcome
from recallwatch.importing.options import Question
from recallwatch.importing.plan import Plan
from recallwatch.importing.table import Refused
from recallwatch.schema.queries import Scope

REFUSALS_ON_SCREEN = 20


class Report:
    def __init__(self) -> None:
        self._out, self._err = terminal.console(), terminal.console(stderr=True)
        columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        self._bar = Progress(
            *columns, console=self._err, transient=True, redirect_stdout=False, disable=not self._err.is_terminal
        )
        self._task = self._bar.add_task("Opening", total=None)
        self._refusals = 0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._err.is_terminal:
            self._bar.stop()
            if (hidden := self._refusals - REFUSALS_ON_SCREEN) > 0:
                self._warn(f"... and {hidden:,} more. To list them all, add: --dry-run 2> refused.txt")
        if kind is KeyboardInterrupt:
            self._warn("Interrupted. Run the same command again to finish: nothing is counted twice.")

    def progress(self, stage: str, share: float) -> None:
        self._bar.update(self._task, description=stage, completed=share, total=1)

    def planned(self, plan: Plan) -> None:
        layout, names = plan.layout, plan.frame.names
        parts = [f"{role} from {quoted(names[at])}" for role, at in layout.fields.items()]
        if layout.is_confidence and layout.decision is not None:
            parts.append(f"the class that the score is for from {quoted(names[layout.decision])}")
        for role, columns in (("class scores", layout.class_scores), ("segments", layout.segments)):
            if columns:
                parts.append(f"{role} from {listed(names[at] for at in columns.values())}")
        self._err.print(terminal.line(f"Reading {'; '.join(parts)}."))
        if layout.is_review_sheet and "timestamp" not in layout.fields:
            self._err.print(
                terminal.line("This is a review sheet: its times are the events', so the labels count as of now.")
            )
        for note in plan.notes:
            self._warn(note)

    def refused(self, unit: str, row: Refused) -> None:
        self._refusals += 1
        text = terminal.visible(f"refused {unit} {row.line}: {row.detail}")
        if not self._err.is_terminal:
            print(text, file=self._err.file)  # there may be millions, and rich is slow
        elif self._refusals <= REFUSALS_ON_SCREEN:
            self._warn(text)

    def ask(self, question: Question, arguments: list[str]) -> None:
        """Print the ambiguity, and for each interpretation the user's command with the options that select it."""
        if self._err.is_terminal:
            self._bar.stop()
        arguments = [re.sub(r"(?<=://)[^/]*@", "PASSWORD@", argument) for argument in arguments]
        lines = [f"error: {question.doubt}. Nothing was sent."]
        for meaning, more in question.answers:
            lines += ["", f"If {meaning}:", "  " + shlex.join(["recallwatch", *arguments, *more])]
        print(*map(terminal.visible, lines), sep="\n", file=self._err.file)  # rich would break a long command's line

    def conclude(self, client: Client, outcome: Outcome, dry_run: bool) -> None:
        tally = outcome.tally
        layout = outcome.plan.layout
        noun = "events" if not layout.labels_only else "labels" if "label" in layout.fields else "verdicts"
        summary = f"{'Would send' if dry_run else 'Imported'} {tally.new:,} {noun}"
        summary += f"; {tally.repeated:,} had been imported before" if tally.repeated else ""
        summary += f"; refused {tally.refused:,}" if tally.refused else ""
        self._out.print(terminal.line(f"{summary}."))
        for warning in (*tally.warnings, *outcome.notes):
            self._warn(warning)
        if not outcome.counted:
            raise Unavailable("the rows are stored, but not yet counted. Is a worker running?")
        if dry_run:
            return
        if tally.refused:
            self._warn(
                "To add the refused rows, fix them in a file of their own, under the same header. Do not import "
                "this file again once fixed: it would stop, or count every row again if its first row has changed."
            )
        version = next(iter(outcome.versions)) if len(outcome.versions) == 1 else None
        try:
            metrics = client.metrics(**_time_range(outcome) | {"version": version})
        except Unauthorized:  # a token that may only write
            return
        self._out.print()
        self._out.print(terminal.metrics_view(metrics))
        if noun == "events" and metrics.rows > tally.new + tally.repeated:
            self._warn("These figures include other events of the model in the same time range.")
            if not tally.repeated and "id" not in layout.fields and metrics.rows >= 1.5 * tally.new:
                self._warn(
                    "If those came from this file, before it was sorted or its first row changed, they now count "
                    "twice. To undo that, delete those days and import the file once."
                )

    def _warn(self, text: str) -> None:
        self._err.print(terminal.line(text, "yellow"))


def _time_range(outcome: Outcome) -> Scope:
    if outcome.plan.layout.labels_only:  # their times say nothing of their predictions'
        return {"window": "all"}
    if outcome.times:
        return {"start": to_datetime(outcome.times[0]), "end": to_datetime(outcome.times[1] + 1)}
    # Rows without times were counted on arrival: just now, or during an earlier run.
    return {"window": "all" if outcome.tally.repeated else f"{math.ceil(outcome.seconds) + 1}s"}
