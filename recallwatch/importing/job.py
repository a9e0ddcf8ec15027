"""Run one import, from opening the file until its rows are counted."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.client import Client, NotFound, Unauthorized
from recallwatch.core.errors import Invalid
from recallwatch.core.names import LONGEST_NAME
from recallwatch.importing import review_sheet
from recallwatch.importing.dates import read_times
from recallwatch.importing.events import Conversion
from recallwatch.importing.frame import Frame
from recallwatch.importing.options import Options, Question, answer
from recallwatch.importing.plan import Plan, make_plan
from recallwatch.importing.source import open_table, plain_file
from recallwatch.importing.table import Refused, as_ids, mapped, without_point
from recallwatch.importing.upload import Tally, Upload
from recallwatch.inputs.labels import UNCLEAR_WORDS
from recallwatch.inputs.meaning import canonical
from recallwatch.inputs.plausibility import of_ids
from recallwatch.schema.model import ModelSettings
from recallwatch.schema.replies import ModelInfo

WAITS = 10  # requests that wait for counting, each for as long as the server allows
_IDS_LOOKED_UP = 12  # late labels' ids that are traced, at one request each
_SAME_SIZE = 0.02  # a copy may differ by this share of its rows, which were refused or have been trimmed
_ID_NOTES = {
    "repeated": "rows repeated an id that the model holds, and count once",
    "conflicting": "rows were left out, since the model holds other values under their ids. If the ids are only row "
    "numbers, delete the events and import them with --ignore",
    "outdated": "labels were left out, since the model holds another with a later time. A date alone means the start "
    "of its day; to correct a label, give the time too",
    "orphaned": "labels found no prediction with their id, and wait for one",
}
T = TypeVar("T")


class Observer(Protocol):
    def progress(self, stage: str, share: float) -> None: ...

    def planned(self, plan: Plan) -> None: ...

    def refused(self, unit: str, row: Refused) -> None: ...


@dataclass
class Outcome:
    plan: Plan
    tally: Tally
    counted: bool = True
    times: tuple[int, ...] = ()  # the first and last timestamp in seconds, if the rows have any
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    versions: set[str | None] = field(default_factory=set)  # at least two of them, if the rows have several

    def cover(self, events: pa.Table) -> None:
        if "version" in events.column_names and len(self.versions) < 2:
            self.versions.update(events["version"].unique().to_pylist())
        if "timestamp" in events.column_names and len(events):
            ends = [micros // 10**6 for micros in pc.min_max(events["timestamp"].cast("int64")).as_py().values()]
            self.times = min(*ends, *self.times), max(*ends, *self.times)


def run_import(
    client: Client, name: str, options: Options, source: str | None, dry_run: bool, observer: Observer
) -> Outcome:
    """Import a file. With `dry_run`, send nothing, and tally the rows that would be sent as new."""
    began = time.monotonic()
    with plain_file(name) as path:
        info = _if_readable(client.info)
        model = _settings_of(info) if info else ModelSettings()
        if info and info.classes:  # NA is a class only if the model declares it
            gaps = UNCLEAR_WORDS - {*map(canonical, info.classes)}
            options = replace(options, missing=[*options.missing, *gaps])
        table = Frame(open_table(path, options))
        has_data = bool(info and (info.last_event_at or info.backlog))
        has_amounts = bool(info and info.has_amounts)
        plan = make_plan(path, table, options, model, partial(observer.progress, "Checking"), has_data, has_amounts)
        if info:
            _fit_to_model(client, info, plan)
        observer.planned(plan)
        follows_ids = "id" in plan.layout.fields and not dry_run
        before = _if_readable(client.label_health) if follows_ids else None
        late = plan.layout.labels_only  # an export may correct a label and keep its date
        if options.threshold not in (None, model.threshold) and not dry_run:
            (client.update if info else client.configure)(threshold=options.threshold)
        na_is_class = any(name.lower() in UNCLEAR_WORDS for name in plan.classes.values())
        params = {"task": plan.stated_task, "replace": late, "na_is_class": na_is_class or None}
        sender = client._sender("labels" if late else "events", remember="forever", **params)
        upload = Upload(
            sender,
            plan,
            source,
            observer.refused,
            _copy_of_earlier(client, plan, name) if has_data and not source else None,
        )
        outcome, unanswered = Outcome(plan, upload.tally), 0
        for chunk in table.chunks(plan.layout.used()):
            conversion = Conversion(chunk, plan)
            events, refused = conversion.result()
            unanswered += conversion.unanswered
            outcome.cover(events)
            upload.refuse(refused)
            if dry_run:
                outcome.tally.new += len(events)
            else:
                upload.add(events)
            observer.progress("Sending", chunk.progress)
        upload.finish()
    if unanswered:
        outcome.notes.append(f"{unanswered:,} rows have no label yet, and were left out.")
    if not outcome.tally.new + outcome.tally.repeated:
        if not outcome.tally.refused and unanswered:
            raise Invalid("no row has a label yet; fill in the label column, and import the file again")
        raise Invalid(f"every row was refused. The first reason: {outcome.tally.first_reason}")
    observer.progress("Counting", 1)
    outcome.counted = any(sender.wait() for _ in range(WAITS))
    if follows_ids and outcome.tally.new and (after := _if_readable(client.label_health)):
        for counter, note in _ID_NOTES.items():  # the server accepts repeated ids, so only these counters show them
            if (rise := getattr(after.ids, counter) - (getattr(before.ids, counter) if before else 0)) > 0:
                outcome.notes.append(f"During the import, {rise:,} {note}.")
    if late and outcome.tally.repeated and before and before.ids.corrected:
        outcome.notes.append("If this file takes back a correction to what it said before, pass a new --source.")
    outcome.seconds = time.monotonic() - began
    return outcome


def _settings_of(info: ModelInfo) -> ModelSettings:
    """Return the model's settings, with the classes that it has seen, and with no task if that is still open."""
    task = None if info.task_is_provisional else info.task
    return info.model_copy(update={"classes": info.classes or info.seen_classes, "task": task})


def _copy_of_earlier(client: Client, plan: Plan, name: str) -> Question | None:
    """Return a question if the model already holds about as many events as the file, in the file's own time range.

    A file that was sorted since its import has another first row, and with no ids its rows would count twice.
    """
    fields = plan.layout.fields
    if "id" in fields or "timestamp" not in fields:
        return None
    rows = 0
    ends: list[datetime] = []
    for chunk in plan.frame.chunks([at := fields["timestamp"]]):
        times = read_times(chunk.columns[at], plan.date_format).drop_null()
        rows += len(times)
        ends += pc.min_max(times).as_py().values() if len(times) else []
    if not ends:
        return None
    version = plan.options.version or "*"
    held = _if_readable(partial(client.metrics, start=min(ends), end=max(ends) + timedelta(seconds=1), version=version))
    if not held or abs(held.rows - rows) > _SAME_SIZE * rows:
        return None
    return Question(
        f"the model already holds {held.rows:,} events in the time range of this file's {rows:,}, but no earlier "
        "import began with the same row. If this file was imported before, and then sorted, it would count twice",
        answer("it is other data", ("--source", Path(name).name)),
    )


def _fit_to_model(client: Client, info: ModelInfo, plan: Plan) -> None:
    """Match the model's spelling of names such as 2.0, and warn if late labels find no prediction."""
    fields, known = plan.layout.fields, {at: info.segments.get(key, []) for key, at in plan.layout.segments.items()}
    known[fields.get("version", -1)] = info.versions
    for column, names in known.items():
        if any(name.endswith(".0") for name in names):
            plan.whole.discard(column)
        elif names and all(name.removeprefix("-").isdecimal() for name in names):
            plan.whole.add(column)
    if (at := fields.get("id")) is None or not len(ids := as_ids(plan.frame.sample[at]).drop_null()):
        return

    def held(ids: pa.Array) -> int:
        traces = (_if_readable(partial(client.trace, id)) for id in ids.to_pylist() if len(id) <= LONGEST_NAME)
        return sum(bool(trace and trace.predictions) for trace in traces)

    ids = ids[:: len(ids) // _IDS_LOOKED_UP + 1]
    ids = mapped(ids, review_sheet.id_in, pa.string()) if plan.layout.is_review_sheet else ids
    if at in plan.whole and without_point(ids) != ids and held(ids):
        plan.whole.remove(at)
    if plan.layout.labels_only:
        joined = held(without_point(ids) if plan.is_whole(at) else ids)
        plan.notes += [f"In a sample, {finding.detail}." for finding in of_ids(joined, len(ids) - joined)]


def _if_readable(read: Callable[[], T]) -> T | None:
    """Return the result of `read`, or None if the model is new or the token may only write."""
    try:
        return read()
    except (NotFound, Unauthorized) as error:
        if error.status == 401:
            raise
        return None
