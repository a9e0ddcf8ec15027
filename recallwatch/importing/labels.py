"""Decide, from the whole file, which task its labels and predictions are for and how each is spelled."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from recallwatch.core.errors import Invalid, listed, quoted
from recallwatch.importing.options import MOST_ANSWERS, Answer, Options, Question, answer
from recallwatch.inputs.labels import (
    NEGATIVE_LABEL,
    NO_LABEL_WORDS,
    NOT_A_LABEL,
    POSITIVE_LABEL,
    SIDES,
    UNCLEAR_WORDS,
    BinaryLabels,
    could_be_classes,
    is_fraction,
    no_label_words,
)
from recallwatch.inputs.meaning import MISSING, canonical, same_classes
from recallwatch.inputs.tasks import Task, TaskChoice, TaskClues, UnclearTask, infer_task
from recallwatch.schema.model import ModelSettings

_COMMON_ROWS = 10  # fewer rows that are not binary may be typing errors
_COMMON_SHARE = 0.2  # a larger share of such rows suggests further classes
_RARE_SHARE = 0.01  # where one side never occurs, a value that is more frequent than this may be that side


def choose_task(evidence: TaskClues, options: Options, model: ModelSettings) -> Task:
    """Return the task that the model or the options state, or else the only one that the file allows."""
    if model.task:
        return model.task
    names_sides = options.positive or (options.negatives and not evidence.has_lists) or model.names_labels
    if names_sides and not evidence.class_scores:
        return "binary"
    if model.thresholds and not evidence.has_score:
        return "multilabel"
    try:
        return infer_task(evidence, model.classes or ())
    except UnclearTask as unclear:
        raise Question(unclear.detail, *map(_answer_for, unclear.readings)) from None


def _answer_for(reading: TaskChoice) -> Answer:
    if reading.class_separator:
        return answer(reading.meaning, ("--class-separator", reading.class_separator.replace("\n", "newline")))
    if reading.missing:
        return answer(reading.meaning, *(("--missing", value) for value in reading.missing[:MOST_ANSWERS]))
    if reading.positive:  # a single negative is found without an option
        negatives = _negatives(reading.negatives) if len(reading.negatives) > 1 else []
        return answer(reading.meaning, ("--positive", reading.positive), *negatives)
    return answer(reading.meaning, *_negatives(reading.negatives) or [("--task", reading.task)])


def _negatives(values: Sequence[str]) -> list[tuple[str, str]]:
    return [("--negative", value) for value in values[:MOST_ANSWERS]]


def choose_binary_labels(
    truths: Counter[str], predicted: Counter[str], options: Options, model: ModelSettings
) -> BinaryLabels:
    """Return the spellings of the positive and the negative, or ask. Rows with other values are refused later."""
    missing = {*map(canonical, options.missing)}
    counts = Counter({value: rows for value, rows in (truths + predicted).items() if canonical(value) not in missing})
    shown = listed(value for value, _ in counts.most_common())
    first: dict[str, str] = {}
    for value, _ in counts.most_common():
        first.setdefault(canonical(value), value)
    values = [value for bare, value in first.items() if not is_fraction(value)]
    if options.positive is not None:
        # The options may name the predictions while the labels have the usual spellings, or the other way round.
        named = {*map(canonical, [options.positive, *options.negatives])}
        columns = [{*map(canonical, column)} - missing for column in (truths, predicted)]
        usual = next((one for one in columns if _are_usual_sides(one) and named.isdisjoint(SIDES)), set())
        rest = [value for value in values if canonical(value) not in usual or not all(columns)]
        labels = _named_labels(rest, options.positive, options.negatives, shown, exclusive=rest == values)
    else:
        labels = BinaryLabels(model.positive_label, [model.negative_label, *options.negatives])
        own = model.positive_label
        if own is not None and model.negative_label is None and not options.negatives and canonical(str(own)) in first:
            strays = [value for value in values if labels.side(value) == NOT_A_LABEL]
            labels = _named_labels(values, str(own), [], shown) if strays else labels
    sides = {value: labels.side(value) for value in values}
    strays = [value for value, side in sides.items() if side == NOT_A_LABEL]
    for word in (value for value in strays if canonical(value) in MISSING):
        raise _negative_or_missing(word, shown)
    if NEGATIVE_LABEL not in map(labels.side, truths) and model.labels.unlabelled != "negative":
        for word in (value for value in truths if canonical(value) in UNCLEAR_WORDS):
            if model.negative_label is None and not options.negatives:
                raise _negative_or_missing(word, listed(truths))
    both = [first.get(number) for number in ("0", "-1")]
    if all(sides.get(one or "") == NEGATIVE_LABEL for one in both) and -1 not in labels.declared:
        raise Question(
            f"the labels are {shown}, so -1 may be negative or may stand for no label",
            answer("it is negative", ("--negative", "0"), ("--negative", "-1")),
            answer("it stands for no label", ("--missing", "-1")),
        )
    stray_rows = sum(rows for value, rows in counts.items() if first[canonical(value)] in strays)
    is_common = stray_rows >= _COMMON_ROWS and stray_rows > _COMMON_SHARE * counts.total()
    lacks_a_side = (
        not {*sides.values()} >= {POSITIVE_LABEL, NEGATIVE_LABEL} and stray_rows > _RARE_SHARE * counts.total()
    )
    if options.positive is None and (lacks_a_side or (is_common and not options.negatives)):
        candidates = [value for value in values if canonical(value) not in NO_LABEL_WORDS][:MOST_ANSWERS]
        raise Question(
            f"the labels are {shown}, which do not say which is positive. For several classes, name each one's score "
            "with --class-score, or the predicted classes with --prediction",
            *(answer(f"{quoted(value)} is the positive", ("--positive", value)) for value in candidates),
        )
    return labels


def _are_usual_sides(values: set[str]) -> bool:
    return bool(values) and values <= {*SIDES, *NO_LABEL_WORDS} and not values.isdisjoint(SIDES)


def _named_labels(
    values: list[str], positive: str, negatives: Sequence[str], shown: str, exclusive: bool = True
) -> BinaryLabels:
    """Return labels that accept only the named values. Where the file has just one other, that is the negative."""
    if canonical(positive) in map(canonical, negatives):
        raise Invalid(f"{quoted(positive)} cannot be both --positive and --negative")
    named = {canonical(name) for name in (positive, *negatives)}
    others = [value for value in values if canonical(value) not in (*named, *MISSING)]
    if canonical(positive) not in map(canonical, values) and len(others) > (not negatives):
        raise Invalid(f"the positive label {quoted(positive)} is not among the labels, {shown}; check --positive")
    if not negatives and len(others) > 1:
        raise Question(
            f"the labels are {shown}, so more than one could be negative",
            answer("all the others are", *_negatives(others)),
            answer(f"only {quoted(others[0])} is, and the rest are to be refused", *_negatives(others[:1])),
        )
    return BinaryLabels(canonical(positive), [canonical(name) for name in negatives or others], exclusive)


def _negative_or_missing(word: str, shown: str) -> Question:
    return Question(
        f"the labels are {shown}, so {quoted(word)} may be the negative or may stand for no label",
        answer("it is negative", ("--negative", word)),
        answer("it stands for no label", ("--missing", word)),
    )


def choose_classes(
    labels: Collection[str], predicted: Collection[str], scored: Collection[str], model: ModelSettings, options: Options
) -> dict[str, str]:
    """Return the class that each label or prediction names. Those that stand for no label are left out."""
    declared = model.classes or []
    known = {*predicted, *scored, *declared}
    gaps = no_label_words((label for label in labels if not same_class(label, scored)), known)
    unclear = could_be_classes(gaps, known)
    if options.na_is_class:
        gaps -= unclear
    elif unclear and not scored:
        raise Question(
            f"the label {quoted(min(unclear))} may be a class that is never predicted, or may stand for no label",
            answer("it is a class", "--na-is-class"),
            answer("it stands for no label", ("--missing", min(unclear))),
        )
    values = {*labels, *predicted} - gaps
    # A CSV file has no types, so whole numbers that were floats have kept their point.
    whole = {value: value.removesuffix(".0") for value in values if canonical(value) not in MISSING}
    if scored or not all(number.removeprefix("-").isdecimal() for number in whole.values()):
        whole = same_classes(labels, known)
    return {name: same_class(name, scored) or (name if name in declared else whole.get(name, name)) for name in values}


def merge_spellings(
    classes: dict[str, str], counts: Counter[str], known: Collection[str], merge: bool
) -> dict[str, str]:
    """Merge classes that differ only in spelling if `merge` is set, or else ask. `known` classes stay apart."""
    usual: dict[str, str] = {}
    merged = {}
    for name in [*known, *(classes[value] for value, _ in counts.most_common() if value in classes)]:
        twin = usual.setdefault(canonical(name).rstrip("."), name)
        merged[name] = name if name in known else twin
        if merged[name] != name and not merge:
            raise Question(
                f"the classes {quoted(twin)} and {quoted(name)} differ only in spelling",
                answer("such classes are one", ("--spellings", "merge")),
                answer("they count apart", ("--spellings", "keep")),
            )
    return {value: merged[name] for value, name in classes.items()}


def same_class(name: str, others: Collection[str]) -> str | None:
    """Return `name` if it is in `others`, or else the only one of them that differs from it just in spelling."""
    alike = [name] if name in others else [other for other in others if canonical(other) == canonical(name)]
    return alike[0] if len(alike) == 1 else None


def spelled_as(columns: Mapping[str, int], classes: Collection[str], labels: Collection[str]) -> dict[str, int]:
    """Name each column's class as the model or the labels spell it, since a header's letter case never matters."""
    spelled = {same_class(name, classes) or same_class(name, labels) or name: at for name, at in columns.items()}
    whole = {name.removesuffix(".0") if name[:-2] in columns else name: at for name, at in spelled.items()}  # 7.0 is 7
    return whole if len(whole) == len(columns) else dict(columns)
