"""A real Redis cluster, and a real primary watched by Sentinels. Each is a context manager with a `url`."""

from contextlib import ExitStack
from pathlib import Path

from recallwatch.store.redis.node import Node
from testbed.servers import HOST, Process, Redis, eventually, free_port, program


class _Group:
    def __enter__(self):
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def primaries(self):
        return [server for server in self.servers if server.is_primary()]


class Cluster(_Group):
    """Three primaries, each with this many replicas. `server` makes each, as `Redis` does."""

    def __init__(self, directory, replicas=0, node_timeout_ms=15_000, server=Redis):
        self.replicas = replicas
        options = {
            "cluster_enabled": "yes",
            "cluster_node_timeout": node_timeout_ms,
            "cluster_replica_validity_factor": 0,
            "cluster_allow_replica_migration": "no",
        }
        self.servers = [
            server(Path(directory, f"node-{index}"), cluster_port=free_port(), **options)
            for index in range(3 * (1 + replicas))
        ]
        self.url = "redis+cluster://" + ",".join(f"{HOST}:{server.port}" for server in self.servers[:3])

    def _start(self, stack):
        for index, server in enumerate(self.servers):
            stack.enter_context(server)
            server.ask("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, server in enumerate(self.servers[:3]):
            server.ask("CLUSTER", "ADDSLOTSRANGE", 16384 * index // 3, 16384 * (index + 1) // 3 - 1)
        for index, server in enumerate(self.servers):
            bus_port = server.ask("CONFIG", "GET", "cluster-port")[1]
            for other in self.servers[:index]:
                other.ask("CLUSTER", "MEET", HOST, server.port, bus_port)
        eventually(self.healthy, what="the cluster to form")
        for index, server in enumerate(self.servers[3:]):
            server.ask("CLUSTER", "REPLICATE", self.servers[index % 3].ask("CLUSTER", "MYID"))
        eventually(self.healthy, what="the replicas to catch up")

    def healthy(self):
        def sound(server):
            members = server.ask("CLUSTER", "NODES")
            settled = (
                members.count(b"\n") == len(self.servers) and b"handshake" not in members and b"fail" not in members
            )
            return settled and b"cluster_state:ok" in server.ask("CLUSTER", "INFO") and server.in_sync()

        return all(sound(server) for server in self.servers)

    def owner(self, slot):
        ranges = self.servers[0].ask("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(server for server in self.servers if server.port == port)

    def move_slot(self, slot, between_keys=lambda: None):
        """Moves a slot to another primary key by key, as `redis-cli --cluster reshard` does."""
        source = self.owner(slot)
        others = [server for server in self.primaries() if server is not source]
        target = others[slot % len(others)]
        target_id = target.ask("CLUSTER", "MYID")
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source.ask("CLUSTER", "MYID"))
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        while keys := source.ask("CLUSTER", "GETKEYSINSLOT", slot, 1):
            between_keys()
            source.ask("MIGRATE", HOST, target.port, keys[0], 0, 10_000)
        between_keys()
        for server in dict.fromkeys([target, source, *others]):
            server.ask("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        eventually(lambda: self.owner(slot) is target, what="the slot to move")


class _Sentinel(Process):
    def __init__(self, directory, primary_port, quorum):
        self.port = free_port()
        self.node = Node.at((HOST, self.port), {})
        directory.mkdir(parents=True, exist_ok=True)
        config = directory / "sentinel.conf"
        config.write_text(
            f"port {self.port}\nbind {HOST}\nsentinel monitor main {HOST} {primary_port} {quorum}\n"
            "sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 4000\n"
        )
        super().__init__([program("redis-server", "valkey-server"), config, "--sentinel"], directory / "sentinel.log")

    def ready(self):
        return self.node.ask("PING")

    def ready_to_fail_over(self, replicas):
        known = [dict(zip(row[::2], row[1::2], strict=True)) for row in self.node.ask("SENTINEL", "REPLICAS", "main")]
        return sum(row[b"flags"] == b"slave" and row[b"master-link-status"] == b"ok" for row in known) >= replicas


class Sentinels(_Group):
    """A primary, its replicas, and the Sentinels that watch them."""

    def __init__(self, directory, replicas=1, sentinels=1):
        primary = Redis(Path(directory, "node-0"))
        self.servers = [primary]
        for index in range(replicas):
            self.servers.append(Redis(Path(directory, f"node-{index + 1}"), "--replicaof", HOST, primary.port))
        self.sentinels = [
            _Sentinel(Path(directory, f"sentinel-{index}"), primary.port, sentinels // 2 + 1)
            for index in range(sentinels)
        ]
        self.url = "redis+sentinel://" + ",".join(f"{HOST}:{sentinel.port}" for sentinel in self.sentinels) + "/main"

    def _start(self, stack):
        for server in self.servers:
            stack.enter_context(server)
        eventually(lambda: all(server.in_sync() for server in self.servers), what="the replicas to catch up")
        for sentinel in self.sentinels:
            stack.enter_context(sentinel)
        eventually(self.healthy, what="the Sentinels to find the replicas")

    def primary(self):
        port = int(self.sentinels[0].node.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[1])
        return next(server for server in self.servers if server.port == port)

    def healthy(self):
        watched = all(sentinel.ready_to_fail_over(len(self.servers) - 1) for sentinel in self.sentinels)
        return watched and self.primaries() == [self.primary()] and all(server.in_sync() for server in self.servers)
