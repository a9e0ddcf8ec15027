"""Brings the store into line with the configuration at start. Any number of processes may do so at once."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from recallwatch.config.document import Document, Place
from recallwatch.config.models import DeclaredModel, load_models
from recallwatch.config.receivers import load_receivers
from recallwatch.core.errors import Conflict, Invalid, NotFound, Unavailable
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import ModelSettings
from recallwatch.schema.rules import Rule
from recallwatch.settings import Settings
from recallwatch.sources.readers import load_readers
from recallwatch.store.alerts.rules import built_in_rules
from recallwatch.store.store import Store

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class Configuration:
    """The checked configuration file. It is read before anything starts, so that a wrong file stops the process."""

    def __init__(self, settings: Settings, document: Document | None = None) -> None:
        self._settings = settings
        self._document = document or Document(settings.config)
        self._models = load_models(self._document)
        self.receivers = load_receivers(settings, self._document)

    def check_sources(self) -> None:
        """Validate the sources. Only a process with a worker does, as an API needs neither their secrets nor extras."""
        load_readers(self._document)

    def apply(self, store: Store) -> None:
        """Migrate the store and apply the configuration.

        If Redis refuses writes, retry in the background: a worker must be able to start and drain a full Redis.
        """
        store.migrate()
        try:
            self._apply(store)
        except Unavailable as refusal:
            log.warning("The configuration will be applied once Redis takes writes. %s", refusal.detail)
            threading.Thread(target=self._apply_later, args=(store,), name="configuration", daemon=True).start()

    def _apply_later(self, store: Store) -> None:
        while True:
            time.sleep(_RETRY_SECONDS)
            try:
                return self._apply(store)
            except Unavailable:
                continue
            except Invalid as refusal:
                return log.error("%s", refusal.detail)

    def _apply(self, store: Store) -> None:
        self._check_receivers(store)
        store.outbox.announce([receiver.announced(time.time()) for receiver in self.receivers])
        for name, declared in self._models.items():
            model = store.models.find(name)
            if declared.settings or not model:
                with self._at("models", name, "settings"):
                    settings = declared.settings or ModelSettings()
                    model = store.models.configure(name, settings, self._settings, time.time())
            self._apply_rules(store, model, declared)

    def _check_receivers(self, store: Store) -> None:
        known = store.outbox.receivers().keys() | {receiver.name for receiver in self.receivers}
        for model, declared in self._models.items():
            for name, rule in declared.rules.items():
                if unknown := set((rule and rule.receivers) or ()) - known:
                    place = ("models", model, "rules", name, "receivers")
                    reason = f"there is no receiver {min(unknown)!r}; declare it under `receivers`"
                    if any(receiver.takes != "all" for receiver in self.receivers):
                        self._document.refuse(place, reason)
                    # The receivers are in another process's file, and that process may start after this one.
                    log.warning("%s, here or for another process", self._document.describe(place, reason))

    def _apply_rules(self, store: Store, model: Model, declared: DeclaredModel) -> None:
        (stored,) = store.alerts.of([model])
        current = {one.record.name: one.record.rule for one in stored}
        wanted = {name: rule for name, rule in declared.rules.items() if rule}
        # Without its declaration a built-in rule stays as it is: a model must not lose it by oversight.
        dropped = store.declared_rules.names(model.uid) - built_in_rules(model).keys()
        for name in (dropped | declared.rules.keys()) - wanted.keys():
            with suppress(NotFound):
                store.alerts.delete(model, name, time.time())
                log.info("Deleted rule %s of model %r, as the configuration file says.", name, model.name)
        store.declared_rules.record(model.uid, wanted)
        for name, rule in wanted.items():
            with self._at("models", model.name, "rules", name):
                store.alerts.put(model, name, _still_muted(rule, current.get(name)), time.time())

    @contextmanager
    def _at(self, *parts: str) -> Iterator[None]:
        try:
            yield
        except (Conflict, Invalid) as refusal:
            place: Place = (*parts, refusal.field) if refusal.field else parts
            self._document.refuse(place, refusal.detail)


def _still_muted(rule: Rule, current: Rule | None) -> Rule:
    """Copy the stored `muted_until` to a declared rule that has none, so that a restart does not unmute it."""
    if current is None or "muted_until" in rule.model_fields_set:
        return rule
    return rule.model_copy(update={"muted_until": current.muted_until})
