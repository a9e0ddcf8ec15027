"""Each record counts once, whichever partitions a write, or a backup, reached."""

import asyncio
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from recallwatch.core.errors import Busy, Unavailable
from recallwatch.ingest.columns import Columns, Rejections
from recallwatch.ingest.dispatch import Moved
from recallwatch.ingest.intake import Intake
from recallwatch.ingest.submission import Submission
from recallwatch.settings import Settings
from recallwatch.sources import cursors
from recallwatch.sources.cursors import MarkChunk, Seen, next_floor
from recallwatch.sources.ledger import Ledger, Page
from recallwatch.store.backup.restore import checked_backup
from recallwatch.store.backup.save import save_backup
from recallwatch.store.redis.connection import connect
from testbed.redis_groups import Cluster
from testbed.servers import Redis
from tests.support.in_process import running_api

PART = "source:s:kafka:t:0"
BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)


class CutOff(Page):
    """Some partitions are never written, as when the worker dies."""

    lost = ()

    def plan(self, partition, own, good):
        if partition.number in self.lost:
            raise Unavailable("killed")
        return super().plan(partition, own, good)


def submit(api, page, **limits):
    """Of every four records, two have no id and one is bad."""
    rows = page.cursors
    plain = {
        "score": [0.9 if row % 4 else "bad" for row in rows],
        "id": [row if row % 4 == 1 else None for row in rows],
    }
    submission = Submission("m", Columns(len(rows), Rejections(len(rows)), plain), False, 1.8e9, bookmark=page)
    asyncio.run(Intake(api.store, Settings(**limits)).submit(submission))


def read_on(api, end, by_marks=False, lost=()):
    ledger = Ledger(api.store, "m", PART)
    rows = np.arange(ledger.floor or 0, end, dtype=np.uint64)
    rows = rows[Seen(ledger.chunks).new(rows)]
    page = CutOff(ledger, rows.tolist(), *((max(end - 30, 0), rows) if by_marks else (end,)))
    page.lost = lost
    submit(api, page)
    ledger.drop_old_marks()


def assert_counted_once(api, end):
    api.feed([])
    ledger = Ledger(api.store, "m", PART)
    assert (ledger.accepted, ledger.rejected) == (end * 3 // 4, end // 4)
    assert (api.read(window="all")["rows"], api.read("labels")["ids"]["repeated"]) == (end * 3 // 4, 0)


@pytest.mark.parametrize("by_marks", [False, True])
def test_writes_that_reach_only_some_partitions_lose_and_repeat_nothing(api, by_marks):
    api.configure(partitions=3)
    random = np.random.default_rng(1)
    for end in range(40, 400, 40):
        with pytest.raises(Unavailable):
            read_on(api, end + int(random.integers(10)), by_marks, random.choice(3, 2).tolist())
    read_on(api, 400, by_marks)
    assert_counted_once(api, 400)


def test_a_worker_that_was_paused_cannot_store_what_another_has(api):
    read_on(api, 8)
    paused = Ledger(api.store, "m", PART)
    read_on(api, 12)
    with pytest.raises(Moved):
        submit(api, Page(paused, list(range(8, 16)), 16))
    read_on(api, 16)
    assert_counted_once(api, 16)


def test_a_page_that_one_full_partition_refused_is_completed_when_sent_again(api):
    api.configure(partitions=2, labels={"horizon": "7d"})
    page = Page(Ledger(api.store, "m", PART), list(range(44)), 44)  # 11 ids, so one partition has over 5
    with pytest.raises(Busy):
        submit(api, page, max_ids=10)
    assert Ledger(api.store, "m", PART).accepted > 0
    submit(api, page)
    assert_counted_once(api, 44)


def test_deleting_the_model_takes_the_position_with_it(api):
    read_on(api, 8)
    before = Ledger(api.store, "m", PART)
    api.delete("/v1/models/m")
    with pytest.raises(Moved):
        submit(api, Page(before, [8, 9], 10))
    read_on(api, 12)
    assert_counted_once(api, 12)


def test_a_backup_restored_to_a_cluster_resumes_where_it_was_made(tmp_path):
    with Redis(tmp_path / "old") as old, running_api(old.url) as api:
        api.configure(partitions=2)
        read_on(api, 40, by_marks=True)
        save_backup(api.store.connection, tmp_path / "backup")
    with Cluster(tmp_path / "new") as new:
        with checked_backup(tmp_path / "backup") as backup:
            backup.restore(connection := connect(new.url))
        connection.close()
        with running_api(new.url) as api:
            read_on(api, 80, by_marks=True)
            assert_counted_once(api, 80)
            read_on(api, 120, by_marks=True)
            assert sum(chunk.marks.size for chunk in Ledger(api.store, "m", PART).chunks) == 40  # the rest are dropped


@pytest.mark.parametrize(
    ("last", "floor"),
    [
        (NOW.replace(year=2099), NOW - timedelta(hours=1)),
        (datetime(2099, 1, 1), datetime(2026, 3, 1, 11)),
        (datetime(2025, 3, 30, 3, 10, tzinfo=BERLIN), datetime(2025, 3, 30, 0, 10, tzinfo=UTC)),
        (datetime(2025, 10, 26, 2, 10, fold=1, tzinfo=BERLIN), datetime(2025, 10, 26, 0, 10, tzinfo=UTC)),
        (date(2026, 2, 10), date(2026, 2, 9)),
        (date.min, date.min),
        (5, None),
    ],
)
def test_the_floor_stays_behind_the_present_and_behind_rows_that_may_yet_commit(last, floor):
    assert next_floor(last, [], NOW.timestamp(), 3600) == floor


def test_the_floor_rises_early_rather_than_remember_too_many_rows(monkeypatch):
    monkeypatch.setattr(cursors, "MOST_MARKS", 2500)
    chunks = [MarkChunk(top, 100, np.zeros(1000, np.uint64), top - 9) for top in (10, 20, 30, 40)]
    assert next_floor(40, chunks[2:], 100, 3600) is None
    assert next_floor(40, chunks, 100, 3600) == 30
    assert next_floor(15, chunks, 100, 3600) == 15  # never past what this poll has read
