"""Every error as an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from recallwatch.core.errors import (
    Busy,
    Conflict,
    Invalid,
    Malformed,
    NotFound,
    PreconditionFailed,
    Refusal,
    TooLarge,
    Unavailable,
    quoted,
)
from recallwatch.schema.replies import ErrorDocument

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
_STATUS = {
    Malformed: 400,
    NotFound: 404,
    Conflict: 409,
    PreconditionFailed: 412,
    TooLarge: 413,
    Invalid: 422,
    Busy: 429,
    Unavailable: 503,
}
_ALSO_NO_MEMORY = ("can't start new thread", "Failed to serialize the command.")  # Python's words, and hiredis's
_MEANINGS = {
    400: "The body cannot be read.",
    404: "There is no such thing.",
    409: "It contradicts what is stored.",
    412: "It has changed since it was read. Nothing was stored.",
    413: "It is past a size limit.",
    422: "A value is wrong. Nothing was stored.",
    429: "A backlog or a cap is full. Nothing was stored; retry after `Retry-After` seconds.",
    503: "The store is away or cannot take writes. Retry, with the same Idempotency-Key.",
}


def problem(
    status: int, detail: str, field: str | None = None, headers: Mapping[str, str] | None = None, **more: Any
) -> Response:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    retry = {"Retry-After": "1"} if status in (429, 503) else {}
    content = json.dumps(body | ({"field": field} if field else {}) | more)
    return Response(content, status, {**retry, **(headers or {})}, MEDIA_TYPE)


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses` for OpenAPI, with a problem document for each status."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ErrorDocument"}}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


def describe_problems(spec: dict[str, Any]) -> None:
    """Put our shape of error in the OpenAPI document, in place of FastAPI's."""
    schemas = spec["components"]["schemas"]
    schema = ErrorDocument.model_json_schema(ref_template="#/components/schemas/{model}")
    schemas |= schema.pop("$defs") | {"ErrorDocument": schema}
    for operation in (operation for path in spec["paths"].values() for operation in path.values()):
        if "422" in operation["responses"]:
            operation["responses"]["422"] = problems(422)[422]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)


def install(app: FastAPI) -> None:
    app.add_exception_handler(Refusal, _refused)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(ValidationError, _invalid)
    app.add_exception_handler(HTTPException, _no_route)
    app.add_exception_handler(MemoryError, _no_memory)
    app.add_exception_handler(Exception, _failed)


async def _refused(request: Request, error: Any) -> Response:
    return refused(error)


def refused(error: Any) -> Response:
    error.__traceback__ = None  # it can be in a cycle with the frames that hold a large body
    status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 400)
    rows = {"accepted": 0, "rejected": error.rejected, "errors": error.errors} if hasattr(error, "errors") else {}
    return problem(status, error.detail, error.field, **rows)


async def _no_memory(request: Request, error: Any) -> Response:
    return out_of_memory(error)


def out_of_memory(error: Exception) -> Response:
    error.__traceback__ = None  # its frames hold the memory
    log.warning("A request ran out of memory. Give this process more, or lower RECALLWATCH_MAX_BODY_BYTES.")
    return problem(503, "this server is out of memory; retry, with the same Idempotency-Key")


async def _invalid(request: Request, error: Any) -> Response:
    first = error.errors()[0]
    place = [str(part)[:60] for part in first["loc"]]
    kind = place.pop(0) if place and isinstance(error, RequestValidationError) else "body"
    if first["type"] == "json_invalid":
        return problem(400, f"the body is not JSON: {first.get('ctx', {}).get('error', 'it cannot be read')}")
    # A union's errors end in the name of one of its types, which is no field.
    field = ".".join(part for part in place if part not in ("bool", "int", "float", "[key]") and "[" not in part)
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, Refusal):
        # A check of a nested object is located at that object, and names the field within it.
        if field and isinstance(first["input"], dict) and cause.field in first["input"]:
            field = f"{field}.{cause.field}"
        field = field or cause.field or ""
        return problem(422, f"{field}: {cause.detail}" if field else cause.detail, field)
    if first["type"] == "extra_forbidden":
        noun = "parameter" if kind == "query" else "field"
        return problem(422, f"unknown {noun} {quoted(field)}; /docs lists those that this route takes", field)
    message = first["msg"].removeprefix("Value error, ")
    return problem(422, f"{field or kind}: {message[:1].lower()}{message[1:]}", field)


async def _no_route(request: Request, error: Any) -> Response:
    path, query = request.scope["path"], request.scope["query_string"].decode("latin-1")
    if error.status_code == 404 and path.endswith("/") and "//" not in path and path != "/":
        # Relative, since a proxy may have taken a prefix off the path.
        target = "../" + quote(path.split("/")[-2])
        return RedirectResponse(f"{target}?{query}" if query else target)
    detail = f"{error.detail}; /docs lists the routes" if error.status_code in (404, 405) else str(error.detail)
    return problem(error.status_code, detail, headers=error.headers)


async def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, RuntimeError) and str(error) in _ALSO_NO_MEMORY:
        return out_of_memory(error)
    return problem(500, "recallwatch failed; the server's log has the cause")
