"""The routes for models, their settings, and what a caller may change about them."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response
from pydantic import BeforeValidator

from recallwatch.core.times import to_datetime
from recallwatch.query import results
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import ModelSettings
from recallwatch.schema.replies import Access, ModelInfo, ModelList
from recallwatch.service.access import is_admin, may_see, sees_every_model
from recallwatch.service.context import ModelName, TheReader, TheSettings, TheStore, reply, view_of
from recallwatch.service.problems import problems
from recallwatch.store.store import Store

router = APIRouter(prefix="/v1/models", tags=["Models"], responses=problems(503))


def _without_facts(body: Any) -> Any:
    """Drop the read-only fields, so that what GET returns can be edited and PUT back."""
    facts = ModelInfo.model_fields.keys() - ModelSettings.model_fields.keys()
    return {name: value for name, value in body.items() if name not in facts} if isinstance(body, dict) else body


_PutSettings = Annotated[ModelSettings, BeforeValidator(_without_facts), Body()]


def _described(store: Store, models: list[Model]) -> list[ModelInfo]:
    return [
        ModelInfo(
            **dict(model.settings) | {"examples": model.examples},
            name=model.name,
            created_at=to_datetime(model.created_at),
            last_event_at=None if (last := activity.last_event_at()) is None else to_datetime(last),
            task_is_provisional=model.task_is_provisional,
            seen_classes=model.classes_with_data,
            versions=model.versions,
            segments=model.segments,
            backlog=activity.backlog,
            set_aside=activity.set_aside,
            past_retention=activity.past_retention,
        )
        for model, activity in zip(models, store.activity(models), strict=True)
    ]


@router.get("", response_model=ModelList)
def list_models(request: Request, store: TheStore) -> Response:
    """Every model that the token may see, by name."""
    models = [model for model in store.models.all() if may_see(request, model.name)]
    return reply(ModelList(models=_described(store, models)))


@router.get("/{model}", response_model=ModelInfo, responses=problems(404))
def get_model(model: ModelName, store: TheStore, reader: TheReader) -> Response:
    """A model's settings, the classes, versions and segments that it has seen, and signs that its data is misread."""
    view = view_of(reader, model)
    (info,) = _described(store, [view.model])
    return reply(info.model_copy(update={"warnings": results.latest_misread_signs(view)}))


@router.put("/{model}", response_model=ModelInfo, responses=problems(400, 409, 413, 422))
def put_model(model: ModelName, settings: _PutSettings, store: TheStore, limits: TheSettings) -> Response:
    """Create a model, or replace its settings. Those whose defaults could lose data are kept if omitted.

    A change that would alter what stored counts mean is refused.
    """
    return reply(_described(store, [store.models.configure(model, settings, limits, time.time())])[0])


@router.patch("/{model}", response_model=ModelInfo, responses=problems(400, 404, 409, 413, 422))
def patch_model(
    model: ModelName,
    changes: Annotated[dict[str, Any], Body(description="Any settings.", examples=[{"threshold": 0.65}])],
    store: TheStore,
    limits: TheSettings,
) -> Response:
    """Change some settings and keep the rest. Null restores a setting's default."""
    if changes.get("examples", 0) is None:
        changes["examples"] = limits.examples
    changed = store.models.change(
        model, lambda old: old.configured(old.settings.patched(changes), limits.max_classes, time.time())
    )
    return reply(_described(store, [changed])[0])


@router.delete("/{model}", status_code=204, responses=problems(404))
def delete_model(model: ModelName, store: TheStore) -> None:
    """Delete a model with all its counts, ids and rules."""
    store.delete_model(model)


@router.get("/{model}/access", response_model=Access, responses=problems(404))
def get_access(model: ModelName, request: Request, store: TheStore) -> Response:
    """Whether the caller may change this model, and what the config file would set back at the next start."""
    declared = request.app.state.declared_models.get(model)
    return reply(
        Access(
            admin=is_admin(request),
            every_model=sees_every_model(request),
            declared_settings=declared is not None and declared.settings is not None,
            declared_rules=sorted(store.declared_rules.names(store.models.get(model).uid)),
        )
    )
