"""Which column holds what. A column is taken unasked only if it is the one that fits."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing.class_columns import affix_and_class, find_class_columns
from recallwatch.importing.class_lists import members
from recallwatch.importing.header import USUAL, bare, folded
from recallwatch.importing.labels import Sides, canonical, is_fraction
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.options import Options
from recallwatch.importing.table import as_names, as_text, listed

_OPTIONS = {"version": "--version-column", "observable": "--ignore"}
_ROW_NUMBERS = re.compile(r"(unnamed: \d+|index|__index_level_\d+__)?")


@dataclass
class Layout:
    """Positions of columns. `fields` is keyed by the event's field: score, label, timestamp and so on."""

    fields: dict[str, int] = field(default_factory=dict)
    class_scores: dict[str, int] = field(default_factory=dict)
    segments: dict[str, int] = field(default_factory=dict)
    decision: int | None = None  # the predicted class beside a score, which is not sent
    is_confidence: bool = False  # the score is that of the predicted class, not of the positive one
    top_scores: bool = False  # a row may score only some classes, and its label may be another

    @property
    def labels_only(self) -> bool:
        return not (self.class_scores or "score" in self.fields or "prediction" in self.fields)

    def used(self) -> list[int]:
        decision = [] if self.decision is None else [self.decision]
        return sorted({*self.fields.values(), *self.class_scores.values(), *self.segments.values(), *decision})


class ColumnFinder:
    """`sample` holds the first rows of every column."""

    def __init__(self, names: list[str], sample: dict[int, pa.Array], options: Options) -> None:
        self._names, self._sample, self._options = names, sample, options
        self._layout = Layout()
        self._ignored = {at for name in options.ignore for at in self._matching(name, "--ignore")}

    def layout(self) -> Layout:
        self._take_named()
        fields = self._layout.fields
        if not self._options.unlabelled:
            self._find("label")
        self._find("id")
        self._find("timestamp")
        if self._options.confidence:
            self._take_confidence(self._options.confidence)
        elif self._layout.labels_only and not self._options.labels_only:
            self._find_decision()
        if self._layout.labels_only:
            self._check_labels_only()
            return self._layout
        if self._options.version is None:
            self._find("version")
        self._find("observable")
        self._layout.segments |= self._nested("segments.")
        self._find_weight()
        if "label" not in fields and self._spare() and not self._options.unlabelled:
            raise self._missing("label", "Name it with --label, or pass --unlabelled if the labels come later")
        return self._layout

    def _take_named(self) -> None:
        options, layout = self._options, self._layout
        named = {
            "score": options.score,
            "prediction": options.prediction,
            "label": options.label,
            "timestamp": options.timestamp,
            "id": options.id,
            "weight": options.weight,
            "version": options.version_column,
        }
        for role, name in named.items():
            if name is not None:
                layout.fields[role] = self._named(name, _OPTIONS.get(role, f"--{role}"))
        if len(set(layout.fields.values())) < len(layout.fields):
            raise Invalid("two options name the same column; give each a column of its own")
        for name in options.segments:
            at = self._named(name, "--segment")
            layout.segments[name.strip().removeprefix("segments.")] = at
        columns = [self._named(choice.rpartition("=")[2], "--class-score") for choice in options.class_scores]
        affixed = [affix_and_class(self._names[at]) for at in columns]
        shared = len({affix for affix, _ in affixed}) == 1
        for choice, at, (_, name) in zip(options.class_scores, columns, affixed, strict=True):
            layout.class_scores[choice.rpartition("=")[0].strip() or (name if shared else self._names[at])] = at
        if columns and len(layout.class_scores) < max(len(columns), 2):
            raise Invalid("give --class-score once for each class, and for two at least; one column is a --score")

    def _take_confidence(self, name: str) -> None:
        layout = self._layout
        layout.fields["score"], layout.is_confidence = self._named(name, "--confidence"), True
        self._find("prediction")
        if "prediction" not in layout.fields:
            raise self._missing("prediction", "--confidence needs one: name it with --prediction")
        layout.decision = layout.fields.pop("prediction")

    def _matching(self, name: str, option: str) -> list[int]:
        for spelling in (str.strip, folded, bare):
            wanted = spelling(name)
            if found := [at for at, other in enumerate(self._names) if spelling(other) == wanted and wanted]:
                return found
        raise Invalid(f"{option}: there is no column {quoted(name)}. The columns are {listed(self._names, 40)}")

    def _named(self, name: str, option: str) -> int:
        found = self._matching(name, option)
        if len(found) > 1:
            raise Invalid(f"{option}: {len(found)} columns are named {quoted(name)}; rename all but one")
        return found[0]

    def _spare(self) -> list[int]:
        taken = self._ignored.union(self._layout.used())
        return [
            at for at, name in enumerate(self._names) if at not in taken and not _ROW_NUMBERS.fullmatch(folded(name))
        ]

    def _usual(self, role: str) -> list[int]:
        return [at for at in self._spare() if bare(self._names[at]) in USUAL[role]]

    def _nested(self, prefix: str) -> dict[str, int]:
        return {
            self._names[at][len(prefix) :]: at for at in self._spare() if folded(self._names[at]).startswith(prefix)
        }

    def _find(self, role: str, candidates: list[int] | None = None) -> None:
        found = self._usual(role) if candidates is None else candidates
        if role in self._layout.fields or not found:
            return
        if len(found) > 1:
            what = "true label" if role == "label" else role
            raise Invalid(
                f"more than one column could be the {what}: {listed(self._names[at] for at in found)}. "
                f"Choose one with {_OPTIONS.get(role, f'--{role}')}"
            )
        self._layout.fields[role] = found[0]

    def _find_decision(self) -> None:
        """Class scores come before one score, and that before a bare prediction: each tells more than the next."""
        predictions = self._usual("prediction")
        scores = self._usual("score") + [at for at in predictions if any(map(is_fraction, self._values(at)))]
        nested = self._nested("scores.")
        classes = nested or self._class_columns()
        scores = [at for at in scores if at not in classes.values()]
        if len(classes) > 2 or (classes and not scores):
            positive = self._positive_class(classes)
            if positive is None:
                self._layout.class_scores, self._layout.top_scores = classes, bool(nested)
            else:
                self._layout.fields["score"] = classes[positive]
                self._ignored.update(classes.values())
        elif scores:
            self._find("score", scores)
            self._layout.decision = next((at for at in predictions if at not in scores), None)
            self._ignored.update(predictions)
        else:
            likely = [at for at in self._spare() if re.search("prob|score", folded(self._names[at]))]
            if predictions and likely:
                raise self._missing("score", "Name it with --score, or count predicted classes alone with --prediction")
            self._find("prediction")

    def _class_columns(self) -> dict[str, int]:
        if "label" not in self._layout.fields:
            return {}
        numbers = {at: read_numbers(self._sample[at], ".") for at in self._spare()}
        numeric = {at: values for at, values in numbers.items() if np.isfinite(values).sum() > len(values) / 2}
        return find_class_columns(self._names, numeric, members(self._values(self._layout.fields["label"])))

    def _positive_class(self, classes: dict[str, int]) -> str | None:
        """Two columns such as prob_0 and prob_1 are a binary model's."""
        if self._options.positive is not None:
            return next((name for name in classes if canonical(name) == canonical(self._options.positive)), None)
        sides = {Sides().side(name): name for name in classes}
        return sides.get(True) if len(sides) == len(classes) and None not in sides else None

    def _find_weight(self) -> None:
        self._find("weight")
        at = self._layout.fields.get("weight")
        # Among an event's own fields it is the event's weight. Among others it may as well be kilograms.
        if at is not None and not self._options.weight and bare(self._names[at]) == "weight" and self._spare():
            name = quoted(self._names[at])
            raise Invalid(f"is {name} how much each row counts? If so pass --weight {name}; if not, --ignore {name}")

    def _check_labels_only(self) -> None:
        fields, options = self._layout.fields, self._options
        if not options.labels_only and (self._spare() or not {"id", "label"} <= fields.keys()):
            raise self._missing(
                "score",
                "Name it with --score; or use --class-score for each class, --prediction for predicted classes, "
                "or --labels-only for late labels with ids",
            )
        for role in ("id", "label"):
            if role not in fields:
                raise self._missing(role, f"Late labels need one: name it with --{role}")
        if self._layout.segments or options.version or fields.keys() & {"weight", "version"}:
            raise Invalid("a late label takes its version, segments and weight from its prediction; drop those options")

    def _values(self, at: int) -> Counter[str]:
        return Counter(as_names(self._sample[at]).drop_null().to_pylist())

    def _missing(self, role: str, mend: str) -> Invalid:
        if sum(np.isfinite(read_numbers(as_text(pa.array(self._names)), "."))) > len(self._names) / 2:
            mend = "If that is a row of data, add a header above it, such as score,label"
        return Invalid(f"no {role} column found among {listed(self._names, 40)}. {mend}")
