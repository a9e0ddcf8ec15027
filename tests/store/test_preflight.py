"""Which servers are fit to hold the data."""

import httpx
import pytest

from recallwatch.core.errors import Invalid, Unavailable
from recallwatch.store.redis.connection import connect
from recallwatch.store.redis.preflight import check_servers
from testbed.forked import Forked
from testbed.servers import HOST, Redis, eventually, run_command

NO_CONFIG = ("--rename-command", "CONFIG", "")


def test_a_server_that_evicts_is_refused_and_one_that_does_not_fsync_is_warned_about(redis_server):
    connection = connect(redis_server.url)
    assert check_servers(connection) == []
    redis_server.ask("CONFIG", "SET", "appendfsync", "everysec")
    assert "does not fsync every write" in check_servers(connection)[0]
    redis_server.ask("CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", "1gb")
    with pytest.raises(Invalid, match="noeviction"):
        check_servers(connection, allow_data_loss=True)


def test_the_policy_is_checked_even_where_config_is_forbidden(tmp_path):
    with Redis(tmp_path / "fit", *NO_CONFIG) as redis:
        assert "does not show its appendfsync" in check_servers(connect(redis.url))[0]
    evicting = Redis(tmp_path / "unfit", *NO_CONFIG, maxmemory="1gb", maxmemory_policy="allkeys-lru")
    with evicting, pytest.raises(Invalid, match="allkeys-lru"):
        check_servers(connect(evicting.url))


def test_a_stock_redis_is_refused_unless_loss_is_allowed(tmp_path):
    with Redis(tmp_path, appendonly="no") as redis:
        refused = run_command("serve", "--redis-url", redis.url, "--port", 0, cwd=tmp_path)
        assert (refused.returncode, redis.ask("DBSIZE")) == (1, 0)
        assert "no append-only file" in refused.stderr and "--allow-data-loss" in refused.stderr
        with Forked(tmp_path, "serve", "--redis-url", redis.url, "--allow-data-loss") as server:
            assert httpx.post(f"{server.url}/v1/models/m/events", json={"score": 1}).status_code == 202


def test_a_managed_service_with_no_append_only_file_needs_replicas(tmp_path):
    primary = Redis(tmp_path / "primary", *NO_CONFIG, appendonly="no")
    with primary, Redis(tmp_path / "replica", "--replicaof", HOST, primary.port) as replica:
        eventually(replica.in_sync)
        with pytest.raises(Invalid, match="no append-only file"):
            check_servers(connect(primary.url))
        (warning,) = check_servers(connect(primary.url), replicas=1)
        assert "empties its replicas" in warning


def test_a_server_that_cannot_be_checked_is_refused(redis_server):
    redis_server.ask("ACL", "SETUSER", "default", "-info")
    with pytest.raises(Invalid, match="forbids INFO"):
        check_servers(connect(redis_server.url))
    assert "forbids INFO" in check_servers(connect(redis_server.url), allow_data_loss=True)[0]


def test_a_server_that_is_away_is_not_taken_for_fit(redis_server):
    redis_server.kill()
    with pytest.raises(Unavailable, match="Cannot connect"):
        check_servers(connect(redis_server.url), patience=0)


def test_writes_are_refused_while_a_restarted_redis_has_no_append_only_file(tmp_path):
    def post():
        return httpx.post(f"{api.url}/v1/models/m/events", json={"score": 1})

    with Redis(tmp_path, appendonly="no") as redis:
        redis.ask("CONFIG", "SET", "appendonly", "yes")  # which lasts only until Redis restarts
        with Forked(tmp_path, "api", "--redis-url", redis.url) as api:
            assert [post().status_code for _ in range(2)] == [202, 202]
            redis.restart()
            assert [(reply.status_code, "append-only" in reply.text) for reply in (post(), post())] == [(503, True)] * 2
            redis.ask("CONFIG", "SET", "appendonly", "yes")
            eventually(lambda: post().status_code == 202)
