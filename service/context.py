"""The dependencies that routes take, and the function that writes their replies."""

import time
from typing import Annotated

from fastapi import Depends, Path, Request, Response
from pydantic import BaseModel

from recallwatch.query.view import Reader, View
from recallwatch.settings import Settings
from recallwatch.store.store import Store


# These are async so that FastAPI does not hand each to a thread.
async def _store(request: Request) -> Store:
    return request.app.state.store


async def _settings(request: Request) -> Settings:
    return request.app.state.settings


async def _reader(request: Request) -> Reader:
    return request.app.state.reader


TheStore = Annotated[Store, Depends(_store)]
TheSettings = Annotated[Settings, Depends(_settings)]
TheReader = Annotated[Reader, Depends(_reader)]
ModelName = Annotated[str, Path(description="The model's name.", examples=["fraud"])]


def view_of(reader: Reader, model: str) -> View:
    return reader.view(reader.store.models.get(model), time.time())


def reply(content: BaseModel, status: int = 200) -> Response:
    """Serialise a reply on the route's thread. FastAPI would validate it again and write it on the event loop."""
    return Response(content.model_dump_json(), status, media_type="application/json")
