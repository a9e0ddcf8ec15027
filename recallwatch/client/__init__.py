"""The Python client."""

from recallwatch.client.asynchronous import AsyncClient
from recallwatch.client.buffer import LogStats
from recallwatch.client.errors import NotFound, RecallwatchError, Rejected, Unauthorized, Unavailable
from recallwatch.client.synchronous import Client

__all__ = [
    "AsyncClient",
    "Client",
    "LogStats",
    "NotFound",
    "RecallwatchError",
    "Rejected",
    "Unauthorized",
    "Unavailable",
]
