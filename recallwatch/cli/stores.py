"""Opens the store that the settings name: the Redis at a URL, or the store of a data directory."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from pydantic import SecretStr

from recallwatch.cli.process import on_signals
from recallwatch.core.errors import Invalid, Unavailable
from recallwatch.settings import Settings
from recallwatch.store.backup.snapshot import IN_MEMORY_NOTICE, move_snapshot, snapshot_path, snapshotted_memory
from recallwatch.store.redis.connection import Connection, connect
from recallwatch.store.redis.data_directory import choose_binary, holds_data, locked_directory
from recallwatch.store.redis.embedded import EmbeddedRedis, embedded_url
from recallwatch.store.redis.preflight import check_servers

log = logging.getLogger(__name__)


def connect_redis(settings: Settings) -> Connection:
    """Return a connection to the settings' Redis URL that acknowledges only writes as durable as they ask for."""
    if settings.redis_url is None:
        raise Invalid("This command needs --redis-url or RECALLWATCH_REDIS_URL. `recallwatch serve` runs without one.")
    needs_aof = not settings.replicas and not settings.allow_data_loss
    return connect(settings.redis_url.get_secret_value(), settings.replicas, needs_aof)


@contextmanager
def shared_redis(settings: Settings) -> Iterator[Connection]:
    """Open the Redis at the settings' URL, after checking that it is fit to hold the data."""
    with closing(connect_redis(settings)) as connection:
        for warning in check_servers(connection, replicas=settings.replicas, allow_data_loss=settings.allow_data_loss):
            log.warning("%s", warning)
        yield connection


@contextmanager
def any_redis(settings: Settings) -> Iterator[tuple[Connection, SecretStr | None]]:
    """Open the store for `serve`. Also yield the URL by which another process can reach it, unless it is in memory."""
    directory = settings.data_dir
    if settings.redis_url is not None:
        with shared_redis(settings) as connection:
            if snapshot_path(directory).exists():
                with locked_directory(directory):
                    move_snapshot(directory, connection)
            if "data_dir" in settings.model_fields_set:
                log.info("Keeping data in the Redis that the URL names, not in %s.", directory)
            yield connection, settings.redis_url
    elif settings.replicas:
        raise Invalid("--replicas needs --redis-url: the private Redis has no replicas.")
    else:
        with _directory_store(directory) as (connection, url):
            if url is None:
                log.warning("%s The snapshot is %s.", IN_MEMORY_NOTICE, snapshot_path(directory).resolve())
            yield connection, url


@contextmanager
def stored_data(settings: Settings, to_fill: bool) -> Iterator[Connection]:
    """Open the store for backup or restore. Use a data directory's Redis if it runs, and otherwise start its store."""
    if settings.redis_url is not None:
        # An unfit server is refused new data, but what it holds can still be saved.
        opened = shared_redis(settings) if to_fill else closing(connect(settings.redis_url.get_secret_value()))
        with opened as connection:
            yield connection
        return
    directory = settings.data_dir
    if not to_fill and not holds_data(directory) and not snapshot_path(directory).exists():
        raise Invalid(f"{directory} holds no data. Give the --data-dir or the --redis-url that the service uses.")
    with ExitStack() as stack:
        connection = stack.enter_context(closing(connect(embedded_url(directory))))
        try:
            connection.primaries()[0].ask("PING")
        except Unavailable:
            connection, _ = stack.enter_context(_directory_store(directory))
        yield connection


@contextmanager
def _directory_store(directory: Path) -> Iterator[tuple[Connection, SecretStr | None]]:
    """Run a private Redis on the directory or, if none is installed, an in-memory store on its snapshot."""
    if program := choose_binary(directory):
        with EmbeddedRedis(directory, program) as server, closing(connect(server.url)) as connection:
            log.info("Keeping data in %s, with a private %s.", directory.resolve(), program)
            move_snapshot(directory, connection)
            yield connection, SecretStr(server.url)
        return
    with ExitStack() as stack:
        connection = stack.enter_context(snapshotted_memory(directory))
        try:
            yield connection, None
        finally:
            with on_signals(lambda: log.info("Saving the data first.")):  # a second Ctrl-C must not abort the save
                stack.close()
