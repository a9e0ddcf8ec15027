"""Applying the configuration file to a store, and the page that documents the settings."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from recallwatch.cli.configuration import Configuration
from recallwatch.config.models import DeclaredModel
from recallwatch.config.receivers import DeclaredReceiver
from recallwatch.config.tokens import Token, load_tokens
from recallwatch.core.errors import Invalid
from recallwatch.settings import Settings
from recallwatch.store.redis.connection import connect
from recallwatch.store.store import Store
from testbed.servers import eventually, run_command
from tests.support.guides import examples

DOCS = Path(__file__).parents[2] / "docs"
LOW = "low: {metric: recall, below: 0.8}"


@pytest.fixture
def apply(tmp_path):
    def apply(store, text):
        (tmp_path / "rw.yaml").write_text(text)
        Configuration(Settings(config=tmp_path / "rw.yaml")).apply(store)

    return apply


def declaring(*rules):
    return f"models:\n  m:\n    settings: {{threshold: 0.6}}\n    rules: {{{', '.join(rules)}}}"


def rule_names(api):
    return {alert["name"] for alert in api.get("/v1/alerts").json()["alerts"]}


def test_a_restart_keeps_the_state_of_an_unchanged_rule_and_a_mute(api, apply):
    apply(api.store, declaring(LOW))
    api.feed([{"score": 0.55, "label": 1}] * 50)
    firing = eventually(lambda: (alert := api.read("alerts/low"))["state"] == "firing" and alert)
    muted = {"metric": "recall", "below": 0.9, "muted_until": "2999-01-01"}
    api.put("/v1/models/m/alerts/low", json=muted).raise_for_status()
    revision = api.store.models.get("m").revision

    apply(api.store, declaring(LOW))
    alert = api.read("alerts/low")
    assert (alert["state"], alert["since"], alert["history"]) == ("firing", firing["since"], firing["history"])
    assert (alert["muted"], alert["rule"]["below"]) == (True, 0.8)
    assert api.store.models.get("m").revision == revision


def test_only_rules_that_left_the_file_or_are_turned_off_are_deleted(api, apply):
    apply(api.store, declaring(LOW, "recall-drop: {metric: recall, drop: 0.1}"))
    api.put("/v1/models/m/alerts/mine", json={"metric": "f1", "below": 0.5}).raise_for_status()
    apply(api.store, "tokens: []")
    assert rule_names(api) == {"low", "mine", "data", "flagging", "recall-drop"}
    apply(api.store, declaring())
    assert rule_names(api) == {"mine", "data", "flagging", "recall-drop"}
    for _ in range(2):
        apply(api.store, "models: {m: {rules: {recall-drop: false, flagging: false, data: false}}}")
    assert rule_names(api) == {"mine"}
    assert api.store.models.get("m").settings.threshold == 0.6
    api.delete("/v1/models/m")
    assert not list(api.store.connection.scan("*declared*"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models:\n  m:\n    settings:\n      task: multiclass", r"line 4, at models.m.settings.task: .* fixed"),
        (declaring("r: {metric: recall, below: 2}"), r"line 4, at models.m.rules.r.below: .* always"),
        (declaring("r: {metric: recall, below: 0.5, class: a}"), r"at models.m.rules.r.class: .* binary"),
        (declaring("r: null"), r"at models.m.rules.r: .*`false`"),
        ("models:\n  m:\n    threshold: 0.5", r"line 3, at models.m.threshold: no such key"),
        (
            declaring("r: {metric: recall, below: 0.5, receivers: [pagre]}")
            + "\nreceivers: {pager: {webhook: 'http://127.0.0.1:1'}}",
            r"at models.m.rules.r.receivers: there is no receiver 'pagre'",
        ),
    ],
)
def test_an_impossible_declaration_is_refused_with_its_place(api, apply, text, message):
    api.feed([{"score": 0.5}])
    with pytest.raises(Invalid, match=message):
        apply(api.store, text)


def test_many_processes_can_apply_one_file_at_once(redis_url, tmp_path):
    (tmp_path / "rw.yaml").write_text(declaring(LOW))
    stores = [Store(connect(redis_url)) for _ in range(8)]
    with ThreadPoolExecutor(len(stores)) as pool:
        list(pool.map(Configuration(Settings(config=tmp_path / "rw.yaml")).apply, stores))
    (model,) = stores[0].models.all()
    assert model.revision == 1
    assert [stored.record.name for stored in stores[0].alerts.of([model])[0]] == [
        "data",
        "flagging",
        "low",
        "recall-drop",
    ]


def test_a_full_redis_delays_the_configuration_but_not_the_start(redis_server, apply):
    store = Store(connect(redis_server.url))
    redis_server.ask("CONFIG", "SET", "maxmemory", 1)
    apply(store, declaring(LOW))
    assert store.models.all() == []
    redis_server.ask("CONFIG", "SET", "maxmemory", 0)
    eventually(lambda: any(len(rules) == 4 for rules in store.alerts.of(store.models.all())))


def test_serve_refuses_to_listen_openly_before_it_starts_anything(tmp_path):
    result = run_command("serve", "--host", "192.0.2.1", "--port", 0, cwd=tmp_path)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "--allow-open" in result.stderr


@pytest.mark.parametrize("name", Settings.model_fields)
def test_every_setting_is_documented_with_its_default(name):
    row = re.search(
        rf"^\| `RECALLWATCH_{name.upper()}` .*", (DOCS / "reference/configuration.md").read_text(), re.MULTILINE
    )
    assert row, f"add {name} to docs/reference/configuration.md"
    default = Settings.model_fields[name].get_default(call_default_factory=True)
    if default not in (None, []):
        assert f"`{default}`".lower() in row[0].lower()


def test_every_key_of_the_file_is_documented():
    page = (DOCS / "reference/configuration.md").read_text()
    for shape in (DeclaredReceiver, Token, DeclaredModel):
        assert [key for key in shape.model_fields if f"| `{key}` |" not in page] == []


@pytest.mark.parametrize("page", ["reference/configuration.md", "guides/notifications.md", "operations/access.md"])
def test_the_examples_in_the_docs_are_accepted(api, apply, page, tmp_path, monkeypatch):
    (example,) = examples(page, "yaml")
    for name in re.findall(r"\$\{(\w+)}", example):
        monkeypatch.setenv(name, "whsec_" + name.replace("_", "") * 4)
    monkeypatch.setenv("SLACK_URL", "https://hooks.slack.com/services/T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ")
    apply(api.store, example)  # the worker has no receivers, so nothing is sent
    assert api.store.outbox.receivers() or load_tokens(Settings(config=tmp_path / "rw.yaml"))
