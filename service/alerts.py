"""The routes for alert rules, a model's timeline and the audit log."""

import time
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Path, Query, Request, Response
from pydantic import BaseModel, Field

from recallwatch.alerts.backtest import backtest
from recallwatch.alerts.status import status_of
from recallwatch.alerts.timeline import timeline
from recallwatch.core.errors import Invalid, quoted
from recallwatch.query.selection import Period
from recallwatch.schema.alert_records import Record
from recallwatch.schema.alerts import Alert, AlertDetail, Alerts, Backtest, BacktestRequest, History
from recallwatch.schema.audit import Audit
from recallwatch.schema.catalog import Model
from recallwatch.schema.mutes import MuteRequest
from recallwatch.schema.rules import Rule, check_rule_name
from recallwatch.schema.timeline import NoteRequest, Timeline, TimelineEntry
from recallwatch.service.access import may_see, require_model, sees_every_model
from recallwatch.service.context import ModelName, TheReader, TheSettings, TheStore, view_of
from recallwatch.service.json_replies import reply
from recallwatch.service.parameters import Parameters
from recallwatch.service.problems import problems
from recallwatch.store.alerts.rules import Precondition
from recallwatch.store.registry import new_model
from recallwatch.store.store import Store

router = APIRouter(prefix="/v1", tags=["Alerts"], responses=problems(503))

RuleName = Annotated[str, Path(description="The rule's name.", examples=["recall-drop"])]
_Groups = Annotated[
    Literal["all", "firing"],
    Query(description="`firing` lists only each rule's worst group, and its other groups that are firing."),
]
_RULE = "/models/{model}/alerts/{name}"
_LATEST_CHANGES = 10


def _reply(content: BaseModel) -> Response:
    """Serialise by alias, since a rule's `for` and `class` are Python keywords."""
    return Response(content.model_dump_json(by_alias=True), media_type="application/json")


def _listed(store: Store, models: list[Model], groups: _Groups = "all") -> Response:
    now = time.time()
    alerts = (status_of(one.record, now) for rules in store.alerts.of(models) for one in rules)
    return _reply(Alerts(alerts=list(alerts if groups == "all" else map(_with_firing_groups, alerts))))


def _with_firing_groups(alert: Alert) -> Alert:
    """Keep the groups that are firing, and the worst one in any state, since the alert's own figures are its."""
    firing = [group for group in alert.groups[1:] if group.state == "firing"]
    return alert.model_copy(update={"groups": alert.groups[:1] + firing})


def _detailed(store: Store, model: Model, record: Record) -> Response:
    history = store.alerts.history(model, record.name, _LATEST_CHANGES)
    response = _reply(AlertDetail(**dict(status_of(record, time.time())), history=history))
    # The tag covers the rule and not its state, so no cache may take it to mean that the reply is unchanged.
    response.headers.update({"ETag": record.etag, "Cache-Control": "no-store"})
    return response


def _entity_tags(header: str) -> list[str]:
    """Split a list of entity tags. A proxy that compresses replies marks them as weak, which is ignored."""
    return [tag.strip().removeprefix("W/") for tag in header.split(",")]


@router.get("/alerts", response_model=Alerts, responses=problems(422))
def list_all_alerts(request: Request, store: TheStore, groups: _Groups = "all") -> Response:
    """The rules of every model, with their states."""
    return _listed(store, [model for model in store.models.all() if may_see(request, model.name)], groups)


@router.get("/models/{model}/alerts", response_model=Alerts, responses=problems(404, 422))
def list_alerts(model: ModelName, store: TheStore, groups: _Groups = "all") -> Response:
    """A model's rules, with their states. Every model starts with `recall-drop`."""
    return _listed(store, [store.models.get(model)], groups)


@router.get(_RULE, response_model=AlertDetail, responses=problems(404))
def get_alert(model: ModelName, name: RuleName, store: TheStore) -> Response:
    """A rule, its state as last evaluated, and its latest changes of state."""
    stored_model = store.models.get(model)
    return _detailed(store, stored_model, store.alerts.get(stored_model, name))


@router.put(_RULE, response_model=AlertDetail, responses=problems(400, 409, 412, 413, 422))
def put_alert(
    model: ModelName,
    name: RuleName,
    rule: Rule,
    store: TheStore,
    limits: TheSettings,
    if_match: Annotated[str | None, Header(description="The rule's `etag`: refuses to undo a later change.")] = None,
    if_none_match: Annotated[str, Header(description="`*` refuses to replace a rule.")] = "",
) -> Response:
    """Create or replace a rule, and the model if there is none yet.

    The state and a learned baseline are kept, unless the metric, the kind of rule, `baseline` or the events watched
    change. The reply is the state before the next evaluation, which comes within seconds.
    """
    check_rule_name(name)
    known = store.outbox.receivers()
    if unknown := [receiver for receiver in rule.receivers or () if receiver not in known]:
        have = f"use one of {quoted(list(known), 300)}" if known else "define it in the server's --config file"
        raise Invalid(f"there is no receiver {quoted(unknown[0])}; {have}", "receivers")
    now = time.time()
    expected = Precondition(None if if_match is None else _entity_tags(if_match), _entity_tags(if_none_match))
    stored_model = store.models.find(model)
    if stored_model is None:
        expected.check(name, None)  # a refused write creates no model
    stored_model = stored_model or store.models.change(
        model, lambda same: same, new_model(model, now, limits.examples), limits.max_models
    )
    return _detailed(store, stored_model, store.alerts.put(stored_model, name, rule, now, expected))


@router.delete(_RULE, status_code=204, responses=problems(404))
def delete_alert(model: ModelName, name: RuleName, store: TheStore) -> None:
    """Delete a rule and its history, and resolve it if it is firing. A deleted `recall-drop` does not come back."""
    store.alerts.delete(store.models.get(model), name, time.time())


@router.get(f"{_RULE}/history", response_model=History, responses=problems(404))
def get_alert_history(model: ModelName, name: RuleName, store: TheStore) -> Response:
    """The last 200 times that a rule fired or resolved, with the evidence."""
    stored_model = store.models.get(model)
    return _reply(History(history=store.alerts.history(stored_model, store.alerts.get(stored_model, name).name)))


class ResetQuery(Parameters):
    group: str | None = Field(
        None,
        description="Resets only this group of a rule with `for_each`, such as `BR`. "
        "An empty one names the events that have no value.",
    )


@router.post(f"{_RULE}/reset", response_model=AlertDetail, responses=problems(404, 409, 422))
def reset_alert(model: ModelName, name: RuleName, query: Annotated[ResetQuery, Query()], store: TheStore) -> Response:
    """Accept the present as normal: resolve the alert, and learn the baseline anew from the events to come.

    For the rule `data`, what has been lost or silent so far is no longer a problem. A drop rule with its own
    `baseline` is refused: change that instead.
    """
    stored_model, now = store.models.get(model), time.time()
    if store.alerts.get(stored_model, name).rule.metric == "data" and query.group is None:
        store.models.change(model, lambda old: replace(old, problems_accepted_at=now))
    return _detailed(store, stored_model, store.alerts.reset(stored_model, name, now, query.group))


@router.post(f"{_RULE}/mute", response_model=AlertDetail, responses=problems(400, 404, 413, 422))
def mute_alert(model: ModelName, name: RuleName, request: MuteRequest, store: TheStore) -> Response:
    """Mute a rule. It is still evaluated, and if it is firing when the mute ends, that is announced then."""
    stored_model, now = store.models.get(model), time.time()
    return _detailed(store, stored_model, store.alerts.mute(stored_model, name, request.starting(now, "rule"), now))


@router.delete(f"{_RULE}/mute", status_code=204, responses=problems(404))
def unmute_alert(model: ModelName, name: RuleName, store: TheStore) -> None:
    """End a rule's own mute. A mute of the whole model stays."""
    store.alerts.unmute(store.models.get(model), name, time.time())


@router.post("/models/{model}/mute", response_model=Alerts, responses=problems(400, 404, 413, 422))
def mute_model(model: ModelName, request: MuteRequest, store: TheStore) -> Response:
    """Mute all of a model's rules, also those that are made while the mute lasts."""
    stored_model, now = store.models.get(model), time.time()
    store.timeline.mute_model(stored_model, request.starting(now, "model"), now)
    return _listed(store, [stored_model])


@router.delete("/models/{model}/mute", status_code=204, responses=problems(404))
def unmute_model(model: ModelName, store: TheStore) -> None:
    """End the mute of the whole model. Those of single rules stay."""
    store.timeline.unmute_model(store.models.get(model), time.time())


@router.post(f"{_RULE}/backtest", response_model=Backtest, responses=problems(400, 404, 413, 422))
def backtest_alert(
    model: ModelName, name: RuleName, reader: TheReader, request: BacktestRequest | None = None
) -> Response:
    """When a rule would have fired over the stored history. Nothing is stored or sent."""
    view, request = view_of(reader, model), request or BacktestRequest()
    record = Record(model, name, request.rule) if request.rule else reader.store.alerts.get(view.model, name)
    return _reply(backtest(view, record, request))


class TimelineQuery(Parameters):
    window: str | None = Field(None, description="A duration such as 15m or 7d, or `all`. 24h by default.")
    start: str | None = Field(None, description="A timestamp.")
    end: str | None = Field(None, description="A timestamp, exclusive.")
    limit: int = Field(1000, ge=1, le=10_000, description="Of more entries than this, the latest are given.")


@router.get("/models/{model}/timeline", response_model=Timeline, responses=problems(404, 422))
def get_timeline(model: ModelName, query: Annotated[TimelineQuery, Query()], store: TheStore) -> Response:
    """In time order: changes of state, bursts, shifts of mix, mutes, notes, new versions, and who changed what."""
    span = Period.parse(query.window, query.start, query.end).exact(time.time())
    found = store.models.get(model)
    stored = store.alerts.histories(found), store.timeline.entries(found), store.audit.of_model(found)
    return reply(timeline(found, *stored, span, query.limit))


class AuditQuery(TimelineQuery):
    window: str | None = Field(None, description="A duration such as 15m or 7d. All that is kept by default.")
    model: str | None = Field(None, description="Only the changes to the model of this name, which may be deleted.")


@router.get("/audit", response_model=Audit, responses=problems(422))
def get_audit(request: Request, query: Annotated[AuditQuery, Query()], store: TheStore) -> Response:
    """Who changed what, in every model that the token may see. Entries outlast their model."""
    if query.model:
        require_model(request, query.model)
    window = query.window or (None if query.start else "all")

    def is_wanted(model: str | None) -> bool:
        return query.model in (None, model) and (
            sees_every_model(request) if model is None else may_see(request, model)
        )

    span = Period.parse(window, query.start, query.end).exact(time.time())
    return reply(store.audit.entries(is_wanted, span, query.limit))


@router.post(
    "/models/{model}/notes", status_code=201, response_model=TimelineEntry, responses=problems(400, 404, 413, 422)
)
def add_note(model: ModelName, note: NoteRequest, store: TheStore) -> Response:
    """Put a note, such as a deploy or a finding, in the timeline."""
    now = time.time()
    return reply(store.timeline.add_note(store.models.get(model), note.entry(now), now), 201)


@router.delete("/models/{model}/notes/{id}", status_code=204, responses=problems(404))
def delete_note(
    model: ModelName, note_id: Annotated[str, Path(alias="id", description="The note's `id`.")], store: TheStore
) -> None:
    """Remove a note from the timeline."""
    store.timeline.delete_note(store.models.get(model), note_id, time.time())
