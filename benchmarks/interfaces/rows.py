"""How each screen, route, client call, command and source is timed, and the check that none is left out."""

import gc
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import typer
from fastapi.routing import iter_route_contexts

from benchmarks import rig, sources
from benchmarks.interfaces.bench import (
    ALL,
    BINARY,
    CLASSES,
    PATIENCE_SECONDS,
    Bench,
)
from recallwatch import AsyncClient, Client
from recallwatch.cli.app import app as command_line
from recallwatch.core.times import DAY
from recallwatch.service.app import create_app
from recallwatch.settings import Settings
from recallwatch.store.redis.connection import in_memory
from recallwatch.store.store import Store
from testbed.kafka_kills import kafka_config
from testbed.outside import MockKafka, Postgres
from testbed.production_day import as_rows
from testbed.servers import Recallwatch, Redis, run_command

LARGE_CONFIG = 200  # models in the file that `validate` checks
WINDOW = "14d"
RULE = {"metric": "recall", "drop": 0.1}
MODEL_PATH = "/v1/models/{model}"

NOT_TIMED = {
    ("route", f"DELETE {MODEL_PATH}/set-aside/{{partition}}/{{id}}"): "It needs an entry that a worker failed on.",
    ("route", "DELETE /v1/receivers/{name}"): "It needs a receiver that has been out of the configuration a while.",
    ("command", "demo"): "It takes no input, and runs until it is stopped. It starts as `serve` does.",
}

# The page times itself, since Playwright's own waits look only twice a second.
TIME_SCREEN = """async (patience) => {
  const until = async (holds) => {
    while (!holds()) {
      if (performance.now() > patience) throw new Error("the screen was never complete");
      await new Promise((proceed) => setTimeout(proceed, 5));
    }
    return performance.now();
  };
  const shown = await until(() => document.querySelector('main[aria-busy="false"]'));
  const unfinished = '[aria-busy="true"], plotly-chart:not(:has(.main-svg))';
  const complete = await until(() => !pending && !document.querySelector(unfinished));
  if (document.getElementById("freshness").dataset.state !== "live") throw new Error(document.body.innerText);
  const data = performance.getEntriesByType("resource").filter(({ name }) => name.includes("/v1/"));
  return [shown, complete, data.reduce((sum, { decodedBodySize }) => sum + decodedBodySize, 0)];
}"""


@dataclass
class Row:
    """One way to use an interface. `cell` measures it on a model."""

    kind: str
    interface: str  # as `offered` names it
    title: str
    cell: Callable[[Bench, str], str]
    models: tuple[str, ...] = ALL
    is_cold: bool = False  # whether the API restarts first, which matters only where it caches counts
    is_whole_server: bool = False
    stage: int = 0  # 0 leaves the counts as they are, 1 changes them, and 2 deletes the models
    cells: dict[str, str] = field(default_factory=dict)

    def measure(self, bench: Bench, models: tuple[str, ...]) -> None:
        if self.is_cold:
            bench.stack.restart_api()
        self.cells |= {model: self.cell(bench, model) for model in models if model in self.models}

    def remark(self) -> str:
        return " (whole server)" if self.is_whole_server else ""


WHOLE_SERVER: dict[str, Any] = {"models": BINARY, "is_whole_server": True}
Given = Any  # a value, or a function of the bench and the model that makes it before the timing starts


def made(given: Given, bench: Bench, model: str) -> Any:
    return given(bench, model) if callable(given) else given


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.0f}"


def whole_day(days_ago: int) -> dict[str, str]:
    """Return the `start` and `end` of a UTC day."""
    first = time.time() - days_ago * DAY
    return {name: time.strftime("%Y-%m-%d", time.gmtime(at)) for name, at in (("start", first), ("end", first + DAY))}


def screen(title: str, query: str, **how: Any) -> Row:
    def cell(bench: Bench, model: str) -> str:
        view = query if how.get("is_whole_server") else f"model={model}&window={WINDOW}&{query}"
        bench.page.goto(f"{bench.stack.url}/?{view}", wait_until="commit")
        shown, complete, size = bench.page.evaluate(TIME_SCREEN, 1000 * PATIENCE_SECONDS)
        bench.page.goto("about:blank")
        return f"{shown:,.0f} / {complete:,.0f} ({size / 1000:,.0f} kB)"

    return Row("screen", title, title, cell, is_cold=True, **how)


def screens() -> Iterator[Row]:
    yield screen("models", "", **WHOLE_SERVER)
    yield from (screen(tab, f"tab={tab}") for tab in ("summary", "threshold", "calibration", "labels", "alerts"))
    yield screen("classes", "tab=classes", models=tuple(CLASSES))
    yield from (screen(tab, f"tab={tab}", models=BINARY) for tab in ("segments", "versions", "review"))
    yield screen("one alert", "tab=alerts&rule=recall-drop")


def route(request: str, body: Given = None, values: Given = None, note: str = "", **how: Any) -> Row:
    """Describe a request such as `GET alerts/{name}`, whose path is under a model unless it starts with a slash.

    `values` fill the path's placeholders. The worker's CPU counts only where the request changes counts.
    """
    method, _, target = request.partition(" ")
    path, _, query = target.partition("?")
    template = path if path.startswith("/") else f"{MODEL_PATH}/{path}".rstrip("/")
    is_windowed = how.get("is_cold") and method == "GET" and template.startswith(f"{MODEL_PATH}/")
    parts = () if how.get("stage") else ("API", "Redis")

    def cell(bench: Bench, model: str) -> str:
        names = {"model": model, "name": "added"} | (made(values, bench, model) or {})
        url = f"{template}?{query}".format(**names) + (f"&window={WINDOW}" if is_windowed else "")
        content = made(body, bench, model)
        content = content if content is None or isinstance(content, bytes) else json.dumps(content).encode()
        before = bench.cpu_seconds(*parts)
        response = bench.http.request(method, url, content=content)
        seconds = bench.cpu_seconds(*parts) - before
        assert response.is_success, (url, response.text)
        return milliseconds(seconds)

    title = f"`{request if path else f'{method} {MODEL_PATH}'}`{note}"
    return Row("route", f"{method} {template}", title, cell, **how)


def routes() -> Iterator[Row]:
    for read in (
        "metrics",
        "series?step=1d",
        "series?step=1d&fields=recall,estimate",
        "curve",
        "calibration",
        "check?min=recall=0.5",
        "examples?kind=fn",
        "changes",
        "report",
        "labels",
    ):
        yield route(f"GET {read}", is_cold=True)
    for read in (
        "operating-point?maximize=f1",
        "breakdown?by=country",
        "changes/segments",
        "compare?version=v2&baseline_version=v1",
        "reviews",
    ):
        yield route(f"GET {read}", is_cold=True, models=BINARY)
    yield route("POST alerts/{name}/backtest", {"rule": RULE}, is_cold=True)
    yield route("GET ", is_cold=True)
    yield from (route(f"GET {read}") for read in ("access", "alerts", "alerts?groups=firing", "timeline", "set-aside"))
    yield route("POST set-aside/replay")
    yield from (route(f"GET alerts/{{name}}{more}", values={"name": "recall-drop"}) for more in ("", "/history"))
    yield route("PUT alerts/{name}", RULE)
    yield route("POST alerts/{name}/reset")
    for mute in ("alerts/{name}/mute", "mute"):
        yield route(f"POST {mute}", {"for": "1h"})
        yield route(f"DELETE {mute}")
    yield route("DELETE alerts/{name}")
    yield route("POST notes", {"text": "A note."})
    yield route("DELETE notes/{id}", values=lambda bench, model: {"id": bench.new_note(model)})
    yield route("PUT ", lambda bench, model: bench.stack.call("GET", model))
    yield route("PATCH ", {"example_url": "https://example.com/{id}"})

    yield from (route(f"GET {path}", is_cold=True, **WHOLE_SERVER) for path in ("/v1/models", "/metrics"))
    for path in (
        "/v1/alerts",
        "/v1/audit",
        "/v1/sources",
        "/v1/receivers",
        "/healthz",
        "/readyz",
        "/",
        "/docs",
        "/openapi.json",
    ):
        yield route(f"GET {path}", **WHOLE_SERVER)
    yield route("GET /static/{name}", values={"name": "plotly.min.js"}, note=", plotly", **WHOLE_SERVER)
    yield route("GET /static/swagger/{name}", values={"name": "swagger-ui-bundle.js"}, **WHOLE_SERVER)
    yield route("POST /v1/receivers/{name}/test", values=first_receiver, **WHOLE_SERVER)

    # In an Arrow struct each class is a column, so as many rows of 1,000 classes would pass the limit on a body.
    for name, encode, models in (("JSON", as_rows, ALL), ("Arrow", rig.as_arrow, BINARY)):
        for path, columns in (("events", Bench.events), ("labels", Bench.labels)):
            body = partial(lambda encode, columns, *where: encode(columns(*where)), encode, columns)
            yield route(f"POST {path}?wait=true", body, note=f", {name} rows", models=models, stage=1)
    yield route("GET events/{id}", values=lambda bench, model: {"id": bench.sent_ids[model][0]}, stage=1)
    yield route("POST inferences?wait=true", Bench.inferences, note=", rows", models=BINARY, stage=1)
    yield route("POST reviews", {"count": 200}, models=BINARY, stage=1)
    yield route("DELETE events?start={start}&end={end}", values=whole_day(10), note=", a day", stage=1)
    yield route("DELETE ", stage=2)


def first_receiver(bench: Bench, _model: str) -> dict[str, str]:
    return {"name": bench.http.get("/v1/receivers").json()["receivers"][0]["name"]}


def call(method: str, *arguments: Given, how: dict[str, Any] | None = None, note: str = "", **options: Given) -> Row:
    def cell(bench: Bench, model: str) -> str:
        given = [made(one, bench, model) for one in arguments]
        named = {name: made(one, bench, model) for name, one in options.items()}
        with bench.client(model) as client:
            client.health()  # opens the connection
            return client_cpu(lambda: getattr(client, method)(*given, **named))

    return Row("call", method, f"`{method}({'fields=' if 'fields' in options else ''})`{note}", cell, **how or {})


def client_cpu(action: Callable[[], object]) -> str:
    gc.collect()  # or else a row would pay for the garbage of those before it
    before = time.process_time()
    action()
    return milliseconds(time.process_time() - before)


def buffered(method: str) -> Row:
    """Time one step in the life of a client that logs. Its thread sends rows meanwhile, and that counts too."""

    def cell(bench: Bench, model: str) -> str:
        is_label = method == "log_label"
        rows = as_rows(bench.labels(model) if is_label else bench.events(model))
        with bench.client(model) as client:
            log = client.log_label if is_label else client.log
            steps = {"flush": client.flush, "stats": lambda: client.stats, "close": client.close}
            logging = client_cpu(lambda: [log(**row) for row in rows])
            return client_cpu(steps[method]) if method in steps else logging

    name = method if method == "stats" else f"{method}()"
    return Row(
        "call", method, f"`{name}`, {'rows' if method.startswith('log') else 'after logging rows'}", cell, stage=1
    )


def calls() -> Iterator[Row]:
    read, binary = partial(call, window=WINDOW), {"models": BINARY}
    yield from map(read, ("metrics", "curve", "calibration", "examples", "changes", "report", "label_health"))
    yield read("series", "1d")
    yield read("series", "1d", fields=["recall", "estimate"])
    yield read("check", min=["recall=0.5"])
    yield read("breakdown", "country", how=binary)
    yield read("operating_point", maximize="f1", how=binary)
    yield read("compare", version="v2", baseline_version="v1", how=binary)
    yield from (read(method, how=binary) for method in ("segment_changes", "open_reviews"))
    yield from map(call, ("info", "access", "alerts", "timeline", "set_aside", "replay_set_aside"))
    yield from (call(method, "recall-drop") for method in ("alert", "alert_history", "backtest"))
    yield call("set_alert", "added", RULE)
    yield from (call(method, "added") for method in ("reset_alert", "delete_alert"))
    yield call("mute", duration="1h")
    yield call("unmute")
    yield call("note", "A note.")
    yield call("delete_note", Bench.new_note)
    yield call("update", example_url=None)
    yield call("configure")
    yield from (call(method, how=WHOLE_SERVER) for method in ("models", "sources", "health", "audit"))

    def sent_ids(bench: Bench, model: str) -> list[str]:
        return bench.sent_ids[model]

    write = partial(call, how={"stage": 1})
    yield write("send", lambda *where: [*Bench.events(*where).values()][-1], ids=sent_ids, note=", rows")
    yield write("send_labels", sent_ids, lambda *where: Bench.labels(*where)["label"], note=", rows")
    yield write("trace", lambda *where: sent_ids(*where)[0])
    yield from map(buffered, ("log", "log_label", "flush", "stats", "close"))
    yield call("send_inferences", Bench.inferences, note=", rows", how=binary | {"stage": 1})
    yield call("draw_reviews", 200, how=binary | {"stage": 1})
    yield write("delete_events", **whole_day(11))
    yield Row("call", "delete_model", "`delete_model()`, of a new model", delete_new_model, BINARY[:1], stage=1)


def delete_new_model(bench: Bench, _model: str) -> str:
    """The client's work does not depend on the model, and the route's row deletes the real ones."""
    with bench.client("new") as client:
        client.configure()
        return client_cpu(client.delete_model)


def timed_command(bench: Bench, *words: object, **variables: object) -> str:
    start = time.perf_counter()
    done = run_command(*words, cwd=bench.directory, RECALLWATCH_URL=bench.stack.url, **variables)
    assert done.returncode in (0, 3), done.stderr  # 3 is a gate that cannot tell
    return milliseconds(time.perf_counter() - start)


def command(name: str, *words: str, **how: Any) -> Row:
    def cell(bench: Bench, model: str) -> str:
        return timed_command(bench, name, *(word.format(model=model) for word in words))

    return Row("command", name, f"`recallwatch {name}`", cell, **how)


def start_role(role: str, bench: Bench, _model: str) -> str:
    start = time.perf_counter()
    with Recallwatch(bench.directory, role, RECALLWATCH_REDIS_URL=bench.stack.redis.url) as process:
        seconds = time.perf_counter() - start
        process.stop()
    return milliseconds(seconds)


def backup(bench: Bench, model: str) -> str:
    return timed_command(bench, "backup", f"{model}.backup", RECALLWATCH_REDIS_URL=bench.stack.redis.url)


def restore(bench: Bench, model: str) -> str:
    with Redis(bench.directory / f"restored-{model}") as empty:
        return timed_command(bench, "restore", f"{model}.backup", RECALLWATCH_REDIS_URL=empty.url)


def validate(bench: Bench, model: str) -> str:
    models = {f"m{number}": {"rules": {"drop": RULE}} for number in range(1 if model == "small" else LARGE_CONFIG)}
    (path := bench.directory / "recallwatch.yaml").write_text(json.dumps({"models": models}))
    return timed_command(bench, "validate", path)


def import_file(bench: Bench, model: str) -> str:
    scores, labels = bench.scores_and_labels(model, bench.bulk_rows(model))
    frame = pd.DataFrame({"score": scores, "label": labels, "timestamp": int(time.time())})
    frame.to_csv(path := bench.directory / f"{model}.csv", index_label="id")
    return timed_command(bench, "import", path, "--model", f"imported-{model}")


def commands() -> Iterator[Row]:
    read = ("{model}", f"--window={WINDOW}")
    yield from (command(name, *read) for name in ("metrics", "curve", "report", "timeline"))
    yield command("check", *read, "--min=recall=0")
    yield command("alerts", "{model}")
    yield command("mute", "{model}", "--for=1h")
    yield command("unmute", "{model}")
    yield command("note", "{model}", "A note.")
    yield command("review", *read, "--count=200", models=BINARY, stage=1)
    yield Row("command", "import", "`recallwatch import`, in bulk", import_file, BINARY, stage=1)
    yield Row("command", "validate", f"`recallwatch validate`, 1 and {LARGE_CONFIG} models", validate, BINARY)
    yield from (command(name, **WHOLE_SERVER) for name in ("models", "audit"))
    yield Row("command", "backup", "`recallwatch backup`", backup, **WHOLE_SERVER)
    yield Row("command", "restore", "`recallwatch restore`", restore, **WHOLE_SERVER)
    for role in ("serve", "api", "worker"):
        yield Row("command", role, f"`recallwatch {role}`, until ready", partial(start_role, role), **WHOLE_SERVER)


def source_cpu(directory: str, config: Path, records: int) -> str:
    """Return the CPU of a new worker, with its start, until it has counted a source's records."""
    with sources.deployment(directory, config) as (client, worker):
        sources.until(lambda: sources.accepted(client) >= records and not client.info().backlog)
        return milliseconds(sources.cpu_seconds(worker.pid))


def kafka_source(bench: Bench, model: str) -> str:
    rows = enumerate(zip(*bench.scores_and_labels(model, records := bench.bulk_rows(model)), strict=True))
    with tempfile.TemporaryDirectory() as directory, MockKafka() as kafka:
        kafka.produce("t", (b'{"id":"tx-%d","score":%f,"label":%d}' % (number, *row) for number, row in rows))
        return source_cpu(directory, kafka_config(directory, kafka), records)


def sql_source(bench: Bench, model: str) -> str:
    with tempfile.TemporaryDirectory() as directory, Postgres(directory) as postgres:
        records = bench.bulk_rows(model)
        return source_cpu(directory, sources.labels_config(directory, postgres, records), records)


def all_rows() -> list[Row]:
    feeds = [
        Row("source", "kafka", "Kafka events, in bulk", kafka_source, BINARY),
        Row("source", "sql", "SQL labels, in bulk", sql_source, BINARY),
    ]
    return [*screens(), *routes(), *calls(), *commands(), *feeds]


def offered() -> set[tuple[str, str]]:
    """Return the kind and name of every route, command and public client method. HEAD is answered as GET is."""
    app = create_app(Store(in_memory()), Settings.model_construct())
    found = {
        ("route", f"{method} {one.path_format}")
        for one in iter_route_contexts(app.routes)
        for method in one.methods - {"HEAD"}
    }
    found |= {("command", name) for name in typer.main.get_command(command_line).commands}
    return found | {("call", name) for name in {*dir(Client), *dir(AsyncClient)} if not name.startswith("_")}


def coverage_errors() -> list[str]:
    """Return a line for each interface that is neither timed nor excused, and for each listed here that is gone."""
    existing = offered()
    listed = {(row.kind, row.interface) for row in all_rows() if row.kind not in ("screen", "source")} | {*NOT_TIMED}
    return [
        *(f"The {kind} `{name}` has no row, and no reason in NOT_TIMED." for kind, name in sorted(existing - listed)),
        *(f"There is no {kind} `{name}`." for kind, name in sorted(listed - existing)),
    ]
