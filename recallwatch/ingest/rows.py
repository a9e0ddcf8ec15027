"""Check a body's rows against a model, giving a batch of the good rows and the model with what they add."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import quoted
from recallwatch.core.times import DAY, MINUTE
from recallwatch.counts.batch import NO_AMOUNT, NO_DECISION, NO_LABEL, Batch
from recallwatch.counts.measures import LARGEST_WEIGHT, SMALLEST_WEIGHT
from recallwatch.counts.windows import CLOCK_SLACK, floor_to
from recallwatch.ingest import class_rows, first_rows, label_rows, values
from recallwatch.ingest.annotation_rows import check_said
from recallwatch.ingest.columns import Columns, Rejections
from recallwatch.ingest.segments import check_segments, number_segments
from recallwatch.ingest.traffic import Traffic
from recallwatch.ingest.versions import check_versions, number_versions
from recallwatch.inputs.labels import NEGATIVE_LABEL, NOT_A_LABEL, POSITIVE_LABEL, USUAL_LABELS
from recallwatch.inputs.meaning import without_missing_ids
from recallwatch.inputs.score_lists import OFF_SCALE, PairScale, binary_scores, pair_scale
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import Task
from recallwatch.settings import Settings


@dataclass(frozen=True)
class Checked:
    model: Model  # the same object as was given, unless the rows add to it
    batch: Batch
    rejections: Rejections
    warnings: list[str]
    traffic: Traffic | None = None  # of the segment keys that are full, if the rows have segments


def check(
    columns: Columns,
    is_label: bool,
    model: Model,
    limits: Settings,
    now: float,
    task: Task | None = None,
    partial: bool = False,
    na_is_class: bool = False,
) -> Checked:
    """Check every row against the model. The last three arguments are those of `Submission`."""
    rejections = columns.rejections.copy()
    if not columns.size:
        return Checked(model, Batch(0, {}), rejections, [])
    before, model = model, first_rows.with_task(model, columns, task, partial)

    batch: dict[str, NDArray[Any]] = {}
    warnings: list[str] = []
    classes = labels = None
    scales: dict[str, PairScale] = {}
    versions = check_versions(columns, rejections) if "version" in columns else None
    if model.has_classes:
        if not is_label:
            _check_outputs(columns, model, "scores", rejections)
        classes = class_rows.check_classes(columns, model, rejections, warnings, na_is_class)
    else:
        if not is_label:
            batch["score"], scales = _binary_scores(columns, model, versions, rejections)
            if "prediction" in columns:
                batch |= _with_predictions(columns, model, batch["score"], rejections)
        if "label" in columns:
            batch["label"], labels = values.binary(columns.plain["label"], "label", model.labels, rejections)
            label_rows.reject_unclear_minus_one(model, labels, batch["label"], rejections)
            label_rows.reject_unclear_na(model, labels, batch["label"], rejections)
    said = None
    if "judge" in columns or "reported" in columns or (classes and classes.by_class):
        by_class, count = (classes.by_class, classes.count_with(model)) if classes else ({}, 1)
        said = check_said(columns, model, by_class, count, is_label, rejections, warnings)
    batch |= _optional_columns(columns, model, rejections, now)
    if is_label:
        nameless = np.flatnonzero(batch["id"] == 0) if "id" in batch else np.arange(columns.size)
        rejections.add(nameless, "id", "a label needs the `id` of its prediction")
    segments = check_segments(columns, rejections) if "segments" in columns else None

    # The good rows are now known. Only they may add classes, versions and segments to the model.
    if classes and model.task_is_provisional and (classes.labelled & rejections.good).any():
        model = replace(model, task_is_provisional=False)
    is_guess = model.task != before.task and not task
    has_only_decisions = "prediction" in columns and "score" not in columns
    if is_guess and (model.has_classes if is_label else has_only_decisions and not model.has_classes):
        warnings.append(f"from these rows the model is now {model.task}; if it is not, delete it and PUT its `task`")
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
        model = label_rows.note_negatives(model, labels, batch["label"], rejections.good, warnings)
    if classes:
        model = class_rows.admit_classes(model, classes, rejections, limits.max_classes)
        batch |= class_rows.class_columns(model, classes, rejections.good)
    if said:
        labelled = batch["label"] != NO_LABEL if "label" in batch else np.zeros(columns.size, np.bool_)
        batch |= said.columns(model, labelled, rejections.good)
    if versions is not None or segments:
        times = np.where(np.isnan(batch["time"]), now, batch["time"]) if "time" in batch else np.full(columns.size, now)
    if versions is not None:
        model, batch["version"] = number_versions(
            model, versions, times, rejections.good, limits.max_versions, warnings
        )
    if scales := {name: scale for name, scale in scales.items() if not name or name in model.version_numbers}:
        model = replace(model, pair_scales=model.pair_scales | scales)
    traffic = None
    if segments:
        model, numbers, traffic = number_segments(model, segments, times, rejections.good, limits, warnings)
        batch |= numbers
    rows = Batch(columns.size, batch)
    rows = rows.where(rejections.good) if rejections.count else rows
    model = _noting_fields(model, rows)
    return Checked(model, label_rows.later_row_wins(rows) if is_label else rows, rejections, warnings, traffic)


def _check_outputs(columns: Columns, model: Model, scored_by: str, rejections: Rejections) -> None:
    """Reject events that have neither scores in the field `scored_by` nor a prediction."""
    scored, hard = columns.given(scored_by), columns.given("prediction")
    if model.has_classes:
        detail = f"this model is {model.task}, so an event has `scores` or `prediction`, not `score`"
        rejections.add(np.flatnonzero(columns.given("score")), "score", detail)
    elif "scores" in columns:
        rejections.add(np.flatnonzero(scored & columns.given("scores")), "scores", "send `score` or `scores`, not both")
        scored = scored | columns.given("scores")
    detail = f"`{scored_by}` is required, or else a hard `prediction`"
    rejections.add(np.flatnonzero(~scored & ~hard), scored_by, detail)


def _binary_scores(
    columns: Columns, model: Model, versions: list[str | None] | None, rejections: Rejections
) -> tuple[Floats, dict[str, PairScale]]:
    """Return each row's score, and the scale of each version whose pairs of scores show one for the first time."""
    scales: dict[str, PairScale] = {}
    scores = values.numbers(columns.plain.get("score", [None] * columns.size), "score", rejections)
    if "prediction" in columns or "scores" in columns or np.count_nonzero(np.isnan(scores)):
        _check_outputs(columns, model, "score", rejections)
    if "scores" in columns:
        given, (negative, positive) = columns.given("scores"), _scores_by_side(columns, model, rejections)
        paired = np.full(columns.size, np.nan)
        for version, rows in _rows_by_version(versions).items():
            scale = model.pair_scales.get(version)
            if not scale and (scale := pair_scale(positive[rows], negative[rows])):
                scales[version] = scale
            paired[rows] = binary_scores(positive[rows], negative[rows], scale)
        rejections.add(np.flatnonzero(given & np.isnan(paired) & ~np.isnan(positive)), "scores", OFF_SCALE)
        detail = "this model is binary, so give the score of its positive label"
        rejections.add(np.flatnonzero(given & np.isnan(paired)), "scores", detail)
        scores = np.where(given, paired, scores)
    return scores, scales


def _with_predictions(
    columns: Columns, model: Model, scores: Floats, rejections: Rejections
) -> dict[str, NDArray[Any]]:
    """Return a binary model's outputs. A prediction is the served decision, or with no score an infinite one."""
    hard, _ = values.binary(columns.plain["prediction"], "prediction", model.labels, rejections)
    is_given, is_scored = (hard == POSITIVE_LABEL) | (hard == NEGATIVE_LABEL), ~np.isnan(scores)
    rejections.add(np.flatnonzero(~is_given & ~is_scored), "prediction", "stands for no value, and one is needed")
    outputs = {"score": np.where(is_scored, scores, np.where(hard == POSITIVE_LABEL, np.inf, -np.inf))}
    has_both = is_given & is_scored
    return outputs | {"served": np.where(has_both, hard, NO_DECISION)} if has_both.any() else outputs


def _rows_by_version(versions: list[str | None] | None) -> Mapping[str, list[int] | slice]:
    rows: dict[str, list[int]] = {}
    for row, version in enumerate(versions or ()):
        rows.setdefault(version or "", []).append(row)
    return rows or {"": slice(None)}


def _scores_by_side(columns: Columns, model: Model, rejections: Rejections) -> Floats:
    """Return the negative and the positive class's scores, from `scores` that name a binary model's two labels."""
    names, cells = values.entries(columns, "scores", rejections)
    numbers = values.numbers(cells, "scores", rejections, names.owners)
    sides = values.sides(names.distinct, model.labels)[names.codes]
    others = np.flatnonzero(sides < NEGATIVE_LABEL)
    rejections.add(
        names.owners[others],
        "scores",
        lambda at: (
            f"this model is binary, and {quoted(names.distinct[names.codes[others[at]]])} is not one of its two labels"
        ),
    )
    by_side = np.full((2, columns.size), np.nan)
    for side in (NEGATIVE_LABEL, POSITIVE_LABEL):
        owners = names.owners[sides == side]
        by_side[side, owners] = numbers[sides == side]
        rejections.add(owners[1:][owners[1:] == owners[:-1]], "scores", "names one side of this binary model twice")
    return by_side


def _optional_columns(columns: Columns, model: Model, rejections: Rejections, now: float) -> dict[str, NDArray[Any]]:
    batch: dict[str, NDArray[Any]] = {}
    if "id" in columns:
        ids = without_missing_ids(values.texts(columns.values("id"), "id", rejections))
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
    if "amount" in columns:
        batch |= _amounts(columns, batch.get("weight", 1.0), rejections)
    if "observable" in columns:
        observable = values.sides(columns.plain["observable"], USUAL_LABELS)
        rejections.add(np.flatnonzero(observable == NOT_A_LABEL), "observable", "must be true or false")
        batch["observable"] = observable != 0
    return batch


def _amounts(columns: Columns, weight: Floats | float, rejections: Rejections) -> dict[str, NDArray[Any]]:
    amount = values.numbers(columns.plain["amount"], "amount", rejections)
    negative = np.flatnonzero(amount < 0)
    rejections.add(negative, "amount", lambda place: f"must be 0 or more, not {amount[negative[place]]:g}")
    too_large = np.flatnonzero(amount > LARGEST_WEIGHT / np.maximum(weight, 1))
    rejections.add(too_large, "amount", f"times the weight, it is over {LARGEST_WEIGHT:g}; send it in a larger unit")
    is_missing = np.isnan(amount)
    return {} if is_missing.all() else {"amount": np.where(is_missing, NO_AMOUNT, amount)}


def _noting_fields(model: Model, rows: Batch) -> Model:
    """Record that the model has amounts, served decisions or annotations, once a row brings the first."""
    if "annotations" in rows and not model.has_annotations and rows["annotations"].size:
        model = replace(model, has_annotations=True, task_is_provisional=False)
    if "amount" in rows and not model.has_amounts and (rows["amount"] != NO_AMOUNT).any():
        model = replace(model, has_amounts=True)
    if "served" in rows and not model.has_own_decisions and (rows["served"] != NO_DECISION).any():
        model = replace(model, has_own_decisions=True, task_is_provisional=False)
    return model
