"""Decide a model's task from its settings, its first request and its first labels."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from recallwatch.core.errors import Conflict, Invalid
from recallwatch.ingest.columns import Columns, as_list, types_in
from recallwatch.inputs.meaning import as_name, indicator_width, mostly_one
from recallwatch.inputs.tasks import SCORED_ROWS, Task, TaskChoice, TaskClues, UnclearTask, infer_task
from recallwatch.schema.catalog import Model

_OUTPUTS = ("score", "scores", "prediction")
_MOST_VALUES = 20_000  # a larger request's labels and predictions are sampled evenly down to this many
_LARGEST_SCORE = 1e300  # small enough that a row's sum is finite


def with_task(model: Model, columns: Columns, stated: Task | None, partial: bool) -> Model:
    """Return the model with the task that these rows are for. `stated` is the one that the producer names."""
    may_change = model.task_is_provisional and stated != "binary"
    if stated and model.task not in (None, stated) and not may_change:
        raise Conflict(f"the model is {model.task}, and these rows are for a {stated} one; use another model", "task")
    if not model.has_data:
        task = model.task or stated or _inferred(columns, model, partial)
        is_guess = task == "multiclass" and not (model.task or stated)
        return replace(model.with_task(task, provisional=is_guess), has_data=True)
    if may_change and (stated or columns.given("label").any() or _names_classes(columns)):
        return model.with_task(stated or _inferred(columns, model), provisional=False)
    return model


def _inferred(columns: Columns, model: Model, partial: bool = False) -> Task:
    """Infer the task. If the rows allow several, raise Invalid with the settings for each."""
    settings = model.settings
    if settings.names_labels:
        return "binary"
    evidence = replace(_evidence(columns, model), is_partial=partial)
    if (settings.thresholds or _names_classes(columns)) and not evidence.has_score:
        return "multilabel"
    try:
        return infer_task(evidence, model.classes)
    except UnclearTask as unclear:
        fixes = " ".join(f"If {reading.meaning}, {_fix(reading)}." for reading in unclear.readings)
        raise Invalid(f"nothing was stored, since {unclear.detail}. {fixes}", "task") from None


def _names_classes(columns: Columns) -> bool:
    """Return whether some label or verdict has a form that only a multilabel model's has."""
    return dict in types_in(columns.values("label")) or bool({list, dict} & types_in(columns.values("judge")))


def _fix(reading: TaskChoice) -> str:
    if reading.class_separator:
        return "send them as a list"
    if reading.missing:
        return "send null in their place"
    named = {
        "task": reading.task,
        "positive_label": reading.positive,
        "negative_label": next(iter(reading.negatives), None),
    }
    return f"PUT the model with {json.dumps({name: value[:60] for name, value in named.items() if value})}"


def _evidence(columns: Columns, model: Model) -> TaskClues:
    firsts = {name: rows[0] for name in _OUTPUTS if (rows := np.flatnonzero(columns.given(name))).size}
    output = min(firsts, key=firsts.__getitem__, default=None)
    step = columns.size // _MOST_VALUES + 1
    labels, predictions = (
        [value for value in map(as_name, columns.values(name)[::step]) if value is not None]
        for name in ("label", "prediction")
    )
    scores = _class_scores(columns) if output == "scores" else []
    named = labels or predictions
    has_lists = bool(named) and isinstance(named[0], list)
    if has_lists and _are_one_hot(labels, scores, model):
        return TaskClues(labels=Counter(f"class {row.index(1)}" for row in labels), class_scores=scores)
    return TaskClues(_counted(labels), _counted(predictions), output == "score", has_lists, scores)


def _counted(values: list[Any]) -> Counter[str]:
    return Counter(str(value) for value in values if isinstance(value, str | int | float))


def _are_one_hot(labels: list[Any], scores: list[dict[str, float]], model: Model) -> bool:
    """Return whether each label marks exactly one of several mutually exclusive classes, as in Keras."""
    one_each = indicator_width(labels) and all(sum(row) == 1 for row in labels)
    return bool(one_each) and (mostly_one([sum(row.values()) for row in scores]) if scores else model.has_classes)


def _class_scores(columns: Columns) -> list[dict[str, float]]:
    """Return the finite scores of the first rows. A row that has none is rejected later."""
    if group := columns.wide.get("scores"):
        cells = zip(*(as_list(column[:SCORED_ROWS]) for column in group.values()), strict=True)
        rows = [dict(zip(group, row, strict=True)) for row in cells]
    else:
        rows = [row for row in columns.values("scores")[:SCORED_ROWS] if isinstance(row, dict)]
    return list(filter(None, ({str(name): one for name, one in row.items() if _is_finite(one)} for row in rows)))


def _is_finite(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _LARGEST_SCORE
