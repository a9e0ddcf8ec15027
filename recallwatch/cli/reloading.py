"""Reads the configuration file again when it changes, or on SIGHUP. A faulty file changes nothing."""

import logging
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Literal

from recallwatch.cli.configuration import Configuration
from recallwatch.config.document import SECTIONS, Document, LiveDocument
from recallwatch.config.tokens import Token, load_tokens
from recallwatch.core.errors import Invalid
from recallwatch.settings import Settings
from recallwatch.store.alerts.audit import CONFIG_FILE
from recallwatch.store.store import Store

log = logging.getLogger(__name__)

Role = Literal["api", "worker", "serve"]

POLL_SECONDS = 2  # A change is taken once two looks agree, so that a file which is being written is left alone.


class Reloader:
    """Holds a process's configuration. It is read and checked at once, so that a wrong file stops the start."""

    def __init__(self, settings: Settings, role: Role) -> None:
        self._settings, self._role = settings, role
        self.config = LiveDocument(Document(settings.config))
        self.configuration, self._tokens = self._checked(self.config.current)
        self._requests: SimpleQueue[bool] = SimpleQueue()  # True to read the file, and False to stop

    def request(self) -> None:
        """Ask for the file to be read, whether or not it has changed. A signal handler may call this."""
        self._requests.put(True)

    @contextmanager
    def watching(self, store: Store) -> Iterator[None]:
        if self._settings.config:
            threading.Thread(target=self._watch, args=(store,), name="reload", daemon=True).start()
        try:
            yield
        finally:
            self._requests.put(False)

    def reload(self, store: Store) -> None:
        """Read and apply the file, or say why not. Tokens and receivers change even while the store takes no writes."""
        audit, where = store.acting_as(CONFIG_FILE).audit, f"The {self._role} process on {socket.gethostname()}"
        try:
            document, before = Document(self._settings.config), self.config.current
            if document.is_empty and not before.is_empty:
                document.refuse((), "the file is empty; to run with nothing declared, restart the server")
            configuration, tokens = self._checked(document)
            if self._tokens and not tokens:
                document.refuse(("tokens",), "with no token left, anyone could get in; to run so, restart the server")
            self.configuration.replace_with(configuration, store)
        except Invalid as refusal:
            log.error("The configuration file was not taken, and nothing has changed. %s", refusal.detail)
            # The reason names keys and variables, and in a faulty file any of those may be a secret.
            line = re.search(r", line \d+", refusal.detail)
            text = f"{where} did not take the file{line[0] if line else ''}. Its log says why."
            audit.record("config.refuse", text, time.time())
            return
        self.config.replace(document)
        changed = [name for name in SECTIONS if document.differs_in(name, before)]
        text = f"{where} read the file again. Changed: {', '.join(changed) or 'nothing'}."
        if self._role != "worker":
            text += _token_changes(self._tokens, tokens)
        audit.record("config.reload", text, time.time())
        if "sources" in changed and self._role != "api":
            log.warning("The file's sources have changed. They are read only at the start, so restart this process.")
        self.configuration, self._tokens = configuration, tokens

    def _checked(self, document: Document) -> tuple[Configuration, list[Token]]:
        configuration = Configuration(self._settings, document)
        if self._role != "api":
            configuration.check_sources()
        if self._role == "worker":
            # It needs no token and may lack their variables, but it must not take a file that the API refuses.
            document = document.with_stand_ins(lambda _, variable: f"unset-{variable}")
        return configuration, load_tokens(self._settings, document)

    def _watch(self, store: Store) -> None:
        seen: bytes | None = self.config.current.text
        taken = seen
        while True:
            try:
                if not (is_asked := self._requests.get(timeout=POLL_SECONDS)):
                    return
            except Empty:
                is_asked = False
            earlier, seen = seen, self._text()
            if is_asked or taken != seen == earlier:
                taken = seen
                try:
                    self.reload(store)
                except Exception:
                    log.exception("The configuration file could not be read again.")

    def _text(self) -> bytes | None:
        assert self._settings.config
        try:
            return self._settings.config.read_bytes()
        except OSError:
            return None


def _token_changes(before: list[Token], after: list[Token]) -> str:
    """Name the tokens that were added, removed or altered."""
    old, new = (
        {token.name for token in one if token not in other} for one, other in ((before, after), (after, before))
    )
    had, has = ({token.name for token in tokens} for tokens in (before, after))
    kinds = {"added": has - had, "removed": had - has, "altered": (old | new) & had & has}
    return "".join(f" Tokens {kind}: {', '.join(sorted(names))}." for kind, names in kinds.items() if names)
