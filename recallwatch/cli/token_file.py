"""The token that an API generates for itself when it has none, so that a first start is both easy and closed."""

import logging
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from pydantic import SecretStr

from recallwatch.config.tokens import load_tokens
from recallwatch.core.errors import Invalid
from recallwatch.settings import Settings

log = logging.getLogger(__name__)

_TOKEN_BYTES = 32


def with_file_token(settings: Settings) -> Settings:
    """Return the settings with the token of `token_file`, unless they have another token or allow an open server."""
    path = settings.token_file
    if path is None or settings.allow_open or load_tokens(settings):
        return settings
    try:
        if not path.exists():
            _create(path)
        token = path.read_text(errors="replace").strip()
    except OSError as error:
        raise Invalid(f"Cannot use RECALLWATCH_TOKEN_FILE, {path}: {error.strerror}.") from None
    if not token:
        raise Invalid(f"RECALLWATCH_TOKEN_FILE, {path}, is empty. Put a token in it, or delete it to get a new one.")
    log.info("Requests need the token in %s. With Compose, read it by: docker compose exec api cat %s", path, path)
    return settings.model_copy(update={"token": SecretStr(token)})


def _create(path: Path) -> None:
    """Write a random token that only this user can read. Of several processes that start at once, the first wins."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        print(secrets.token_hex(_TOKEN_BYTES), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
