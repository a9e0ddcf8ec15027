"""The limits that `GET check` takes, and its reply."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from recallwatch.core.errors import Invalid, quoted
from recallwatch.schema.replies import Reply

POSITIVES = "positives"
NEGATIVES = "negatives"
FLAGGED = "flagged events with a label"
# The groups of events that each metric rests on. Every one of them must be large enough.
RESTS_ON: dict[str, tuple[str, ...]] = {
    "recall": (POSITIVES,),
    "precision": (FLAGGED,),
    "f1": (POSITIVES,),
    "specificity": (NEGATIVES,),
    "fpr": (NEGATIVES,),
    **dict.fromkeys(("accuracy", "balanced_accuracy", "mcc", "average_precision", "roc_auc"), (POSITIVES, NEGATIVES)),
    "flag_rate": (),
}
# The metrics of which more is better, and which a comparison has.
_GAINS = ("recall", "precision", "f1", "accuracy", "specificity", "average_precision", "roc_auc")
_KINDS: dict[str, Literal["", "gain", "gap"]] = {"min": "", "max": "", "min_gain": "gain", "max_gap": "gap"}
_EXAMPLES = {"": "0.8", "gain": "-0.01", "gap": "0.1"}


class Limit(NamedTuple):
    """A bound on a metric, or `of` its gain over a baseline or its gap between groups."""

    metric: str
    bound: float
    is_minimum: bool
    of: Literal["", "gain", "gap"] = ""

    @classmethod
    def parse(cls, text: str, is_minimum: bool, of: Literal["", "gain", "gap"] = "") -> "Limit":
        name, _, number = text.partition("=")
        metric, known = name.strip().lower().replace("-", "_"), _GAINS if of == "gain" else RESTS_ON
        if metric not in known:
            raise Invalid(f"{quoted(text)}: write a limit like recall={_EXAMPLES[of]}, on one of {', '.join(known)}")
        try:
            bound = float(number)
        except ValueError:
            bound = math.nan
        if not (-1 if of == "gain" or (metric == "mcc" and not of) else 0) <= bound <= 1:
            raise Invalid(f"{quoted(text)}: give the limit as a fraction, such as {metric}={_EXAMPLES[of]}")
        return cls(metric, bound, is_minimum, of)

    def __str__(self) -> str:
        return " ".join(filter(None, [self.metric, self.of, ">=" if self.is_minimum else "<=", f"{self.bound:g}"]))

    def admits(self, value: float) -> bool:
        value = round(value, 12) if self.of else value  # so that 0.8 less 0.7 is 0.1
        return value >= self.bound if self.is_minimum else value <= self.bound


def parse_limits(options: Mapping[str, Any], spell: Callable[[str], str] = "`{}`".format) -> list[Limit]:
    """Parse the limits among a check's options. `spell` writes an option's name as its user does.

    An option that would be ignored is refused, or a gate would pass that its author believes to be stricter.
    """
    limits = [
        Limit.parse(text, name.startswith("min"), of) for name, of in _KINDS.items() for text in options[name] or ()
    ]
    if not limits:
        raise Invalid(f"there is nothing to check; give a limit, such as {spell('min')} recall=0.8", "min")
    for gate, needed, extras in (("min_gain", "version", ("baseline_version", "match")), ("max_gap", "by", ("by",))):
        if options[gate] and not options[needed]:
            raise Invalid(f"{spell(gate)} needs {spell(needed)}", needed)
        for name in (name for name in extras if options[name] and not options[gate]):
            raise Invalid(f"{spell(name)} does nothing without {spell(gate)}", name)
    return limits


Result = Literal["pass", "fail", "unknown"]


class LimitVerdict(BaseModel):
    limit: str = Field(examples=["recall >= 0.8"])
    result: Result
    detail: str


class Check(Reply):
    model: str
    result: Result = Field(description="`fail` if any limit is broken, or else `unknown` if any cannot be judged.")
    verdicts: list[LimitVerdict]
