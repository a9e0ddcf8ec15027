"""Serves the dashboard's files and Swagger UI. They are the same on every server, and need no token."""

import gzip
import hashlib
from functools import cache, lru_cache
from importlib import resources
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html

router = APIRouter(include_in_schema=False)

_ROOT = Path(__file__).parent / "dashboard"
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self' 'unsafe-inline'",  # plotly writes its own style elements
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",  # asked for each time, so that an upgrade never mixes old modules with new
    "vary": "accept-encoding",
}


@router.api_route("/", methods=["GET", "HEAD"])
def page(request: Request) -> Response:
    return _file(_ROOT / "index.html", request)


@cache
def _files() -> dict[str, Path]:
    own = {path.relative_to(_ROOT).as_posix(): path for path in _ROOT.rglob("*") if path.suffix in _TYPES}
    plotly = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
    return own | {"plotly.min.js": Path(str(plotly))}


def _file(path: Path, request: Request) -> Response:
    tag, packed = _packed(path, path.stat().st_mtime_ns)
    headers, media_type = _HEADERS | {"etag": tag}, _TYPES[path.suffix]
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(packed, headers=headers | {"content-encoding": "gzip"}, media_type=media_type)
    return Response(path.read_bytes(), headers=headers, media_type=media_type)


@lru_cache(maxsize=100)
def _packed(path: Path, _modified: int) -> tuple[str, bytes]:
    content = path.read_bytes()
    return f'W/"{hashlib.sha256(content).hexdigest()[:20]}"', gzip.compress(content, 6)


_FILES = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css", "favicon-32x32.png": "image/png"}


@router.api_route("/docs", methods=["GET", "HEAD"])
def swagger_page() -> Response:
    script, style, icon = (f"static/swagger/{name}" for name in _FILES)
    document = get_swagger_ui_html(
        title="recallwatch API",
        openapi_url="openapi.json",
        swagger_js_url=script,
        swagger_css_url=style,
        swagger_favicon_url=icon,
    )
    # Its buttons send any request, so another site must not be able to lay it under a visitor's clicks.
    document.headers["content-security-policy"] = "frame-ancestors 'none'"
    return document


@router.get("/static/swagger/{name}")
def swagger_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return Response(resources.files("fastapi_swagger.resources").joinpath(name).read_bytes(), media_type=_FILES[name])


# Last, since its path also matches those of Swagger UI.
@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
def static_file(name: str, request: Request) -> Response:
    if name not in _files():
        raise HTTPException(404)
    return _file(_files()[name], request)
