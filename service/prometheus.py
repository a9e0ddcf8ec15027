"""GET /metrics: the models' quality and the service's own health, for Prometheus."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import Field
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recallwatch.alerts.status import status_of
from recallwatch.core.errors import Invalid
from recallwatch.core.times import parse_duration
from recallwatch.quality.problems import needs_attention
from recallwatch.query.model_problems import model_problems
from recallwatch.query.snapshots import ESTIMATED, FIGURES, EstimateSnapshot, Snapshot, Snapshots
from recallwatch.query.view import View
from recallwatch.schema.sources import SourceStatus
from recallwatch.service.access import may_see, sees_every_model
from recallwatch.service.context import TheReader
from recallwatch.service.health import visible_sources
from recallwatch.service.parameters import Parameters
from recallwatch.service.problems import problems
from recallwatch.store.activity import Activity
from recallwatch.store.redis.capacity import read_capacity
from recallwatch.store.store import Store

router = APIRouter(tags=["Health"])

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
REFRESH_SECONDS = 3  # well within Prometheus's default scrape timeout of 10
FIRST_REFRESH_SECONDS = 6  # for a process's first scrape, which has no earlier values to fall back on
_WINDOWS_REMEMBERED = 8
_REFUSALS = (400, 401, 403, 404, 409, 413, 422, 429, 500, 503)

Samples = Iterable[tuple[Sequence[str], float | None]]


class Monitor:
    """What this process remembers between scrapes."""

    def __init__(self) -> None:
        self.snapshots = lru_cache(_WINDOWS_REMEMBERED)(Snapshots)
        self.refresh_seconds = FIRST_REFRESH_SECONDS  # the time that the next scrape may spend on reading models
        # From zero, since Prometheus cannot see the rise of a counter that first appears at one.
        self.refusals = Counter(dict.fromkeys(_REFUSALS, 0))


class CountRefusals:
    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app = app
        self._refusals = monitor.refusals

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counted(message: Message) -> None:
            if message.get("status", 0) >= 400:
                self._refusals[message["status"]] += 1
            await send(message)

        try:
            await self._app(scope, receive, counted)
        except Exception:
            self._refusals[500] += 1
            raise


class ScrapeQuery(Parameters):
    window: str = Field("24h", max_length=20, description="The window of the models' metrics, such as 1h or 7d.")


class _Scrape(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}, **problems(422, 503)},
)
def scrape(request: Request, query: Annotated[ScrapeQuery, Query()], reader: TheReader) -> Response:
    """Each model's metrics and alert states, and the health of counting and delivery, in Prometheus's text format."""
    if not (seconds := parse_duration(query.window, "window")):
        raise Invalid("a window must be longer than 0s", "window")
    store, state, now = reader.store, request.app.state, time.time()
    deadline = time.monotonic() + state.monitor.refresh_seconds
    everything = store.models.all()
    models = [model for model in everything if may_see(request, model.name)]
    views = [reader.view(model, now, activity) for model, activity in zip(models, store.activity(models), strict=True)]
    snapshots = state.monitor.snapshots(seconds)
    snapshots.keep_only({model.uid for model in everything})
    found, behind = snapshots.of(views, deadline)
    state.monitor.refresh_seconds = REFRESH_SECONDS
    ages = [now - one.estimated_at for one in found if one and one.incomplete and one.estimate]

    families = [
        *_quality({model.name: one for model, one in zip(models, found, strict=True) if one}, query.window),
        _gauge("models_behind", "Models whose metrics this scrape could not bring up to date.", [], [([], behind)]),
        _gauge("estimate_age_seconds", "The age of the oldest model's estimate.", [], [([], max(ages, default=0))]),
        _problems(views, deadline),
        *_alerts(store, views),
        *_ingest(views, state.intake.rejected_rows),
        *_sources(visible_sources(request, store)),
        _gauge("max_ids", "The most ids that a model may remember.", [], [([], state.settings.max_ids)]),
        _gauge("workers", "Workers heard from lately.", [], [([], len(store.heartbeats.alive()))]),
    ]
    if sees_every_model(request):
        refusals = [([str(status)], count) for status, count in sorted(state.monitor.refusals.items())]
        families.append(_counter("refused_requests", "Error replies of this API process.", ["status"], refusals))
        families += _delivery(store, now)
        families += _room(store)
    return Response(generate_latest(_Scrape(families)), media_type=MEDIA_TYPE)


def _quality(snapshots: dict[str, Snapshot], window: str) -> Iterator[Metric]:
    figures = {
        name: one.figures | {"projected_recall": one.estimate.projected_recall if one.estimate else None}
        for name, one in snapshots.items()
    }
    for figure in (*FIGURES, "projected_recall"):
        samples = [([name, window], found.get(figure)) for name, found in figures.items()]
        text = f"The model's {figure.replace('_', ' ')} over the window. Absent while it is undefined."
        yield _gauge(f"model_{figure}", text, ["model", "window"], samples)
    counts = [([name, window, kind], count) for name, one in snapshots.items() for kind, count in one.counts.items()]
    yield _gauge("model_events", "The weight of the window's events.", ["model", "window", "outcome"], counts)
    yield from _estimates({name: one.estimate for name, one in snapshots.items() if one.estimate}, window)


def _estimates(estimates: dict[str, EstimateSnapshot], window: str) -> Iterator[Metric]:
    by = ["model", "window"]
    for figure in ESTIMATED:
        samples = [([name, window], estimate.figures[figure].value) for name, estimate in estimates.items()]
        text = f"The model's true {figure.replace('_', ' ')}, allowing for missing labels. Absent while it is unknown."
        yield _gauge(f"model_estimated_{figure}", text, by, samples)
    ends = [
        ([name, window, figure, end], value)
        for name, estimate in estimates.items()
        for figure in ESTIMATED
        for end, value in zip(("low", "high"), estimate.figures[figure].interval or (), strict=False)
    ]
    yield _gauge("model_estimate_interval", "The ends of an estimate's 95% interval.", [*by, "metric", "end"], ends)
    bases = [([name, window, basis], 1) for name, estimate in estimates.items() for basis in estimate.basis]
    yield _gauge("model_estimate_basis", "1 for each thing that the estimate rests on.", [*by, "basis"], bases)


def _problems(views: Sequence[View], deadline: float) -> Metric:
    """List the models' problems. Once the time is up, leave out those that only reading a model's counts would show."""
    samples = []
    for view in views:
        if view.defects or time.monotonic() < deadline:
            found = model_problems(replace(view))
            for code in dict.fromkeys(one.defect.code for one in found):
                serious = needs_attention([one for one in found if one.defect.code == code])
                samples.append(([view.model.name, code], int(serious)))
    text = "A problem of the model's data: 1 if it needs attention, and 0 if it is harmless."
    return _gauge("model_problem", text, ["model", "code"], samples)


def _alerts(store: Store, views: Sequence[View]) -> Iterator[Metric]:
    states, muted = [], []
    for view, rules in zip(views, store.alerts.of([view.model for view in views]), strict=True):
        for record, _ in rules:
            status = status_of(record, view.now)
            groups = Counter([one.state for one in status.groups] or [status.state])
            states += [([view.model.name, record.name, state], count) for state, count in groups.items()]
            if record.is_muted(view.now):
                muted.append(([view.model.name, record.name], 1))
    yield _gauge("alert_state", "How many of the rule's groups are in this state.", ["model", "rule", "state"], states)
    yield _gauge("alert_muted", "1 while the rule is muted.", ["model", "rule"], muted)


def _ingest(views: Sequence[View], rejected: Counter[str]) -> Iterator[Metric]:
    def each(name: str, text: str, read: Callable[[Activity], float | None]) -> Metric:
        return _gauge(name, text, ["model"], [([view.model.name], read(view.activity)) for view in views])

    yield each("last_prediction_timestamp_seconds", "When a prediction last arrived.", lambda a: a.events_arrived)
    yield each("last_label_timestamp_seconds", "When a label last arrived.", lambda a: a.labels_arrived)
    yield each("held_ids", "Ids that the model remembers.", lambda a: a.ids.held)
    yield each("backlog_entries", "Requests stored but not yet counted.", lambda a: a.backlog)
    yield each("backlog_bytes", "The size of the backlog.", lambda a: a.backlog_bytes)
    yield each("lag_seconds", "How long the oldest entry of the backlog has waited.", lambda a: a.lag(views[0].now))
    yield each("set_aside_entries", "Requests that could not be counted, and wait for a replay.", lambda a: a.set_aside)
    rows = [([view.model.name], rejected[view.model.name]) for view in views]
    yield _counter("rejected_rows", "Rows that this API process has rejected.", ["model"], rows)


def _sources(sources: Sequence[SourceStatus]) -> Iterator[Metric]:
    by = ["source", "model"]

    def each(field: str) -> Samples:
        return [([one.name, one.model], getattr(one, field)) for one in sources]

    states = [([one.name, one.model, one.state], 1) for one in sources]
    yield _gauge("source_state", "1 for the source's present state.", [*by, "state"], states)
    yield _gauge("source_lag_records", "Records of a Kafka topic that are still to be read.", by, each("lag_records"))
    yield _gauge("source_lag_seconds", "How long ago the source had last read all there was.", by, each("lag_seconds"))
    yield _counter("source_accepted_records", "Records stored.", by, each("accepted"))
    yield _counter("source_rejected_records", "Records passed over.", by, each("rejected"))


def _delivery(store: Store, now: float) -> Iterator[Metric]:
    statuses, by = store.outbox.statuses(now), ["receiver"]
    unrouted = store.outbox.unrouted_count()
    yield _gauge("unrouted_notifications", "Notifications that no worker has taken up yet.", [], [([], unrouted)])
    states = [([one.name, one.state], 1) for one in statuses]
    yield _gauge("receiver_state", "1 for the receiver's present state.", [*by, "state"], states)
    yield _gauge("delivery_pending", "Messages not yet delivered.", by, [([one.name], one.pending) for one in statuses])
    yield _counter("deliveries", "Messages delivered.", by, [([one.name], one.delivered) for one in statuses])
    yield _counter("delivery_failures", "Attempts that failed.", by, [([one.name], one.failures) for one in statuses])


def _room(store: Store) -> Iterator[Metric]:
    rooms, by = read_capacity(store.connection).rooms, ["server", "resource"]
    for name, text, read in (
        ("limit", "How much the store may hold.", attrgetter("limit")),
        ("free", "How much of that is left.", attrgetter("free")),
        ("reserve", "With less than this left, the store is nearly full.", attrgetter("reserve")),
    ):
        yield _gauge(f"store_{name}_bytes", text, by, [([room.server, room.resource], read(room)) for room in rooms])


def _gauge(name: str, text: str, labels: list[str], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"recallwatch_{name}", text, labels=labels), samples)


def _counter(name: str, text: str, labels: list[str], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(f"recallwatch_{name}", text, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels, value in samples:
        if value is not None:
            family.add_metric(labels, value)
    return family
