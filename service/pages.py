"""Serves the dashboard's files. They are the same on every server: all data comes through the API."""

import gzip
import hashlib
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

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


@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
def static_file(name: str, request: Request) -> Response:
    if name not in _files():
        raise HTTPException(404)
    return _file(_files()[name], request)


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
