"""The entry point to all stored state."""

import time
from collections.abc import Sequence
from itertools import islice

from recallwatch.schema.catalog import Model
from recallwatch.store.activity import Activity, read_partitions
from recallwatch.store.alerts.outbox import Outbox
from recallwatch.store.alerts.rules import AlertStore, DeclaredRules
from recallwatch.store.alerts.timeline import TimelineStore
from recallwatch.store.heartbeats import Heartbeats
from recallwatch.store.migration.steps import migrate
from recallwatch.store.partition import Partition
from recallwatch.store.redis.connection import Connection
from recallwatch.store.registry import Registry


class Store:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.models = Registry(connection)
        self.heartbeats = Heartbeats(connection)
        self.alerts = AlertStore(connection)
        self.timeline = TimelineStore(connection)
        self.outbox = Outbox(connection)
        self.declared_rules = DeclaredRules(connection)

    def migrate(self) -> None:
        """Bring the store up to today's format. Every process calls this before it uses the store."""
        migrate(self.connection)

    def partitions(self, model: Model) -> list[Partition]:
        return self.models.partitions(model)

    def activity(self, models: Sequence[Model]) -> list[Activity]:
        """Return each model's activity, in one round trip per server."""
        partitions = iter(read_partitions([partition for model in models for partition in self.partitions(model)]))
        return [Activity(list(islice(partitions, model.settings.partitions))) for model in models]

    def delete_model(self, name: str) -> None:
        self._erase(self.models.unregister(name))

    def finish_deletions(self) -> None:
        for model in self.models.unregistered():
            self._erase(model)

    def _erase(self, model: Model) -> None:
        self.declared_rules.forget(model.uid)
        self.alerts.forget(model.uid, time.time())
        self.models.purge(model)
