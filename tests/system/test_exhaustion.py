"""A full Redis and a full disk refuse writes clearly, lose nothing that was acknowledged, and recover."""

import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from recallwatch.core.times import DAY
from testbed.servers import Recallwatch, eventually
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")

ROWS = 2000


class Feed:
    def __init__(self, url):
        self.http = httpx.Client(base_url=f"{url}/v1/models/m", timeout=60)
        self.acknowledged = 0

    def post(self):
        """Sends the next batch; after a refusal, the same one again."""
        body = {"score": [0.9] * ROWS, "label": [1] * ROWS}
        reply = self.http.post("/events", json=body, headers={"Idempotency-Key": str(self.acknowledged)})
        self.acknowledged += ROWS * (reply.status_code == 202)
        return reply

    def until_refused(self, words):
        reply = next(reply for reply in (self.post() for _ in range(2000)) if reply.status_code != 202)
        assert (reply.status_code, "retry-after" in reply.headers) == (503, True)
        assert words in reply.json()["detail"]

    def counted(self):
        return self.http.get("/metrics", params={"window": "all"}).json().get("rows")

    def recovers(self):
        eventually(lambda: self.post().status_code == 202)
        eventually(lambda: self.counted() == self.acknowledged, what="every acknowledged event to be counted once")


def test_a_redis_at_maxmemory_drains_its_backlog_and_then_takes_writes_again(tmp_path, redis_server):
    with Recallwatch(tmp_path, RECALLWATCH_REDIS_URL=redis_server.url) as server:
        feed, worker = Feed(server.url), server.child("worker_process")
        feed.recovers()
        os.kill(worker, signal.SIGSTOP)
        limit = int(redis_server.info()["used_memory"]) + (2 << 20)
        redis_server.ask("CONFIG", "SET", "maxmemory", limit)
        feed.until_refused("maxmemory")
        redis_server.ask("CONFIG", "SET", "maxmemory", 1)  # so that no amount of draining gets it under
        os.kill(worker, signal.SIGCONT)
        eventually(lambda: feed.counted() == feed.acknowledged, what="a full Redis to drain")
        feed.until_refused("maxmemory")
        redis_server.ask("CONFIG", "SET", "maxmemory", limit)
        feed.recovers()
        assert "Traceback" not in server.log


@contextmanager
def on_small_disk(directory, megabytes):
    """Runs `serve` on a file system that only it sees. Also yields the path of a file with which to fill that."""
    mount = f'mount -t tmpfs -o size={megabytes}m disk "$0" && exec "$@"'
    mounted, disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount], directory / "disk"
    disk.mkdir()
    if not shutil.which("unshare") or subprocess.run([*mounted, disk, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    server = Recallwatch(directory, "serve", "--data-dir", disk / "data")
    server.command = [*mounted, str(disk), *server.command]
    with server:
        yield server, Path(f"/proc/{server.pid}/root{disk}/ballast")


@pytest.mark.parametrize(("free_megabytes", "restarts"), [(11, 0), (13, 1)], ids=["in the reserve", "above it"])
def test_a_write_larger_than_the_free_space_gets_503s_while_reads_work(tmp_path, free_megabytes, restarts):
    def send_large():
        return feed.http.post("/events", content=large).status_code

    rows = range(450_000)  # more than 13 MB in Redis's log
    large = json.dumps(
        {"id": [f"transaction-{row}" for row in rows], "score": [0.9] * len(rows), "label": [1] * len(rows)}
    )
    with on_small_disk(tmp_path, 48) as (server, ballast):
        feed = Feed(server.url)
        feed.recovers()
        ballast.write_bytes(bytes(shutil.disk_usage(ballast.parent).free - (free_megabytes << 20)))
        eventually(lambda: restarts or "Writes are refused until" in server.log)
        assert send_large() == 503
        eventually(lambda: "disk of the data directory is full" in feed.post().text)
        assert [(send_large(), feed.counted()) for _ in range(2)] == [(503, feed.acknowledged)] * 2
        assert server.log.count("The private Redis has stopped") == restarts
        ballast.unlink()
        feed.recovers()


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(tmp_path):
    with on_small_disk(tmp_path, 16) as (server, ballast):
        feed = Feed(server.url)
        feed.recovers()
        with pytest.raises(OSError, match="No space"):
            ballast.write_bytes(bytes(16 << 20))
        feed.until_refused("disk")  # at first, Redis may exit on a write that it cannot log
        eventually(lambda: "disk of the data directory is full" in feed.post().text)
        eventually(lambda: feed.counted())
        ballast.unlink()
        feed.recovers()
        os.kill(server.child("redis-server|valkey-server"), signal.SIGKILL)
        feed.recovers()
        assert "Traceback" not in server.log
        assert "Writes are refused until" in server.log


def test_every_way_to_free_memory_works_at_maxmemory(redis_server):
    now = time.time()
    with running_api(redis_server.url) as api:
        api.feed([{"score": 0.9, "label": 1, "timestamp": now - days * DAY} for days in (0, 5, 10, 20)])
        api.feed([{"score": 0.9, "label": 1, "version": "old"}])
        redis_server.ask("CONFIG", "SET", "maxmemory", 1)
        assert api.post("/v1/models/m/events", json={"score": 0.9}).status_code == 503

        def rows():
            return api.read(window="all", version="*")["rows"]

        api.delete("/v1/models/m/events", params={"version": "old"}).raise_for_status()
        assert rows() == 4
        api.delete("/v1/models/m/events", params={"end": (now // DAY - 15) * DAY}).raise_for_status()
        assert rows() == 3
        shorter = {"retention": {"minute": "1h", "hour": "1d", "day": "7d"}, "labels": {"horizon": "1d"}}
        api.patch("/v1/models/m", json=shorter).raise_for_status()
        eventually(
            lambda: api.store.activity([api.store.models.get("m")])[0].dropped.get(DAY), what="days to be dropped"
        )
        assert rows() == 2
        api.delete("/v1/models/m").raise_for_status()
