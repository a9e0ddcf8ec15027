"""Two workers read a topic while they are killed in turn. Half of the records have no id to tell a repeat by."""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recallwatch import Client
from recallwatch.store.redis.connection import connect
from recallwatch.store.store import Store
from testbed.forked import Forked
from testbed.outside import MockKafka
from testbed.servers import Redis, eventually


@dataclass(frozen=True)
class Outcome:
    expected: dict
    counted: dict
    repeated: int  # records with ids that were stored twice
    kills: int
    unread: list  # at each kill, how many of the records so far were not yet reported as stored


def kafka_config(directory, kafka, **settings):
    client = {"bootstrap.servers": kafka.address, "session.timeout.ms": 4000, "heartbeat.interval.ms": 200}
    source = {"model": "m", "kind": "events", "kafka": {"topic": "t", "config": client}}
    path = Path(directory, "recallwatch.yaml")
    path.write_text(json.dumps({"sources": {"s": source}, "models": {"m": {"settings": settings}}}))
    return path


def count_through_kills(directory, records, kills):
    random = np.random.default_rng(0)
    scores = random.integers(0, 100, records) / 100
    labels = random.random(records) < scores
    flagged = scores >= 0.5
    cells = {"tp": flagged & labels, "fp": flagged & ~labels, "fn": ~flagged & labels, "tn": ~flagged & ~labels}

    def record(row):
        own_id = f',"id":{row}' if row % 8 < 4 else ""
        return f'{{"score":{scores[row]},"label":{labels[row]:d}{own_id}}}'.encode()

    with ExitStack() as stack:
        kafka, redis = stack.enter_context(MockKafka()), stack.enter_context(Redis(Path(directory, "redis")))
        config = kafka_config(directory, kafka, partitions=2)
        variables = {"RECALLWATCH_REDIS_URL": redis.url, "RECALLWATCH_CONFIG": config}
        api, *workers = (Forked(directory, role, **variables) for role in ("api", "worker", "worker"))
        for process in (api, *workers):
            stack.callback(process.kill)
            process.start(wait=False)
        client = stack.enter_context(Client(api.wait_until_ready().url, model="m"))

        def accepted():
            return sum(source.accepted for source in client.sources())

        store = Store(connect(redis.url))
        stack.callback(store.connection.close)

        def entries():
            return sum(one.appended for model in store.activity(store.models.all()) for one in model.partitions)

        unread = []
        for turn, rows in enumerate(np.array_split(np.arange(records), kills)):
            # Each kill comes just as the workers are storing new records, once they have got over the last.
            eventually(lambda start=rows[0]: accepted() >= start, 150, "the workers to catch up")
            appended = entries()
            kafka.produce("t", [record(row) for row in rows.tolist()])
            eventually(lambda size=appended: entries() > size, 150, "a new entry")
            workers[turn % 2].kill()
            unread.append(int(rows[-1]) + 1 - accepted())
            workers[turn % 2].start(wait=False)

        def finished():
            (source,) = client.sources()
            return source.accepted >= records and source.lag_records == 0 and not client.info().backlog

        eventually(finished, 150, "the last records")
        counted = client.metrics().counts.model_dump(exclude={"unlabelled"})
        expected = {name: int(cell.sum()) for name, cell in cells.items()}
        return Outcome(expected, counted, client.label_health().ids.repeated, len(unread), unread)
