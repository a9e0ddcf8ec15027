"""The API's replies about alert rules: their state, their history and backtests."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from recallwatch.schema.alert_state import Cause
from recallwatch.schema.mutes import Mute
from recallwatch.schema.rules import Duration, Moment, Rule
from recallwatch.schema.tables import ReplyTable, Tabular

State = Literal["ok", "pending", "firing", "insufficient_data", "stale"]

_STATE = (
    "`pending`: the condition holds, but not yet for long enough. `insufficient_data`: too little to judge. "
    "`stale`: the data has stopped. A firing alert stays `firing` until the data shows a recovery."
)


class BaselineStatus(BaseModel):
    """What a drop is measured from."""

    value: float
    standard_error: float = Field(description="Its sampling error; 0 where the rule gives the number.")
    start: datetime | None = Field(description="The period that it was measured on, if any.")
    end: datetime | None


class Contributor(BaseModel):
    """A segment value, version or class that accounts for part of a drop."""

    by: str = Field(description="A segment key, `version` or `class`.")
    group: str
    value: float = Field(description="Its metric since the likely start.")
    baseline: float = Field(description="Its metric before then.")
    share: float = Field(description="Its part of the loss, among the groups of the same `by`.")


class Evidence(BaseModel):
    """The figures behind a change of state."""

    start: datetime | None = Field(None, description="The start of the events judged.")
    end: datetime | None = None
    rows: int | None = Field(None, description="How many events the metric rests on.")
    baseline: float | None = None
    likely_start: datetime | None = Field(None, description="When a drop most likely began.")
    statistic: float | None = Field(None, description="The log-likelihood ratio of a drop against none.")
    limit: float | None = Field(None, description="What the statistic, or else the metric, had to pass.")
    contributors: list[Contributor] = Field(default_factory=list, description="The most telling first.")
    change: str | None = Field(None, description="The change of threshold or primary version that is the `cause`.")
    cause: Cause | None = Field(
        None,
        description="`overall`: the model as a whole. `slice`: one segment value, or a pair. `mix`: each segment does "
        "as it did, but the weak ones have grown. `scores`: the model's output changed, whatever the labels. "
        "`threshold`, `version`: it began with a change of threshold, or of the primary version.",
    )
    slice: dict[str, str] | None = Field(None, description="Where the cause is a slice: its segment values.")
    slice_value: float | None = Field(None, description="The slice's own metric since the likely start.")
    slice_baseline: float | None = None
    start_range: tuple[datetime, datetime] | None = Field(None, description="The earliest and latest likely start.")
    threshold: float | None = Field(None, description="At which the metric was judged; null for argmax.")


class Detectable(BaseModel):
    """The drop that the rule would find half of the time within each span, at the present volume. Null if none."""

    hour: float | None
    day: float | None
    week: float | None


class GroupStatus(BaseModel):
    """One value of `for_each`; a rule without it has one group, named null."""

    group: str | None
    state: State = Field(description=_STATE)
    since: datetime | None = Field(description="When it entered that state.")
    value: float | None = Field(description="The metric now; projected, once label delays are known.")
    reason: str | None = Field(description="Why the data cannot be judged at present.")
    baseline: BaselineStatus | None
    smallest_detectable_drop: float | None = Field(
        description="The drop that the rule would find half of the time within a week at the present volume; within "
        "the horizon, where labels come late and that is longer. Null if none, and for rules without `drop`."
    )
    detectable: Detectable | None = None
    learned: str | None = Field(None, description="What the rule takes for normal, and what it can find, in words.")


class Alert(BaseModel):
    """A rule and where it stands. Its state and figures are those of the group in the worst state."""

    model: str
    name: str
    rule: Rule
    etag: str | None = Field(None, description="Changes only with `rule`. Send it as `If-Match` to replace the rule.")
    default: bool = Field(description="True for a built-in rule, until it is changed.")
    muted: bool
    mute: Mute | None = Field(None, description="The mute in force; of several, the one that lasts longest.")
    state: State = Field(description=_STATE)
    since: datetime | None
    value: float | None
    reason: str | None
    baseline: BaselineStatus | None
    smallest_detectable_drop: float | None
    groups: list[GroupStatus] = Field(description="For a rule with `for_each`, the worst first.")
    detectable: Detectable | None = None
    learned: str | None = Field(None, description="What the rule takes for normal, and what it can find, in words.")


class Alerts(BaseModel):
    alerts: list[Alert]


class Change(BaseModel):
    """An alert began to fire, or resolved."""

    id: str = Field(description="The id of its notification.")
    state: Literal["firing", "resolved"]
    group: str | None
    at: datetime
    started_at: datetime = Field(description="When the alert began to fire.")
    value: float | None
    summary: str
    evidence: Evidence
    muted: bool = Field(description="True if no receiver was told at the time, because of a mute.")


class History(BaseModel):
    history: list[Change] = Field(description="The latest changes of state, newest first.")


class AlertDetail(History, Alert):
    """A rule, where it stands, and its last ten changes of state."""


class BacktestRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    start: Moment | None = Field(None, description="By default, the model's first event.")
    end: Moment | None = Field(None, description="By default, its last.")
    step: Duration | None = Field(
        None, description="The time between evaluations, in whole minutes. By default 1m, 1h or 1d, to suit the range."
    )
    rule: Rule | None = Field(None, description="A rule to try in place of the stored one. It is not stored.")


class Firing(BaseModel):
    start: datetime = Field(description="When the rule would have fired.")
    end: datetime | None = Field(description="When it would have resolved; null if it was still firing at the end.")
    group: str | None
    value: float | None
    evidence: Evidence


class Backtest(BaseModel, Tabular):
    firings: list[Firing]
    start: datetime
    end: datetime
    step: str
    evaluations: int = Field(description="How many times the rule was evaluated.")
    judged: int = Field(description="How many of those had enough data for a verdict, in at least one group.")
    note: str = Field(description="How a backtest differs from the live rule.")
    coarse_until: datetime | None = Field(
        None,
        description="Before this time the stored buckets were longer than `step`, so there were fewer evaluations.",
    )

    def _table(self) -> ReplyTable:
        return ReplyTable(Firing, self.firings)
