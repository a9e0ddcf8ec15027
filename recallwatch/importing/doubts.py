"""Holds what a file would count as against what is plausible, and asks or warns before anything is sent."""

import numpy as np
import pyarrow as pa

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing.columns import Layout
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.table import Chunk, as_names, mapped
from recallwatch.inputs.meaning import canonical
from recallwatch.inputs.plausibility import UNLIKELY, WORTH_A_WARNING, of_scores

_MOST_ROWS = 1 << 15


class ScoreSurvey:
    """Keeps a random sample of the rows: those that drew the lowest lots."""

    def __init__(self, layout: Layout, names: list[str]) -> None:
        self._layout, self._names, self._random = layout, names, np.random.default_rng(0)
        self._rows: pa.Table | None = None

    def see(self, chunk: Chunk) -> None:
        scores = read_numbers(chunk.columns[self._layout.fields["score"]], ".")
        others = {"label": self._layout.fields.get("label"), "decision": self._layout.decision}
        text = {key: as_names(pa.nulls(scores.size) if at is None else chunk.columns[at]) for key, at in others.items()}
        rows = pa.table(text | {"score": scores, "lot": self._random.random(scores.size)}).filter(np.isfinite(scores))
        self._rows = rows = rows if self._rows is None else pa.concat_tables([self._rows, rows])
        if len(rows) > 2 * _MOST_ROWS:
            self._rows = rows.take(np.argpartition(rows["lot"].to_numpy(), _MOST_ROWS)[:_MOST_ROWS])

    def warnings(self, sides: dict[str, bool], threshold: float, was_named: bool) -> list[str]:
        """A column that the user named is never asked about."""
        assert self._rows is not None
        layout, score = self._layout, quoted(self._names[self._layout.fields["score"]])
        labels, decisions, scores, _ = (column.combine_chunks() for column in self._rows.columns)
        outcomes = {name: int(not side) for name, side in sides.items()}  # positive, negative, and 2 for neither
        coded = (mapped(one, lambda cell: outcomes.get(canonical(cell)), pa.int8()) for one in (labels, decisions))
        labels, decisions, scores = (one.fill_null(2).to_numpy() for one in (*coded, scores))
        notes = self._against(scores[decisions == 1], scores[decisions == 0], score, threshold)
        distinct, place = np.unique(scores, return_inverse=True)
        rows = np.bincount(3 * place + labels, minlength=3 * distinct.size).reshape(-1, 3)
        for finding in of_scores(distinct, rows.astype(np.float64), threshold):
            mend = layout.rivals and f"Other columns that --score could name: {layout.rivals}"
            if finding.kind == "confidence":
                mend = f"If so, pass --confidence {score}, and --prediction with the column of predicted classes"
            if mend and not was_named and finding.chance < UNLIKELY:
                raise Invalid(f"{score}: {finding.detail}. {mend}. To go on with it as it is, pass --score {score}")
            if finding.chance < WORTH_A_WARNING:
                notes.append(f"{score}: {finding.detail}. {mend}".rstrip(". ") + ".")
        return notes

    def _against(self, negatives: Floats, positives: Floats, score: str, threshold: float) -> list[str]:
        """The file's own predicted classes show another threshold, or a confidence such as PyCaret writes."""
        negative, positive = negatives.max(initial=-np.inf), positives.min(initial=np.inf)
        if self._layout.decision is None or negative < threshold <= positive:
            return []
        decision = quoted(self._names[self._layout.decision])
        if negative > positive:
            raise Invalid(
                f"{decision} is negative where {score} is {negative:g}, but positive where it is {positive:g}. If it "
                f"is the probability of whichever class was predicted, pass --confidence {score}; if the positive "
                f"class's score, --score {score}. To count the predicted classes alone, pass --prediction {decision}"
            )
        side, value = ("negative", negative) if negative >= threshold else ("positive", positive)
        used = f"Rows are decided by {score} at the model's threshold, {threshold:g}. {decision} is not used"
        return [f"{used}, and differs: it is {side} at a score of {value:g}. To match it, change the threshold."]
