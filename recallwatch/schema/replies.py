"""What the API answers. Times are UTC, and a range's `end` is exclusive."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from recallwatch.schema.ingest import ErrorDocument as ErrorDocument
from recallwatch.schema.ingest import IngestReply as IngestReply
from recallwatch.schema.ingest import Reply as Reply
from recallwatch.schema.ingest import RowError as RowError
from recallwatch.schema.model import ModelSettings, Task
from recallwatch.schema.problems import Problem, Status
from recallwatch.schema.queries import Weigh
from recallwatch.schema.tables import ReplyTable, Tabular

Number = int | float
Range = tuple[float, float]
_HEADLINE = ("precision", "recall", "estimate_recall", "f1", "average_precision", "tp", "fp", "fn", "tn", "unlabelled")


class Counts(BaseModel):
    """Sums of weights, which are 1 unless given, or of amounts with `weigh=amount`. Classes are summed over."""

    tp: Number
    fp: Number
    fn: Number
    tn: Number
    unlabelled: Number


class LabelStatus(BaseModel):
    """Why events have no label. Sums of weights, or of amounts with `weigh=amount`."""

    waiting: Number = Field(description="A label can still be joined.")
    expired: Number = Field(description="The horizon has passed, or the event had no id.")
    unobservable: Number


class Maturity(BaseModel):
    final: bool = Field(description="Whether the window's end is older than the label horizon.")
    projected_recall: float | None = Field(None, description="Recall as expected once all labels have arrived.")
    projected_interval: Range | None = None
    reason: str | None = Field(None, description="Why there is no projection.")
    warnings: list[str] = []


Basis = Literal["labels", "delays", "sampling", "scores", "judge"]


class EstimatedCounts(BaseModel):
    """Over all of the window's events: sums of weights, or of amounts with `weigh=amount`. Classes are summed over."""

    tp: Number
    fp: Number
    fn: Number
    tn: Number


class Estimate(BaseModel):
    """How good the model really is, over all of the window's events. What cannot be known is null."""

    basis: list[Basis] = Field(
        description="`labels`: all are in. `delays`: some are still to come, and are projected. `sampling`: labelled "
        "or observable events stand in for the others. `scores`: the scores are read through a learned calibration. "
        "`judge`: a judge's verdicts say which events are alike."
    )
    recall: float | None = None
    precision: float | None = None
    f1: float | None = None
    accuracy: float | None = None
    specificity: float | None = None
    fpr: float | None = None
    balanced_accuracy: float | None = None
    mcc: float | None = None
    average_precision: float | None = None
    roc_auc: float | None = None
    prevalence: float | None = Field(None, description="The share of the events that are positive.")
    counts: EstimatedCounts | None = Field(None, description="`fn` is the number of misses.")
    intervals: dict[str, Range | None] = Field({}, description="At 95%, if all that is assumed holds.")
    undefined: dict[str, str] = Field({}, description="Why a figure is null, and what would fix that.")
    assumes: list[str] = Field([], description="What the figures take on trust.")


class Quality(BaseModel):
    """The metrics of one set of counts. One that is 0/0 is null, with the reason in `undefined`."""

    threshold: float | None = Field(description="As asked for. Null where the decision is argmax or varies by class.")
    threshold_used: float | None = Field(description="The edge that `threshold` moved up to, if it had to move.")
    threshold_exact: bool
    counts: Counts
    precision: float | None
    recall: float | None
    f1: float | None
    f_beta: float | None
    accuracy: float | None
    specificity: float | None
    fpr: float | None
    balanced_accuracy: float | None
    mcc: float | None
    flag_rate: float | None = Field(description="The share predicted positive, of all events, labelled or not.")
    average_precision: float | None
    roc_auc: float | None
    bounds: dict[str, Range | None] = Field(description="Binning error. The exact value is certain to lie inside.")
    intervals: dict[str, Range | None] = Field(description="Sampling error, at 95%.")
    undefined: dict[str, str] = Field(description="Why a metric is null, or which classes an average leaves out.")


class ClassMetrics(Quality):
    support: Number = Field(
        description="The weight of the events that truly have this class; with `weigh=amount`, their amount."
    )
    estimate: Estimate = Field(description="Of this class against the rest.")


class ConfusionMatrix(BaseModel):
    labels: list[str]
    matrix: list[list[Number]] = Field(
        description="Rows are actual classes, columns the served class or else the top one."
    )


class Metrics(Reply, Quality, Tabular):
    model: str
    task: Task | None
    version: str | None = Field(description="The version counted; null if several are, as across a promotion.")
    start: datetime = Field(description="The range really covered, after rounding out to stored buckets.")
    end: datetime
    last_event_at: datetime | None = Field(description="The latest event time, whether or not in this window.")
    rows: int = Field(description="The number of events, whatever their weights.")
    weigh: Weigh | None = Field(None, description="`amount` where the counts and figures are of amounts.")
    beta: float
    average: Literal["macro", "micro", "weighted"] | None = Field(description="How classes were averaged, if so.")
    label_status: LabelStatus
    maturity: Maturity
    estimate: Estimate = Field(description="The other figures are over the labelled events alone.")
    classes: dict[str, ClassMetrics] | None = None
    confusion: ConfusionMatrix | None = None
    problems: list[Problem] = Field([], description="Those that touch this window and these filters.")
    warnings: list[str] = Field([], description="The texts of the problems.")

    def _table(self) -> ReplyTable:
        if self.classes:
            return ReplyTable(ClassMetrics, self.classes.values(), ("class", self.classes), ("class", *_HEADLINE))
        return ReplyTable(type(self), [self], shown=("model", "start", "end", "threshold", *_HEADLINE))


class Windowed(Reply):
    model: str
    start: datetime
    end: datetime


class Selected(Windowed):
    version: str | None = Field(description="The version counted; null if several are, as across a promotion.")
    problems: list[Problem] = []
    warnings: list[str] = []


class CurvePoint(BaseModel):
    """One threshold. Its counts are sums of weights, or of amounts with `weigh=amount`."""

    threshold: float
    tp: Number
    fp: Number
    fn: Number
    tn: Number
    precision: float | None
    recall: float | None
    fpr: float | None


class Curve(Selected, Tabular):
    points: list[CurvePoint] = Field(description="By falling threshold. Each point is exact at its own threshold.")
    reason: str | None = Field(None, description="Why there are no points.")

    def _table(self) -> ReplyTable:
        return ReplyTable(CurvePoint, self.points)


class Series(Windowed, Tabular):
    step: str
    points: list[Metrics] = Field(description="Longer than `step` where the finer buckets have expired.")

    def _table(self) -> ReplyTable:
        return ReplyTable(Metrics, self.points, shown=("start", *_HEADLINE))


class OperatingPoint(Metrics):
    found: bool = Field(description="False if no threshold qualifies: `threshold` and its metrics are then null.")
    reason: str | None = Field(None, description="Why none qualifies.")
    cost: float | None = Field(None, description="Where costs are given: the total at this threshold.")


class Group(Metrics):
    value: str | None = Field(description="The segment value or version; null for the events that have none.")
    excess_misses: float | None = Field(
        description="Misses beyond those that the other groups' recall would give; with `weigh=amount`, their amount."
    )
    excess_misses_interval: Range | None


class Breakdown(Windowed, Tabular):
    by: str
    groups: list[Group] = Field(description="Most excess misses first. Their counts sum to the whole.")

    def _table(self) -> ReplyTable:
        return ReplyTable(Group, self.groups, shown=("value", "excess_misses", *_HEADLINE))


class Difference(BaseModel):
    value: float | None = Field(description="The candidate's figure less the baseline's.")
    interval: Range | None


class Matched(BaseModel):
    """Two versions on the labelled ids that both scored."""

    ids: int = Field(description="How many those are.")
    only_candidate: int = Field(description="Labelled events that the baseline did not score.")
    only_baseline: int = Field(description="Labelled events that the candidate did not score.")
    differences: dict[str, Difference] = Field(description="Over the shared ids alone, with paired intervals.")
    threshold: float | None = Field(description="The candidate's, which `match=flag_rate` sets on the shared ids.")
    distorted: bool = Field(description="Whether late or selective labels make the differences unfit to decide by.")
    skips_hard_events: bool = Field(description="Whether the candidate left out events that are clearly harder.")
    warnings: list[str] = Field([], description="Why either holds, and whether the unmatched figures mislead.")


class LikeForLike(BaseModel):
    """Two versions on like traffic, as `check` judges them by default."""

    basis: Literal["shared_ids", "same_period", "standardised"] | None = Field(
        description="How the traffic was made alike. Null if it could not be."
    )
    description: str = Field(description="Which events are compared.")
    differences: dict[str, Difference] = Field(description="The candidate's figures less the baseline's.")
    undefined: dict[str, str] = Field(description="For each difference that is null, why there is no verdict.")
    threshold: float | None = Field(None, description="The candidate's, which `match=flag_rate` sets on this traffic.")
    start: datetime | None = Field(None, description="With `end`, the period in which both ran. Null on shared ids.")
    end: datetime | None = None
    by: list[str] = Field([], description="The segment keys by which the figures are standardised.")
    candidate: dict[str, float | None] | None = Field(None, description="Its figures there. Null on shared ids.")
    baseline: dict[str, float | None] | None = None


class Comparison(Reply, Tabular):
    model: str
    candidate: Metrics
    baseline: Metrics
    differences: dict[str, Difference]
    note: str = Field(description="What the intervals assume, and how far the two sides' ids overlap.")
    matched: Matched | None = Field(None, description="Null unless two versions scored the same labelled ids.")
    like_traffic: LikeForLike | None = Field(None, description="What to decide by. Null when two periods are compared.")

    def _table(self) -> ReplyTable:
        return ReplyTable(Difference, self.differences.values(), ("metric", self.differences))


class CalibrationBin(BaseModel):
    low: float
    high: float
    count: Number = Field(description="The weight of the bin's events; with `weigh=amount`, their amount.")
    mean_score: float
    positive_rate: float
    interval: Range | None


class Calibration(Selected, Tabular):
    bins: list[CalibrationBin] = Field(description="The reliability curve. Empty bins are left out.")
    expected_calibration_error: float | None
    brier_score: float | None
    bounds: dict[str, Range] = Field(description="Binning error. The exact value is certain to lie inside.")
    reason: str | None = Field(None, description="Why there are no figures.")
    top_label_calibration_error: float | None = Field(
        None, description="For a multiclass model: the error of the top score alone, which no unsent score dilutes."
    )
    undefined: dict[str, str] = Field({}, description="Why one figure is null while there are others.")

    def _table(self) -> ReplyTable:
        return ReplyTable(CalibrationBin, self.bins)


class ModelInfo(Reply, ModelSettings):
    """A model's settings, and what it has seen."""

    model_config = {"extra": "ignore"}

    name: str
    created_at: datetime
    last_event_at: datetime | None
    task_is_provisional: bool = Field(False, description="Whether its first labels can still make it multilabel.")
    has_amounts: bool = Field(False, description="Whether any event has had an `amount`.")
    seen_classes: list[str]
    versions: list[str]
    live_version: str | None = Field(
        None, description="The default baseline: the primary version, or else the oldest that still sends events."
    )
    segments: dict[str, list[str]]
    backlog: int = Field(description="Requests stored but not yet counted.")
    set_aside: int = Field(description="Requests that could not be counted, and wait to be replayed.")
    past_retention: int = Field(description="Events that were older than the retention of days when they came.")
    status: Status = Field(
        "learning",
        description="`firing`: an alert is. `attention`: a problem affects a figure, or a feed has stopped. "
        "`learning`: its rule on recall cannot judge yet.",
    )
    problems: list[Problem] = Field([], description="All that is wrong with its data now.")
    warnings: list[str] = Field([], description="The texts of the problems.")


class ModelList(Reply):
    models: list[ModelInfo]


class IdCounts(BaseModel):
    """What the label join has done since the model was created."""

    held: int = Field(description="Ids remembered now.")
    waiting: int = Field(description="Predictions that wait for a label now.")
    orphaned: int = Field(description="Labels that wait for a prediction now: their id is unknown, or has expired.")
    joined: int = Field(description="Predictions that have met a label sent apart.")
    expired: int = Field(description="Predictions whose horizon passed without a label.")
    orphans_expired: int = Field(description="Labels whose horizon passed without a prediction.")
    repeated: int = Field(description="Predictions and labels that said nothing new.")
    conflicting: int = Field(description="Those that contradicted what was stored first, and were left out.")
    corrected: int = Field(description="Labels that a later one replaced.")
    retracted: int = Field(description="Labels that a later null withdrew.")
    outdated: int = Field(0, description="Labels that were left out, since the stored one has a later timestamp.")


class LostRows(BaseModel):
    """Rows that were meant for the model and never stored, since it was created."""

    rejected: int = Field(0, description="Rows that the server refused as invalid.")
    dropped: int = Field(0, description="Rows that a producer says it could not send.")
    last_at: datetime | None = None
    last_cause: str | None = None


class JudgeErrors(BaseModel):
    """How a judge's verdicts compare with the labels, on one side of the model's threshold."""

    precision: float | None = Field(description="The share of the events that it calls positive which are.")
    recall: float | None = Field(description="The share of the positives that it calls positive.")
    intervals: dict[str, Range | None]
    labels: int = Field(description="The labelled events with a verdict that these rest on, reports left out.")


class JudgePeriod(BaseModel):
    start: datetime
    end: datetime
    flagged: JudgeErrors
    unflagged: JudgeErrors


class JudgeQuality(JudgePeriod):
    before: JudgePeriod | None = Field(description="The same for the period before, if it had verdicts.")
    changed: bool = Field(description="Whether the judge differs between the two by more than chance explains.")


class LabelHealth(Reply):
    model: str
    horizon: str
    complete_after_seconds: float | None = Field(None, description="The age at which a label counts as complete.")
    ids: IdCounts
    lost_events: LostRows = LostRows()
    lost_labels: LostRows = LostRows()
    last_label_at: datetime | None = Field(description="When a label last arrived.")
    delay_seconds: dict[str, dict[str, float] | None] = Field(
        {}, description="Quantiles of the positives' label delay, for `flagged` and `unflagged` predictions."
    )
    judge: JudgeQuality | None = Field(None, description="Null unless the window has verdicts.")
    problems: list[Problem] = Field([], description="The model's.")
    warnings: list[str] = Field([], description="Their texts, and why a delay is not known yet.")


class TracedPrediction(BaseModel):
    version: str | None
    timestamp: datetime = Field(description="The time that it is counted under.")
    segments: dict[str, str]
    score: float | None = None
    scores: dict[str, float] | None = None
    prediction: int | str | list[str] | None = None
    weight: float
    amount: float | None = None
    observable: bool


class Trace(Reply):
    model: str
    id: str
    status: Literal["labelled", "waiting", "unobservable", "orphaned"]
    predictions: list[TracedPrediction] = Field(description="One for each version that scored this id.")
    label: int | str | list[str] | dict[str, bool] | None = Field(description="An object if some classes have none.")
    label_timestamp: datetime | None
    judge: int | dict[str, bool] | None = None
    reported: bool = Field(False, description="Whether it has had only volunteered labels, for some class at least.")
    review_chance: float | None = Field(None, description="If it was drawn for review: the chance that it had of that.")
    expires_at: datetime


class Removed(Windowed):
    version: str | None
    counted: bool = Field(description="False if the wait ran out. The removal is stored, and will be carried out.")


class SetAsideEntry(BaseModel):
    id: str
    partition: int
    at: datetime
    reason: str
    bytes: int


class SetAsideList(Reply):
    entries: list[SetAsideEntry]


class Replayed(Reply):
    replayed: int


class Health(Reply):
    status: Literal["ok", "unavailable"]
    detail: str | None = None
    workers: int | None = Field(None, description="How many workers have been heard from lately.")


class LabelNames(BaseModel):
    """How to spell a label for a model. A token that may only review cannot read this from the settings."""

    positive: bool | int | str
    negative: bool | int | str
    classes: list[str] = Field(description="Those that have data. Empty for a binary model.")


class Access(Reply):
    read: bool = Field(description="Whether the caller may read this model's figures and settings.")
    review: bool = Field(description="Whether the caller may draw and answer its reviews.")
    admin: bool = Field(description="Whether the caller may change this model.")
    every_model: bool = Field(description="False for a token that is limited to some models.")
    declared_settings: bool = Field(description="Whether this process's config file gives the model's settings.")
    declared_rules: list[str] = Field(description="The rules that come from a config file. Empty without `read`.")
    label_names: LabelNames


class LastingChange(BaseModel):
    """A metric moved to another level, and stayed there for three days or more."""

    metric: Literal["recall", "precision"]
    time: datetime = Field(description="When it most likely came.")
    time_range: tuple[datetime, datetime] = Field(description="The earliest and the latest likely time, at 95%.")
    start: datetime
    end: datetime
    before: float = Field(description="The estimate from `start` to `time`.")
    after: float = Field(description="The estimate from `time` to `end`.")
    summary: str


class LastingChanges(Windowed):
    """`start` and `end` are those of the days searched, which reach back beyond a short window."""

    changes: list[LastingChange] = Field(description="Oldest first.")
    summary: str = Field(description="The latest change, of recall if there is one; else why there is none.")


class SegmentChange(BaseModel):
    key: str
    value: str = Field(description="Empty for the events that lack the key.")
    before: float = Field(
        description="Its estimated recall in the baseline period, or that of all events if it is new."
    )
    after: float
    interval: Range = Field(description="For `after` less `before`: sampling error, at 95%.")
    lost_hits: float = Field(
        description="How many more hits its earlier recall would have given; with `weigh=amount`, their amount."
    )
    fell: bool = Field(description="Whether it fell by more than sampling explains, given how many were compared.")


class SegmentChanges(Windowed):
    baseline_start: datetime
    baseline_end: datetime
    segments: list[SegmentChange] = Field(description="Those that fell first, by the depth of the fall times its loss.")
    summary: str


Kind = Literal["fn", "fp"]


class Example(BaseModel):
    id: str
    score: float | None = Field(description="Of `class_name`, if there is one. Null for a hard prediction.")
    label: int | str | None = Field(description="1 or 0, or a multiclass event's true class. Null if it has none yet.")
    timestamp: datetime
    version: str | None
    segments: dict[str, str]
    class_name: str | None = Field(None, description="The class that was missed, or flagged wrongly.")
    prediction: str | None = Field(None, description="A multiclass event's top class.")
    url: str | None = Field(None, description="The model's `example_url`, with this id in it.")


class Examples(Selected, Tabular):
    kind: Kind
    examples: list[Example] = Field(description="Newest first. Rare slices are favoured, so do not count them.")

    def _table(self) -> ReplyTable:
        return ReplyTable(Example, self.examples)
