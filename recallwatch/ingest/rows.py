"""Checking a body's rows against a model: the good ones as a batch, and the model with what they add to it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Floats
from recallwatch.core.names import binary_labels
from recallwatch.core.times import DAY, MINUTE
from recallwatch.counts.batch import Batch
from recallwatch.counts.measures import LARGEST_WEIGHT, SMALLEST_WEIGHT
from recallwatch.counts.windows import CLOCK_SLACK, floor_to
from recallwatch.ingest import class_rows, label_rows, slices, values
from recallwatch.ingest.columns import Columns, Rejections
from recallwatch.inputs.meaning import as_name, with_words
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import Task
from recallwatch.settings import Settings

_OUTPUTS = ("score", "scores", "prediction")
_SAMPLE = 100_000
_TRUTH = binary_labels()  # without the words, which may as well be two of several classes
_YES_OR_NO = with_words(_TRUTH)


@dataclass(frozen=True)
class Checked:
    model: Model  # the same object as was given, unless the rows add to it
    batch: Batch
    rejections: Rejections
    warnings: list[str]


def check(columns: Columns, is_label: bool, model: Model, limits: Settings, now: float) -> Checked:
    rejections = columns.rejections.copy()
    if not columns.size:
        return Checked(model, Batch(0, {}), rejections, [])
    guessed, is_first = model.task is None, not model.has_data
    if is_first:
        task = model.task or _infer_task(columns, model)
        model.settings.check_task(task)
        model = replace(model, has_data=True, settings=model.settings.model_copy(update={"task": task}))

    batch: dict[str, NDArray[Any]] = {}
    warnings: list[str] = []
    classes = labels = None
    if model.has_classes:
        if not is_label:
            _one_output(columns, model, "scores", rejections)
        classes = class_rows.check_classes(columns, model, rejections, warnings)
    else:
        if not is_label:
            batch["score"] = _binary_scores(columns, model, rejections)
        if "label" in columns:
            batch["label"], labels = values.binary(columns.plain["label"], "label", model.labels, rejections)
    batch |= _optional_columns(columns, model, rejections, now)
    if is_label:
        nameless = np.flatnonzero(batch["id"] == 0) if "id" in batch else np.arange(columns.size)
        rejections.add(nameless, "id", "a label needs the `id` of its prediction")
    versions = slices.check_versions(columns, rejections) if "version" in columns else None
    segments = slices.check_segments(columns, rejections) if "segments" in columns else None

    # Only now is it known which rows are good, and only they may take up a model's places.
    if guessed and is_label and model.has_classes:
        warnings.append(
            f"from these labels the model is now {model.task}; if it is not, delete it and PUT its settings"
        )
    if "time" in batch and model.settings.retention.day and not is_label:
        too_old = np.count_nonzero(batch["time"][rejections.good] < floor_to(now - model.retention[-1], DAY))
        warnings += [f"{too_old} events are older than retention.day, and will not be counted"] if too_old else []
    if "time" in batch and (ahead := np.count_nonzero((batch["time"] > now + CLOCK_SLACK) & rejections.good)):
        warnings.append(
            f"{ahead} rows are dated over {CLOCK_SLACK // MINUTE} minutes ahead of the server's clock, so windows "
            "that end now leave them out; check the producer's clock"
        )
    if "id" in batch:
        warnings += label_rows.id_warnings(columns)
    if labels is not None:
        model = label_rows.note_negatives(model, labels, batch["label"], rejections.good, is_first, warnings)
    if classes:
        model = class_rows.admit_classes(model, classes, rejections, limits.max_classes)
        batch |= class_rows.class_columns(model, classes, rejections.good)
    if versions is not None:
        numbered, batch["version"] = slices.number_versions(
            model, versions, rejections.good, limits.max_versions, warnings
        )
        model = slices.date_new_versions(model, numbered, batch["version"], batch.get("time"), now)
    if segments:
        model, numbers = slices.number_segments(model, segments, rejections.good, limits, warnings)
        batch |= numbers
    rows = Batch(columns.size, batch)
    rows = rows.where(rejections.good) if rejections.count else rows
    return Checked(model, label_rows.later_row_wins(rows) if is_label else rows, rejections, warnings)


def _infer_task(columns: Columns, model: Model) -> Task:
    settings = model.settings
    if settings.names_labels:
        return "binary"
    firsts = {name: rows[0] for name in _OUTPUTS if (rows := np.flatnonzero(columns.given(name))).size}
    first = min(firsts, key=firsts.__getitem__, default=None)
    if first == "score" and not settings.classes:
        return "binary"
    named = [value for name in ("label", "prediction") for value in map(as_name, columns.values(name))]
    named = [value for value in named if value is not None]
    if settings.thresholds or (named and isinstance(named[0], list)):
        return "multilabel"
    if first == "scores" or settings.classes:
        return "multiclass"
    # Hard predictions or labels alone are binary unless most values are not, or they hold a third whole number.
    sample = named[:: len(named) // _SAMPLE + 1]
    strangers = [sample[at] for at in np.flatnonzero(values.meanings(sample, _TRUTH) == values.NOT_A_LABEL).tolist()]
    numbered = any(type(value) is int or (type(value) is str and value.isdecimal()) for value in strangers)
    return "multiclass" if numbered or 2 * len(strangers) > len(sample) else "binary"


def _one_output(columns: Columns, model: Model, wanted: str, rejections: Rejections) -> None:
    """An event has the kind of score that its model takes, or a hard prediction."""
    unwanted = "score" if wanted == "scores" else "scores"
    detail = f"this model is {model.task}, so an event has `{wanted}` or `prediction`, not `{unwanted}`"
    rejections.add(np.flatnonzero(columns.given(unwanted)), unwanted, detail)
    scored, hard = columns.given(wanted), columns.given("prediction")
    detail = f"send `{wanted}` or `prediction`, not both: with `{wanted}`, the decision is worked out from it"
    rejections.add(np.flatnonzero(scored & hard), "prediction", detail)
    rejections.add(np.flatnonzero(~scored & ~hard), wanted, f"`{wanted}` is required, or else a hard `prediction`")


def _binary_scores(columns: Columns, model: Model, rejections: Rejections) -> Floats:
    scores = values.numbers(columns.plain.get("score", [None] * columns.size), "score", rejections)
    if "prediction" in columns or "scores" in columns or np.count_nonzero(np.isnan(scores)):
        _one_output(columns, model, "score", rejections)
    if "prediction" in columns:
        hard, _ = values.binary(columns.plain["prediction"], "prediction", model.labels, rejections)
        scores = np.where(hard == 1, np.inf, np.where(hard == 0, -np.inf, scores))
        rejections.add(np.flatnonzero(np.isnan(scores)), "prediction", "stands for no value, and one is needed")
    return scores


def _optional_columns(columns: Columns, model: Model, rejections: Rejections, now: float) -> dict[str, NDArray[Any]]:
    batch: dict[str, NDArray[Any]] = {}
    if "id" in columns:
        ids = values.texts(columns.values("id"), "id", rejections)
        batch["id"] = values.id_hashes(ids)
        if model.examples:
            batch["name"] = np.fromiter(ids, object, len(ids))
    if "timestamp" in columns:
        batch["time"] = values.times(columns.plain["timestamp"], rejections, now)
    if "weight" in columns:
        weight = values.numbers(columns.plain["weight"], "weight", rejections)
        bad = np.flatnonzero(((weight < SMALLEST_WEIGHT) & (weight != 0)) | (weight > LARGEST_WEIGHT))
        allowed = f"0, or from {SMALLEST_WEIGHT:g} to {LARGEST_WEIGHT:g}"
        rejections.add(bad, "weight", lambda place: f"must be {allowed}, not {weight[bad[place]]:g}")
        batch["weight"] = np.where(np.isnan(weight), 1.0, weight)
    if "observable" in columns:
        observable = values.meanings(columns.plain["observable"], _YES_OR_NO)
        rejections.add(np.flatnonzero(observable == values.NOT_A_LABEL), "observable", "must be true or false")
        batch["observable"] = observable != 0
    return batch
