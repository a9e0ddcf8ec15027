"""The faults. Each starts the next stretch of load itself, strikes during it, and mends what it broke.

One that is aimed at a narrow moment returns False if it missed, and is then not counted.
"""

import time
from contextlib import suppress

from redis.crc import key_slot

from recallwatch.core.errors import Unavailable
from recallwatch.store.redis.connection import script
from testbed.servers import HOST, eventually

_AIM_SECONDS = 3
_COMMIT = b"\r\nheld_ids\r\n"  # an argument of every commit; its digest changes when a guard is removed


def kill_worker(stack, load, rng):
    load()
    worker, _ = _freeze_a_holder(stack, stack.partitions())
    if worker:
        worker.restart()
        stack.slow_down(worker)
    return bool(worker)


def pause_worker(stack, load, rng):
    """It wakes, and commits, after another has taken over its entries."""
    load()
    worker, partition = _freeze_a_holder(stack, stack.partitions())
    if worker:
        eventually(lambda: stack.holders([partition]) == [None], 60, "the other worker to take over")
        worker.resume()
    return bool(worker)


def delay_housekeeping(stack, load, rng):
    """A commit with no entries arrives long after the state that it built on has been replaced."""
    stack.drain()
    uid = stack.store.models.get("joined").uid.encode()
    with stack.redis_proxy.delaying(_COMMIT, uid) as delayed:
        stack.request("PATCH", "joined", json={"labels": {"horizon": f"{rng.randrange(1500, 10**4)}h"}})
        caught = delayed.wait(20)
        load(until_done=True)
        stack.drain()
    return caught


def kill_api(stack, load, rng):
    load()
    rng.choice(stack.apis).restart()


def cut_http_reply(stack, load, rng):
    return _cut(rng.choice(stack.api_proxies), b"POST ", load)


def cut_append_reply(stack, load, rng):
    return _cut(stack.redis_proxy, _digest("append"), load)


def cut_commit_reply(stack, load, rng):
    return _cut(stack.redis_proxy, rng.choice([_COMMIT, _COMMIT, _digest("claim")]), load)


def drop_connections(stack, load, rng):
    load()
    for _ in range(5):
        rng.choice(stack.redis.primaries()).ask("CLIENT", "KILL", "TYPE", "normal")
        time.sleep(rng.random() / 50)


def kill_redis(stack, load, rng):
    load()
    stack.redis.restart()


def fill_redis(stack, load, rng):
    """Redis is at maxmemory, or so near it that some writes still fit, while the workers count what it holds."""
    primaries = [stack.redis] if stack.shape == "single" else eventually(stack.redis.primaries)

    def refusals():
        return [server.info().get("errorstat_OOM") for server in primaries]

    before, is_near = refusals(), rng.random() < 0.5
    load()
    for server in primaries:
        server.ask("CONFIG", "SET", "maxmemory", int(server.info()["used_memory"]) - 100_000 if is_near else 1)
    deadline = time.monotonic() + 1
    while refusals() == before and time.monotonic() < deadline:
        time.sleep(0.03)
    time.sleep(rng.random() / 3)
    for server in primaries:
        server.ask("CONFIG", "SET", "maxmemory", 0)
    return refusals() != before


def move_slot_with_backlog(stack, load, rng):
    """The workers are held back until the move has begun, so that they have something to commit during it."""
    for worker in stack.workers:
        worker.pause()
    load(until_done=True)
    pauses = iter([0.5])

    def between_keys():
        for worker in stack.workers:
            worker.resume()
        time.sleep(next(pauses, 0.02))

    stack.redis.move_slot(key_slot(rng.choice(stack.partitions()).tag.encode()), between_keys)


def move_slot_under_load(stack, load, rng):
    tag = rng.choice(["registry", *(partition.tag for partition in stack.partitions())])
    load()
    stack.redis.move_slot(key_slot(tag.encode()), lambda: time.sleep(0.03))


def fail_over(stack, load, rng):
    primary, replica, _ = _busy_primary(stack, rng)
    load()
    primary.kill()
    _replace(stack, primary, replica)


def fail_over_behind(stack, load, rng):
    """The replica that takes over lacks the last appends, which a frozen worker has claimed and then commits."""
    primary, replica, partitions = _busy_primary(stack, rng)
    stack.drain()
    eventually(lambda: replica.info()["master_repl_offset"] == primary.info()["master_repl_offset"])
    replica.pause()
    primary.ask("CLIENT", "KILL", "TYPE", "replica")
    load(until_first=False)
    worker, _ = _freeze_a_holder(stack, partitions, seconds=0.7)
    for process in stack.workers:
        process.pause()
    primary.kill()
    replica.resume()
    _replace(stack, primary, replica)
    if worker:
        worker.resume()
        time.sleep(1)  # its commit must come before any other changes the token
    for process in stack.workers:
        process.resume()


_ON_ONE_SERVER = [
    kill_worker,
    pause_worker,
    delay_housekeeping,
    kill_api,
    cut_http_reply,
    cut_append_reply,
    cut_commit_reply,
    kill_redis,
]
FAULTS = {
    "single": [*_ON_ONE_SERVER, fill_redis, fill_redis],
    "kvrocks": [*_ON_ONE_SERVER, kill_redis, kill_redis, kill_redis],
    "cluster": [
        move_slot_with_backlog,
        move_slot_under_load,
        fail_over,
        fail_over_behind,
        kill_worker,
        pause_worker,
        kill_api,
        drop_connections,
        fill_redis,
    ],
    "sentinel": [fail_over, fail_over_behind, kill_worker, pause_worker, kill_api, cut_http_reply, drop_connections],
}


def _digest(name):
    return script(name)[1].encode()


def _cut(proxy, mark, load):
    before = proxy.cuts
    proxy.cut_reply_to(mark)
    load(until_done=True)
    return proxy.cuts > before


def _freeze_a_holder(stack, partitions, seconds=_AIM_SECONDS):
    """Stops a worker between its claim and its commit. Returns it and the partition, or two Nones."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Unavailable):
            for partition, worker in zip(partitions, stack.holders(partitions), strict=True):
                if worker:
                    worker.pause()
                    try:
                        time.sleep(0.02)  # a commit that was already on its way
                        still_holds = stack.holders([partition]) == [worker]
                    except Unavailable:
                        still_holds = False
                    if still_holds:
                        return worker, partition
                    worker.resume()
                    break
        time.sleep(0.002)
    return None, None


def _busy_primary(stack, rng):
    """A primary that holds partitions, its replica, and those partitions."""
    eventually(stack.redis.healthy, 60, "Redis to settle")
    partitions = stack.partitions()
    if stack.shape == "cluster":
        owners = {partition: stack.redis.owner(key_slot(partition.tag.encode())) for partition in partitions}
        primary = owners[rng.choice(partitions)]
        partitions = [partition for partition in partitions if owners[partition] is primary]
    else:
        primary = stack.redis.primary()
    replica = next(server for server in stack.redis.servers if server.info().get("master_port") == str(primary.port))
    return primary, replica, partitions


def _replace(stack, dead, successor):
    eventually(successor.is_primary, 60, "the replica to take over")
    dead.start()
    if stack.shape == "sentinel":
        dead.ask("REPLICAOF", HOST, successor.port)  # as the Sentinels would, some ten seconds later
    else:
        eventually(lambda: not dead.is_primary(), 60, "the old primary to step down")
    # On a busy machine the Sentinels may take the successor for dead too, and fail back.
    eventually(stack.redis.healthy, 60, "Redis to settle")
