import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from testbed.faults.producers import Producers
from testbed.faults.traffic import MODELS, Traffic
from testbed.servers import (
    HOST,
    Recallwatch,
    alive,
    descendants,
    eventually,
    free_port,
    program,
    run_command,
)
from tests.support.tls import PASSWORD, guarded_redis

ROOT = Path(__file__).parents[2]
EVENTS = [{"score": 0.9, "label": 1}, {"score": 0.2, "label": 1}]
COUNTED = {"accepted": 2, "rejected": 0, "errors": []}


def post(url, **parameters):
    return httpx.post(f"{url}/v1/models/m/events", json=EVENTS, params=parameters, timeout=60)


def recall(url):
    return httpx.get(f"{url}/v1/models/m/metrics").json()["recall"]


def test_every_acknowledged_event_counts_once_whichever_part_of_serve_is_killed(server):
    traffic = Traffic(seed=2, events=20_000, batch=100)
    with (
        httpx.Client(base_url=f"{server.url}/v1/models/", timeout=60) as http,
        Producers(traffic, [server.url]) as load,
    ):
        for model, settings in MODELS.items():
            http.put(model, json=settings).raise_for_status()
        for victim in "redis-server|valkey-server", "worker_process", "serve":
            pid = server.pid if victim == "serve" else eventually(lambda victim=victim: server.child(victim))
            family = descendants(server.pid)
            load.allow(100)
            load.wait(load.acknowledged + 30)
            os.kill(pid, signal.SIGKILL)
            if victim == "serve":
                server.restart()
                eventually(lambda family=family: not alive(family), what="the children of a killed serve to end")
            load.wait()
        eventually(lambda: not any(http.get(model).json()["backlog"] for model in MODELS))
        assert load.retries
        assert (
            traffic.differences(lambda model, route, **query: http.get(f"{model}/{route}", params=query).json()) == []
        )


def test_a_signal_lets_a_waiting_request_finish_then_leaves_nothing_running(tmp_path):
    with Recallwatch(tmp_path, "serve", "--log-format", "json") as server, ThreadPoolExecutor() as pool:
        second = run_command("serve", "--data-dir", server.data_dir, "--port", free_port())
        assert (second.returncode, "in use by another recallwatch" in second.stderr) == (1, True)

        family, worker = descendants(server.pid), server.child("worker_process")
        os.kill(worker, signal.SIGSTOP)
        waiting = pool.submit(post, server.url, wait=True)
        eventually(lambda: httpx.get(f"{server.url}/v1/models/m").json().get("backlog"))
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: refuses_connections(server.port))
        os.kill(worker, signal.SIGCONT)
        assert waiting.result().json() == COUNTED
        assert server.process.wait(60) == 0
        eventually(lambda: not alive(family))
    lines = [json.loads(line) for line in server.log.splitlines()]
    assert {line["level"] for line in lines} == {"info"}
    assert f"Listening on {server.url}" in [line["message"] for line in lines]


def refuses_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) != 0


def test_with_no_server_program_the_data_outlasts_restarts_and_moves_to_redis_once_there_is_one(tmp_path):
    def send(server, route, row):
        return httpx.post(f"{server.url}/v1/models/m/{route}?wait=true", json=row, timeout=60).raise_for_status().json()

    with Recallwatch(tmp_path, PATH=tmp_path) as server:
        assert post(server.url, wait=True).json()["durable"] is False
        send(server, "events", {"id": ["a", "b"], "score": [0.9, 0.9]})
        assert server.stop(signal.SIGINT) == 0
        server.start()
        assert recall(server.url) == 1 / 2
        send(server, "labels", {"id": "a", "label": 1})
        assert server.stop(signal.SIGHUP) == 0
    assert run_command("backup", tmp_path / "copy", cwd=tmp_path, PATH=tmp_path).stdout.startswith("Wrote 1 model")
    program("redis-server", "valkey-server")
    with Recallwatch(tmp_path) as server:
        assert recall(server.url) == pytest.approx(2 / 3)
        assert "durable" not in send(server, "labels", {"id": "b", "label": 1})
        server.restart()
        assert recall(server.url) == 3 / 4


def test_with_no_server_program_a_directory_that_holds_data_is_refused(tmp_path):
    (tmp_path / "appendonlydir").mkdir()
    result = run_command("serve", "--data-dir", tmp_path, PATH=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "holds data" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["serve", "--port", "70000"], {}, "--port: Input should be less"),
        (["serve"], {"RECALLWATCH_MAX_MODELS": "many"}, "RECALLWATCH_MAX_MODELS: Input should be a valid integer"),
        (["worker", "--redis-url", "redis://:hunter2@host:port"], {}, "port number"),
    ],
)
def test_a_wrong_setting_is_one_line_that_names_it(tmp_path, arguments, variables, words):
    result = run_command(*arguments, cwd=tmp_path, **variables)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert words in result.stderr and "hunter2" not in result.stderr


def test_a_refusal_to_start_is_an_object_in_a_json_log(tmp_path):
    result = run_command("worker", "--log-format", "json", cwd=tmp_path)
    line = json.loads(result.stderr)
    assert (result.returncode, line["level"], "needs --redis-url" in line["message"]) == (1, "error", True)


def test_a_port_in_use_is_refused_with_the_mend(tmp_path):
    with socket.create_server((HOST, 0)) as taken:
        result = run_command("serve", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert result.returncode == 1
    assert "Choose another --port" in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr


def test_it_works_over_tls_with_only_the_documented_rights_and_never_logs_the_password(tmp_path):
    with guarded_redis(tmp_path / "redis") as redis, Recallwatch(tmp_path, RECALLWATCH_REDIS_URL=redis.url) as server:
        assert post(server.url, wait=True).json() == COUNTED
        assert recall(server.url) == 0.5
        assert run_command("backup", tmp_path / "file", "--redis-url", redis.url).returncode == 0
        assert httpx.delete(f"{server.url}/v1/models/m").is_success
        assert {entry[entry.index(b"object") + 1] for entry in redis.ask("ACL", "LOG")} == {b"config|get"}
        untrusting = run_command("backup", tmp_path / "other", "--redis-url", redis.url.partition("?")[0])
        assert "not trusted" in untrusting.stderr
        redis.kill()
        replies = [post(server.url), httpx.get(f"{server.url}/readyz")]
        assert [reply.status_code for reply in replies] == [503, 503]
        eventually(lambda: "paused" in server.log)
    assert PASSWORD[-12:] not in server.log + "".join(reply.text for reply in replies)
