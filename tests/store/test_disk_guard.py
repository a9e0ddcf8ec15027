"""The guard's decisions, on made-up disks. tests/system/test_exhaustion.py fills real ones."""

import shutil
from types import SimpleNamespace

import pytest

from recallwatch.settings import MIB
from recallwatch.store.redis.embedded import DiskGuard


@pytest.fixture
def decide(tmp_path, monkeypatch):
    """Gives whether writes and compaction are allowed, for sizes in MiB."""

    def decide(total, free, data=1):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=total * MIB, free=free * MIB))
        options = decide.guard.redis_options(data * MIB)
        return options["min-replicas-to-write"] == "0", options["auto-aof-rewrite-percentage"] != "0"

    decide.guard = DiskGuard(tmp_path)
    return decide


def test_a_small_disk_is_full_with_a_quarter_left_and_may_still_be_compacted(decide):
    assert decide(total=48, free=20) == (True, True)
    assert decide(total=48, free=11) == (False, True)


def test_a_compaction_that_would_fill_the_disk_is_put_off(decide):
    assert decide(total=100_000, free=900, data=1000) == (True, False)
    assert decide(total=100_000, free=1100, data=1000) == (True, True)


def test_after_a_failed_write_the_same_free_space_is_not_enough(decide):
    assert decide(total=48, free=14)[0]
    decide.guard.record_failed_write()
    assert [decide(total=48, free=free)[0] for free in (14, 15, 30)] == [False, False, True]
