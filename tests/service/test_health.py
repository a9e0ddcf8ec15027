"""What probes and the log say about the store and the workers."""

import threading

import pytest

from recallwatch.core.errors import Invalid
from recallwatch.settings import Settings
from recallwatch.store.redis.connection import connect, in_memory
from recallwatch.store.redis.preflight import check_servers
from recallwatch.store.store import Store
from recallwatch.workers.runner import run_worker
from testbed.servers import eventually
from tests.support.in_process import running_api


def test_an_api_logs_once_why_it_cannot_reach_the_store(redis_server, caplog):
    with running_api(redis_server.url, workers=0) as api:
        redis_server.kill()
        assert all("log says why" in api.get("/readyz").text for _ in range(3))
    assert caplog.text.count(f"Cannot connect to Redis at 127.0.0.1:{redis_server.port}") == 1


def test_the_heartbeat_file_is_fresh_only_once_the_store_hears_the_worker(redis_server, tmp_path, caplog):
    path = tmp_path / "heartbeat"
    path.touch()  # as an earlier worker left it
    redis_server.ask("CONFIG", "SET", "min-replicas-to-write", 1)
    with running_api(redis_server.url, heartbeat_file=path):
        eventually(lambda: "paused" in caplog.text)
        assert path.stat().st_mtime == 0
        redis_server.ask("CONFIG", "SET", "min-replicas-to-write", 0)
        eventually(lambda: path.stat().st_mtime)


def test_a_heartbeat_file_that_cannot_be_written_stops_the_worker_at_once(tmp_path):
    with pytest.raises(Invalid, match="RECALLWATCH_HEARTBEAT_FILE"):
        run_worker(Store(in_memory()), Settings(heartbeat_file=tmp_path / "no" / "file"), threading.Event())


def test_too_few_replicas_are_a_warning_at_start(redis_url):
    (warning,) = check_servers(connect(redis_url), replicas=1)
    assert "0 of the 1 replicas" in warning
