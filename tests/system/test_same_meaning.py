"""Generated tables give the same counts, or the same refusal, by every way in."""

import json
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import recall_score

from recallwatch import Client
from recallwatch.client import NotFound, Rejected
from recallwatch.client.arrow import to_stream
from testbed.forked import Forked
from testbed.outside import MockKafka
from testbed.servers import eventually
from tests.support.sources import config_of

ROWS, START = 40, 1772361000
# The values of labels and predictions, the negative first, and the task that they give without scores.
VOCABULARIES = [
    ([0, 1], "binary"),
    ([-1, 1], "binary"),
    (["no", "yes"], "binary"),
    (["NEGATIVE", "POSITIVE"], "binary"),
    (["LABEL_0", "LABEL_1"], "binary"),
    (["ham", "spam"], None),
    ([0, 1, 2], "multiclass"),
    (["EU", "NA", "none"], "multiclass"),
    (["negative", "positive", "neutral"], "multiclass"),
    (["billing", "login", "billing|login"], None),
]
OUTPUTS = ["prediction", "scores", "score", "stray prediction", "several"]
SEEDS = range(len(VOCABULARIES) * 3)


class Table(NamedTuple):
    rows: list[dict]
    task: str | None  # None if it has several readings
    recall: float | None
    lost: int  # rows that cannot be counted


def generate(seed):
    rng = np.random.default_rng(seed)
    values, task = VOCABULARIES[seed % len(VOCABULARIES)]
    output = OUTPUTS[(seed + seed // len(VOCABULARIES) * 2) % len(OUTPUTS)]
    if (output in ("score", "stray prediction") and task != "binary") or (
        output != "prediction" and "|" in str(values)
    ):
        output = "prediction"
    names = list(map(str, values))
    truth = np.append(np.arange(len(values)), rng.integers(0, len(values), ROWS - len(values)))
    shares = rng.dirichlet(np.ones(len(values)), ROWS) * 0.6 + np.eye(len(values))[truth] * 0.4
    shares[: len(values)] = np.eye(len(values))
    shares = np.round(shares + 1e-4, 3)
    decided, labels = shares.argmax(axis=1), [values[at] for at in truth]
    outputs = [{"prediction": values[at]} for at in decided]
    if output == "score":
        outputs, decided = [{"score": score} for score in shares[:, 1].tolist()], shares[:, 1] >= 0.5
    elif output == "stray prediction":
        outputs[-1], task = {"prediction": "unparsed"}, None
    elif output in ("scores", "several"):
        outputs, task = (
            [{"scores": dict(zip(names, row, strict=True))} for row in shares.tolist()],
            task or "multiclass",
        )
        decided = shares[:, 1] >= 0.5 if task == "binary" else decided
    if output == "several":
        truth, decided, task = rng.random(shares.shape) < 0.5, shares >= 0.5, "multilabel"
        labels = [[f"c{name}" for name, is_true in zip(names, row, strict=True) if is_true] for row in truth]
        outputs = [{"scores": {f"c{name}": one for name, one in row["scores"].items()}} for row in outputs]

    gaps = (rng.random(ROWS) < 0.15) & (np.arange(ROWS) > 3)
    gap = rng.choice([None, "nan", "N/A", "null"]) if isinstance(labels[0], str) else None
    if gap == "N/A" and output == "prediction" and task == "multiclass":  # where N/A could be a class
        gap = "<NA>"
    no_id, unit = rng.choice([None, "nan", "NULL"]), [None, 1, 10**3, 10**6][rng.integers(4)]
    rows = []
    for at in range(ROWS):
        seconds = START + 60 * at
        time = datetime.fromtimestamp(seconds, UTC).isoformat() if unit is None else seconds * unit
        row = {"id": no_id if at % 7 == 6 else f"tx-{at}", "timestamp": time, "label": gap if gaps[at] else labels[at]}
        rows.append(row | outputs[at])
    counted = ~gaps
    if lost := int(unit is not None):
        rows[9]["timestamp"], counted[9] = 202603011030, False  # a date, or a time in 1976
    average = "binary" if task == "binary" else "macro"
    recall = task and recall_score(truth[counted], decided[counted].astype(truth.dtype), average=average)
    return Table(rows, task, recall, lost)


def flat(rows):
    """As a table with plain cells, such as a file or a database holds."""
    frame = pd.json_normalize(rows).astype(object)
    frame["label"] = pd.Series(
        [json.dumps(one) if type(one := row["label"]) is list else one for row in rows], dtype=object
    )
    return frame.where(frame.notna(), None)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A server with an SQL and a Kafka source for each table. SQLite has no lists, so it gets no multilabel one."""
    directory, sources = tmp_path_factory.mktemp("same"), {}
    with MockKafka() as kafka, closing(sqlite3.connect(directory / "rows.db")) as database:
        for seed in SEEDS:
            table = generate(seed)
            if seed % 3 == 0:  # a consumer is costly
                kafka.produce(f"t{seed}", table.rows, partition=0)
                config = {"bootstrap.servers": kafka.address, "group.protocol": "consumer"}
                sources[f"kafka-{seed}"] = {"kafka": {"topic": f"t{seed}", "config": config}}
            if table.task != "multilabel":
                rows = [row | {"scores": json.dumps(row["scores"])} if "scores" in row else row for row in table.rows]
                names = list(rows[0])
                database.execute(f"create table t{seed} (n integer primary key, {', '.join(names)})")
                insert = f"insert into t{seed} values (null, :{', :'.join(names)})"
                database.executemany(insert, rows)
                sql = {"url": f"sqlite:///{directory}/rows.db", "query": f"select * from t{seed}", "cursor": "n"}
                sql["append_only"] = True  # since some rows have no id
                sources[f"sql-{seed}"] = {"sql": sql}
        database.commit()
        sources = {name: source | {"model": name, "kind": "events"} for name, source in sources.items()}
        with Forked(directory, RECALLWATCH_CONFIG=config_of(directory, **sources)) as process:
            process.sources = sources
            yield process


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_means_the_same_by_every_way_in(seed, server, cli, tmp_path):
    table = generate(seed)
    columns = {name: [row[name] for row in table.rows] for name in table.rows[0]}
    if "unparsed" in columns.get("prediction", ()):  # a column of Arrow has one type
        columns["prediction"] = list(map(str, columns["prediction"]))

    def post(body):
        return lambda client, name: httpx.post(f"{server.url}/v1/models/{name}/events?wait=true", content=body).text

    def send(client, _):
        scores = pd.DataFrame(columns["scores"]) if "scores" in columns else columns.get("score")
        others = {f"{name}s": columns.get(name) for name in ("prediction", "id", "timestamp")}
        try:
            client.send(scores, columns["label"], **others)
        except Rejected as error:
            return error.detail

    def log(client, _):
        with client._buffer.events._state:  # so that they go in one request
            for row in table.rows:
                client.log(**row)
        client.flush()

    def load(write):
        def run(_, name):
            write(path := tmp_path / name)
            return cli("import", path, "--model", name, "--url", server.url).err

        return run

    def source(client, name):
        def finished():
            status = next(one for one in client.sources() if one.name == name)
            return (status.last_error or status.accepted + status.rejected == ROWS) and status

        return getattr(eventually(finished, 60).last_error, "detail", "")

    frame = flat(table.rows)
    ways = {
        "rows": post(json.dumps(table.rows)),
        "columns": post(json.dumps(columns)),
        "arrow": post(to_stream(pa.table(columns))),
        "send": send,
        "log": log,
        "csv": load(frame.to_csv),
        "jsonl": load(lambda path: path.write_text("\n".join(map(json.dumps, table.rows)))),
        "parquet": load(pa.table(columns).to_pandas(integer_object_nulls=True).to_parquet),
        "xlsx": load(lambda path: frame.to_excel(path.open("wb", buffering=0), index=False, engine="openpyxl")),
    } | {kind: source for kind in ("sql", "kafka") if f"{kind}-{seed}" in server.sources}
    found = {}
    for way, deliver in ways.items():
        with Client(server.url, model=(name := f"{way}-{seed}")) as client:
            said = deliver(client, name)
            if table.task is None:
                assert way == "log" or any(doubt in said for doubt in ("only values", "except for", "joined by")), way
                assert way != "log" or client.stats.pending == ROWS
                with suppress(NotFound):  # A source that fails for a minute gets an empty model, so that it can page.
                    assert client.metrics(window="all").rows == 0 and deliver is source
                continue
            eventually(lambda client=client: not client.info().backlog)
            metrics, lost = client.metrics(window="all"), client.label_health().lost_events
            assert (client.info().task, metrics.recall) == (table.task, pytest.approx(table.recall)), (way, said)
            assert (metrics.rows, lost.rejected + lost.dropped) == (ROWS - table.lost, table.lost), (way, said)
            found[way] = (metrics.counts, metrics.average_precision, metrics.start, metrics.end)
    assert all(one == found["rows"] for one in found.values()), found


def test_the_tables_cover_every_task_and_some_refusals():
    assert min(Counter(generate(seed).task for seed in SEEDS).values()) >= 3
    assert {generate(seed).task for seed in SEEDS} == {"binary", "multiclass", "multilabel", None}
