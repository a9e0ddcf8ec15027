"""What the release stored opens whole in today's server."""

import os
import re
import shutil
import signal
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from recallwatch.core.times import DAY
from testbed import released
from testbed.forked import Forked
from testbed.servers import HOST, Recallwatch, alive, descendants, eventually, free_port, run_command
from tests.stored import sample
from tests.stored.oracle import expected

CONFIG = """
receivers:
  away: {{webhook: "http://{host}:{port}/unheard"}}
tokens:
  - {{token: "${{UPGRADE_TOKEN}}", rights: [admin]}}
models:
  declared:
    settings: {{threshold: 0.65, labels: {{horizon: 60d, unlabelled: negative}}}}
    rules:
      quiet: {{metric: recall, below: 0.5, for_each: country, receivers: [away]}}
"""
TOKEN = "a-token-for-the-upgrade-test"
RULES = {
    "failing/alerts/floor": sample.RULE,
    "failing/alerts/muted": sample.RULE | {"muted_until": "2099-01-01T00:00:00Z"},
    "steady/alerts/learned": {"metric": "recall", "drop": 0.05},
}
SLICES = [
    {"window": "all"},
    {"window": "all", "version": "v2", "segment": "country:日本"},
    {"start": sample.START + 900, "end": sample.START + 900 * 101},
]
EXACT = ("rows", "counts", "label_status", "precision", "recall", "confusion", "threshold", "last_event_at")


@contextmanager
def calling(server):
    with httpx.Client(base_url=f"{server.url}/v1/models/", headers={"Authorization": f"Bearer {TOKEN}"}) as http:
        http.event_hooks["response"], http.timeout = [succeeded], 60
        yield http


def succeeded(reply):
    assert reply.is_success, reply.read()


def answers(http):
    """What an upgrade must leave as it is."""
    found = {}
    for model in (*sample.SETTINGS, "failing", "steady", "declared"):
        info = http.get(model).json()
        found[model] = {name: value for name, value in info.items() if name not in ("backlog", "last_event_at")}
    for model in sample.SETTINGS:
        found[f"{model} ids"] = http.get(f"{model}/labels").json()["ids"]
        for row in sample.events(model)[:8]:
            trace = http.get(f"{model}/events/{row['id']}").json()
            found[f"{model} {row['id']}"] = {name: trace[name] for name in ("status", "label", "predictions")}
        for query in SLICES:
            metrics = http.get(f"{model}/metrics", params=query).json()
            found[f"{model} {query}"] = {name: metrics.get(name) for name in EXACT}
        series = http.get(f"{model}/series", params=SLICES[2] | {"step": "1h"}).json()
        found[f"{model} series"] = [point["counts"] for point in series["points"]]
    for path in (*RULES, "declared/alerts/quiet"):
        alert = http.get(path).json()
        found[path] = {name: alert[name] for name in ("rule", "muted", "history")}
        if path in RULES:
            found[path] |= {"state": alert["state"], "since": alert["since"]}
    baseline = http.get("steady/alerts/learned").json()["baseline"]
    found["baseline"] = baseline and {name: baseline[name] for name in ("value", "start", "end")}
    return found


def known_part(new, old):
    """`new` without the fields that were added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict) and old:
        return {name: known_part(new.get(name), value) for name, value in old.items()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(known_part, new, old))
    return new


def series_names(http):
    return set(re.findall(r"^# TYPE (recallwatch\w+ \w+)", http.get(http.base_url.join("/metrics")).text, re.MULTILINE))


def receivers(http):
    return http.get(http.base_url.join("/v1/receivers")).json()["receivers"]


def fill(http):
    for model, settings in sample.SETTINGS.items():
        http.put(model, json=settings)
        rows = sample.as_sent(sample.events(model)[: sample.COUNTED])
        http.post(f"{model}/events?wait=true&strict=true&remember=forever", json=rows, headers=sample.KEY)
    http.put("backlog", json=sample.SETTINGS["binary"])
    http.post("failing/events?wait=true", json={"score": [0.1] * 200, "label": [1] * 200})
    for ago in (3 * DAY, 0):
        steady = {"score": [0.9] * 1800 + [0.1] * 200, "label": [1] * 2000, "timestamp": [time.time() - ago] * 2000}
        http.post("steady/events?wait=true", json=steady)
    for path, rule in RULES.items():
        http.put(path, json=rule)
    eventually(lambda: [http.get(path).json()["state"] for path in RULES] == ["firing", "firing", "ok"])
    eventually(lambda: receivers(http)[0]["failures"])


@pytest.fixture(scope="module", params=released.COMMITS, ids="format {}".format)
def left_behind(request, tmp_path_factory):
    """A backup and a data directory of the release, which was killed with a backlog and an undelivered alert."""
    directory = tmp_path_factory.mktemp("released")
    (directory / "config.yaml").write_text(CONFIG.format(host=HOST, port=free_port()))
    settings = {"RECALLWATCH_CONFIG": directory / "config.yaml", "UPGRADE_TOKEN": TOKEN}
    release = released.variables(request.param)
    with Recallwatch(directory, **settings | release) as server, calling(server) as http:
        fill(http)
        left = SimpleNamespace(answers=answers(http), series_names=series_names(http), settings=settings)
        left.metrics = {model: http.get(f"{model}/metrics?window=all").json() for model in sample.SETTINGS}
        children, worker = descendants(server.pid), server.child("worker")
        os.kill(worker, signal.SIGSTOP)
        try:
            http.post("backlog/events?strict=true", json=sample.as_sent(sample.events("binary")))
            assert http.get("backlog").json()["backlog"]
            run_command("backup", "file", cwd=directory, **release).check_returncode()
            server.kill()
        finally:
            os.kill(worker, signal.SIGKILL)
    eventually(lambda: not alive(children))
    left.backup, left.data_dir = directory / "file", server.data_dir
    return left


@pytest.fixture(scope="module", params=["data directory", "backup"])
def upgraded(request, left_behind, tmp_path_factory):
    server = Forked(directory := tmp_path_factory.mktemp("upgraded"), **left_behind.settings)
    if request.param == "backup":
        restored = run_command("restore", left_behind.backup, cwd=directory)
        assert restored.returncode == 0, restored.stderr
    else:
        shutil.copytree(left_behind.data_dir, server.data_dir, ignore=shutil.ignore_patterns("*.sock"))
    with server, calling(server) as http:
        yield http


def test_what_the_release_stored_opens_whole_and_carries_on(left_behind, upgraded):
    before = left_behind.answers
    assert before["baseline"]["value"] == 0.9 and before["binary ids"]["waiting"] == sample.COUNTED / 4
    assert known_part(answers(upgraded), before) == before
    assert [receiver["pending"] for receiver in receivers(upgraded)] == [1]

    for model in sample.SETTINGS:
        then, now = left_behind.metrics[model], upgraded.get(f"{model}/metrics?window=all").json()
        for name in ("average_precision", "roc_auc"):
            low, high = then["bounds"][name]
            assert low - 1e-12 <= now["bounds"][name][0] <= now[name] <= now["bounds"][name][1] <= high + 1e-12

        sent = sample.as_sent(sample.events(model))
        path = f"{model}/events?strict=true&remember=forever"
        assert upgraded.post(path, json=sent[: sample.COUNTED], headers=sample.KEY).json()["repeated"]
        upgraded.post(f"{model}/events?strict=true", json=sent)  # the stored ids among them must not count again

    for model, source in {name: name for name in sample.SETTINGS}.items() | {("backlog", "binary")}:
        rows = sample.events(source)
        late = [{"id": row["id"], "label": row["label"]} for row in rows if sample.waits(row)]
        upgraded.post(f"{model}/labels?strict=true&wait=true", json=late)
        eventually(lambda model=model: not upgraded.get(model).json()["backlog"])
        chosen = [row for row in rows if row["version"] == "v2" and row["segments"]["country"] == "日本"]
        for query, selected in zip(SLICES, [rows, chosen, rows[1:101]], strict=True):
            reply = upgraded.get(f"{model}/metrics", params=query).json()
            assert (reply["rows"], reply["counts"]["unlabelled"]) == (len(selected), 0)
            assert (reply["precision"], reply["recall"], reply["f1"]) == expected(source, selected)

    # The rule goes on from its stored state: it does not fire again, and resolves the alert that the release began.
    upgraded.post("failing/events?wait=true", json={"score": [0.9] * 5000, "label": [1] * 5000})
    eventually(lambda: upgraded.get("failing/alerts/floor").json()["state"] == "ok", 90)
    resolved, fired = upgraded.get("failing/alerts/floor").json()["history"]
    assert fired["id"] == before["failing/alerts/floor"]["history"][0]["id"]
    assert (resolved["state"], resolved["started_at"]) == ("resolved", fired["started_at"])
    assert series_names(upgraded) >= left_behind.series_names > {"recallwatch_model_recall gauge"}
