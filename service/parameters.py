"""The query parameters of the read routes. An unknown one is refused, since a typo would give a wrong number."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_origin

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, StrictInt, create_model, model_validator

from recallwatch.core.errors import Invalid, quoted
from recallwatch.quality.gates import MIN_ROWS
from recallwatch.quality.observed import MetricOptions
from recallwatch.quality.thresholds import Goal, Objective
from recallwatch.query.selection import Period, Query, Selection, parse_segments
from recallwatch.schema import queries
from recallwatch.schema.gates import Limit, parse_limits
from recallwatch.schema.reviews import MOST_REVIEWS
from recallwatch.service.metrics_replies import chosen_fields, needs_estimate

Share = Annotated[float | None, Field(ge=0, le=1)]
Cost = Annotated[float | None, Field(ge=0, le=1e15)]
_REPEATABLE = ("segment", "min", "max", "min_gain", "max_gap")


async def refuse_repeats(request: Request) -> None:
    """Refuse a single-valued parameter that is given twice, since only its last value would count."""
    names = Counter(name for name, _ in request.query_params.multi_items() if name not in _REPEATABLE)
    for name, times in names.items():
        if times > 1:
            raise Invalid(
                f"{quoted(name)} is given {times} times; only `segment` and limits can be repeated", name[:60]
            )


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Shared(Parameters):
    def query(self) -> Query:
        given = vars(self)
        segments = parse_segments(given["segments"])
        selection = Selection(given["version"] or None, segments, given["class_name"], given.get("weigh"))
        options = MetricOptions(**{name: given[name] for name in vars(MetricOptions()) if name in given})
        return Query(selection, Period.parse(given["window"], given["start"], given["end"]), options)


def _parameters(declaration: type) -> Any:
    """Build the model of a URL's parameters from the options that the client and the command line take too."""
    fields: dict[str, Any] = {}
    for name, option in queries.options_of(declaration).items():
        default = [] if get_origin(option.type) is list else option.default
        limits: Any = option.limits
        field = Field(default, alias=option.name, description=option.help, **limits)
        fields[name] = (option.type | None if default is None else option.type, field)
    return create_model(declaration.__name__, __base__=_Shared, **fields)


if TYPE_CHECKING:
    Events = _Shared
    Scope = _Shared
    Scoring = _Shared
    MetricsQuery = _Shared
else:
    Events, Scope, Scoring = map(_parameters, (queries.Events, queries.Scope, queries.Scoring))
    MetricsQuery = _parameters(queries.MetricsOptions)


class ReviewRequest(Events):
    """The filters are spelled as in a URL. `segment` may also be one text, and `segments` an object as in an event."""

    count: StrictInt = Field(ge=1, le=MOST_REVIEWS, description="How many reviews to draw.")

    @model_validator(mode="before")
    @classmethod
    def _spelled_as_in_a_url(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if value is not None}
        if isinstance(given.get("segments"), dict) and "segment" not in given:
            segments = given.pop("segments")
            given |= queries.url_parameters({"segments": segments})
        texts = {
            name: str(given[name]) for name in ("start", "end", "version") if type(given.get(name)) in (int, float)
        }
        return given | texts | ({"segment": [given["segment"]]} if isinstance(given.get("segment"), str) else {})


class LabelsQuery(Events):
    """The filters choose the events on which the judge is measured."""

    window: str | None = Field(None, description="How far back the judge is measured. Default: 7d")

    def query(self) -> Query:
        is_open = self.window is None and vars(self)["start"] is None
        return super(LabelsQuery, self.model_copy(update={"window": "7d"}) if is_open else self).query()


class FieldsQuery(MetricsQuery):
    fields: str | None = Field(
        None,
        description="Only these fields are computed and sent, as in `recall,estimate,rows`; or all but these, as in "
        "`-classes,confusion`. The reply then lacks the others, although the schema has them.",
    )

    def chosen_fields(self) -> Collection[str]:
        return chosen_fields(self.fields)

    def query(self) -> Query:
        return replace(super().query(), with_estimate=needs_estimate(self.chosen_fields()))


class SeriesQuery(FieldsQuery):
    step: str = Field("1h", description="The length of a point: a whole number of minutes.")


class BreakdownQuery(FieldsQuery):
    by: str = Field(description="A segment key, or `version`.")


class CurveQuery(Scope):
    max_points: int = Field(500, ge=2, le=300_000, description="The curve is thinned to this many points.")


class ExamplesQuery(Scope):
    kind: Literal["fn", "fp"] = Field("fn", description="`fn` for misses, `fp` for false alarms.")
    threshold: float | None = Field(None, description="By default the model's. Each example is of its kind at it.")
    limit: int = Field(20, ge=1, le=1000, description="The most examples.")


class CalibrationQuery(Scope):
    bins: int = Field(
        10, ge=1, le=100, description="Equal bins from 0 to 1. Their limits are exact if this divides 100."
    )


class OperatingPointQuery(Scoring):
    min_recall: Share = Field(None, description="Alone: the best precision with at least this recall.")
    min_precision: Share = Field(None, description="Alone: the best recall with at least this precision.")
    max_flag_rate: Share = Field(None, description="Alone: the best recall while flagging at most this share.")
    maximize: Objective | None = Field(None, description="What to make best, within any limits given.")
    cost_fp: Cost = Field(None, description="The cost of a false positive. With `cost_fn`: the cheapest threshold.")
    cost_fn: Cost = Field(None, description="The cost of a miss.")
    cost_fp_amount: Cost = Field(None, description="What each unit of a false positive's amount adds to its cost.")
    cost_fn_amount: Cost = Field(None, description="What each unit of a miss's amount adds to its cost.")

    def goal(self) -> Goal:
        limits = (self.min_recall, self.min_precision, self.max_flag_rate)
        by_amount = (self.cost_fp_amount, self.cost_fn_amount)
        return Goal(*limits, self.maximize, self.cost_fp, self.cost_fn, self.query().options.beta, *by_amount)


class CompareQuery(MetricsQuery):
    """The usual parameters choose the candidate. The baseline is the same but for those given here."""

    baseline_version: str | None = Field(None, description="By default the live version; across periods, `version`.")
    baseline_start: str | None = Field(None, description="With `baseline_end`: another period to compare with.")
    baseline_end: str | None = None
    match: Literal["threshold", "flag_rate"] = Field(
        "threshold", description="`flag_rate` moves the candidate's threshold until it flags as much as the baseline."
    )

    def baseline(self) -> Query:
        if (self.baseline_start is None) != (self.baseline_end is None):
            raise Invalid("give both baseline_start and baseline_end", "baseline_start")
        query = self.query()
        if self.baseline_start is None:
            return query.of_version(self.baseline_version)
        period = Period.parse(None, self.baseline_start, self.baseline_end, "baseline_")
        return replace(query.of_version(self.baseline_version or query.selection.version), period=period)


class CheckQuery(MetricsQuery):
    min: list[str] = Field([], max_length=50, description="A limit such as recall=0.8. May be repeated.")
    max: list[str] = Field([], max_length=50, description="A limit such as fpr=0.01.")
    min_gain: list[str] = Field([], max_length=50, description="On `version` less the baseline, such as recall=-0.01.")
    baseline_version: str | None = Field(None, description="For `min_gain`. By default the live version.")
    match: Literal["threshold", "flag_rate"] | None = Field(None, description="For `min_gain`, as for `compare`.")
    max_gap: list[str] = Field([], max_length=50, description="On the gap between the groups of `by`.")
    by: str | None = Field(None, description="For `max_gap`: a segment key.")
    min_rows: int = Field(MIN_ROWS, ge=1, description="The fewest events that a metric may rest on.")
    confident: bool = Field(False, description="The whole 95% interval must meet each limit.")
    trust_scores: bool = Field(False, description="An estimate from scores alone may pass.")

    def limits(self) -> list[Limit]:
        return parse_limits(vars(self))
