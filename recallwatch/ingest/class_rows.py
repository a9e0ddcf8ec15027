"""Validate the scores, predictions and labels of a multiclass or multilabel model."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.errors import quoted
from recallwatch.counts import keys
from recallwatch.counts.annotations import MOST_CLASSES
from recallwatch.counts.batch import NO_DECISION, NO_LABEL, SCORED
from recallwatch.ingest.annotation_rows import ByClass, split_by_class
from recallwatch.ingest.columns import Columns, Rejections, present, types_in
from recallwatch.ingest.values import Names, entries, numbers, texts
from recallwatch.inputs.labels import could_be_classes, no_label_words
from recallwatch.inputs.meaning import as_name, indicated, indicator_width, same_classes
from recallwatch.schema.catalog import Model

_UNCLEAR_NA = "NA could be a class, or stand for no label. Send null for no label, or list the model's `classes`"


@dataclass(frozen=True)
class ClassRows:
    named: dict[str, Names]  # the classes that each field names
    scores: Floats  # one for each name in `scores`
    labelled: Bools
    predicted: Bools  # whether each row has a prediction, which may name no class
    by_class: dict[str, ByClass]  # the verdicts, and the labels that name their classes

    @property
    def every_name(self) -> list[tuple[str, Names]]:
        """Return the classes that the rows name, with the field that names them."""
        return [*self.named.items(), *((field, one.names) for field, one in self.by_class.items())]

    def count_with(self, model: Model) -> int:
        """Return how many classes the model could have once these rows are in."""
        named = (name for _, names in self.every_name for name in names.distinct if name)
        return len({*model.class_numbers, *(() if model.settings.classes else named)})


def check_classes(
    columns: Columns, model: Model, rejections: Rejections, warnings: list[str], na_is_class: bool
) -> ClassRows:
    several = model.task == "multilabel"
    columns, by_class = split_by_class(columns, model, rejections)
    named: dict[str, Names] = {}
    scores, labelled = np.empty(0), np.zeros(columns.size, dtype=np.bool_)
    if "scores" in columns:
        named["scores"], values = entries(columns, "scores", rejections)
        owners = named["scores"].owners
        scores = numbers(values, "scores", rejections, owners)
        if not several:
            empty = columns.given("scores") & (np.bincount(owners, minlength=columns.size) == 0)
            rejections.add(np.flatnonzero(empty), "scores", "must give at least one class a score")
    for field in ("prediction", "label"):
        if field in columns:
            known = {*model.classes, *(name for names in named.values() for name in names.distinct if name)}
            cells = columns.values(field)
            cells = list(map(as_name, cells)) if float in types_in(cells) else cells
            if field == "label":
                if gaps := _no_label_words(cells, known):
                    unclear = could_be_classes(gaps, known)
                    if na_is_class:
                        gaps -= unclear
                    elif not (several or model.settings.classes or "scores" in columns):
                        rows = [row for row, cell in enumerate(cells) if type(cell) is str and cell in unclear]
                        rejections.add(rows, field, _UNCLEAR_NA)
                        gaps -= unclear
                    cells = _without_gaps(cells, gaps, warnings)
                labelled = present(cells)
            else:
                rejections.add(np.flatnonzero(columns.given(field) & ~present(cells)), field, "must not be NaN")
            cells = _without_indicators(cells, field, known, several, rejections)
            named[field] = _as_known(_named(cells, field, several, rejections), field, known, warnings)
    for field, given in by_class.items():
        known = {*model.classes, *(name for names in named.values() for name in names.distinct if name)}
        by_class[field] = replace(given, names=_as_known(given.names, field, known, warnings))
    return ClassRows(named, scores, labelled, columns.given("prediction"), by_class)


def _no_label_words(labels: list[Any], known: set[str]) -> set[str]:
    words = set(labels) if types_in(labels) == {str} else {label for label in labels if type(label) is str}
    return no_label_words(words - known, known)


def _without_gaps(labels: list[Any], gaps: set[str], warnings: list[str]) -> list[Any]:
    """Replace the words that stand for no label by None."""
    if not gaps:
        return labels
    warnings.append(f"the label {quoted(min(gaps))} counts as no label. If it is a class, list it in `classes`")
    return [None if type(label) is str and label in gaps else label for label in labels]


def _without_indicators(
    cells: list[Any], field: str, known: set[str], several: bool, rejections: Rejections
) -> list[Any]:
    """Replace one-hot and multi-hot lists by class names, unless they can be lists of the classes 0 and 1."""
    lists = [cell for cell in cells if type(cell) is list] if list in types_in(cells) else []
    if not (width := indicator_width(lists)) or any(name.isdecimal() and float(name) >= width for name in known):
        return cells
    are_classes = width == 2 and all(sorted(row) == [0, 1] and bool not in types_in(row) for row in lists)
    if several and are_classes and not (known and known.isdisjoint("01")):
        return cells
    numbered = list(map(str, range(width)))
    if not known <= {*numbered, *same_classes(numbered, known).values()}:
        detail = "a 0 or 1 for each class does not say which class is which; name the true classes instead"
        rejections.add([row for row, cell in enumerate(cells) if type(cell) is list], field, detail)
        return cells
    return [indicated(cell, numbered, not several) if type(cell) is list else cell for cell in cells]


def _named(cells: list[Any], field: str, several: bool, rejections: Rejections) -> Names:
    owners = np.flatnonzero(present(cells))
    if not several:
        bad = [row for row, cell in enumerate(cells) if type(cell) is list]
        rejections.add(bad, field, "must be one class; for several an event, create the model with task multilabel")
        return Names.of(texts([cell for cell in cells if cell is not None], field, rejections, owners), owners)
    lists = [cell if type(cell) is list else () for cell in cells]
    items = np.repeat(np.arange(len(cells)), list(map(len, lists)))
    names = texts(list(chain.from_iterable(lists)), field, rejections, items)
    bad_rows = np.union1d([row for row in owners.tolist() if type(cells[row]) is not list], items[~present(names)])
    detail = 'must be a list of class names on a multilabel model, such as ["cat"] or []'
    rejections.add(bad_rows.astype(np.int64), field, detail)
    return Names.of(names, items)


def _as_known(names: Names, field: str, known: set[str], warnings: list[str]) -> Names:
    if known.issuperset(names.distinct) or not (same := same_classes(filter(None, names.distinct), known)):
        return names
    spelled, meant = next(iter(same.items()))
    warnings.append(f"the {field} {quoted(spelled)} was counted as the model's class {quoted(meant)}")
    return replace(names, distinct=[same.get(name, name) for name in names.distinct])


def admit_classes(model: Model, rows: ClassRows, rejections: Rejections, limit: int) -> Model:
    """Reject the rows that name a class which the model cannot have, and add the classes that the others bring."""
    declared = model.settings.classes
    allowed = set(model.classes)
    limit = min(limit, keys.CLASS.size - len(model.vacant_classes))
    why = "is not one of the model's `classes`" if declared else f"would be past the limit of {limit} classes"
    for field, names in rows.every_name:
        admitted = names.admitted(names.in_rows(rejections.good), allowed, 0 if declared else limit - len(allowed))
        allowed.update(name for _, name in names.listed(admitted))
        _reject(names, np.flatnonzero(~admitted[names.codes]), field, why, rejections)
    used = {name: None for _, names in rows.every_name for _, name in names.listed(names.in_rows(rejections.good))}
    if used.keys() <= set(model.classes_with_data):
        return model
    vacant = [name for name in model.vacant_classes if name not in used]
    return replace(model, seen_classes=list(dict.fromkeys([*model.seen_classes, *used])), vacant_classes=vacant)


def _reject(names: Names, items: Ints, field: str, why: str, rejections: Rejections) -> None:
    rejections.add(names.owners[items], field, lambda at: f"{quoted(names.distinct[names.codes[items[at]]])} {why}")


def class_columns(model: Model, rows: ClassRows, good: Bools) -> dict[str, NDArray[Any]]:
    """Build the batch's class columns. Rejected rows get empty lists."""

    def items(field: str) -> tuple[Ints, Ints, Bools]:
        if field not in rows.named:
            return np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64), np.empty(0, dtype=np.bool_)
        names = rows.named[field]
        kept = good[names.owners]
        numbered = np.zeros(len(names.distinct), dtype=np.int64)
        for code, name in names.listed(names.in_rows(good)):
            numbered[code] = model.class_numbers[name]
        return names.owners[kept], numbered[names.codes[kept]], kept

    def each_once(field: str) -> tuple[Ints, Ints]:
        owners, classes, _ = items(field)
        return np.divmod(np.unique(owners * keys.CLASS.size + classes), keys.CLASS.size)

    (score_owners, score_classes, kept), (hard_owners, hard_classes) = items("scores"), each_once("prediction")
    owners = np.append(score_owners, hard_owners)
    scored = np.empty(owners.size, dtype=SCORED)
    scored["class"] = np.append(score_classes, hard_classes)
    scored["score"] = np.append(rows.scores[kept], np.full(hard_owners.size, np.inf))
    columns: dict[str, NDArray[Any]] = {"label": np.where(rows.labelled, 0, NO_LABEL)}
    if owners.size:
        order = np.argsort(owners, kind="stable") if hard_owners.size else slice(None)
        columns |= {"scores": scored[order], "scores_length": np.bincount(owners, minlength=good.size)}
    if (served := score_owners[rows.predicted[score_owners]]).size:
        columns["served"] = np.where(np.bincount(served, minlength=good.size) > 0, 1, NO_DECISION)
    true_owners, true_classes = each_once("label")
    if model.task == "multilabel":
        if score_owners.size and len(model.class_numbers) <= MOST_CLASSES:
            scored_classes = np.bincount(score_owners, minlength=good.size)
            columns["scores_every_class"] = scored_classes >= len(model.classes_with_data)
        return columns | {"truths": true_classes, "truths_length": np.bincount(true_owners, minlength=good.size)}
    columns["label"][true_owners] = true_classes
    return columns
