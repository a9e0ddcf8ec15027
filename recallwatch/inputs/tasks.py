"""Infer a new model's task from its first rows, or raise UnclearTask if they allow several."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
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

SCORED_ROWS = 1000  # rows of class scores that are sampled to infer the task
_SMALL_REQUEST_ROWS = 8  # in a smaller request, a model with many classes often shows only two
_CONCLUSIVE_ROWS = 30  # a class with a share of 15% is absent from this many rows less than once in 100 times
_NEVER_CLASSES = {"true", "false", "yes", "no"}  # a model that predicts only these is binary, however few its rows
_COMMON_SHARE = 0.2  # a value as frequent as this is a class, not a stray


@dataclass
class TaskClues:
    """The evidence in a model's first rows. Labels and predictions are counted by their text."""

    labels: Counter[str] = field(default_factory=Counter)
    predictions: Counter[str] = field(default_factory=Counter)
    has_score: bool = False
    has_lists: bool = False  # whether labels or predictions are lists of classes
    class_scores: Sequence[Mapping[str, float]] = ()
    is_whole: bool = False  # true of a file; a request may be the first of many
    is_partial: bool = False  # whether the producer can resend these rows together with later ones


class TaskChoice(NamedTuple):
    """One way to read the rows, with the settings that say so."""

    meaning: str  # a clause that follows "if"
    task: Task
    positive: str | None = None
    negatives: Sequence[str] = ()
    class_separator: str | None = None
    missing: Sequence[str] = ()


class UnclearTask(Invalid):
    """Raised when the rows allow several readings. The API and `import` each turn them into their own options."""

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
        whole = [] if evidence.class_scores else [TaskChoice("it is the name of one class", "multiclass")]
        raise UnclearTask(f"{quoted(value)} could be several classes joined by {separator!r}, or one", several, *whole)
    if evidence.class_scores:
        fits_binary = all(USUAL_LABELS.side(name) != NOT_A_LABEL or is_fraction(name) for name in labels)
        if not classes and fits_binary and are_both_sides(evidence.class_scores, USUAL_LABELS):
            return "binary"
        return "multiclass"
    return "multiclass" if classes else _from_values(replace(evidence, labels=labels))


def _from_values(evidence: TaskClues) -> Task:
    """Infer the task from labels and hard predictions alone."""
    counts: Counter[str] = Counter()  # by canonical form
    names: dict[str, str] = {}  # the first spelling of each canonical form
    for name, rows in (evidence.labels + evidence.predictions).items():
        if not is_fraction(name):
            counts[canonical(name)] += rows
            names.setdefault(canonical(name), name)
    labels, predictions = ({*map(canonical, one)} & names.keys() for one in (evidence.labels, evidence.predictions))
    shown = listed(names[bare] for bare, _ in counts.most_common())
    rows = max(evidence.labels.total(), evidence.predictions.total())

    usual = names.keys() & SIDES.keys() - ({"-1"} if "0" in names else set())
    if len(usual & {"t", "y", "f", "n"}) > 2:  # these are letters of an alphabet, not abbreviations
        return "multiclass"
    is_usual = usual == names.keys()
    could_grow = len(names) <= 2 and not names.keys() <= _NEVER_CLASSES
    if evidence.is_partial and could_grow and (rows < _CONCLUSIVE_ROWS or (len(names) == 1 and not is_usual)):
        raise UnclearTask(
            f"the only values so far are {shown}, which do not show the model's task",
            TaskChoice("it has a positive and a negative", "binary"),
            TaskChoice("it has classes that count alike", "multiclass"),
        )
    if is_usual:
        return "binary"

    # The model may be binary if the rows have two sides, and no third value is both a label and a prediction.
    has_usual_sides = len({SIDES[bare] for bare in usual}) == 2
    sides = usual if has_usual_sides else next((one for one in (labels, predictions, {*names}) if len(one) == 2), set())
    strays = names.keys() - sides
    if not sides or strays & labels & predictions:
        return "multiclass"
    is_numbered = any(bare.isdecimal() for bare in strays)
    is_common = sum(counts[bare] for bare in strays) >= _COMMON_SHARE * counts.total()
    if (is_numbered and not sides <= labels & predictions) or (is_common and not (labels and predictions)):
        return "multiclass"
    is_small = not evidence.is_whole and not evidence.is_partial and rows < _SMALL_REQUEST_ROWS
    if is_small and (not has_usual_sides or is_numbered):
        return "multiclass"

    others = [name for bare, name in names.items() if bare in strays]
    if has_usual_sides and len(strays) == 2 and strays in (labels, predictions):
        doubt = f"the labels and the predictions are spelled differently: {shown}"
        raise UnclearTask(doubt, *_each_as_positive(others, []))
    if has_usual_sides:
        zero = ["0"] if "-1" in strays else []  # naming 0 as the negative rules out -1
        unlabelled = [TaskChoice("those stand for no label", "binary", missing=others)] if strays <= labels else []
        raise UnclearTask(
            f"the values are a binary model's, except for {listed(others, 5)}",
            TaskChoice("those are negatives, as where a judge gave no verdict", "binary", negatives=others),
            *unlabelled or [TaskChoice("their rows are to be refused", "binary", negatives=zero)],
            TaskChoice("those are further classes", "multiclass"),
        )
    raise UnclearTask(
        f"the only values are {shown}, so the model could be binary, or have classes that count alike",
        *_each_as_positive([name for bare, name in names.items() if bare in sides], others),
        TaskChoice("recall is the mean over the classes", "multiclass"),
    )


def _each_as_positive(pair: list[str], strays: list[str]) -> list[TaskChoice]:
    """Return a binary reading for each of two values as the positive. The other one and the strays are negative."""
    rest = ", and all the others are negative" if strays else ""
    return [
        TaskChoice(f"{quoted(one)} is the positive{rest}", "binary", one, [other, *strays])
        for one, other in (pair, pair[::-1])
    ]
