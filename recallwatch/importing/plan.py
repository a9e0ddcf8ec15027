"""Decide how to read a file, or ask, before anything is sent."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from recallwatch.core.errors import Invalid, listed, quoted
from recallwatch.counts.annotations import MOST_CLASSES
from recallwatch.importing import doubts, table
from recallwatch.importing.columns import ColumnFinder, Layout
from recallwatch.importing.frame import Frame
from recallwatch.importing.labels import choose_binary_labels, choose_classes, choose_task, merge_spellings, spelled_as
from recallwatch.importing.options import Options, Question, answer
from recallwatch.importing.survey import Survey
from recallwatch.importing.table import as_ids, counted, fits
from recallwatch.inputs.labels import NEGATIVE_LABEL, NOT_A_LABEL, POSITIVE_LABEL, USUAL_LABELS, BinaryLabels
from recallwatch.inputs.meaning import canonical
from recallwatch.inputs.plausibility import WORTH_A_WARNING, of_classes, of_spellings
from recallwatch.inputs.tasks import Task
from recallwatch.schema.model import ModelSettings


@dataclass
class Plan:
    layout: Layout
    frame: Frame
    options: Options
    task: Task
    decimal: str
    date_format: str
    labels: BinaryLabels = USUAL_LABELS  # how the file spells them, for a binary model
    verdicts: BinaryLabels = USUAL_LABELS  # and how it spells a judge's
    spelled: tuple[str, str] | None = None  # positive and negative, for a model that does not take true and false
    classes: dict[str, str] = field(default_factory=dict)  # the class that each label or prediction stands for
    by_class: set[str] = field(default_factory=set)  # the fields that are sent as objects by class, and not as lists
    every_class: list[str] = field(default_factory=list)  # those that a list answers for, if it is sent as an object
    whole: set[int] = field(default_factory=set)  # the columns of names in which 101.0 is 101
    chosen_whole: dict[int, bool] = field(default_factory=dict)  # set by --whole and --text, which override `whole`
    notes: list[str] = field(default_factory=list)
    has_labels: bool = True

    @property
    def stated_task(self) -> Task | None:
        """Return the task to send to the server, or None if the file has only class scores, which leave it open."""
        return self.task if self.has_labels or self.options.task or not self.layout.class_scores else None

    def is_whole(self, at: int) -> bool:
        return self.chosen_whole.get(at, at in self.whole)


def make_plan(
    path: Path,
    frame: Frame,
    options: Options,
    model: ModelSettings,
    advance: Callable[[float], None],
    has_data: bool = False,
    has_amounts: bool = False,
) -> Plan:
    """Read the whole file once, and plan its import. Call `advance` with the share that has been read."""
    model = _with_options(model, options, has_data)
    try:
        # A file that was imported without its amounts must read the same again, or it would not be known as a repeat.
        layout = ColumnFinder(frame, options, model, finds_amounts=has_amounts or not has_data).layout()
    except Invalid:
        if table.UNDECODED in "".join(frame.names):
            raise table.ask_encoding(f"some of the names {frame.shown()} cannot be decoded") from None
        raise
    survey = Survey(path, frame, layout, options)
    for chunk in frame.chunks(layout.used()):
        survey.see(chunk)
        advance(chunk.progress)
    decimal, date_format = survey.decimals.mark(options.decimal), survey.dates.date_format(options.date_format)
    plan = Plan(layout, frame, options, choose_task(survey.evidence(decimal), options, model), decimal, date_format)
    plan.has_labels = bool(survey.listed or survey.counts["label"])
    if survey.listed and plan.task != "multilabel":
        raise Invalid(f"the file has lists of classes, but the model is {plan.task}; import it into another model")
    if plan.task == "binary":
        _plan_binary(plan, survey, model, has_data)
    else:
        _plan_classes(plan, survey, model)
    _plan_annotations(plan, survey)
    for key, at in layout.segments.items():
        plan.notes += [one.detail for one in of_spellings(f"values of {quoted(key)}", counted(frame.sample[at]))]
    _find_whole_numbers(plan)
    return plan


def _with_options(model: ModelSettings, options: Options, has_data: bool) -> ModelSettings:
    """Return the model's settings as they will be once the options are applied."""
    task = "multilabel" if options.class_separator else options.task
    if task and model.task not in (None, task):
        raise Invalid(f"the model is {model.task}, not {task}; import the file into another model")
    if has_data and options.threshold not in (None, model.threshold):
        raise Invalid(
            f"the model has events already, and its threshold is {model.threshold:g}. Change that with a PATCH of the "
            "model, or import the file into another model"
        )
    threshold = model.threshold if options.threshold is None else options.threshold
    return model.model_copy(update={"task": task or model.task, "threshold": threshold})


def _plan_binary(plan: Plan, survey: Survey, model: ModelSettings, has_data: bool) -> None:
    layout = plan.layout
    if layout.class_scores:
        names = listed(layout.class_scores)
        raise Invalid(f"the model is binary, but the file scores the classes {names}; name one column with --score")
    plan.labels = choose_binary_labels(survey.labels, survey.counts["prediction"], plan.options, model)
    plan.spelled = _own_spelling(model)
    if "score" in layout.fields and not layout.is_confidence and "prediction" not in layout.fields:
        plan.notes += survey.scores.check(plan.labels, model.threshold, plan.options, has_data)


def _plan_annotations(plan: Plan, survey: Survey) -> None:
    """Decide how verdicts are spelled. Leave out a `judge` or `reported` that no option named, if it cannot count."""
    fields, options, verdicts = plan.layout.fields, plan.options, survey.counts["judge"]
    unusable: set[str] = set()
    if plan.task == "binary":
        fitting = (one for one in (plan.labels, USUAL_LABELS) if max(map(one.side, verdicts), default=-1) >= 0)
        plan.verdicts = next(fitting, plan.labels)
        strays = [value for value, _ in verdicts.most_common() if plan.verdicts.side(value) == NOT_A_LABEL]
        if strays and not options.judge and not plan.layout.labels_only:
            name = quoted(plan.frame.names[fields["judge"]])
            plan.notes.append(f"In {name}, {listed(strays, 5)} cannot be read as a verdict, and is left out.")
            unusable |= {"judge"} if len(strays) == len(verdicts) else set()
    elif plan.task == "multiclass" or len(plan.every_class) > MOST_CLASSES:
        unusable = {"judge", "reported"}
    if plan.layout.labels_only and "label" not in fields:
        unusable.discard("judge")  # the server then says why it cannot count
    for role in sorted(unusable & fields.keys() - options.roles().keys()):
        name = quoted(plan.frame.names[fields.pop(role)])
        plan.notes += [] if plan.task == "binary" else [f"{name} is left out, since this model cannot count it."]


def _own_spelling(model: ModelSettings) -> tuple[str, str] | None:
    """Return the model's own two labels if it would misread true and false, as where 1 is its negative."""
    labels = model.binary_labels()
    if (labels.side(True), labels.side(False)) == (POSITIVE_LABEL, NEGATIVE_LABEL):
        return None
    if model.positive_label is None or model.negative_label is None:
        raise Invalid("the model gives 0 or 1 an unusual meaning; set both its positive_label and its negative_label")
    return str(model.positive_label), str(model.negative_label)


def _plan_classes(plan: Plan, survey: Survey, model: ModelSettings) -> None:
    layout, options = plan.layout, plan.options
    labels, predicted = survey.counts["label"], survey.counts["prediction"]
    if "judge" in survey.listed or options.judge or (layout.labels_only and "label" not in layout.fields):
        labels = labels + survey.counts["judge"]
    if "score" in layout.fields:
        raise Invalid(f"the model is {plan.task}, so one score a row will not do; use --class-score or --prediction")
    if options.positive or (options.negatives and plan.task != "multilabel"):
        raise Invalid("--positive and --negative are for a binary model; name its one score with --score")
    if plan.task == "multilabel" and {*labels, *predicted} == {"0", "1"} and not layout.class_scores:
        raise Invalid('the lists hold only 0 and 1, which name no class; write them like ["cat", "dog"]')
    if survey.empty_label and "" not in (*options.negatives, *options.missing):
        raise Question(
            f"{survey.empty_label} has an empty label",
            answer("the event has none of the classes", ("--negative", "")),
            answer("it has no label yet", ("--missing", "")),
        )
    no_class = {*map(canonical, options.negatives)}
    labels = Counter({label: rows for label, rows in labels.items() if canonical(label) not in no_class})
    layout.class_scores = spelled_as(layout.class_scores, model.classes or [], labels)
    plan.classes = choose_classes(labels, predicted, layout.class_scores, model, options)
    if options.spellings != "keep":
        known = [*(model.classes or ()), *layout.class_scores]
        plan.classes = merge_spellings(plan.classes, labels + predicted, known, options.spellings == "merge")
    plan.by_class = survey.by_class
    plan.every_class = sorted({*(model.classes or ()), *layout.class_scores, *plan.classes.values()})
    scored = layout.class_scores or {plan.classes[value] for value in predicted}
    _check_classes(plan, labels, scored, bool(layout.class_scores) and not (layout.top_scores or options.class_scores))
    if layout.class_scores and layout.decision is not None:
        doubts.check_predicted_classes(plan.frame, layout, plan.task, plan.decimal, model)


def _check_classes(plan: Plan, labels: Counter[str], scored: Collection[str], must_fit: bool) -> None:
    """Warn about labels that no column scores. With `must_fit`, for guessed columns, raise Invalid instead."""
    named: Counter[str] = Counter()
    for label in labels.keys() & plan.classes.keys():
        named[plan.classes[label]] += labels[label]
    findings = of_classes(named, scored)
    for finding in findings:
        if must_fit:
            raise Invalid(f"{finding.detail}. Name each class's score, as in --class-score 'cat=scores[0]'")
    plan.notes += [finding.detail for finding in findings if finding.chance < WORTH_A_WARNING]
    if must_fit and (unscored := sorted(named.keys() - scored)):
        plan.notes.append(
            f"No column scores the label {listed(unscored, 5)}, so it counts as a class that the model always misses. "
            "If it stands for no label, pass --missing with it."
        )


def _find_whole_numbers(plan: Plan) -> None:
    """Find integer columns that pandas wrote as floats because of gaps. With no gap, 2.0 may be a version's name."""
    layout, frame, options = plan.layout, plan.frame, plan.options
    for at in [*(layout.fields[key] for key in ("id", "version") if key in layout.fields), *layout.segments.values()]:
        names = as_ids(frame.sample[at])
        if (names.null_count or at == layout.fields.get("id")) and fits(names.drop_null(), r"^-?\d+([.,]0+)?$").all():
            plan.whole.add(at)
    for option, columns in (("--text", options.text_columns), ("--whole", options.whole_columns)):
        plan.chosen_whole |= {at: option == "--whole" for name in columns for at in frame.matching(name, option)}
