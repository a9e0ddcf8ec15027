"""The usual names of columns, and which row of a file holds them."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from recallwatch.importing.options import Options
from recallwatch.inputs.meaning import folded

ROWS_SEARCHED = 100
_KEY = re.compile("['\"]:")  # of an object in a cell, cut up by the wrong separator
_NUMBER = re.compile(r"-?\d+[.,]\d+")


def bare(name: str) -> str:
    """
    >>> bare("Ground Truth") == bare("ground_truth") == bare("groundTruth")
    True
    """
    return re.sub(r"[\W_]+", "", folded(name))


_SPELLED = {
    "score": "score scores probability probabilities prob probs proba confidence logit y_score y_scores y_prob y_proba "
    "y_pred_proba y_pred_prob pred_prob pred_proba pred_score predict_proba predicted_prob predicted_proba "
    "predicted_probability predicted_score prediction_score prediction_probability model_score risk_score",
    "prediction": "prediction predictions predicted pred preds y_pred y_hat predicted_label predicted_class pred_label "
    "pred_class prediction_label predict",
    "label": "label labels y y_true y_test truth true ground_truth gt target actual actuals actual_label actual_class "
    "true_label true_class class outcome observed obs gold gold_label",
    "timestamp": "timestamp time date datetime ts event_time event_timestamp event_date created_at predicted_at "
    "scored_at prediction_time prediction_timestamp labelled_at labeled_at",
    "id": "id event_id prediction_id request_id transaction_id uuid",
    "version": "version model_version",
    "weight": "weight sample_weight",
    "observable": "observable",
}
USUAL = {role: frozenset(map(bare, names.split())) for role, names in _SPELLED.items()}


class Header(NamedTuple):
    """Of two candidates, the greater is the likelier."""

    known: int  # how many of its names are usual, or were given in options
    fits: bool  # whether it is as wide as most rows
    width: int
    at: int


def find_header(rows: Sequence[Sequence[str]], options: Options) -> Header | None:
    """The row that names the columns, below any title or export details. None if every row is empty."""
    filled = [(at, place) for at, row in enumerate(rows) for place, cell in enumerate(row, 1) if cell.strip()]
    if not (widths := dict(filled)):  # to each row's last filled cell
        return None
    usual_width = max((count, width) for width, count in Counter(widths.values()).items())[1]
    known = frozenset().union(*USUAL.values(), map(bare, options.named_columns())) - {""}
    names = {at: known & {bare(cell) for cell in rows[at] if not _KEY.search(cell)} for at in widths}
    candidates = [Header(len(names[at]), width >= usual_width, width, at) for at, width in widths.items()]
    if options.header_row is not None:
        return next((header for header in candidates if header.at == options.header_row - 1), None)
    # One known word is weak evidence: export details hold "Date", and data holds "true".
    first_wide = next(header for header in candidates if header.fits)
    above = candidates[max(candidates.index(first_wide) - 1, 0)]
    if not first_wide.known and above.width > 1 and any(map(_NUMBER.fullmatch, rows[first_wide.at])):
        first_wide = above  # a header that leaves its last column without a name
    best = max(candidates, key=lambda header: (header.known, header.fits))
    return best if best.known > max(first_wide.known, 1) else first_wide
