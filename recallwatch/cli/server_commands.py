"""The commands that reach Redis or the configuration themselves.

An option that is left out comes from its environment variable.
"""

import logging
import signal
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recallwatch.cli.process import log_crashes
from recallwatch.core.errors import Invalid, Refusal

if TYPE_CHECKING:
    from recallwatch.settings import Settings

log = logging.getLogger(__name__)


def _option(text: str, metavar: str, default: str | None = None) -> Any:
    return typer.Option(help=f"{text} Default: {default}" if default else text, metavar=metavar, show_default=False)


Host = Annotated[str | None, _option("The address to listen on.", "ADDRESS", "127.0.0.1")]
Port = Annotated[int | None, _option("The port to listen on; RECALLWATCH_HTTP_PORT sets it too.", "PORT", "8000")]
DataDir = Annotated[Path | None, _option("Where the data is kept, without --redis-url.", "DIR", "recallwatch-data")]
RedisUrl = Annotated[str | None, _option("A Redis server, cluster or Sentinel service to keep the data in.", "URL")]
Replicas = Annotated[int | None, _option("How many replicas must have a write before it is acknowledged.", "N", "0")]
Notify = Annotated[list[str] | None, _option("A JSON webhook that gets every alert. May be repeated.", "URL")]
Config = Annotated[Path | None, _option("A YAML file that declares receivers, tokens, models and rules.", "FILE")]
LogFormat = Annotated[str | None, _option("text, or json for one object a line.", "FORMAT", "text")]
BackupFile = Annotated[Path, typer.Argument(help="The backup file.", show_default=False)]
AllowOpen = Annotated[bool, typer.Option("--allow-open", help="Listen beyond loopback although no token is set.")]
AllowDataLoss = Annotated[
    bool,
    typer.Option("--allow-data-loss", help="Use a Redis that can lose data in a restart or a failover."),
]


def serve(
    host: Host = None,
    port: Port = None,
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
    replicas: Replicas = None,
    allow_data_loss: AllowDataLoss = False,
    notify: Notify = None,
    config: Config = None,
    allow_open: AllowOpen = False,
    log_format: LogFormat = None,
) -> None:
    """Run the API, a worker and, without --redis-url, a private Redis."""
    settings = load_settings(
        host=host,
        http_port=port,
        data_dir=data_dir,
        redis_url=redis_url,
        replicas=replicas,
        allow_data_loss=allow_data_loss or None,
        notify=notify or None,
        config=config,
        allow_open=allow_open or None,
        log_format=log_format,
    )
    from recallwatch.cli import roles

    _run(roles.serve, settings)


def api(
    host: Host = None,
    port: Port = None,
    redis_url: RedisUrl = None,
    replicas: Replicas = None,
    allow_data_loss: AllowDataLoss = False,
    notify: Notify = None,
    config: Config = None,
    allow_open: AllowOpen = False,
    log_format: LogFormat = None,
) -> None:
    """Run the API alone. Any number may share one Redis."""
    settings = load_settings(
        host=host,
        http_port=port,
        redis_url=redis_url,
        replicas=replicas,
        allow_data_loss=allow_data_loss or None,
        notify=notify or None,
        config=config,
        allow_open=allow_open or None,
        log_format=log_format,
    )
    from recallwatch.cli import roles

    _run(roles.api, settings)


def worker(
    redis_url: RedisUrl = None,
    replicas: Replicas = None,
    allow_data_loss: AllowDataLoss = False,
    notify: Notify = None,
    config: Config = None,
    log_format: LogFormat = None,
) -> None:
    """Count events, evaluate rules and send alerts. Any number may share one Redis."""
    settings = load_settings(
        redis_url=redis_url,
        replicas=replicas,
        allow_data_loss=allow_data_loss or None,
        notify=notify or None,
        config=config,
        log_format=log_format,
    )
    from recallwatch.cli import roles

    _run(roles.worker, settings)


def _run(role: Callable[["Settings"], None], settings: "Settings") -> None:
    """Run a role. With a JSON log, the error that ends it is logged as JSON too."""
    if settings.log_format != "json":
        return role(settings)
    log_crashes()
    try:
        role(settings)
    except Refusal as refusal:
        log.error("%s", refusal.detail)
        raise typer.Exit(1) from None


def backup(file: BackupFile, data_dir: DataDir = None, redis_url: RedisUrl = None) -> None:
    """Write all that is stored to a file, whether or not the service runs."""
    from recallwatch.cli.stores import stored_data
    from recallwatch.store.backup.save import save_backup

    # Exit by an exception, so that the unfinished file is removed and the workers are released.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("error: The backup was stopped before it was complete."))
    with stored_data(_store_settings(data_dir, redis_url), to_fill=False) as connection:
        models = save_backup(connection, file)
    typer.echo(f"Wrote {_models(models)} to {file} ({file.stat().st_size:,} bytes).")


def restore(
    file: BackupFile,
    data_dir: DataDir = None,
    redis_url: RedisUrl = None,
    replicas: Replicas = None,
    allow_data_loss: AllowDataLoss = False,
) -> None:
    """Load a backup into a store that has no models."""
    from recallwatch.cli.stores import stored_data
    from recallwatch.store.backup.restore import checked_backup

    settings = _store_settings(data_dir, redis_url, replicas=replicas, allow_data_loss=allow_data_loss or None)
    with checked_backup(file) as checked, stored_data(settings, to_fill=True) as connection:
        checked.restore(connection)
    typer.echo(f"Restored {_models(len(checked.models))} from {file}.")


def _models(count: int) -> str:
    return "1 model" if count == 1 else f"{count} models"


def _store_settings(data_dir: Path | None, redis_url: str | None, **options: Any) -> "Settings":
    if data_dir and redis_url:
        raise Invalid("Give --data-dir or --redis-url, not both.")
    settings = load_settings(data_dir=data_dir, redis_url=redis_url, **options)
    # An option outranks the environment.
    return settings.model_copy(update={"redis_url": None}) if data_dir else settings


def load_settings(**options: Any) -> "Settings":
    """Return the settings from the environment, overridden by the options that are not None."""
    from pydantic import ValidationError

    from recallwatch.settings import Settings

    given = {name: value for name, value in options.items() if value is not None}
    try:
        return Settings(**given)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0]) if problem["loc"] else ""
            flag = "--" + name.removeprefix("http_").replace("_", "-")
            source = flag if name in given else f"RECALLWATCH_{name.upper()}"
            problems.append(f"{source}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}")
        raise Invalid("; ".join(problems) + ".") from None


# All that is taken from the environment: who may reach the server. The rest may name real data or real receivers.
_INHERITED = ("host", "http_port", "token", "allow_open", "allowed_hosts", "log_format")


def demo(host: Host = None, port: Port = None, notify: Notify = None, allow_open: AllowOpen = False) -> None:
    """Watch a drop in recall being caught, on simulated data. Nothing is kept, and no real data is touched."""
    from recallwatch.cli import roles
    from recallwatch.config.tokens import with_file_token
    from recallwatch.demo.play import play
    from recallwatch.settings import Settings

    given = load_settings(host=host, http_port=port, notify=notify or None, allow_open=allow_open or None)
    given = with_file_token(given)
    kept = {name: getattr(given, name) for name in _INHERITED}
    with tempfile.TemporaryDirectory(prefix="recallwatch-demo-") as directory:
        settings = Settings.model_construct(**kept, data_dir=Path(directory), notify=given.notify if notify else [])
        roles.serve(settings, partial(play, token=given.token.get_secret_value() if given.token else None))


# Placeholders, by key, for values whose variables are not set, as in CI. Other keys get a unique word.
_STAND_INS = {
    "webhook": "https://unset.invalid",
    "alertmanager": "https://unset.invalid",
    "apprise": "json://unset.invalid",
    "secret": "whsec_" + "A" * 32,
    "url": "sqlite://",
    "kind": "events",
    "every": "1m",
    "lookback": "1m",
    "auto.offset.reset": "earliest",
    "default": "true",
}


def validate(file: Annotated[Path, typer.Argument(help="The configuration file.", show_default=False)]) -> None:
    """Check a configuration file. It needs no server and none of the file's secrets, and connects to nothing."""
    from recallwatch.cli.configuration import Configuration
    from recallwatch.config.document import Document, Place
    from recallwatch.config.tokens import load_tokens
    from recallwatch.sources.readers import load_readers
    from recallwatch.store.redis.connection import in_memory
    from recallwatch.store.store import Store

    unchecked: dict[Place, str] = {}

    def stand_in(place: Place, variable: str) -> str:
        unchecked[place] = variable
        return _STAND_INS.get(str(place[-1]), f"unset{list(unchecked).index(place)}")

    settings, document = load_settings(config=file), Document(file, stand_in)
    load_tokens(settings, document)
    load_readers(document)
    Configuration(settings, document).apply(Store(in_memory()))
    for place, variable in unchecked.items():
        typer.echo(document.describe(place, f"not checked, since {variable} is not set"))
    typer.echo(f"{file} is valid.")
