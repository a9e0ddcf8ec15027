"""Assign a role to each column. A column is chosen without asking only if no other fits the role."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing import dates, labels, lists, review_sheet
from recallwatch.importing.class_columns import ClassColumns, affix_and_class, are_answers, indicator_column, is_share
from recallwatch.importing.frame import USUAL, Frame, bare
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.options import MOST_ANSWERS, Answer, Options, Question, answer
from recallwatch.importing.table import as_text, counted, mask
from recallwatch.inputs.arrow_types import PANDAS_INDEX
from recallwatch.inputs.labels import NEGATIVE_LABEL, SIDES, is_fraction
from recallwatch.inputs.meaning import canonical, folded
from recallwatch.inputs.score_lists import PairScale, are_both_sides, listed_positive, pair_scale, score_pairs
from recallwatch.schema.model import ModelSettings

_OPTIONS = {"version": "--version-column"}
_ADD_A_HEADER = "If that is a row of data, add a header above it, such as score,label"
_ROW_NUMBERS = re.compile(rf"(unnamed: \d+|index|{PANDAS_INDEX})?")
_VERDICTS = "judge|verdict|llm"  # in the name of a column that is never taken for the label unasked


@dataclass
class Layout:
    """The position of each used column. `fields` is keyed by the event's field, such as score or label."""

    fields: dict[str, int] = field(default_factory=dict)
    class_scores: dict[str, int] = field(default_factory=dict)
    segments: dict[str, int] = field(default_factory=dict)
    decision: int | None = None  # the predicted class beside a score, which is not sent
    is_confidence: bool = False  # the score is that of the predicted class, not of the positive one
    top_scores: bool = False  # a row may score only some classes, and its label may be another
    rivals: list[int] = field(default_factory=list)  # other columns that could be the score
    unused: list[int] = field(default_factory=list)  # the first few columns that have no role
    is_review_sheet: bool = False  # the file was written by `recallwatch review`

    @property
    def labels_only(self) -> bool:
        return not (self.has_scores or "prediction" in self.fields)

    @property
    def has_scores(self) -> bool:
        return bool(self.class_scores) or "score" in self.fields

    def used(self) -> list[int]:
        decision = [] if self.decision is None else [self.decision]
        return sorted({*self.fields.values(), *self.class_scores.values(), *self.segments.values(), *decision})


class ColumnFinder:
    def __init__(self, frame: Frame, options: Options, model: ModelSettings, finds_amounts: bool) -> None:
        """Without `finds_amounts`, only a column that an option names is the amount."""
        self._finds_amounts = finds_amounts
        self._frame, self._names, self._options, self._model = frame, frame.names, options, model
        self._layout = Layout()
        self._ignored = {at for name in options.ignore for at in frame.matching(name, "--ignore")}

    def layout(self) -> Layout:
        self._take_named()
        frame, options, layout, fields = self._frame, self._options, self._layout, self._layout.fields
        self._find_outcome("judge")
        self._find("reported", [at for at in self._usual("reported") if are_answers(frame, [at])])
        if not options.unlabelled:
            self._find_outcome("label")
        self._find("id")
        self._find("timestamp", self._with_clock(self._usual("timestamp")))
        if options.confidence:
            fields["score"], layout.is_confidence = self._named(options.confidence, "--confidence"), True
            self._find("prediction", self._usual("prediction") or self._usual("label"))  # Hugging Face's name for it
            if "prediction" not in fields:
                raise self._missing("prediction", "--confidence needs one")
            layout.decision = fields.pop("prediction")
        elif layout.labels_only and not options.labels_only:
            self._find_decision()
        elif layout.class_scores:
            self._take_classes(layout.class_scores)
        if "score" in fields and lists.score_types(frame, fields["score"]):
            listed = lists.with_its_classes(frame, fields.pop("score"), self._spare())
            self._take_classes(lists.score_columns(frame, listed), listed)
        lists.name_indicators(frame, fields, layout.class_scores, self._model.task)
        if layout.labels_only:
            return self._checked_labels_only()
        if options.version is None:
            self._find("version")
        self._find("observable")
        layout.segments |= self._nested("segments.")
        if self._finds_amounts:
            self._find("amount")
        self._find("weight")
        # Beside unrelated columns, `weight` may be a feature, such as kilograms.
        name = frame.address(fields["weight"]) if "weight" in fields and not options.weight else ""
        if bare(name) == "weight" and self._spare():
            raise Question(
                f"{quoted(name)} could be how much each row counts, or a feature",
                answer("it is how much a row counts", ("--weight", name)),
                answer("it is a feature", ("--ignore", name)),
            )
        if "label" not in fields and self._spare() and not options.unlabelled:
            raise self._missing("label", "", *self._as_verdicts(), answer("the labels come later", "--unlabelled"))
        layout.unused = self._spare()[:MOST_ANSWERS]
        return layout

    def _take_named(self) -> None:
        options, layout = self._options, self._layout
        for name in options.segments:
            layout.segments[name.strip().removeprefix("segments.")] = self._named(name, "--segment")
        columns = [self._named(column, "--class-score") for _, column in options.class_columns()]
        affixed = [affix_and_class(self._names[at]) for at in columns]
        shared = len({affix for affix, _ in affixed}) == 1
        for (given, _), at, (_, name) in zip(options.class_columns(), columns, affixed, strict=True):
            layout.class_scores[given or (name if shared else self._names[at])] = at
        if columns and len(layout.class_scores) < max(len(columns), 2):
            raise Invalid("give --class-score once for each class, and for two at least; one column is a --score")
        for role, name in options.roles().items():
            layout.fields[role] = at = self._named_role(role, name)
            if name != self._names[at] and is_fraction(self._names[at]):  # the file has no header
                raise Invalid(f"the first row is {self._frame.shown()}. {_ADD_A_HEADER}")
        if len(set(layout.fields.values())) < len(layout.fields):
            raise Invalid("two options name the same column; give each a column of its own")

    def _named_role(self, role: str, name: str) -> int:
        """Return the column that an option names. For labels and verdicts, llm also names llm_hate and llm_spam."""
        try:
            return self._named(name, _OPTIONS.get(role, f"--{role}"))
        except Invalid as error:
            may_be_several = role in ("label", "judge") and not isinstance(error, Question)
            if not may_be_several or len(found := self._indicators(lambda rest: rest == bare(name))) != 1:
                raise
            return found[0]

    def _find_outcome(self, role: str) -> None:
        """Find the labels or the verdicts: in one column, in one for each scored class, or in such as label.hate."""
        fields = self._layout.fields
        if role not in fields:
            is_role = USUAL[role].__contains__ if role == "judge" else lambda rest: not re.search(_VERDICTS, rest)
            self._find(role, self._usual(role) or self._indicators(is_role))
        whole = fields.get(role)
        name = role if whole is None else self._names[whole]
        classes = self._nested(f"{folded(name)}.")
        if not classes or not self._could_be_multilabel() or not are_answers(self._frame, list(classes.values())):
            return
        # JSON may have a list in some records and an object in others. A row with both is something else.
        given = (mask(as_text(self._frame.sample[at]).is_valid()) for at in classes.values())
        if whole is None or not (mask(as_text(self._frame.sample[whole]).is_valid()) & np.any([*given], axis=0)).any():
            shown = "+".join(self._names[at] for at in classes.values())
            fields[role] = lists.answers_column(self._frame, shown, classes, whole)

    def _indicators(self, is_wanted: Callable[[str], bool]) -> list[int]:
        """Join each set of 0/1 columns for the scored classes, if the rest of their name is wanted."""
        sets = ClassColumns(self._frame, self._spare()).indicators(self._layout.class_scores)
        wanted = (classes for rest, classes in sets if is_wanted(rest))
        found = (indicator_column(self._frame, one, self._options, self._could_be_multilabel()) for one in wanted)
        return [at for at in found if at is not None]

    def _could_be_multilabel(self) -> bool:
        """Return whether the model is multilabel, or is new and has no single score or class in a row."""
        if self._model.task:
            return self._model.task == "multilabel"
        named = [at for role, at in self._layout.fields.items() if role in ("score", "prediction")]
        outputs = (
            counted(self._frame.sample[at]) for at in (*named, *self._usual("score"), *self._usual("prediction"))
        )
        return all(cell.startswith(("[", "{")) for cells in outputs for cell in cells)

    def _as_verdicts(self) -> list[Answer]:
        names = [] if "judge" in self._layout.fields else map(self._frame.address, self._spare(_VERDICTS))
        return [answer(f"{quoted(name)} has a judge's verdicts", ("--judge", name)) for name in names][:MOST_ANSWERS]

    def _named(self, name: str, option: str) -> int:
        if len(found := self._frame.matching(name, option)) > 1:
            places = (answer(f"it is column {at + 1}", (option, f"[{at}]")) for at in found)
            raise Question(f"{option}: {quoted(name)} fits several columns", *places)
        return found[0]

    def _spare(self, pattern: str = "") -> list[int]:
        taken = self._frame.with_sources([*self._ignored, *self._layout.used()])
        names = {at: folded(self._names[at]) for at in range(self._frame.width) if at not in taken}
        return [at for at, name in names.items() if re.search(pattern, name) and not _ROW_NUMBERS.fullmatch(name)]

    def _usual(self, role: str) -> list[int]:
        return [at for at in self._spare() if bare(self._names[at]) in USUAL[role]]

    def _nested(self, prefix: str) -> dict[str, int]:
        return {self._names[at][len(prefix) :]: at for at in self._spare(f"^{re.escape(prefix)}")}

    def _find(self, role: str, candidates: list[int] | None = None) -> None:
        found = self._usual(role) if candidates is None else candidates
        if role in self._layout.fields or not found:
            return
        if len(found) > 1:
            what = "true label" if role == "label" else role
            raise Question(f"more than one column could be the {what}", *self._each_as(role, found))
        self._layout.fields[role] = found[0]

    def _each_as(self, role: str, columns: list[int]) -> list[Answer]:
        names = map(self._frame.address, columns[:MOST_ANSWERS])
        if role == "observable":  # this role has no option of its own
            return [answer(f"it is not {quoted(name)}", ("--ignore", name)) for name in names]
        return [answer(f"it is {quoted(name)}", (_OPTIONS.get(role, f"--{role}"), name)) for name in names]

    def _with_clock(self, columns: list[int]) -> list[int]:
        """Combine a date column and a time-of-day column into one timestamp column."""
        clocks = [at for at in columns if re.match(r"\d\d?:\d\d", min(counted(self._frame.sample[at][:9]), default=""))]
        if (len(columns), len(clocks)) != (2, 1):
            return columns
        columns = sorted(columns, key=clocks.count)
        return [self._frame.add("+".join(self._names[at] for at in columns), columns, dates.day_and_clock)]

    def _find_decision(self) -> None:
        """Find the model's output. Prefer class scores to a single score, and that to a hard prediction."""
        layout, predictions, likely = self._layout, self._usual("prediction"), self._spare("prob|score")
        fractions = [at for at in predictions if any(map(is_fraction, counted(self._frame.sample[at])))]
        nested, label = self._nested("scores."), layout.fields.get("label", layout.fields.get("judge"))
        classes = nested or (
            {}
            if label is None
            else ClassColumns(self._frame, self._spare(), self._options.class_separator).scores(label)
        )
        scores = [at for at in self._usual("score") + fractions if at not in classes.values()]
        if len(classes) > 2 or (classes and not scores):
            layout.top_scores = bool(nested)
            layout.decision = next((at for at in predictions if at not in (*fractions, *classes.values())), None)
            self._take_classes(classes)
        elif scores := scores or self._unusual_scores(predictions):
            self._find("score", scores)
            layout.decision = next((at for at in predictions if at not in scores), None)
            layout.rivals = [at for at in likely if at not in scores][:MOST_ANSWERS]
            self._ignored.update(predictions)
        elif predictions and likely:
            alone = answer(
                "the predicted classes are to count alone", ("--prediction", self._frame.address(predictions[0]))
            )
            raise self._missing("score", "", alone, among=likely)
        else:
            self._find("prediction")

    def _unusual_scores(self, predictions: list[int]) -> list[int]:
        """Return the columns with lists of scores, or else the only one whose name and range suit a probability."""
        named = self._spare("prob|score|logit|conf|pred|oof" + ("" if predictions else "|output|result"))
        if found := [at for at in named if float in lists.score_types(self._frame, at)]:
            return [at for at in found if "prob" in folded(self._names[at])] or found
        if predictions or len(found := self._spare("prob|oof|pred")) != 1:
            return []
        values, name = read_numbers(self._frame.sample[found[0]], "."), self._names[found[0]]
        is_negative = SIDES.get(canonical(affix_and_class(name)[1])) == NEGATIVE_LABEL
        return found if np.any(values % 1 > 0) and is_share(values) and not is_negative else []

    def _take_classes(self, classes: dict[str, int], listed: int | None = None) -> None:
        """Record the class scores, or one score if they are a binary model's, such as prob_0 and prob_1.

        `listed` is the column of lists that they come from, if any.
        """
        layout, model, given = self._layout, self._model, self._options.positive
        lists.name_indicators(self._frame, layout.fields, classes, model.task)
        several = "label" in layout.fields and list in map(type, lists.first_flags(self._frame, layout.fields["label"]))
        spellings = model.binary_labels()
        positive = labels.same_class(given, classes) if given else None
        rows = lists.first_scores(self._frame, classes, ".") if len(classes) == 2 else []
        if not (positive or several or model.task in ("multiclass", "multilabel") or (given and listed is None)):
            is_pair = model.task or model.names_labels or are_both_sides(rows, spellings)
            # A list may hold only the likelier class, and so may one column such as prob_1.
            if is_pair or len(classes) == 1 or (listed is not None and all(len(row) == 1 for row in rows)):
                positive = listed_positive(classes, spellings)
        if positive is None or (listed is None and positive not in classes):
            layout.class_scores = classes
            layout.top_scores |= listed is not None and not all(map(str.isdecimal, classes))
            return
        others = [at for name, at in classes.items() if name != positive]
        scale = self._scale(rows, positive, classes, listed)
        if listed is not None:
            layout.fields["score"] = lists.binary_column(self._frame, listed, positive, scale)
        elif scale == "logit":
            layout.fields["score"] = lists.softmax_column(self._frame, classes[positive], others[0])
        else:
            layout.fields["score"] = classes[positive]
        layout.class_scores = {}
        self._ignored.update(classes.values())

    def _scale(
        self, rows: list[dict[str, float]], positive: str, classes: dict[str, int], listed: int | None
    ) -> PairScale:
        """Return the scale of a binary model's two scores, or ask if their first rows do not show it."""
        pairs = score_pairs(rows, positive)
        if (scale := pair_scale(*pairs)) or not np.any(np.maximum(*pairs) > 1):
            return scale or "probability"
        doubt = (
            f"the scores in {self._frame.shown(classes.values())} add up to neither 1 nor 100, and could be logits or "
            "counts. Name one column of scores with --score; for logits, add a column with their difference"
        )
        if listed is not None or self._options.class_scores:
            raise Invalid(doubt)
        name = self._frame.address(classes[positive])
        raise Question(doubt, answer(f"{quoted(name)} alone is the score", ("--score", name)))

    def _checked_labels_only(self) -> Layout:
        fields, options = self._layout.fields, self._options
        names = [name for name in self._names[: self._frame.width] if not _ROW_NUMBERS.fullmatch(folded(name))]
        if review_sheet.is_header(names):
            self._layout.is_review_sheet = True
            self._ignored.update(self._spare("^(url|timestamp)$"))
            if not options.timestamp and "timestamp" in fields:  # it is the event's time, and would misdate the label
                self._ignored.add(fields.pop("timestamp"))
        lacking = sorted(({"id"} if "judge" in fields else {"id", "label"}) - fields.keys())
        if not options.labels_only and (self._spare() or lacking):
            late = [answer("the file holds late labels", "--labels-only")] if not lacking else []
            late += self._as_verdicts() if "id" in fields else []
            others = "For classes, name each one's score with --class-score, or the predicted ones with --prediction"
            raise self._missing("score", others, *late)
        for role in lacking:
            raise self._missing(role, "Late labels need one", *self._as_verdicts() if role == "label" else ())
        if self._layout.segments or options.version or fields.keys() & {"weight", "amount", "version"}:
            raise Invalid("a late label takes its version, segments, weight and amount from its prediction; drop those")
        return self._layout

    def _missing(self, role: str, advice: str, *others: Answer, among: list[int] | None = None) -> Invalid:
        """Ask for the column of a role, offering those that could have it."""
        doubt = f"no {role} column found among {self._frame.shown()}"
        is_data = sum(bool(re.fullmatch(r"[-+\d.,eE% ]*\d%?", name)) for name in self._names) > self._frame.width / 2
        if is_data:
            return Invalid(f"{doubt}. {_ADD_A_HEADER}")
        columns = among or [at for at in self._spare() if role != "score" or self._has_numbers(at)]
        unnamed = [at for at in range(self._frame.width) if not self._names[at] and at and role != "score"]
        doubt = ". ".join(filter(None, [doubt, f"Name it with --{role}", advice]))
        return Question(doubt, *self._each_as(role, columns + unnamed), *others)

    def _has_numbers(self, at: int) -> bool:
        return bool(lists.score_types(self._frame, at) or np.isfinite(read_numbers(self._frame.sample[at], ".")).any())
