"""One deployment on loopback: a store in some shape, API processes behind proxies, and workers."""

import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import httpx

import recallwatch
from recallwatch.store.partition import GROUP
from recallwatch.store.redis.connection import connect
from recallwatch.store.store import Store
from testbed.forked import Forked
from testbed.kvrocks import Kvrocks
from testbed.proxy import Proxy
from testbed.redis_groups import Cluster, Sentinels
from testbed.servers import HOST, Redis, eventually

GUARDS = {
    "token": ("lua/commit.lua", "redis.call('HGET', meta, 'token') ~= claimed_token", "false"),
    "pending": ("lua/commit.lua", "not are_pending()", "false"),
    "transaction": ("node.py", "self.is_kvrocks and command[0] in _SCRIPTS", "False"),
}
"""What a run can go without, to show that it would notice: a file of the store, a condition, and its stand-in."""

# A worker merges the journal every ten minutes or 3,000 commits, which few faults would meet.
_MERGING_OFTEN = """
from recallwatch.store.counting import merging
assert merging._MOST_ENTRIES
merging._MOST_ENTRIES = 20
"""


class Stack:
    def __init__(self, directory, shape, apis, without_guards=()):
        self.shape = shape
        self._directory, self._api_count, self._without_guards = Path(directory), apis, without_guards

    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start(self, stack):
        variables = {"RECALLWATCH_TAKEOVER_SECONDS": 0.5}
        if self.shape in ("single", "kvrocks"):
            server = Redis if self.shape == "single" else Kvrocks
            self.redis = stack.enter_context(server(self._directory / "redis"))
            self.redis_proxy = stack.enter_context(Proxy(self.redis.port))
            variables["RECALLWATCH_REDIS_URL"] = f"redis://{HOST}:{self.redis_proxy.port}"
        else:
            cluster = self.shape == "cluster"
            group = Cluster(self._directory, 1, node_timeout_ms=3000) if cluster else Sentinels(self._directory)
            self.redis = stack.enter_context(group)
            variables |= {"RECALLWATCH_REDIS_URL": group.url, "RECALLWATCH_REPLICAS": 1}
        if self._without_guards:
            variables["PYTHONPATH"] = _copy_without_guards(self._directory / "unguarded", self._without_guards)

        self.store = Store(stack.enter_context(closing(connect(self.redis.url))))
        self.apis = [Forked(self._directory, "api", **variables) for _ in range(self._api_count)]
        self.workers = [
            Forked(self._directory, "worker", prelude=prelude, **variables) for prelude in (_MERGING_OFTEN, "")
        ]
        for process in self.apis + self.workers:
            stack.callback(process.kill)
            process.start(wait=False)
        for process in self.apis + self.workers:
            process.wait_until_ready()
        for worker in self.workers:
            self.slow_down(worker)
        self.api_proxies = [stack.enter_context(Proxy(api.port)) for api in self.apis]
        self.urls = [f"http://{HOST}:{proxy.port}" for proxy in self.api_proxies]
        self._http = stack.enter_context(httpx.Client(timeout=300, verify=False, trust_env=False))

    def slow_down(self, worker):
        """A worker that yields the processor can be caught between its claim and its commit."""
        for thread in Path(f"/proc/{worker.pid}/task").glob("*"):
            os.setpriority(os.PRIO_PROCESS, int(thread.name), min(os.getpriority(os.PRIO_PROCESS, 0) + 2, 19))

    def request(self, method, model, route="", json=None, **parameters):
        url = f"{self.apis[0].url}/v1/models/{model}/{route}".rstrip("/")

        def answered():
            reply = self._http.request(method, url, params=parameters, json=json)
            assert reply.is_success or reply.status_code in (429, 503), reply.text
            return reply.is_success and reply

        reply = eventually(answered, 60, f"an answer to {method} {url}")
        return reply.json() if reply.content else None

    def partitions(self):
        """Those that are open. A model's record says that it has data a moment before its streams exist."""
        models = eventually(self.store.models.all)
        every = [partition for model in models if model.has_data for partition in self.store.partitions(model)]
        exist = eventually(lambda: self.store.connection.batch([("EXISTS", one.key("stream")) for one in every]))
        return [partition for partition, exists in zip(every, exist, strict=True) if exists]

    def holders(self, partitions):
        """The worker that holds each partition's entries, or None."""
        replies = self.store.connection.batch(
            [("XPENDING", partition.key("stream"), GROUP, "-", "+", 1) for partition in partitions]
        )
        workers = {str(worker.pid).encode(): worker for worker in self.workers}
        return [workers.get(reply[0][1].split(b"-")[-2]) if reply else None for reply in replies]

    def drain(self):
        lengths = [("XLEN", partition.key("stream")) for partition in self.partitions()]

        def drained():
            # The Sentinels may replace a live primary, whose empty backlog then says nothing of its successor's.
            settled = self.shape != "sentinel" or self.redis.healthy()
            return settled and not any(self.store.connection.batch(lengths))

        eventually(drained, 120, "the backlog to be counted")


def _copy_without_guards(directory, guards):
    """The processes import this copy of the package instead of the real one."""
    shutil.copytree(Path(recallwatch.__file__).parent, directory / "recallwatch")
    for name, condition, stand_in in map(GUARDS.get, guards):
        path = directory / "recallwatch" / "store" / name
        assert path.read_text().count(condition) == 1, f"{name} has changed: bring GUARDS up to date"
        path.write_text(path.read_text().replace(condition, stand_in))
    return directory
