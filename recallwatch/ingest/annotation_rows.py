"""Validate what rows say beside their labels: a judge's verdicts, reports, and the labels of single classes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Ints
from recallwatch.core.errors import quoted
from recallwatch.counts import annotations
from recallwatch.counts.annotations import MOST_CLASSES
from recallwatch.counts.batch import NO_LABEL
from recallwatch.ingest import values
from recallwatch.ingest.columns import Columns, Rejections, blank_as_missing, present, types_in
from recallwatch.ingest.values import Names
from recallwatch.inputs.labels import NOT_A_LABEL, USUAL_LABELS
from recallwatch.schema.catalog import Model

_WHICH_MODELS = (
    f"verdicts, reports and labels by class are for a binary model, or a multilabel one of up to {MOST_CLASSES} classes"
)
_KINDS = {"label": annotations.CLASS_LABEL, "judge": annotations.VERDICT, "reported": annotations.REPORT}


@dataclass(frozen=True)
class ByClass:
    """A yes or a no for some classes of each row."""

    names: Names
    yes: Bools
    covers_rest: Bools  # by row: whether it came as a list, which says no to every class that it does not name


def split_by_class(columns: Columns, model: Model, rejections: Rejections) -> tuple[Columns, dict[str, ByClass]]:
    """Take a multilabel model's verdicts, and its labels that name their classes, out of the columns."""
    if model.task != "multilabel":
        return columns, {}
    found = {}
    if "label" in columns and dict in types_in(cells := columns.values("label")):
        found["label"] = _by_class([cell if type(cell) is dict else None for cell in cells], "label", rejections)
        is_empty = np.bincount(found["label"].names.owners, minlength=columns.size) == 0
        empty = [row for row in np.flatnonzero(is_empty).tolist() if type(cells[row]) is dict]
        rejections.add(empty, "label", "names no class; send null for no label, or [] if no class is true")
        lists = [None if type(cell) is dict else cell for cell in cells]
        columns = replace(columns, plain=columns.plain | {"label": lists})
    if "judge" in columns:
        found["judge"] = _by_class(blank_as_missing(columns.values("judge")), "judge", rejections)
    return columns, found


def _by_class(cells: list[Any], column: str, rejections: Rejections) -> ByClass:
    is_list = np.array([type(cell) is list for cell in cells], np.bool_)
    malformed = [row for row, cell in enumerate(cells) if cell is not None and type(cell) not in (list, dict)]
    rejections.add(malformed, column, 'must be a list of classes, such as ["hate"], or like {"hate": true}')
    owners = np.repeat(np.arange(len(cells)), [len(cell) if type(cell) is list else 0 for cell in cells])
    listed = values.texts([name for cell in cells if type(cell) is list for name in cell], column, rejections, owners)
    rejections.add(owners[~present(listed)], column, "must list the names of classes")
    objects: list[Any] = [cell if type(cell) is dict else None for cell in cells]
    for row, name in zip(owners.tolist(), listed, strict=True):
        objects[row] = (objects[row] or {}) | ({name: True} if name else {})
    names, given = values.entries(Columns(len(cells), rejections, {column: objects}), column, rejections)
    sides = values.sides(given, USUAL_LABELS)
    bad = np.flatnonzero((sides == NOT_A_LABEL) | (sides == NO_LABEL))
    rejections.add(
        names.owners[bad],
        column,
        lambda at: f"the class {quoted(names.distinct[names.codes[bad[at]]])} must be true, false or null",
    )
    return ByClass(names, sides > 0, is_list)


@dataclass(frozen=True)
class Said:
    """What a body's rows say beside their whole labels."""

    verdicts: Ints | None = None  # of a binary model; NO_LABEL where a row has none
    reported: Bools | None = None
    by_class: dict[str, ByClass] = field(default_factory=dict)  # by the field that it came in

    def columns(self, model: Model, labelled: Bools, good: Bools) -> dict[str, NDArray[Any]]:
        """Build the batch's annotations. `labelled` marks the rows with a whole label."""
        classes = len(model.seen_classes) if model.has_classes else 1
        answers = {name: _answers(model, one, good, classes) for name, one in self.by_class.items()}
        if self.verdicts is not None:
            answers["judge"] = np.where(good, self.verdicts, NO_LABEL)[:, None]
        if self.reported is not None:
            has_label = labelled[:, None] | (answers.get("label", np.full((1, classes), NO_LABEL)) != NO_LABEL)
            answers["reported"] = np.where(has_label & (good & self.reported)[:, None], 1, NO_LABEL)
        owners, items = [], []
        for name, given in answers.items():
            rows, class_ = np.nonzero(given != NO_LABEL)
            owners.append(rows)
            items.append(annotations.made(_KINDS[name], class_, given[rows, class_]))
        if not sum(map(len, owners)):
            return {}
        return annotations.as_columns(np.concatenate(owners), np.concatenate(items), good.size)


def check_said(
    columns: Columns,
    model: Model,
    by_class: dict[str, ByClass],
    classes: int,
    is_label: bool,
    rejections: Rejections,
    warnings: list[str],
) -> Said:
    """Check the verdicts and reports of a model that would have so many classes with these rows."""
    verdicts, reported, judged = None, None, columns.given("judge")
    if "reported" in columns:
        sides = values.sides(columns.plain["reported"], USUAL_LABELS)
        rejections.add(np.flatnonzero(sides == NOT_A_LABEL), "reported", "must be true or false")
        reported = sides > 0
    if is_label and "label" not in columns:
        rejections.add(np.flatnonzero(~judged), "label", "`label` is required, or else a `judge`")
    # Such a row must not be taken for a retraction, as one with no label and no verdict is.
    alone = judged & ~columns.given("label") & is_label
    if "label" in by_class:
        alone[by_class["label"].names.owners] = False

    if model.task == "multiclass" or classes > MOST_CLASSES:
        if reported is not None:
            rejections.add(np.flatnonzero(reported), "reported", f"reports cannot be counted: {_WHICH_MODELS}")
        if "label" in by_class:
            rejections.add(by_class["label"].names.owners, "label", f"must be a list: {_WHICH_MODELS}")
        rejections.add(np.flatnonzero(alone), "judge", f"verdicts cannot be counted: {_WHICH_MODELS}")
        if (judged & rejections.good).any():  # A verdict only sharpens the estimate, so the rest of its row is stored.
            warnings.append(f"`judge` was left out: {_WHICH_MODELS}")
        return Said()
    if "judge" in by_class:
        verdict = by_class["judge"]
        judged = verdict.covers_rest | (np.bincount(verdict.names.owners, minlength=columns.size) > 0)
    elif "judge" in columns:
        verdicts = values.binary(columns.plain["judge"], "judge", model.labels, rejections)[0]
        judged = verdicts != NO_LABEL
    rejections.add(np.flatnonzero(alone & ~judged), "judge", "stands for no value, and the row has no label")
    return Said(verdicts, reported, by_class)


def _answers(model: Model, given: ByClass, good: Bools, classes: int) -> NDArray[Any]:
    """Return 1, 0 or NO_LABEL, by [row, class]."""
    names, answers = given.names, np.full((good.size, classes), NO_LABEL, np.int8)
    answers[given.covers_rest & good] = 0
    numbers = np.array([model.class_numbers.get(name, 0) for name in names.distinct], np.int64)
    kept = good[names.owners]
    answers[names.owners[kept], numbers[names.codes[kept]]] = given.yes[kept]
    return answers
