"""The loop that finds partitions with work, and takes one turn at each in rotation."""

import logging
import math
import threading
import time
from contextlib import suppress
from dataclasses import replace

from cachetools import TTLCache

from recallwatch.core.errors import Unavailable
from recallwatch.counts import pairs
from recallwatch.schema.catalog import Model
from recallwatch.store import entries, set_aside
from recallwatch.store import state as partition_state
from recallwatch.store.activity import PartitionActivity
from recallwatch.store.counting.merging import Merges, is_full
from recallwatch.store.counting.removal import begin_removal
from recallwatch.store.counting.turn import aggregate, next_due
from recallwatch.store.examples import upkeep as example_upkeep
from recallwatch.store.heartbeats import BEAT_SECONDS
from recallwatch.store.join.id_rows import SHORTEST_ROW
from recallwatch.store.join.pages import ids_within
from recallwatch.store.join.step import IdRoom
from recallwatch.store.partition import Claim, ClaimedEntry, Partition, StaleClaim
from recallwatch.store.redis.capacity import read_capacity
from recallwatch.store.store import Store
from recallwatch.workers.listener import SAFETY_POLL_SECONDS, Inbox

log = logging.getLogger(__name__)

_MOST_DELIVERIES = 6  # an entry that this many workers died holding is taken to have killed them
# Limits on one commit. They keep it short for Redis, and a turn well under the takeover time.
_MOST_IDS = 150_000
_MOST_PAGE_BYTES = 16 << 20
_JOINS_PER_HORIZON = 1000
# Pauses between turns, which let entries accumulate. A request that waits for its rows cuts a pause short.
_LONGEST_REST = 0.05  # seconds, after a commit without ids
_REST_AFTER_A_JOIN = 2.0  # seconds, after a commit with ids
_RETRY_SECONDS = 0.25
_ROOM_SECONDS = 10  # between reads of the store's free memory


class Aggregator:
    def __init__(
        self, store: Store, name: str, takeover_seconds: float, max_ids: float = math.inf, inbox: Inbox | None = None
    ) -> None:
        self._store, self._name, self._takeover = store, name, takeover_seconds
        self._models: dict[str, Model] = {}  # by uid
        self._next_turn: dict[Partition, float] = {}
        self._inbox = inbox or Inbox()
        self._idle_until: dict[str, float] = {}  # by uid; until then a scan skips the model, unless a notice names it
        self._merges: Merges = TTLCache(4, 60)
        self._revisions: dict[Partition, int] = {}  # the revision at which each one's examples were within quota
        self._claimed: dict[Partition, int] = {}  # the revision that each one was last worked on at
        self._in_trouble = False
        self._room, self._room_read_at = IdRoom(max_ids), -math.inf

    def run(self, stop: threading.Event) -> None:
        next_scan = 0.0
        while not stop.is_set():
            if time.monotonic() >= next_scan:
                next_scan = time.monotonic() + (BEAT_SECONDS if self._scan() else _RETRY_SECONDS)
            self._take_notices(min([next_scan, *self._next_turn.values()]) - time.monotonic())
            partition = min(self._next_turn, key=self._next_turn.__getitem__, default=None)
            if partition is not None and self._next_turn[partition] <= time.monotonic():
                self._serve(partition)

    def _take_notices(self, seconds: float) -> None:
        """Wait up to `seconds` for notices, and schedule the partitions that they name."""
        for kind, partition in self._inbox.take(seconds):
            if partition is None:
                self._idle_until.clear()
                continue
            self._idle_until.pop(partition.uid, None)
            if kind == "awaited" or partition not in self._next_turn:
                self._next_turn[partition] = min(self._next_turn.get(partition, math.inf), time.monotonic())

    def _scan(self) -> bool:
        """Schedule work that no wake-up announced, such as a dead worker's entries. Return False on an outage."""
        try:
            self._store.heartbeats.beat(self._name)
            self._store.finish_deletions()
            self._refresh_models()
            self._refresh_room()
            self._find_work(time.time())
        except Unavailable as error:
            self._report(error)
            return False
        if self._in_trouble:
            log.info("The store is back.")
            self._in_trouble = False
        return True

    def _find_work(self, now: float) -> None:
        """Read the partitions that may need a turn, and schedule those that do."""
        may_skip = self._inbox.is_reliable and not self._room.short_of_bytes
        self._idle_until = {uid: until for uid, until in self._idle_until.items() if may_skip and now < until}
        models = [model for uid, model in self._models.items() if uid not in self._idle_until]
        for model, activity in zip(models, self._store.activity(models), strict=True):
            idle_until = now + SAFETY_POLL_SECONDS
            for partition, found in zip(self._store.partitions(model), activity.partitions, strict=True):
                if self._needs_turn(partition, found, model, now):
                    self._next_turn.setdefault(partition, time.monotonic())
                idle_until = now if partition in self._next_turn else min(idle_until, found.due)
            if may_skip:
                self._idle_until[model.uid] = idle_until

    def _needs_turn(self, partition: Partition, activity: PartitionActivity, model: Model, now: float) -> bool:
        is_short = self._room.short_of_bytes and self._room.cutoff(activity.state, model, now)
        if activity.appended > activity.done or activity.due <= now or is_short:
            return True
        if self._revisions.get(partition) != model.revision:
            if example_upkeep.is_due(activity.state, model):  # its setting was lowered
                return True
            self._revisions[partition] = model.revision
        return False

    def _report(self, error: Unavailable) -> None:
        if not self._in_trouble:
            log.warning("Counting is paused: %s", error.detail)
        self._in_trouble = True

    def _refresh_room(self) -> None:
        """Read whether memory is short. While it is, read every time, so that no more ids go than must."""
        if self._room.short_of_bytes or time.monotonic() - self._room_read_at > _ROOM_SECONDS:
            self._room_read_at, short = time.monotonic(), []
            with suppress(Unavailable):  # one server of a cluster is away, and the others' partitions must go on
                short = [room.limit for room in read_capacity(self._store.connection).rooms if room.is_short_of_memory]
            self._room = replace(self._room, short_of_bytes=min(short, default=None))

    def _refresh_models(self) -> None:
        before = self._models
        self._models = {model.uid: model for model in self._store.models.all() if model.has_data}
        # New settings can make housekeeping due.
        self._idle_until = {
            uid: until for uid, until in self._idle_until.items() if self._models.get(uid) is before[uid]
        }

    def _serve(self, partition: Partition) -> None:
        try:
            pause = self.turn(partition, time.time())
        except Unavailable as error:
            self._report(error)
            pause = _RETRY_SECONDS
        except Exception:
            log.exception("Partition %s cannot be served.", partition.tag)
            pause = 5 * BEAT_SECONDS
        if pause is None:
            del self._next_turn[partition]
        else:
            self._next_turn[partition] = time.monotonic() + pause

    def turn(self, partition: Partition, now: float) -> float | None:
        """Claim, compute and commit once. Return the seconds until the next turn, or None if none is needed."""
        started = time.monotonic()
        claim = partition.claim(self._name, self._takeover)
        if isinstance(claim, str):
            return None if claim == "gone" else _RETRY_SECONDS
        # Refresh even if the cached model seems current: a failover may have lost that revision and reused its number.
        if partition.uid not in self._models or self._claimed.get(partition) != claim.revision:
            self._refresh_models()
        model = self._models.get(partition.uid)
        if model is None or model.revision < claim.revision:
            return None
        self._claimed[partition] = claim.revision
        if self._room.short_of_bytes and self._room.cutoff(claim.state, model, now):
            self._refresh_room()  # the last sweep may have freed enough
        if cutoff := self._room.cutoff(claim.state, model, now):
            claim.state.forget_before = cutoff
        elif (
            claim.state.prune_at
            and not claim.entries
            and now < claim.due
            and not example_upkeep.is_due(claim.state, model)
        ):
            return None

        try:
            claim, retired = self._process(partition, claim, model, now)
        except StaleClaim:
            return 0
        due = next_due(claim.state, model)
        left = partition.commit(claim, retired, due)
        if left is None or len(retired) < claim.backlog or due <= now or self._room.cutoff(claim.state, model, now):
            return 0
        # Resting lets entries gather, so that the fixed cost of a commit is shared among more of them.
        if any(entry.ids for entry in retired):
            return _REST_AFTER_A_JOIN
        return min(2 * (time.monotonic() - started), _LONGEST_REST) if retired else None

    def _process(
        self, partition: Partition, claim: Claim, model: Model, now: float
    ) -> tuple[Claim, list[ClaimedEntry]]:
        """Count as many entries as possible, and return the claim to commit and the entries to retire.

        After an error, halve the entries until the faulty one is first and alone, and then set it aside.
        """
        count = len(claim.entries) if claim.deliveries < _MOST_DELIVERIES - 2 else 1
        log_state, upkeep = claim.state.journal, claim.deliveries < _MOST_DELIVERIES - 2
        if is_full(log_state) and (log_state.merge or claim.state.clearing):
            count, upkeep = 0, True  # entries wait until the journal has room
        reason = f"{_MOST_DELIVERIES} workers stopped while holding it"
        while claim.deliveries <= _MOST_DELIVERIES or not count:
            attempt = replace(claim, state=partition_state.copied(claim.state), writes=[])
            try:
                rows, removal = _next_work(attempt, model, claim.entries[:count])
                if removal:
                    begin_removal(attempt.state, removal)
                    example_upkeep.note_removal(partition, attempt, removal)
                    return attempt, claim.entries[:1]
                aggregate(partition, attempt, model, rows, now, self._merges, upkeep)
                return attempt, claim.entries[: len(rows)]
            except (Unavailable, StaleClaim):
                raise
            except Exception as error:
                if not count:
                    raise
                if upkeep:  # retry without housekeeping, whose failure is no entry's fault
                    upkeep = False
                elif count > 1:
                    count //= 2
                else:
                    log.exception("Entry %s of model %r cannot be counted.", claim.entries[0].id.decode(), model.name)
                    reason = f"{type(error).__name__}: {error}"
                    break
        set_aside.put(partition, claim, claim.entries[0], reason, now)
        return claim, claim.entries[:1]


def _next_work(
    claim: Claim, model: Model, claimed: list[ClaimedEntry]
) -> tuple[list[entries.RowsEntry], entries.Remove | None]:
    """Return the entries that one commit should count, or no entries and the removal that is first in line."""
    rows: list[entries.RowsEntry] = []
    ids, most_ids = (
        0,
        min(
            _MOST_IDS, pairs.most_ids(_versions_of_an_id(model, claim.state)), ids_within(claim.state, _MOST_PAGE_BYTES)
        ),
    )
    for entry in (entries.decode(item.payload) for item in claimed):
        if isinstance(entry, entries.Remove):
            return rows, None if rows else entry
        # A join assumes that its rows arrived at about the same time.
        if ids and abs(entry.arrival - rows[0].arrival) > model.id_lifetime / _JOINS_PER_HORIZON:
            break
        rows.append(entry)
        ids += entry.size if "id" in entry.columns else 0
        if ids >= most_ids:
            break
    return rows, None


def _versions_of_an_id(model: Model, state: partition_state.PartitionState) -> int:
    """Estimate how many versions score one id: those of the latest day, or as many as the held ids have room for."""
    days = list(model.version_days.values())
    held = state.page_bytes // (SHORTEST_ROW * max(state.ids.held, 1))
    return min(max(days.count(max(days, default=0)), held), len(model.version_numbers))
