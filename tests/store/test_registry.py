"""A failover can lose a revision of a model that some process has already read."""

from contextlib import contextmanager
from dataclasses import replace

from recallwatch.store.registry import Registry
from tests.support.in_process import running_api


def event(country):
    return {"score": 0.9, "label": 1, "segments": {"country": country}}


@contextmanager
def lost_in_a_failover(connection):
    """Whatever the block writes."""
    dumps = {key: connection.call("DUMP", key) for key in connection.scan("rw:{registry}:*")}
    dumps |= {key: connection.call("DUMP", key) for key in connection.scan("rw:{*.0}:meta")}
    yield
    for key, dump in dumps.items():
        connection.call("RESTORE", key, 0, dump, "REPLACE")


def with_lost_revision(api):
    """The revision, which gives its next number to BR, as the API's own registry has read it."""
    api.post("/v1/models/m/events", json=event("US")).raise_for_status()
    with lost_in_a_failover(api.store.connection):
        Registry(api.store.connection).change(
            "m", lambda model: replace(model, combinations=[*model.combinations, {"country": "BR"}])
        )
        return api.store.models.get("m")


def test_a_lost_revision_is_not_taken_for_the_next_of_its_number(redis_url):
    with running_api(redis_url, workers=0) as api:
        lost = with_lost_revision(api)
        with running_api(redis_url) as other:
            other.feed(event("DE"))
            assert other.store.models.get("m").revision == lost.revision
            assert api.store.models.save(lost, replace(lost, negatives_seen=[-1])) is None
            api.feed([event("BR")] * 2)
            for reader in (api, other):
                groups = reader.read("breakdown", by="country")["groups"]
                assert {group["value"]: group["rows"] for group in groups} == {"US": 1, "DE": 1, "BR": 2}


def test_a_lost_revision_is_not_published(redis_url):
    with running_api(redis_url, workers=0) as api:
        lost = with_lost_revision(api)
        assert not api.store.models.publish(lost)
        assert api.store.partitions(lost)[0].claim("worker", 60).revision == lost.revision - 1
