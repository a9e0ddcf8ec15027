"""Checks that an external Redis is safe for the data. It mostly reads INFO, as managed services forbid CONFIG."""

import logging
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from recallwatch.core.errors import Invalid, Unavailable
from recallwatch.store.redis.connection import Connection
from recallwatch.store.redis.data_directory import OLDEST
from recallwatch.store.redis.node import ErrorReply, Node, exchange

log = logging.getLogger(__name__)

_OLDEST_KVROCKS = (2, 14)
_KVROCKS_WAL = "rocksdb.write_options.disable_wal"
_KVROCKS_SETTINGS = {
    "rocksdb.write_options.sync": ("yes", "a crash of its machine can lose acknowledged events"),
    _KVROCKS_WAL: ("no", "any crash loses acknowledged events, and can leave wrong counts"),
    "txn-context-enabled": ("yes", "a read is not from one snapshot, and recallwatch is not tested that way"),
}


class Risk(NamedTuple):
    """A way in which a server can lose data. One with no bound on the loss needs --allow-data-loss."""

    message: str
    unbounded: bool = False


def check_servers(
    connection: Connection, patience: float = 10, replicas: int = 0, allow_data_loss: bool = False
) -> list[str]:
    """Raise Invalid if any primary is unfit to hold the data, and return warnings about lesser risks.

    Wait `patience` seconds for a server that is starting or failing over, and for as long as one is loading its data.
    """
    reports = _primary_reports(connection, patience)
    risks = [risk for node, info in reports.items() for risk in _risks(node, info, connection, replicas)]
    if not allow_data_loss and (refused := next((risk for risk in risks if risk.unbounded), None)):
        raise Invalid(f"{refused.message} To run all the same, pass --allow-data-loss.")
    return [risk.message for risk in risks]


def _primary_reports(connection: Connection, patience: float) -> dict[Node, dict[str, str]]:
    """Return the INFO of every primary, once all of them are ready for commands."""
    deadline = time.monotonic() + patience
    logged = False
    while True:
        try:
            reports = {node: server_info(node) for node in connection.primaries()}
            if not any(info.get("loading") == "1" for info in reports.values()):
                for node, info in reports.items():
                    _require_supported(node, info, connection)
                connection.call("EXISTS", "rw:{registry}:info")  # a cluster in mid-failover answers INFO, but not this
                return reports
            if not logged:
                log.info("Waiting for Redis to load its data.")
                logged = True
        except Unavailable:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def _require_supported(node: Node, info: dict[str, str], connection: Connection) -> None:
    """Refuse a server of a version, mode or role that recallwatch cannot work with."""
    server = _title(node, info)
    if "kvrocks_version" in info:
        if _release(info["kvrocks_version"]) < _OLDEST_KVROCKS:
            raise Invalid(f"{server} is version {info['kvrocks_version']}. Use Kvrocks 2.14 or newer.")
        if info.get("cluster_enabled") == "1":
            raise Invalid(f"{server} is a cluster node. Use a single Kvrocks, or a Redis cluster.")
    elif "redis_version" in info and _release(info["redis_version"]) < OLDEST:
        raise Invalid(f"{server} is version {info['redis_version']}. Use Redis 7.0 or newer, or Valkey.")
    if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
        raise Invalid(f"{node.name} is a Sentinel. Use a URL such as redis+sentinel://{node.name}/mymaster.")
    if info.get("cluster_enabled") == "1" and not connection.clustered:
        raise Invalid(f"{server} is a cluster node. Start the URL with redis+cluster:// or rediss+cluster://.")
    if info.get("role") == "slave":
        raise Unavailable(f"{server} is a read-only replica. Point the URL at the primary.")


def _risks(node: Node, info: dict[str, str], connection: Connection, replicas: int) -> Iterator[Risk]:
    server = _title(node, info)
    if "redis_version" not in info:
        unknown = "so its version, its append-only file and its maxmemory-policy cannot be checked"
        yield Risk(f"{server} forbids INFO, {unknown}. Allow INFO.", unbounded=not replicas)
        return
    yield from _kvrocks_risks(node, server) if "kvrocks_version" in info else _redis_risks(node, info, server, replicas)

    connected = int(info.get("connected_slaves", replicas))
    if connected < replicas:
        yield Risk(
            f"{server} has {connected} of the {replicas} replicas that --replicas asks for, so writes are refused."
        )
    elif not replicas and (connected or connection.has_sentinels):
        # The replica of a single server may be only a copy, which nothing ever promotes.
        yield Risk(
            f"A failover of {server} would lose the acknowledged events that its replica has not yet received. "
            "Give --replicas 1, so that each write waits for a replica.",
            unbounded=connection.has_sentinels or connection.clustered,
        )


def _redis_risks(node: Node, info: dict[str, str], server: str, replicas: int) -> Iterator[Risk]:
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction":
        problem = f"{server} has maxmemory-policy {policy}, which drops data without an error. Set it to noeviction."
        if info.get("maxmemory") != "0":
            raise Invalid(problem)
        yield Risk(problem)  # harmless until someone sets maxmemory

    fix = "Set appendonly yes and appendfsync always"
    if info.get("aof_enabled") != "1":
        problem = f"{server} has no append-only file, so a restart would lose everything since its last snapshot."
        if replicas:
            yield Risk(f"{problem} If it restarts before a failover, it empties its replicas too.")
        else:
            yield Risk(f"{problem} {fix}, or add a replica and give --replicas 1.", unbounded=True)
    elif (fsync := _if_allowed(node, "CONFIG", "GET", "appendfsync")) in (None, []):
        yield Risk(f"{server} does not show its appendfsync. Unless it is always, a crash can lose recent events.")
    elif fsync != [b"appendfsync", b"always"]:
        yield Risk(f"{server} does not fsync every write: a crash of its machine can lose recent events. {fix}.")


def _kvrocks_risks(node: Node, server: str) -> Iterator[Risk]:
    for name, (safe, risk) in _KVROCKS_SETTINGS.items():
        found = _if_allowed(node, "CONFIG", "GET", name)
        if not isinstance(found, list) or not found:
            yield Risk(f"{server} does not show its {name}. Unless it is {safe}, {risk}.")
        elif found[1] != safe.encode():
            yield Risk(f"{server} has {name} {found[1].decode()}: {risk}. Set it to {safe}.", name == _KVROCKS_WAL)


def _title(node: Node, info: dict[str, str]) -> str:
    return f"{'Kvrocks' if 'kvrocks_version' in info else 'Redis'} at {node.name}"


def _release(version: str) -> tuple[float, ...]:
    """Return (major, minor). A build from source reports "unstable", and is treated as the newest."""
    return tuple(int(part) if part.isdecimal() else math.inf for part in version.split(".")[:2])


def server_info(node: Node, *sections: str) -> dict[str, str]:
    """Return the fields of INFO, or none if the server forbids it."""
    reply = _if_allowed(node, "INFO", *sections)
    lines = reply.decode(errors="replace").splitlines() if isinstance(reply, bytes) else []
    return dict(line.split(":", 1) for line in lines if ":" in line)


def _if_allowed(node: Node, *command: str) -> object:
    with node.socket() as socket:
        (reply,) = exchange(socket, [command])
    return None if isinstance(reply, ErrorReply) else reply
