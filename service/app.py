"""The HTTP API, put together."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI

from recallwatch.config.document import Document, LiveDocument
from recallwatch.config.models import load_models
from recallwatch.config.tokens import load_tokens
from recallwatch.ingest.intake import Intake
from recallwatch.query.view import Reader
from recallwatch.service import (
    alerts,
    health,
    inferences,
    ingest,
    models,
    pages,
    problems,
    prometheus,
    queries,
    receivers,
    reviews,
    stored_events,
)
from recallwatch.service.access import AccessControl, Keyring, describe_access
from recallwatch.service.admission import ReadQueue, SmallJsonBodies, Uploads
from recallwatch.service.parameters import refuse_repeats
from recallwatch.settings import Settings
from recallwatch.store.store import Store

# Every app of a process shares these, since FastAPI takes a tenth of a second to prepare them.
_ROUTES = APIRouter(dependencies=[Depends(refuse_repeats)])
for _module in (
    ingest,
    inferences,
    queries,
    stored_events,
    reviews,
    models,
    alerts,
    receivers,
    prometheus,
    health,
    pages,
):
    _ROUTES.include_router(_module.router)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            problems.describe_problems(super().openapi())
            describe_access(super().openapi())
        return super().openapi()


def create_app(store: Store, settings: Settings, config: LiveDocument | None = None) -> FastAPI:
    store.migrate()
    app = _Api(
        title="recallwatch",
        version=version("recallwatch"),
        summary="Live precision, recall and average precision for production classifiers.",
        servers=[{"url": "."}],  # relative, as every address here is, for a proxy that adds a prefix
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # problems.py does it
    )
    app.state.store, app.state.settings = store, settings
    app.state.reader, app.state.intake = Reader(store), Intake(store, settings)
    app.state.uploads = Uploads(settings.max_body_bytes)
    app.state.monitor, keyring = prometheus.Monitor(), Keyring()

    def adopt(document: Document) -> None:
        keyring.replace(load_tokens(settings, document))
        app.state.declared_models = load_models(document)

    (config or LiveDocument(Document(settings.config))).follow(adopt)

    app.router.routes.extend(_ROUTES.routes)

    problems.install(app)
    # The last added is the outermost.
    app.add_middleware(ReadQueue)
    app.add_middleware(SmallJsonBodies)
    app.add_middleware(ingest.Shortcut)
    app.add_middleware(AccessControl, keyring, settings)
    app.add_middleware(prometheus.CountRefusals, app.state.monitor)
    if not store.connection.durable:
        app.add_middleware(health.InMemoryNotice)
    return app
