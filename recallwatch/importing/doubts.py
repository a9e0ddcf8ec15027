"""Check that a file's scores mean what they seem to, and ask or warn before anything is sent."""

import numpy as np
import pyarrow as pa

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import quoted
from recallwatch.importing import lists
from recallwatch.importing.columns import Layout
from recallwatch.importing.frame import Frame
from recallwatch.importing.labels import same_class
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.options import Answer, Options, Question, answer
from recallwatch.importing.table import Chunk, as_names, mapped
from recallwatch.inputs.labels import NEGATIVE_LABEL, POSITIVE_LABEL, BinaryLabels
from recallwatch.inputs.plausibility import UNLIKELY, WORTH_A_WARNING, Suspicion, of_scores
from recallwatch.inputs.tasks import Task
from recallwatch.schema.model import ModelSettings

_MOST_ROWS = 1 << 15  # the sample's size, which bounds memory
_POSITIVE, _NEGATIVE, _NEITHER = range(3)  # the columns that `of_scores` takes


class ScoreSurvey:
    """Retains a uniform random sample of a binary model's rows: those with the lowest random keys."""

    def __init__(self, layout: Layout, frame: Frame) -> None:
        self._layout, self._frame, self._random = layout, frame, np.random.default_rng(0)
        self._rows: pa.Table | None = None

    def see(self, chunk: Chunk) -> None:
        scores = read_numbers(chunk.columns[self._layout.fields["score"]], ".")
        others = {"label": self._layout.fields.get("label"), "decision": self._layout.decision}
        text = {key: as_names(pa.nulls(scores.size) if at is None else chunk.columns[at]) for key, at in others.items()}
        rows = pa.table(text | {"score": scores, "key": self._random.random(scores.size)}).filter(np.isfinite(scores))
        self._rows = rows = rows if self._rows is None else pa.concat_tables([self._rows, rows])
        if len(rows) > 2 * _MOST_ROWS:
            self._rows = rows.take(np.argpartition(rows["key"].to_numpy(), _MOST_ROWS)[:_MOST_ROWS])

    def check(self, spellings: BinaryLabels, threshold: float, options: Options, has_data: bool) -> list[str]:
        """Raise a Question, or return warnings. Skip what an option or the model's existing data has decided."""
        assert self._rows is not None
        labels, decisions, scores, _ = (column.combine_chunks() for column in self._rows.columns)
        column_of = {POSITIVE_LABEL: _POSITIVE, NEGATIVE_LABEL: _NEGATIVE}
        coded = (
            mapped(one, lambda cell: column_of.get(spellings.side(cell)), pa.int8()) for one in (labels, decisions)
        )
        labels, decisions, scores = (one.fill_null(_NEITHER).to_numpy() for one in (*coded, scores))
        self._check_decisions(scores[decisions == _NEGATIVE], scores[decisions == _POSITIVE], threshold, has_data)
        distinct, place = np.unique(scores, return_inverse=True)
        rows = np.bincount(3 * place + labels, minlength=3 * distinct.size).reshape(-1, 3)
        findings = of_scores(distinct, rows.astype(np.float64), threshold)
        threshold_is_open = options.threshold is None and not has_data
        if threshold_is_open and threshold == ModelSettings().threshold and (decisions == _NEITHER).all():
            findings += _of_negative_scores(distinct, threshold)
        notes = []
        for finding in findings:
            doubt = f"{quoted(self._name)}: {finding.detail}"
            answers = self._answers(finding, distinct, threshold, bool(options.score), threshold_is_open)
            if answers and finding.chance < UNLIKELY:
                raise Question(doubt, *answers)
            notes += [f"{doubt}."] if finding.chance < WORTH_A_WARNING else []
        return notes

    @property
    def _name(self) -> str:
        return self._frame.address(self._layout.fields["score"])

    def _rivals(self) -> list[Answer]:
        names = map(self._frame.address, self._layout.rivals)
        return [answer(f"{quoted(name)} is the score", ("--score", name)) for name in names]

    def _answers(
        self, finding: Suspicion, scores: Floats, threshold: float, was_named: bool, threshold_is_open: bool
    ) -> list[Answer]:
        """Return the possible answers to a finding. A finding with no answers becomes a warning."""
        name = self._name
        if finding.kind in ("scale", "low") and threshold_is_open:
            thresholds = [*_usual_threshold(scores), ("the model's threshold is right", threshold)]
            settled = [answer(meaning, ("--score", name), ("--threshold", f"{one:g}")) for meaning, one in thresholds]
            return [*self._rivals(), *settled]
        if was_named:
            return []
        as_it_is = answer("it is the positive class's score", ("--score", name))
        if finding.kind == "confidence":
            predictions = [] if self._layout.decision is None else [self._layout.decision]
            columns = list(map(self._frame.address, predictions or self._layout.unused))
            if not columns and "label" in self._layout.fields:  # Hugging Face calls its predicted class `label`
                own = self._frame.address(self._layout.fields["label"])
                meaning = f"{quoted(own)} is the predicted class, and this the confidence in it"
                return [answer(meaning, ("--confidence", name), ("--prediction", own), "--unlabelled"), as_it_is]
            confidences = [
                answer(
                    f"it is the confidence in the class in {quoted(one)}", ("--confidence", name), ("--prediction", one)
                )
                for one in columns
            ]
            return [*confidences, as_it_is]
        return [*self._rivals(), as_it_is] if self._layout.rivals else []

    def _check_decisions(self, negatives: Floats, positives: Floats, threshold: float, has_data: bool) -> None:
        """Ask if the file's own predicted classes differ from those that its scores give at the threshold."""
        negative, positive = negatives.max(initial=-np.inf), positives.min(initial=np.inf)
        if self._layout.decision is None or negative < threshold <= positive:
            return
        name, decision = self._name, self._frame.address(self._layout.decision)
        by_score = answer(f"{quoted(name)} is to decide, at {threshold:g}", ("--score", name))
        by_decision = answer(f"{quoted(decision)} is to count, with no scores", ("--prediction", decision))
        served = answer(f"{quoted(decision)} is what was served", ("--score", name), ("--prediction", decision))
        if negative >= positive:
            raise Question(
                f"{quoted(decision)} is negative where {quoted(name)} is {negative:g}, but positive "
                f"where it is {positive:g}",
                answer("that is the probability of whichever class was predicted", ("--confidence", name)),
                served,
                by_score,
                by_decision,
                *self._rivals(),
            )
        side, value = ("negative", negative) if negative >= threshold else ("positive", positive)
        own = _roundest(negative, positive)
        at_own = answer(f"the model's threshold is {own:g}", ("--score", name), ("--threshold", repr(own)))
        raise Question(
            f"{quoted(decision)} is {side} at a score of {value:g} in {quoted(name)}, so it was not decided at the "
            f"model's threshold, {threshold:g}",
            *self._rivals(),
            *([] if has_data else [at_own]),
            served,
            by_decision,
            by_score,
        )


def _of_negative_scores(scores: Floats, threshold: float) -> list[Suspicion]:
    """Report negative scores, since the default threshold is meant for probabilities."""
    if not scores.size or scores[0] >= 0:
        return []
    low, high = scores[0], scores[-1]
    detail = f"the scores run from {low:.3g} to {high:.3g}, but the threshold, {threshold:g}, is for probabilities"
    return [Suspicion("scale", detail, 0)]


def _usual_threshold(scores: Floats) -> list[tuple[str, float]]:
    """Return the likely scale of these ascending scores, with the threshold that means even odds on it."""
    if scores[-1] <= 0:
        return [("they are log probabilities", float(np.log(0.5)))]
    if scores[0] < 0:
        return [("they are logits or margins", 0)]
    return [("they run from 0 to 100", 50)] if 2 < scores[-1] <= 100 else []


def _roundest(above: float, at_most: float) -> float:
    """Return the number with the fewest decimals in a range that may be open on one side.

    >>> _roundest(0.27, 0.35)
    0.3
    """
    top = float(at_most if np.isfinite(at_most) else above + 1)
    floors = (round(np.floor(top * 10**places) / 10**places, places) for places in range(16))
    return float(next((one for one in floors if above < one <= top and np.isfinite(above)), top))


def check_predicted_classes(frame: Frame, layout: Layout, task: Task, decimal: str, model: ModelSettings) -> None:
    """Ask if the file's own predicted classes differ, in its first rows, from those that the class scores give."""
    assert layout.decision is not None
    rows = lists.first_scores(frame, layout.class_scores, decimal, keep_empty=True)
    decision = frame.address(layout.decision)
    for scores, cell in zip(rows, as_names(frame.sample[layout.decision][: len(rows)]).to_pylist(), strict=True):
        own = {
            same_class(name, scores) for name in lists.class_list(cell or "") or ([] if cell == "[]" else [cell or ""])
        }
        if None in own or not scores:  # the cell names no scored class, so it cannot be compared
            continue
        if task == "multilabel":
            agrees = own == {name for name, one in scores.items() if one >= model.thresholds.get(name, model.threshold)}
        else:
            agrees = all(scores[name or ""] == max(scores.values()) for name in own)
        if not agrees:
            scored = [("--class-score", f"{name}={frame.address(at)}") for name, at in layout.class_scores.items()]
            raise Question(
                f"{quoted(decision)} has {quoted(cell)} in a row whose scores give another decision",
                answer(f"{quoted(decision)} is what was served", *scored, ("--prediction", decision)),
                answer(f"{quoted(decision)} is to count, with no scores", ("--prediction", decision)),
                answer("the scores are to decide", ("--ignore", decision)),
            )
