"""The routes for a model's timeline and its notes."""

import time
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from recallwatch.alerts.timeline import timeline
from recallwatch.query.selection import Period
from recallwatch.schema.timeline import NoteRequest, Timeline, TimelineEntry
from recallwatch.service.context import ModelName, TheStore, reply
from recallwatch.service.parameters import Parameters
from recallwatch.service.problems import problems

router = APIRouter(prefix="/v1/models/{model}", tags=["Alerts"], responses=problems(404, 422, 503))


class TimelineQuery(Parameters):
    window: str | None = Field(None, description="A duration such as 15m or 7d, or `all`. 24h by default.")
    start: str | None = Field(None, description="A timestamp.")
    end: str | None = Field(None, description="A timestamp, exclusive.")
    limit: int = Field(1000, ge=1, le=10_000, description="Of more entries than this, the latest are given.")


@router.get("/timeline", response_model=Timeline)
def get_timeline(model: ModelName, query: Annotated[TimelineQuery, Query()], store: TheStore) -> Response:
    """In time order: changes of state, bursts, shifts of mix, mutes, notes, new versions and changes of threshold."""
    span = Period.parse(query.window, query.start, query.end).exact(time.time())
    found = store.models.get(model)
    return reply(timeline(found, store.alerts.histories(found), store.timeline.entries(found), span, query.limit))


@router.post("/notes", status_code=201, response_model=TimelineEntry, responses=problems(400, 413))
def add_note(model: ModelName, note: NoteRequest, store: TheStore) -> Response:
    """Put a note, such as a deploy or a finding, in the timeline."""
    entry = note.entry(time.time())
    store.timeline.add_note(store.models.get(model), entry)
    return reply(entry, 201)
