"""Taking one request: check its rows, save what they add to the model, and append them to its partitions."""

import asyncio
import itertools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from recallwatch.core.batch import Batch
from recallwatch.core.errors import Busy, Invalid, Refusal, Unavailable
from recallwatch.schema.catalog import Model
from recallwatch.service.ingest import bodies
from recallwatch.service.ingest.appender import Appender
from recallwatch.service.ingest.columns import Columns, Rejections
from recallwatch.service.ingest.idempotency import Key
from recallwatch.service.ingest.rows import Checked, check
from recallwatch.settings import Settings
from recallwatch.store import entries
from recallwatch.store.ids import partitions_of
from recallwatch.store.registry import new_model
from recallwatch.store.shard import Append, Outcome, Shard
from recallwatch.store.store import Store

T = TypeVar("T")

_ENTRY_ROWS = 20_000  # keeps each commit short, however large the request
_INLINE_BYTES = 256 << 10  # a larger body is read on another thread, so that small requests go on meanwhile
_ATTEMPTS = 50


@dataclass(frozen=True)
class Submission:
    model: str
    body: bytes
    is_label: bool
    strict: bool
    key: str | None
    lasting: bool
    now: float


@dataclass(frozen=True)
class Receipt:
    checked: Checked
    repeated: bool


class RowsRefused(Invalid):
    """No row was stored."""

    def __init__(self, rejections: Rejections, size: int) -> None:
        self.errors: list[dict[str, Any]] = rejections.listed()
        self.rejected = rejections.count
        first = self.errors[0]
        where = f"row {first['index']}" + (f", field {first['field']}" if first["field"] else "")
        super().__init__(
            f"nothing was stored, since {rejections.count} of {size} rows cannot be taken. {where}: {first['detail']}",
            first["field"],
        )


class Intake:
    def __init__(self, store: Store, limits: Settings) -> None:
        self._store, self._limits = store, limits
        self._appender = Appender()
        self._models: dict[str, Model] = {}  # possibly out of date, which a partition will say
        self._locks = [threading.Lock() for _ in range(64)]
        self._turns = itertools.count()
        self.rejected_rows: Counter[str] = Counter()  # by model, in this process

    async def take(self, submission: Submission) -> Receipt:
        large = len(submission.body) > _INLINE_BYTES
        body = submission.body
        if body.startswith(bodies.GZIP_MAGIC):
            body = await asyncio.to_thread(bodies.inflated, body, self._limits.max_body_bytes)
            large = len(body) > _INLINE_BYTES
        key = Key.of(submission.key, body, submission.is_label, submission.lasting) if submission.key else None
        model = self._models.get(submission.model)
        known = model or await asyncio.to_thread(self._store.models.find, submission.model)
        shape = bodies.LABELS if submission.is_label else bodies.EVENTS
        multilabel = known is not None and known.task == "multilabel"
        columns = await _run(large, bodies.read, body, shape, multilabel, self._limits)

        checked: Checked | None = None
        if model:
            checked = await _run(large, check, columns, submission.is_label, model, self._limits, submission.now)
        turn = int.from_bytes(key.digest[:4]) if key else next(self._turns)
        done: dict[Shard, Outcome] = {}
        for _ in range(_ATTEMPTS):
            if not checked or checked.model is not model or not checked.batch.size or _refused(checked, submission):
                checked = await asyncio.to_thread(self._settle, submission, columns)
            if not checked.batch.size or await self._store_rows(submission, checked, key, turn, done):
                if checked.rejections.count:
                    self.rejected_rows[submission.model] += checked.rejections.count
                return Receipt(checked, repeated=set(done.values()) == {"known"})
            self._models.pop(submission.model, None)
            checked = None
        raise Unavailable("the model is being changed by many callers at once; retry with the same Idempotency-Key")

    def _settle(self, submission: Submission, columns: Columns) -> Checked:
        """Check the rows against the model as it is now, and save it if they add to it."""
        name, models = submission.model, self._store.models
        with self._locks[hash(name) % len(self._locks)]:
            for _ in range(_ATTEMPTS):
                model = models.find(name) or new_model(name, submission.now)
                checked = check(columns, submission.is_label, model, self._limits, submission.now)
                if _refused(checked, submission):
                    if model.revision:
                        self.rejected_rows[name] += checked.rejections.count
                    raise RowsRefused(checked.rejections, columns.size)
                if not columns.size:
                    return checked
                if checked.model is model:
                    if self._models.get(name) is not model:
                        models.publish(model)
                    saved: Model | None = model
                else:
                    saved = models.save(model, checked.model, self._limits.max_models)
                if saved:
                    self._models[name] = saved
                    return Checked(saved, checked.batch, checked.rejections, checked.warnings)
        raise Unavailable("the model is being changed by many callers at once; try again")

    async def _store_rows(
        self, submission: Submission, checked: Checked, key: Key | None, turn: int, done: dict[Shard, Outcome]
    ) -> bool:
        """Append to each partition that is not `done`. False if one of them knows of newer settings."""
        model = checked.model
        shards = self._store.shards(model)
        shares = {shards[at]: rows for at, rows in _shares(checked.batch, len(shards), turn) if shards[at] not in done}
        requests = {
            shard: self._request(submission, model, rows, key, submission.now) for shard, rows in shares.items()
        }

        async def store(shard: Shard) -> Outcome:
            outcome, remembered = await self._appender.append(shard, requests[shard])
            if outcome == "known" and key:
                rows, arrival = key.to_store_again(remembered, shares[shard], submission.is_label, model)
                if rows.size:
                    again = self._request(submission, model, rows, key, submission.now)
                    again = again._replace(key_value=key.value(model, arrival), replaces=remembered)
                    outcome, _ = await self._appender.append(shard, again)
            if outcome in ("stored", "known"):
                done[shard] = outcome
            return outcome

        if len(requests) == 1:
            outcomes = [await store(*requests)]
        else:
            # Ask first, so that a refusal by one partition does not leave the others with their share.
            asked = (self._appender.append(shard, r._replace(mode="check")) for shard, r in requests.items())
            answers = await asyncio.gather(*asked)
            for shard, (outcome, remembered) in zip(requests, answers, strict=True):
                if outcome == "known" and key:  # raises if the key came with another body
                    key.to_store_again(remembered, shares[shard], submission.is_label, model)
            outcomes = [outcome for outcome, _ in answers]
            if set(outcomes) <= {"stored", "known"}:
                outcomes = await asyncio.gather(*map(store, requests))
        if refusal := self._full(outcomes):
            if "stored" in done.values():
                raise Unavailable(f"only part was stored; retry with the same Idempotency-Key. Also, {refusal.detail}")
            raise refusal
        return "stale" not in outcomes

    def _full(self, outcomes: list[Outcome]) -> Refusal | None:
        if "ids" in outcomes:
            return Busy(
                f"the model is at its cap of {self._limits.max_ids} remembered ids, and forgets none early; "
                "shorten labels.horizon, raise RECALLWATCH_MAX_IDS, or send events without ids",
                "id",
            )
        if "backlog" in outcomes:
            return Busy("the model's backlog is full; slow down, or add workers and partitions")
        return None

    def _request(self, submission: Submission, model: Model, rows: Batch, key: Key | None, now: float) -> Append:
        pieces = [rows]
        if rows.size > _ENTRY_ROWS:
            piece = np.arange(rows.size) // _ENTRY_ROWS
            pieces = [rows.where(piece == number) for number in range(piece[-1] + 1)]
        # Labels are what ends the wait, so they get room beyond the cap. It still bounds those for unknown ids.
        max_ids = -(-self._limits.max_ids // model.settings.partitions) * (2 if submission.is_label else 1)
        return Append(
            revision=model.revision,
            max_bytes=self._limits.max_backlog_bytes,
            max_ids=max_ids,
            ids=int(np.count_nonzero(rows["id"])) if "id" in rows else 0,
            mode="lasting" if submission.lasting else "day",
            key=key.digest if key else b"",
            key_value=key.value(model, now) if key else b"",
            replaces=b"",
            entries=[entries.encode(entries.Rows.of(piece, now, submission.is_label)) for piece in pieces],
        )


def _refused(checked: Checked, submission: Submission) -> bool:
    return checked.rejections.count > 0 and (submission.strict or not checked.batch.size)


def _shares(batch: Batch, partitions: int, turn: int) -> list[tuple[int, Batch]]:
    """An id always goes to its own partition. The rows without one go together, where a retry will go too."""
    if partitions == 1 or "id" not in batch:
        return [(turn % partitions, batch)]
    home = np.where(batch["id"] == 0, turn % partitions, partitions_of(batch["id"], partitions).astype(np.int64))
    return [(partition, batch.where(home == partition)) for partition in np.unique(home).tolist()]


async def _run(apart: bool, function: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.to_thread(function, *arguments) if apart else function(*arguments)
