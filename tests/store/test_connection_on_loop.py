"""Scripts that the event loop sends itself keep every promise of those that a thread sends."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

from recallwatch.core.errors import Unavailable
from recallwatch.store.redis.connection import Connection, connect
from recallwatch.store.redis.node import Node
from recallwatch.store.redis.topology import Single
from testbed.proxy import Proxy
from testbed.servers import HOST, eventually

COUNT = b"return {redis.call('INCR', KEYS[1]), #ARGV[1]}"


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request, redis_server, monkeypatch):
    digest = redis_server.ask("SCRIPT", "LOAD", COUNT).decode()
    monkeypatch.setattr("recallwatch.store.redis.connection.script", lambda *_: (COUNT, digest))
    return request.param


def count(connection, payload=b"", threads=None):
    """Without `threads`, it fails if it needs one."""
    if threads is None:
        (threads := ThreadPoolExecutor()).shutdown()
    return connection.run_confirmed("count", ["key"], [payload], threads)


def test_a_write_whose_reply_is_cut_is_not_sent_again(run, redis_server):
    with Proxy(redis_server.port) as proxy:
        connection = connect(f"redis://{HOST}:{proxy.port}")
        connection.call("GET", "key")
        assert run(count(connection, bytes(8 << 20))) == [1, 8 << 20]
        proxy.cut_reply_to(b"EVALSHA")
        with pytest.raises(Unavailable, match="Lost the connection"):
            run(count(connection))
        assert connection.call("GET", "key") == b"2"


def test_a_lost_script_or_socket_costs_no_request(run, redis_server):
    connection = connect(redis_server.url)

    async def on_one_loop(threads):
        assert await count(connection) == [1, 0]
        for number, loss in enumerate([lambda: redis_server.ask("SCRIPT", "FLUSH"), redis_server.restart], 1):
            await asyncio.to_thread(loss)
            assert await count(connection, threads=threads) == [2 * number, 0]
            assert await count(connection) == [2 * number + 1, 0]

    with ThreadPoolExecutor() as threads:
        run(on_one_loop(threads))
    redis_server.ask("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(Unavailable, match="maxmemory"):
        run(count(connection))


def test_a_loop_reuses_its_connection_and_closes_it_when_it_ends(run, redis_server):
    connection = connect(redis_server.url)
    before = redis_server.info()

    async def thrice():
        return [await count(connection) for _ in range(3)]

    assert run(thrice()) == [[1, 0], [2, 0], [3, 0]]
    assert int(redis_server.info()["total_connections_received"]) == int(before["total_connections_received"]) + 1
    eventually(lambda: redis_server.info()["connected_clients"] == before["connected_clients"])
    redis_server.kill()
    with pytest.raises(Unavailable, match="Cannot connect"):
        run(count(connection))


@pytest.mark.parametrize("size", [0, 32 << 20], ids=["awaiting the reply", "still sending"])
def test_a_frozen_server_stalls_nothing_else_and_its_late_reply_goes_to_no_one(run, redis_server, size):
    connection = Connection(Single(Node.at((HOST, redis_server.port), {}, reply_seconds=1)), durable=True)

    async def meanwhile():
        write = asyncio.create_task(count(connection, bytes(size)))
        await asyncio.sleep(0)
        assert not write.done()
        with pytest.raises(Unavailable, match="did not answer in time"):
            await write
        redis_server.resume()
        assert (await count(connection, b"own"))[1] == 3

    connection.call("SET", "other", "mine")
    redis_server.pause()
    run(meanwhile())
    assert connection.call("GET", "other") == b"mine"
