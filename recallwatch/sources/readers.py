"""Create a reader for each declared source. Their libraries are extras, and are imported only when needed."""

import asyncio
from importlib.util import find_spec
from typing import Protocol

from recallwatch.config.document import Document
from recallwatch.config.sources import DeclaredSource, load_sources
from recallwatch.core.errors import Invalid
from recallwatch.sources.feed import Feed

_LIBRARIES = {"kafka": "confluent_kafka", "sql": "sqlalchemy"}


class SourceReader(Protocol):
    exclusive: bool  # whether only one worker at a time should run it
    parts: str  # the prefix of the names of its stored positions
    secrets: list[str]  # text to redact from every message

    def run(self, feed: Feed, loop: asyncio.Runner) -> None:
        """Read for a while, starting from the stored position."""


def load_readers(document: Document) -> dict[str, tuple[DeclaredSource, SourceReader]]:
    """Create the readers without connecting to anything."""
    readers = {}
    for name, source in load_sources(document).items():
        place = ("sources", name, source.type)
        if not find_spec(_LIBRARIES[source.type]):
            document.refuse(place, f"this needs an extra; install it with: pip install 'recallwatch[{source.type}]'")
        try:
            readers[name] = (source, _reader(name, source))
        except Invalid as error:
            document.refuse((*place, error.field) if error.field else place, error.detail)
    return readers


def _reader(name: str, source: DeclaredSource) -> SourceReader:
    if source.kafka:
        from recallwatch.sources.kafka import KafkaReader

        return KafkaReader(name, source.kafka)
    from recallwatch.sources.sql import SqlReader

    assert source.sql
    return SqlReader(name, source.sql)
