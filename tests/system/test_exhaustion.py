"""A full Redis and a full disk refuse writes clearly, lose nothing that was acknowledged, and recover."""

import os
import shutil
import signal
import subprocess
import time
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


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(tmp_path):
    # A file system of 16 MB that only this server sees, and that goes when it does.
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=16m disk "$0" && exec "$@"']
    disk = tmp_path / "disk"
    disk.mkdir()
    if not shutil.which("unshare") or subprocess.run([*mounted, disk, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small file system")
    server = Recallwatch(tmp_path, "serve", "--data-dir", disk / "data")
    server.command = [*mounted, str(disk), *server.command]
    with server:
        feed, ballast = Feed(server.url), Path(f"/proc/{server.pid}/root{disk}/ballast")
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
