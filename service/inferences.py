"""POST inferences: a model server's own reply, bare or as a CloudEvent from KServe's logger."""

import asyncio
import time
from typing import Annotated
from urllib.parse import unquote

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from recallwatch.core.errors import TooLarge
from recallwatch.ingest.body_limits import inflated
from recallwatch.ingest.inferences import events_of, is_request, task_of
from recallwatch.ingest.submission import Submission
from recallwatch.schema.model import Task
from recallwatch.schema.replies import IngestReply
from recallwatch.service.admission import AdmittedUpload
from recallwatch.service.context import ModelName, TheSettings, TheStore
from recallwatch.service.ingest import receipt_reply
from recallwatch.service.parameters import Parameters
from recallwatch.service.problems import problems
from recallwatch.settings import MIB

router = APIRouter(tags=["Ingest"])

_MOST_BYTES = 4 * MIB  # it is read as Python objects, which take many times that
_BODY = {
    "required": True,
    "description": "KServe's V1 or V2 reply, whatever the content type. `Ce-Id` is its id if it has none.",
    "content": {"application/json": {"schema": {"type": "object"}, "example": {"predictions": [[0.07, 0.93]]}}},
}


class InferenceQuery(Parameters):
    version: str | None = Field(None, description="The model's version, in place of the reply's `model_version`.")
    output: str | None = Field(None, description="Which of a V2 reply's outputs has the scores.")
    batched: bool | None = Field(
        None, description="Whether a V2 output's first dimension counts events. Needed where its shape allows both."
    )
    wait: bool = Field(False, description="Reply once these rows are counted.")


@router.post(
    "/v1/models/{model}/inferences",
    response_model=IngestReply,
    responses=problems(400, 409, 413, 422, 429, 503),
    openapi_extra={"requestBody": _BODY},
)
async def post_inferences(
    model: ModelName, query: Annotated[InferenceQuery, Query()], request: Request, store: TheStore, limits: TheSettings
) -> Response:
    """Store the predictions in a model server's reply. The logger's events for requests are answered, and dropped."""
    headers, state = request.headers, request.app.state
    attributes = {name: unquote(headers.get(f"ce-{name}", "")) for name in ("id", "time", "type")}

    def converted(body: bytes) -> tuple[bytes, Task | None] | None:
        if len(body) > _MOST_BYTES:
            raise TooLarge(f"this route takes a body of at most {_MOST_BYTES} bytes; send more to the events route")
        body = inflated(body, min(_MOST_BYTES, limits.max_body_bytes))
        found = store.models.find(model)
        events = events_of(body, attributes, found, query.output, query.version, query.batched)
        return (msgspec.json.encode(events), task_of(events, found)) if events else None

    with AdmittedUpload(state.uploads) as upload:
        body = (
            None if is_request(attributes) else await upload.read(request, headers.get("content-length", "").encode())
        )
        if body is not None and (result := await asyncio.to_thread(converted, body)):
            rows, task = result
            submission = Submission(
                model, rows, False, time.time(), key=headers.get("idempotency-key"), wait=query.wait, task=task
            )
            # 200, since the logger reports any other status as an error.
            return receipt_reply(await state.intake.submit(submission), 200)
    return Response(b'{"accepted":0,"rejected":0,"errors":[]}', media_type="application/json")
