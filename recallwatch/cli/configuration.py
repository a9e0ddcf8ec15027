"""Brings the store into line with the configuration. Any number of processes may do so at once."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from recallwatch.config.document import Document, Place
from recallwatch.config.models import DeclaredModel, load_models
from recallwatch.config.receivers import load_receivers
from recallwatch.core.errors import Conflict, Invalid, NotFound, Unavailable
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import ModelSettings, flat_settings
from recallwatch.schema.rules import Rule
from recallwatch.settings import Settings
from recallwatch.sources.readers import load_readers
from recallwatch.store.alerts.audit import CONFIG_FILE
from recallwatch.store.alerts.rules import built_in_rules, check_count, check_fits
from recallwatch.store.registry import new_model, too_many_models, with_settings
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
        self._is_replaced = threading.Event()  # set once a later version of the file has been taken
        self._deferred_apply = threading.Lock()

    def check_sources(self) -> None:
        """Validate the sources. Only a process with a worker does, as an API needs neither their secrets nor extras."""
        load_readers(self._document)

    def apply(self, store: Store) -> None:
        """Migrate the store and apply the configuration."""
        store.migrate()
        self.apply_when_possible(store)

    def apply_when_possible(self, store: Store) -> None:
        """Apply the configuration, in the background if Redis refuses writes.

        A worker must be able to start and drain a full Redis, and a token must be revoked whatever its state.
        """
        try:
            self._apply_now(store)
        except Unavailable as refusal:
            log.warning("The configuration will be applied once Redis takes writes. %s", refusal.detail)
            threading.Thread(target=self._apply_later, args=(store,), name="configuration", daemon=True).start()

    def replace_with(self, later: "Configuration", store: Store) -> None:
        """Apply a later version of the file. Unless that is refused, this version is never applied afterwards."""
        with self._deferred_apply:
            later.apply_when_possible(store)
            self._is_replaced.set()

    def _apply_later(self, store: Store) -> None:
        while not self._is_replaced.wait(_RETRY_SECONDS):
            try:
                with self._deferred_apply:
                    if not self._is_replaced.is_set():
                        self._apply_now(store)
            except Unavailable:
                continue
            except Invalid as refusal:
                log.error("%s", refusal.detail)
            return

    def _apply_now(self, store: Store) -> None:
        """Apply the configuration. All of it is first tried against the store, so that a faulty one changes nothing."""
        store = store.acting_as(CONFIG_FILE)
        self._check_receivers(store)
        self._check_models(store)
        store.outbox.announce([receiver.announced(time.time()) for receiver in self.receivers])
        for name, declared in self._models.items():
            model = store.models.find(name)
            if declared.settings or not model:
                with self._at("models", name, "settings"):
                    model = store.configure(name, _settings_for(store, model, declared), self._settings, time.time())
            store.declared_settings.record(model.uid, _given(declared))
            self._apply_rules(store, model, declared)

    def _check_models(self, store: Store) -> None:
        limits, now, known = self._settings, time.time(), {model.name: model for model in store.models.all()}
        for name, declared in self._models.items():
            with self._at("models", name, "settings"):
                if name not in known and len(known) >= limits.max_models:
                    raise too_many_models(limits.max_models)
                model = known.setdefault(name, new_model(name, now, limits.examples))
                if declared.settings:
                    model = with_settings(model, _settings_for(store, model, declared), limits, now, None)
            stored = {one.record.name for one in store.alerts.of([model])[0]}
            # A built-in rule takes up a place even when it is turned off.
            names = (stored - _rules_to_delete(store, model, declared)) | built_in_rules(model).keys()
            for rule_name, rule in declared.active_rules.items():
                with self._at("models", name, "rules", rule_name):
                    check_fits(rule, model)
                    names.add(rule_name)
                    check_count(len(names))

    def _check_receivers(self, store: Store) -> None:
        known = store.outbox.receivers().keys() | {receiver.name for receiver in self.receivers}
        for model, declared in self._models.items():
            for name, rule in declared.active_rules.items():
                if unknown := set(rule.receivers or ()) - known:
                    place = ("models", model, "rules", name, "receivers")
                    reason = f"there is no receiver {min(unknown)!r}; declare it under `receivers`"
                    if any(receiver.takes != "all" for receiver in self.receivers):
                        self._document.refuse(place, reason)
                    # The receivers are in another process's file, and that process may start after this one.
                    log.warning("%s, here or for another process", self._document.describe(place, reason))

    def _apply_rules(self, store: Store, model: Model, declared: DeclaredModel) -> None:
        (stored,) = store.alerts.of([model])
        current = {one.record.name: one.record.rule for one in stored}
        for name in _rules_to_delete(store, model, declared):
            with suppress(NotFound):
                store.alerts.delete(model, name, time.time())
        store.declared_rules.record(model.uid, declared.active_rules)
        for name, rule in declared.active_rules.items():
            with self._at("models", model.name, "rules", name):
                store.alerts.put(model, name, _still_muted(rule, current.get(name)), time.time())

    @contextmanager
    def _at(self, *parts: str) -> Iterator[None]:
        try:
            yield
        except (Conflict, Invalid) as refusal:
            place: Place = (*parts, refusal.field) if refusal.field else parts
            self._document.refuse(place, refusal.detail)


def _given(declared: DeclaredModel) -> dict[str, Any]:
    return flat_settings(declared.settings.model_dump(exclude_unset=True)) if declared.settings else {}


def _settings_for(store: Store, model: Model | None, declared: DeclaredModel) -> ModelSettings:
    """Return the declared settings, with those that were made through the API and that the file never had.

    So reading the file undoes no promotion, while a setting that is taken out of it is treated as a PUT treats it.
    """
    own = {}
    if model:
        dropped = store.declared_settings.names(model.uid) | {"task"}  # an inferred task must stay provisional
        stored = flat_settings(model.settings.model_dump(exclude_defaults=True))
        own = {name: value for name, value in stored.items() if name not in dropped}
    settings: dict[str, Any] = {}
    for name, value in (own | _given(declared)).items():
        group, _, member = name.partition(".")
        settings[group] = settings.get(group, {}) | {member: value} if member else value
    return ModelSettings.with_kept(settings)


def _rules_to_delete(store: Store, model: Model, declared: DeclaredModel) -> set[str]:
    """Return the names of the rules that the file turns off, or that it once declared and no longer does."""
    # Without its declaration a built-in rule stays as it is: a model must not lose it by oversight.
    once_declared = store.declared_rules.names(model.uid) - built_in_rules(model).keys()
    return (once_declared | declared.rules.keys()) - declared.active_rules.keys()


def _still_muted(rule: Rule, current: Rule | None) -> Rule:
    """Copy the stored `muted_until` to a declared rule that has none, so that reading the file does not unmute it."""
    if current is None or "muted_until" in rule.model_fields_set:
        return rule
    return rule.model_copy(update={"muted_until": current.muted_until})
