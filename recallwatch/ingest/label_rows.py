"""Handle ambiguous binary labels, and labels that correct each other within one request."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np

from recallwatch.core.arrays import Bools, Ints
from recallwatch.core.errors import quoted
from recallwatch.counts.annotations import REPORT, rows_with, states_label
from recallwatch.counts.batch import CONFIRMED, NO_LABEL, OVERRULED, Batch
from recallwatch.ingest.columns import Column, Columns, Rejections
from recallwatch.inputs.labels import NEGATIVE_LABEL, UNCLEAR_WORDS
from recallwatch.inputs.meaning import WHOLE_AS_FLOAT, canonical
from recallwatch.inputs.plausibility import MINUS_ONE
from recallwatch.schema.catalog import Model

_WHOLE_AS_FLOAT = re.compile(WHOLE_AS_FLOAT)


def later_row_wins(labels: Batch) -> Batch:
    """Apply the last of one request's labels that share an id and a time to all of them."""
    ids = np.sort(labels["id"])
    if not np.count_nonzero(ids[1:] == ids[:-1]):
        return labels
    whole = np.flatnonzero(states_label(labels.with_columns(is_label=np.ones(labels.size, np.bool_))))
    times = np.nan_to_num(labels["time"][whole], nan=np.inf)
    keys = list(zip(labels["id"][whole].tolist(), times.tolist(), strict=True))
    last, source = dict(zip(keys, whole.tolist(), strict=True)), np.arange(labels.size)
    source[whole] = [last[key] for key in keys]
    final = labels.only("label", "truths").in_order(source)
    differs = (final["label"] != labels["label"]) | (final["truths_length"] != labels["truths_length"])
    is_second = (source != np.arange(labels.size)) & (np.minimum(final["label"], labels["label"]) != NO_LABEL)
    superseded = np.where(is_second & ~rows_with(labels, REPORT)[source], np.where(differs, OVERRULED, CONFIRMED), 0)
    return labels.with_columns(**final.columns, superseded=superseded)


def reject_unclear_minus_one(model: Model, labels: Column, sides: Ints, rejections: Rejections) -> None:
    """Reject the label -1 where negatives come as 0, since it then often stands for no label."""
    if model.settings.negative_label is not None or -1 in model.negatives_seen or _are_unsigned(labels):
        return
    minus_one = _is_minus_one(labels, sides)
    if minus_one.any() and (0 in model.negatives_seen or ((sides == NEGATIVE_LABEL) & ~minus_one).any()):
        detail = (
            "-1 beside 0 could be negative, or stand for no label. Send null for no label; if -1 is negative, set the "
            "model's negative_label to -1"
        )
        rejections.add(np.flatnonzero(minus_one), "label", detail)


def reject_unclear_na(model: Model, labels: Column, sides: Ints, rejections: Rejections) -> None:
    """Reject the labels NA and N/A until the model has had a negative, since they may be how it spells one."""
    if model.negatives_seen or model.settings.negative_label is not None or model.unlabelled_negative:
        return
    if isinstance(labels, list) and not (sides == NEGATIVE_LABEL).any():
        words = {word for word in {one for one in labels if type(one) is str} if canonical(word) in UNCLEAR_WORDS}
        rows = [row for row, label in enumerate(labels) if type(label) is str and label in words]
        detail = "N/A could be the negative, or stand for no label. Send null for no label, or set negative_label"
        rejections.add(rows, "label", detail)


def note_negatives(model: Model, labels: Column, sides: Ints, good: Bools, warnings: list[str]) -> Model:
    """Record in the model whether its negatives came as 0 or as -1, since each may come in a request of its own."""
    # The usual request stops here. The masks below run on AVX-512, which slows the whole process on some Xeons.
    if model.settings.negative_label is not None or (0 in model.negatives_seen and _are_unsigned(labels)):
        return model
    minus_one, negative = _is_minus_one(labels, sides), (sides == NEGATIVE_LABEL) & good
    found = {number for number, rows in ((-1, negative & minus_one), (0, negative & ~minus_one)) if rows.any()}
    seen = sorted(found.union(model.negatives_seen))
    if len(seen) == 2 and (-1 in found or seen != model.negatives_seen):
        warnings.append(MINUS_ONE)
    return model if seen == model.negatives_seen else replace(model, negatives_seen=seen)


def _are_unsigned(labels: Column) -> bool:
    if isinstance(labels, list):
        return False
    return labels.dtype.kind in "ub" or (labels.dtype.kind == "i" and np.bitwise_or.reduce(labels) >= 0)


def _is_minus_one(labels: Column, sides: Ints) -> Bools:
    if isinstance(labels, np.ndarray):
        return labels == -1 if labels.dtype.kind in "if" else np.zeros(len(labels), np.bool_)
    negative = (sides == NEGATIVE_LABEL).tolist()
    spellings = {label for label in set(compress(labels, negative)) if canonical(str(label)) == "-1"}
    if not spellings:
        return np.zeros(len(labels), np.bool_)
    return np.array([is_negative and label in spellings for label, is_negative in zip(labels, negative, strict=True)])


def id_warnings(columns: Columns) -> list[str]:
    """Warn if the first id looks like str() of a float. Text ids are never rewritten, so it would not join."""
    first = columns.plain["id"][0]
    if type(first) is not str or not _WHOLE_AS_FLOAT.match(first):
        return []
    return [
        f"the id {quoted(first)} is text, and joins only the same text. If it was made from a column of floats, send "
        "the numbers themselves"
    ]
