"""Which task a new model's first rows are for. Where they could be for several, nothing is guessed."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from recallwatch.core.errors import Invalid, listed, quoted
from recallwatch.inputs.labels import (
    NOT_A_LABEL,
    SIDES,
    USUAL_LABELS,
    is_fraction,
    joined_classes,
    no_label_words,
)
from recallwatch.inputs.meaning import canonical
from recallwatch.inputs.score_lists import are_both_sides

Task = Literal["binary", "multiclass", "multilabel"]
TASKS: tuple[Task, ...] = get_args(Task)

SCORED_ROWS = 1000  # how many rows' class scores are looked at
_TELLING_ROWS = 8  # in a smaller request, a model with many classes often shows only two
_COMMON_SHARE = 0.2  # a value as frequent as this is a class, not a stray


@dataclass
class TaskClues:
    """What the first rows hold. Labels and predictions are counted by their text."""

    labels: Counter[str] = field(default_factory=Counter)
    predictions: Counter[str] = field(default_factory=Counter)
    has_score: bool = False
    has_lists: bool = False  # whether labels or predictions are lists of classes
    class_scores: Sequence[Mapping[str, float]] = ()
    is_whole: bool = False  # true of a file; a request may be the first of many


class TaskChoice(NamedTuple):
    """One way to read the rows, with the settings that say so."""

    meaning: str  # a clause that follows "if"
    task: Task
    positive: str | None = None
    negatives: Sequence[str] = ()
    class_separator: str | None = None


class UnclearTask(Invalid):
    """The rows can be read in more than one way. Each way in turns the readings into its own options."""

    def __init__(self, doubt: str, *readings: TaskChoice) -> None:
        super().__init__(doubt, "task")
        self.readings = readings


def infer_task(evidence: TaskClues, classes: Collection[str] = ()) -> Task:
    """Return the only task that the evidence allows. `classes` are those that the model has already.

    Class scores alone give "multiclass", which the model's first labels may still turn into "multilabel".

    >>> infer_task(TaskClues(labels=Counter(["yes", "no"]), predictions=Counter(["no", "no"])))
    'binary'
    >>> infer_task(TaskClues(class_scores=[{"abuse": 0.7, "threat": 0.8}], has_lists=True))
    'multilabel'
    """
    if evidence.has_score and not classes:
        return "binary"
    if evidence.has_lists:
        return "multilabel"
    scored = {name for row in evidence.class_scores for name in row}.union(classes)
    gaps = no_label_words(evidence.labels, {*scored, *evidence.predictions})
    labels = Counter({name: rows for name, rows in evidence.labels.items() if name not in gaps})
    if joined := joined_classes(labels + evidence.predictions, scored):
        value, separator = joined
        several = TaskChoice(f"{separator!r} separates an event's classes", "multilabel", class_separator=separator)
        whole = TaskChoice("it is the name of one class", "multiclass")
        raise UnclearTask(f"{quoted(value)} could be several classes joined by {separator!r}, or one", several, whole)
    if evidence.class_scores:
        fits_binary = all(USUAL_LABELS.side(name) != NOT_A_LABEL or is_fraction(name) for name in labels)
        if not classes and fits_binary and are_both_sides(evidence.class_scores, USUAL_LABELS):
            return "binary"
        return "multiclass"
    return "multiclass" if classes else _from_values(labels, evidence.predictions, evidence.is_whole)


def _from_values(labels: Counter[str], predictions: Counter[str], is_whole: bool) -> Task:
    """Tell the task from labels and hard predictions."""
    counts = Counter({name: rows for name, rows in (labels + predictions).items() if not is_fraction(name)})
    names = {canonical(name): name for name in counts}
    usual = names.keys() & SIDES.keys()
    strays = [name for bare, name in names.items() if bare not in usual]
    has_third_number = {"0", "-1"} <= usual or any(canonical(name).removeprefix("-").isdecimal() for name in strays)
    are_letters = len(usual & {"t", "y", "f", "n"}) > 2
    if not strays and not has_third_number and not are_letters:
        return "binary"
    shown = listed(name for name, _ in counts.most_common())
    has_both_sides = len({SIDES[bare] for bare in usual}) == 2
    if len(names) == 2 and "0" not in names and (is_whole or max(labels.total(), predictions.total()) >= _TELLING_ROWS):
        one, other = names.values()
        raise UnclearTask(
            f"the only values are {shown}, so the model could be binary, or have two classes that count alike",
            TaskChoice(f"{quoted(one)} is the positive", "binary", one, [other]),
            TaskChoice(f"{quoted(other)} is the positive", "binary", other, [one]),
            TaskChoice("recall is the mean over both classes", "multiclass"),
        )
    if has_both_sides and not has_third_number and not are_letters:
        in_both = any(name in labels and name in predictions for name in strays)
        common = not (labels and predictions) and sum(counts[name] for name in strays) >= _COMMON_SHARE * counts.total()
        if not in_both and not common:
            raise UnclearTask(
                f"the values are a binary model's, except for {listed(strays, 5)}",
                TaskChoice("those are negatives, as where a judge gave no verdict", "binary", negatives=strays),
                TaskChoice("their rows are to be refused", "binary"),
                TaskChoice("those are further classes", "multiclass"),
            )
    return "multiclass"
