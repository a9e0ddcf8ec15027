"""GET /metrics, and the real Prometheus and Alertmanager."""

import json
import re
import subprocess
import time
from pathlib import Path

import httpx
import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from sklearn.metrics import precision_score, recall_score

from recallwatch.query import snapshots as snapshot_module
from recallwatch.query.snapshots import Snapshots
from recallwatch.workers.delivery import dispatch
from testbed.forked import Forked
from testbed.servers import HOST, Process, eventually, free_port, program
from tests.support.in_process import running_api

ROOT = Path(__file__).parents[2]
ODD_NAME = 'a "b" \\ {c}'
LOW = {"metric": "recall", "below": 0.8}


def samples(api, **params):
    families = text_string_to_metric_families(api.get("/metrics", params=params).raise_for_status().text)
    return {
        (one.name.removeprefix("recallwatch_"), *(one.labels[key] for key in sorted(one.labels))): one.value
        for family in families
        for one in family.samples
    }


class Daemon(Process):
    def __init__(self, directory, names, config, *arguments):
        address = f"{HOST}:{free_port()}"
        self.url = f"http://{address}"
        Path(directory, f"{names[0]}.yml").write_text(yaml.safe_dump(config))
        options = [f"--config.file={names[0]}.yml", f"--web.listen-address={address}", *arguments]
        super().__init__([program(*names), *options], Path(directory, f"{names[0]}.log"))

    def get(self, path, **params):
        return httpx.get(self.url + path, params=params, verify=False, trust_env=False)

    def ready(self):
        return self.get("/-/ready").is_success


def test_the_numbers_are_those_of_scikit_learn_and_follow_new_events_and_thresholds(api):
    rng = np.random.default_rng(1)
    labels = rng.integers(0, 2, 600)
    scores = rng.random(600) * 0.7 + 0.3 * labels
    for end, threshold in [(300, 0.5), (600, 0.5), (600, 0.7)]:
        api.configure(threshold=threshold)
        if threshold == 0.5:
            api.feed({"score": scores[end - 300 : end].tolist(), "label": labels[end - 300 : end].tolist()})
        found, flagged = samples(api), scores[:end] >= threshold
        assert found["model_recall", "m", "24h"] == pytest.approx(recall_score(labels[:end], flagged))
        assert found["model_precision", "m", "24h"] == pytest.approx(precision_score(labels[:end], flagged))
        assert found["model_events", "m", "tp", "24h"] == (flagged & (labels[:end] == 1)).sum()


def test_the_estimate_has_gauges_of_its_own_which_are_absent_while_it_is_unknown(api):
    api.feed({"score": [0.9] * 100 + [0.1] * 1000, "label": [1] * 110 + [0] * 90 + [None] * 900})
    assert ("model_estimated_recall", "m", "24h") not in samples(api)
    api.configure(labels={"unlabelled": "sampled"})
    found = samples(api)
    assert found["model_recall", "m", "24h"] > 0.9
    assert found["model_estimated_recall", "m", "24h"] == pytest.approx(0.5)
    low, high = (found["model_estimate_interval", end, "recall", "m", "24h"] for end in ("low", "high"))
    assert low < 0.5 < high
    assert found["model_estimate_basis", "sampling", "m", "24h"] == 1


def test_an_undefined_metric_is_absent_and_the_window_can_be_chosen(api):
    api.feed([{"score": 0.9, "label": 1, "timestamp": time.time() - 7200}, {"score": 0.9, "label": 0}])
    assert samples(api)["model_recall", "m", "24h"] == 1
    recent = samples(api, window="1h")
    assert recent["model_precision", "m", "1h"] == 0
    assert ("model_recall", "m", "1h") not in recent
    assert api.get("/metrics?window=0s").status_code == api.get("/metrics?window=all").status_code == 422


def test_backlog_lag_and_rejections_show_while_no_worker_runs():
    with running_api(workers=0) as api:
        api.post("/v1/models/m/events", json=[{"score": 0.9}, {"score": "high"}])
        api.post("/v1/models/m/events", content=b"{")
        found = eventually(lambda: (found := samples(api))["lag_seconds", "m"] > 0 and found)
    # One entry holds the good row, and another records the rejected one.
    assert (found["backlog_entries", "m"], found["rejected_rows_total", "m"], found["workers",]) == (2, 1, 0)
    assert found["refused_requests_total", "400"] == 1


def test_the_ids_that_a_model_holds_show_beside_their_cap():
    with running_api(max_ids=50) as api:
        api.feed([{"id": number, "score": 0.9} for number in range(7)])
        assert (samples(api)["held_ids", "m"], samples(api)["max_ids",]) == (7, 50)


def test_an_idle_model_is_read_again_only_when_events_enter_or_leave_the_window(api, monkeypatch):
    now = time.time()
    api.feed([{"score": 0.9, "label": 1, "timestamp": now - 600}, {"score": 0.1, "label": 1, "timestamp": now + 600}])
    reads, read = [], snapshot_module.results.counts
    monkeypatch.setattr(snapshot_module.results, "counts", lambda *arguments: reads.append(1) or read(*arguments))
    snapshots = Snapshots(1800)

    def recall(minutes):
        view = api.app.state.reader.view(api.store.models.get("m"), now + 60 * minutes)
        return snapshots.of([view], float("inf"))[0][0].figures.get("recall")

    assert [recall(0), recall(12)] == [1, 0.5]
    assert [recall(13), recall(19), len(reads)] == [0.5, 0.5, 2]
    assert [recall(22), recall(42), recall(43), len(reads)] == [0, None, None, 3]


def test_models_that_a_scrape_has_no_time_for_go_first_in_the_next(api):
    for model in "ab":
        api.feed([{"score": 0.9, "label": 1}], model)
    snapshots, taken = Snapshots(3600), []
    for _ in range(2):
        api.feed([{"score": 0.9, "label": 1}], "a")
        views = [api.app.state.reader.view(model, time.time()) for model in api.store.models.all()]
        found, behind = snapshots.of(views, deadline=0)
        taken.append(([one is not None for one in found], behind))
    assert taken == [([True, False], 1), ([True, True], 1)]


def test_estimates_take_turns_while_the_observed_figures_are_all_fresh(api, monkeypatch):
    for model in "abc":
        api.configure(model, labels={"unlabelled": "sampled"})
        api.feed({"score": [0.9] * 100 + [0.1] * 1000, "label": [1] * 110 + [0] * 90 + [None] * 900}, model)
    eventually(lambda: all(("model_estimated_recall", model, "24h") in samples(api) for model in "abc"))
    monkeypatch.setattr(snapshot_module, "ESTIMATING_SECONDS", 0)
    for scrape in 1, 2, 3:
        for model in "abc":
            api.feed([{"score": 0.9, "label": 1}] * 20, model)
        found = samples(api)
        assert [found["model_events", model, "tp", "24h"] for model in "abc"] == [100 + 20 * scrape] * 3
        assert sum(found["model_estimated_recall", model, "24h"] > 0.51 for model in "abc") == scrape
    assert found["model_estimated_recall", "c", "24h"] == api.read(model="c")["estimate"]["recall"]
    assert found["estimate_age_seconds",] > found["models_behind",] == 0


def test_promtool_accepts_the_metrics_and_the_examples_and_the_docs_name_every_metric():
    with running_api(notify=[f"http://{HOST}:{free_port()}"]) as api:
        api.feed([{"score": 0.9, "label": 1}, {"score": 0.1, "label": 0}], ODD_NAME)
        text = api.get("/metrics").text
    for arguments in (["metrics"], ["config", ROOT / "deploy/prometheus.yml"]):
        result = subprocess.run([program("promtool"), "check", *arguments], input=text, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    served = set(re.findall(r"# TYPE (\w+)", text))
    assert set(re.findall(r"recallwatch_\w+", (ROOT / "docs/operations/monitoring.md").read_text())) == served
    for example in ("prometheus-rules.yml", "grafana-dashboard.json"):
        assert set(re.findall(r"recallwatch_\w+", (ROOT / "deploy" / example).read_text())) <= served


def test_prometheus_scrapes_with_a_token_fires_the_example_rule_and_runs_the_dashboard_queries(tmp_path):
    with Forked(tmp_path / "server", RECALLWATCH_TOKEN="t0ken") as server:
        config = yaml.safe_load((ROOT / "deploy/prometheus.yml").read_text())
        config |= {
            "global": {"evaluation_interval": "500ms"},
            "rule_files": [str(ROOT / "deploy/prometheus-rules.yml")],
        }
        config["scrape_configs"][0] |= {
            "scrape_interval": "1s",
            "authorization": {"credentials": "t0ken"},
            "static_configs": [{"targets": [f"{HOST}:{server.port}"]}],
        }
        with httpx.Client(base_url=server.url, headers={"Authorization": "Bearer t0ken"}, trust_env=False) as client:
            rows = [{"score": score, "label": 1} for score in (0.1, 0.1, 0.1, 0.9)]
            client.post(f"/v1/models/{ODD_NAME}/events", json=rows).raise_for_status()
            client.put(f"/v1/models/{ODD_NAME}/alerts/low", json=LOW).raise_for_status()
        with Daemon(tmp_path, ["prometheus"], config, "--storage.tsdb.path=tsdb") as prometheus:

            def query(expression):
                return prometheus.get("/api/v1/query", query=expression).raise_for_status().json()["data"]["result"]

            (alert,) = eventually(lambda: query('ALERTS{alertname="RecallwatchRuleFiring"}'), 60)
            assert (alert["metric"]["model"], alert["metric"]["rule"]) == (ODD_NAME, "low")
            assert query('recallwatch_model_recall{window="1h"}')[0]["value"][1] == "0.25"
            dashboard = (ROOT / "deploy/grafana-dashboard.json").read_text()
            for variable, value in {"$model": ".*", "$window": "1h", "$__rate_interval": "1m"}.items():
                dashboard = dashboard.replace(variable, value)
            results = [
                query(target["expr"]) for panel in json.loads(dashboard)["panels"] for target in panel["targets"]
            ]
            assert results[0][0]["value"][1] == "0.25"


def test_alertmanager_gets_a_firing_gets_it_again_after_a_restart_and_resolves_it(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "REMIND_SECONDS", 0.5)
    config = {"route": {"receiver": "none"}, "receivers": [{"name": "none"}]}
    names, options = ["prometheus-alertmanager", "alertmanager"], ["--cluster.listen-address=", "--storage.path=am"]
    with Daemon(tmp_path, names, config, *options) as alertmanager:
        (tmp_path / "rw.yaml").write_text(
            f"receivers: {{am: {{alertmanager: '{alertmanager.url}', labels: {{a: b}}}}}}"
        )

        def active():
            return alertmanager.get("/api/v2/alerts", filter='alertname="low"').json()

        with running_api(config=tmp_path / "rw.yaml") as api:
            api.feed([{"score": 0.1, "label": 1}] * 5, ODD_NAME)
            api.put(f"/v1/models/{ODD_NAME}/alerts/low", json=LOW).raise_for_status()
            (alert,) = eventually(active)
            assert alert["labels"] == {"alertname": "low", "model": ODD_NAME, "source": "recallwatch", "a": "b"}
            assert api.post("/v1/receivers/am/test").json()["delivered"]
            alertmanager.restart()
            assert eventually(active)[0]["startsAt"] == alert["startsAt"]
            api.feed([{"score": 0.9, "label": 1}] * 100, ODD_NAME)
            eventually(lambda: active() == [])
            assert eventually(lambda: samples(api)["deliveries_total", "am"] == 2)
