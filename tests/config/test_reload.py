"""The configuration file is read again with no restart, and a faulty one changes nothing."""

import math
import os
import signal
import threading
import time

import httpx
import pytest

from recallwatch.cli.reloading import Reloader
from recallwatch.core.errors import Unavailable
from recallwatch.service.app import create_app
from recallwatch.settings import Settings
from recallwatch.store.redis.connection import connect, in_memory
from recallwatch.store.store import Store
from testbed.forked import Forked
from testbed.receivers import Hook
from testbed.servers import eventually, run_command
from tests.support.in_process import Api

TOKENS = "tokens: [{token: old-secret, name: ops, rights: [admin]}]\n"
MODELS = "models:\n  a: {settings: {threshold: 0.6}}\n  b: {settings: {task: binary}}\n"
LOW = "{metric: recall, below: 0.8, for: 0s, min_rows: 1}"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (TOKENS + "models: [", "not valid YAML"),
        ("", "the file is empty"),
        (MODELS, "no token left"),
        ("tokens: [{token: new-secret, rights: [boss]}]\n" + MODELS.replace("0.6", "0.7"), "tokens.0.rights"),
        ("tokens: [{password, rights: [admin]}]", "tokens.0.(key): no such key"),
        ("tokens: [{token: new-secret, name: new-secret, rights: [admin]}]", "must not be a token"),
        ("tokens: [{token: new-secret, name: config file, rights: [admin]}]", "which the server uses"),
        ("tokens: [{token: new-secret, rights: [admin], models: [a/*]}]", "no slash"),
        (TOKENS + MODELS.replace("0.6", "0.7").replace("binary", "multiclass"), "`task` is fixed"),
        (
            TOKENS + "models:\n  a: {settings: {threshold: 0.7}}\n  b: {rules: {r: {metric: f1, below: 1, class: x}}}",
            "has no classes",
        ),
    ],
)
def test_a_faulty_file_changes_nothing_and_says_why(tmp_path, caplog, text, why):
    (path := tmp_path / "rw.yaml").write_text(TOKENS + MODELS)
    settings, store = Settings(config=path), Store(in_memory())
    (reloader := Reloader(settings, "api")).configuration.apply(store)
    with Api(create_app(store, settings, reloader.config), headers=bearer("old-secret")) as api:
        api.post("/v1/models/b/events", json={"score": 0.5}).raise_for_status()
        before = store.models.all()
        path.write_text(text.replace("old-secret", "new-secret"))
        reloader.reload(store)
        assert store.models.all() == before
        last = api.get("/v1/audit").raise_for_status().json()["entries"][-1]
        assert api.get("/v1/audit", headers=bearer("new-secret")).status_code == 401
    assert last["action"] == "config.refuse" and why in caplog.text
    assert "-secret" not in last["text"] + caplog.text


@pytest.mark.parametrize(
    "text",
    ["receivers: {r: {webhook: 'http://localhost', headers: {Key, KEY}}}", "tokens: [{token: '${KEY}'}]", "KEY: risk"],
)
def test_a_secret_in_the_place_of_a_key_stays_out_of_the_audit_log(tmp_path, text):
    (path := tmp_path / "rw.yaml").write_text(MODELS)
    store, reloader = Store(in_memory()), Reloader(Settings(config=path), "api")
    path.write_text(text.replace("KEY", "ab12" * 16))
    reloader.reload(store)
    (entry,) = store.audit.entries(lambda _: True, (0, math.inf), 10).entries
    assert "line 1" in entry.text and "ab12" not in entry.model_dump_json()


def test_the_file_sets_back_only_the_settings_that_it_has_or_had(tmp_path):
    (path := tmp_path / "rw.yaml").write_text("models: {m: {settings: {threshold: 0.6, labels: {horizon: 60d}}}}")
    settings, store = Settings(config=path), Store(in_memory())
    (reloader := Reloader(settings, "api")).configuration.apply(store)
    own = {"primary_version": "v2", "labels": {"unlabelled": "negative"}, "retention": {"hour": None}}
    with Api(create_app(store, settings, reloader.config)) as api:
        before = api.patch("/v1/models/m", json=own).raise_for_status().json()
        api.patch("/v1/models/m", json={"threshold": 0.9}).raise_for_status()
        for threshold in 0.6, 0.5:
            reloader.reload(store)
            after = api.get("/v1/models/m").json()
            assert after["threshold"] == threshold and all(after[name] == before[name] for name in own)
            path.write_text("models: {m: {settings: {labels: {horizon: 60d}}}}")


def test_a_file_that_no_longer_has_settings_leaves_them_to_the_api(tmp_path):
    (path := tmp_path / "rw.yaml").write_text("models: {m: {settings: {threshold: 0.6}}}")
    settings, store = Settings(config=path), Store(in_memory())
    (reloader := Reloader(settings, "api")).configuration.apply(store)
    with Api(create_app(store, settings, reloader.config)) as api:
        path.write_text("models: {m: {}}")
        reloader.reload(store)
        assert api.get("/v1/models/m").json()["threshold"] == 0.6
        api.patch("/v1/models/m", json={"threshold": 0.33}).raise_for_status()
        path.write_text("models: {m: {settings: {examples: 7}}}")
        reloader.reload(store)
        assert api.get("/v1/models/m").json()["threshold"] == 0.33


def test_a_token_is_revoked_while_the_store_is_full(tmp_path, redis_server):
    (path := tmp_path / "rw.yaml").write_text(TOKENS + MODELS)
    settings, store = Settings(config=path), Store(connect(redis_server.url))
    (reloader := Reloader(settings, "api")).configuration.apply(store)
    with Api(create_app(store, settings, reloader.config)) as api:
        redis_server.ask("CONFIG", "SET", "maxmemory", 1)
        path.write_text(TOKENS.replace("old", "new") + MODELS.replace("0.6", "0.7"))
        reloader.reload(store)
        assert [api.get("/v1/models", headers=bearer(f"{x}-secret")).status_code for x in ("old", "new")] == [401, 200]
        redis_server.ask("CONFIG", "SET", "maxmemory", 0)
        eventually(lambda: store.models.get("a").settings.threshold == 0.7)


def test_a_file_that_waited_for_the_store_never_undoes_a_later_one(tmp_path, monkeypatch):
    (path := tmp_path / "rw.yaml").write_text(MODELS)
    store, reloader = Store(in_memory()), Reloader(Settings(config=path), "api")
    configure, takes_writes = Store.configure, threading.Event()

    def full_until_the_later_file(self, name, settings, *more):
        if settings.threshold != 0.8 and not takes_writes.is_set():
            raise Unavailable("the store is full")
        model = configure(self, name, settings, *more)
        if settings.threshold == 0.8:
            takes_writes.set()
            time.sleep(0.3)  # many retries of the earlier file
        return model

    monkeypatch.setattr(Store, "configure", full_until_the_later_file)
    monkeypatch.setattr("recallwatch.cli.configuration._RETRY_SECONDS", 0.01)
    reloader.configuration.apply(store)
    path.write_text(MODELS.replace("0.6", "0.8"))
    reloader.reload(store)
    assert store.models.get("a").settings.threshold == 0.8


def test_a_worker_without_the_tokens_variables_takes_a_file_unless_its_tokens_are_faulty(tmp_path):
    (path := tmp_path / "rw.yaml").write_text("")
    store, reloader = Store(in_memory()), Reloader(Settings(config=path), "worker")
    for rights, names in ("boss", []), ("read", ["a", "b"]):
        path.write_text(f"tokens: [{{token: '${{NOT_SET}}', rights: [{rights}]}}]\n{MODELS}")
        reloader.reload(store)
        assert [model.name for model in store.models.all()] == names


def test_a_worker_refuses_a_file_that_has_lost_its_tokens_as_the_api_does(tmp_path):
    (path := tmp_path / "rw.yaml").write_text(MODELS + "tokens: [{token: '${NOT_SET}', rights: [read]}]")
    store, reloader = Store(in_memory()), Reloader(Settings(config=path), "worker")
    reloader.configuration.apply(store)
    path.write_text(MODELS.replace("0.6", "0.9"))
    reloader.reload(store)
    assert store.models.get("a").settings.threshold == 0.6


def test_a_running_server_takes_new_tokens_receivers_and_rules(tmp_path):
    path = tmp_path / "rw.yaml"

    def written(team):
        path.write_text(TOKENS + MODELS + f"receivers: {{team: {{webhook: '{team.url}', default: false}}}}")
        return path

    with Hook() as hook, Hook() as removed, Forked(tmp_path, "serve", "--config", written(removed)) as server:
        routed = {"metric": "recall", "below": 0.8, "receivers": ["team"]}
        httpx.put(f"{server.url}/v1/models/a/alerts/own", json=routed, headers=bearer("old-secret")).raise_for_status()
        path.write_text(
            TOKENS.replace("old", "new").replace("ops", "platform")
            + f"receivers: {{pager: {{webhook: '{hook.url}'}}}}\nmodels: {{a: {{rules: {{low: {LOW}}}}}}}"
        )
        with httpx.Client(base_url=f"{server.url}/v1", headers=bearer("new-secret"), timeout=30) as http:
            eventually(lambda: http.get("/models").is_success)
            assert http.get("/models", headers=bearer("old-secret")).status_code == 401
            eventually(lambda: "unattended" in http.get("/receivers").text)
            http.post("/models/a/events", json={"score": 0.1, "label": 1}).raise_for_status()
            eventually(lambda: {call.json["rule"] for call in hook.calls} == {"low", "own"})

            http.delete("/models/a/alerts/low").raise_for_status()
            os.kill(server.pid, signal.SIGHUP)
            eventually(lambda: http.get("/models/a/alerts/low").is_success)
        shown = run_command("audit", "--url", server.url, RECALLWATCH_TOKEN="new-secret", COLUMNS=250).stdout
        assert server.stop() == 0
    assert "Tokens added: platform. Tokens removed: ops." in shown and shown.count("Rule low was created.") == 2
    assert not any(secret in shown + server.log for secret in ("-secret", hook.url))
