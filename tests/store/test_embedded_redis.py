import os
import shutil
import signal
from types import SimpleNamespace

import pytest

from recallwatch.core.errors import Conflict, Unavailable
from recallwatch.store.redis.connection import connect
from recallwatch.store.redis.data_directory import Binary, choose_binary, record_binary
from recallwatch.store.redis.embedded import EmbeddedRedis, embedded_url
from testbed.servers import alive, descendants, eventually, program
from tests.support.in_process import running_api


def private(directory):
    program("redis-server", "valkey-server")
    return EmbeddedRedis(directory, choose_binary(directory))


def process_id(connection):
    return int(connection.primaries()[0].ask("INFO", "server").split(b"process_id:")[1].split()[0])


@pytest.mark.parametrize("name", ["data", "a b%20'c\"?#$é", "long/" + "x" * 200])
def test_data_outlasts_the_server_in_any_directory_and_nothing_is_left_running(tmp_path, name):
    with private(tmp_path / name) as server:
        connection = connect(server.url)
        connection.call("SET", "key", "kept")
        (node,) = connection.primaries()
        wanted = {"appendfsync": b"always", "appendonly": b"yes", "maxmemory-policy": b"noeviction", "port": b"0"}
        assert {option: node.ask("CONFIG", "GET", option)[1] for option in wanted} == wanted
        started = [process_id(connection), *descendants(process_id(connection))]
    eventually(lambda: not alive(started))
    with private(tmp_path / name):
        assert connect(embedded_url(tmp_path / name)).call("GET", "key") == b"kept"


def test_other_users_cannot_read_the_data_in_an_open_directory(tmp_path):
    tmp_path.chmod(0o755)
    with private(tmp_path):
        assert (tmp_path / "appendonlydir").stat().st_mode & 0o077 == 0


def test_a_killed_server_is_started_again_with_its_data(tmp_path):
    with private(tmp_path) as server:
        connection = connect(server.url)
        connection.call("SET", "key", "kept")
        first = process_id(connection)
        os.kill(first, signal.SIGKILL)
        eventually(lambda: process_id(connection) != first)
        assert eventually(lambda: connection.call("GET", "key")) == b"kept"


def test_a_second_server_on_a_directory_is_refused_and_the_first_is_unharmed(tmp_path):
    with private(tmp_path) as server:
        with pytest.raises(Conflict, match="--data-dir"), private(tmp_path):
            pass
        assert connect(server.url).call("SET", "key", 1) == b"OK"


def test_a_server_that_cannot_read_its_files_is_quoted(tmp_path):
    with private(tmp_path) as server:
        connect(server.url).call("SET", "key", 1)
    next((tmp_path / "appendonlydir").glob("*.incr.aof")).write_bytes(b"damaged\r\n" * 10)
    with pytest.raises(Unavailable, match=r"check-aof|append only file"), private(tmp_path):
        pass


def test_a_data_directory_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="--data-dir"), private(tmp_path / "file" / "data"):
        pass


@pytest.mark.parametrize(
    ("writer", "banners", "chosen"),
    [
        (None, [], None),
        (None, ["Redis server v=6.2.1"], None),
        (None, ["Redis server v=6.2.1", "Valkey server v=8.1.0"], "Valkey 8.1"),
        (("redis", (7, 0)), ["Redis server v=8.2.0", "Redis server v=7.0.15"], "Redis 7.0"),
        (("redis", (7, 2)), ["Valkey server v=9.0.0"], "Valkey 9.0"),
        (("redis", (7, 4)), ["Valkey server v=9.0.0"], Conflict),
        (("redis", (8, 2)), ["Redis server v=7.0.15"], Conflict),
        (("valkey", (8, 0)), ["Redis server v=8.2.0"], Conflict),
        (("redis", (7, 0)), [], Conflict),
    ],
)
def test_a_directory_is_opened_only_by_a_server_that_can_read_it(tmp_path, monkeypatch, writer, banners, chosen):
    folders = [tmp_path / f"bin-{index}" for index in range(len(banners))]
    for folder, banner in zip(folders, banners, strict=True):
        folder.mkdir()
        (folder / "redis-server").write_text(f"#!/bin/sh\necho '{banner}'\n")
        (folder / "redis-server").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, [*folders, tmp_path])))
    if writer:
        (tmp_path / "appendonlydir").mkdir()
        record_binary(tmp_path, Binary("", *writer))
    if chosen is Conflict:
        with pytest.raises(Conflict, match=f"needs {writer[0].title()} {writer[1][0]}.{writer[1][1]} or newer"):
            choose_binary(tmp_path)
    else:
        assert str(choose_binary(tmp_path)) == str(chosen)


def test_a_full_disk_stays_ready_for_reads_although_it_silences_the_workers(tmp_path, monkeypatch):
    with private(tmp_path) as server, running_api(server.url, workers=0) as api:
        assert api.get("/readyz").status_code == 503
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=48 << 20, free=11 << 20))
        eventually(lambda: api.get("/readyz").is_success)
        assert api.get("/readyz").json()["detail"] == "the store is full"
