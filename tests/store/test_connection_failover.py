import pytest
from redis.crc import key_slot

from recallwatch.core.errors import Invalid, Unavailable
from recallwatch.store.redis.connection import connect
from recallwatch.store.redis.preflight import check_servers
from testbed.redis_groups import Cluster, Sentinels
from testbed.servers import HOST, eventually


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def test_batches_and_scans_span_the_nodes_of_a_cluster(cluster):
    connection = connect(f"redis+cluster://{HOST}:{cluster.servers[2].port}")
    keys = [f"spread-{index}".encode() for index in range(60)]
    connection.batch([("SET", key, key) for key in keys])
    assert connection.batch([("GET", key) for key in keys]) == keys
    assert set(connection.scan("spread-*")) == set(keys)
    assert all(server.ask("DBSIZE") for server in cluster.servers)


def test_each_command_runs_once_while_its_slot_moves(cluster):
    connection, keys, rounds = connect(cluster.url), ["{move}a", "{move}b", "{move}c"], []

    def count():
        rounds.append(connection.batch([("INCR", key) for key in keys]))

    count()
    cluster.move_slot(key_slot(b"move"), between_keys=count)
    count()
    assert rounds == [[number] * 3 for number in range(1, 7)]
    assert connection.run("touch", ["{move}d"], []) == 1


def test_a_script_that_empties_a_key_is_not_stopped_halfway_while_its_slot_moves(cluster, monkeypatch):
    monkeypatch.setattr("recallwatch.store.redis.connection._MOVE_SECONDS", 0.05)
    connection = connect(cluster.url)
    connection.call("SET", "{half}key", "whole")

    def refused():
        with pytest.raises(Unavailable, match="moving this data"):
            connection.run("touch", ["{half}key"], [])  # deletes its key, then writes it
        assert connection.call("GET", "{half}key") == b"whole"

    cluster.move_slot(key_slot(b"half"), between_keys=refused)
    assert connection.run("touch", ["{half}key"], []) == 1


def test_a_cluster_node_given_as_a_single_server_is_refused(cluster):
    with pytest.raises(Invalid, match=r"redis\+cluster://"):
        check_servers(connect(cluster.servers[0].url))


def test_a_cluster_is_refused_if_any_primary_has_no_append_only_file(cluster):
    assert check_servers(connect(cluster.url)) == []
    cluster.servers[2].ask("CONFIG", "SET", "appendonly", "no")
    with pytest.raises(Invalid, match=f"{cluster.servers[2].port} has no append-only file"):
        check_servers(connect(cluster.url))
    cluster.servers[2].ask("CONFIG", "SET", "appendonly", "yes")


def test_a_single_server_given_as_a_cluster_is_refused(redis_server):
    with pytest.raises(Unavailable, match="does not answer as a cluster node"):
        check_servers(connect(f"redis+cluster://{HOST}:{redis_server.port}"), patience=0)


def test_a_connection_follows_the_sentinels_to_a_new_primary(tmp_path):
    with Sentinels(tmp_path) as group:
        with pytest.raises(Unavailable, match="does not know the service"):
            connect(group.url + "-misspelt").call("GET", "count")
        with pytest.raises(Invalid, match="is a Sentinel"):
            check_servers(connect(f"redis://{HOST}:{group.sentinels[0].port}"))
        with pytest.raises(Invalid, match="Give --replicas 1"):
            check_servers(connect(group.url))
        connection = connect(group.url, replicas=1)
        assert check_servers(connection, replicas=1) == []
        connection.call("INCR", "count")
        eventually(lambda: connection.run("touch", ["key"], [], confirm=True))
        group.primary().kill()
        assert eventually(lambda: connection.call("INCR", "count")) == 2
