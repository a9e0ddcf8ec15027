"""The entry point for all rows: check them, save what they add to the model, and append them to its partitions."""

import asyncio
import itertools
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from recallwatch.core.errors import Conflict, Invalid, Refusal, Unavailable
from recallwatch.ingest import bodies
from recallwatch.ingest.batcher import Appender
from recallwatch.ingest.body_limits import SMALL_BYTES, Allowance
from recallwatch.ingest.columns import Columns
from recallwatch.ingest.dispatch import BookmarkedDispatch, Dispatch
from recallwatch.ingest.idempotency import Key
from recallwatch.ingest.rows import Checked, check
from recallwatch.ingest.small_requests import SmallRequests
from recallwatch.ingest.submission import Receipt, RowsRefused, Submission
from recallwatch.ingest.traffic import OpenDays, Traffic, following, stored_shares
from recallwatch.ingest.waiting import counted
from recallwatch.query.view import Reader
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import Task
from recallwatch.settings import Settings
from recallwatch.store.registry import new_model
from recallwatch.store.store import Store

T = TypeVar("T")

_INLINE_ROWS = 5000  # a larger body is read on another thread, so that small requests go on meanwhile
_ATTEMPTS = 50  # to save a model that other requests are changing concurrently


class Intake:
    def __init__(self, store: Store, limits: Settings) -> None:
        self._store, self._limits = store, limits
        self._appender = Appender()
        self._allowance = Allowance(limits.max_body_bytes)
        self._small = SmallRequests(self._take_if_routine)
        self._models: dict[str, Model] = {}  # a cache; a partition refuses rows checked against a stale model
        self._traffic: dict[str, tuple[str, OpenDays]] = {}  # by model, with its uid; only where a key is full
        self._locks = [threading.Lock() for _ in range(64)]
        self._turns = itertools.count()
        self.rejected_rows: Counter[str] = Counter()  # by model, in this process

    async def submit(self, submission: Submission) -> Receipt:
        """Store the good rows. Raise a Refusal, whose type says whether to retry, if that fails."""
        receipt = await self._small.take(submission) or await self._take_alone(submission)
        if submission.wait and not await counted(self._store, receipt.model, self._limits.wait_seconds):
            return replace(receipt, timed_out=True)
        return receipt

    async def _take_alone(self, submission: Submission) -> Receipt:
        if isinstance(submission.body, Columns):
            return await self._take(submission, submission.body)
        async with self._allowance.admitted(submission.model, submission.body) as body:
            return await self._take(submission, body)

    async def _take(self, submission: Submission, body: bytes | Columns) -> Receipt:
        model = self._models.get(submission.model)
        if isinstance(body, Columns):
            columns, key, large = body, None, body.size > _INLINE_ROWS
        else:
            large = len(body) > SMALL_BYTES
            route = b"labels" if submission.is_label else b"events"
            key = Key.of(submission.key, body, route, submission.lasting) if submission.key else None
            known = model or await asyncio.to_thread(self._store.models.find, submission.model)
            columns = await _run(
                large, self._read, body, submission.is_label, submission.task or (known and known.task)
            )

        checked: Checked | None = None
        if model:
            with suppress(Invalid, Conflict):  # the cached model may have been deleted, so `_settle` decides
                checked = await _run(large, self._check, submission, columns, model)
        dispatch = self._dispatch(submission, key)
        for _ in range(_ATTEMPTS):
            is_routine = checked and checked.model is model and checked.batch.size and not self._ended_days(checked)
            if not (checked and is_routine) or _refused(checked, submission):
                checked = await asyncio.to_thread(self._settle, submission, columns)
            if _refused(checked, submission):
                if checked.model.revision:
                    self.rejected_rows[submission.model] += checked.rejections.count
                if checked.model.has_data:
                    await dispatch.send_losses(checked, self._store.partitions(checked.model))
                raise RowsRefused(checked.rejections, columns.size)
            if submission.must_repeat and not await dispatch.knows_key(checked, self._store.partitions(checked.model)):
                raise Conflict("no earlier request had this Idempotency-Key, so nothing was stored", "must_repeat")
            if not checked.batch.size or await dispatch.send(checked, self._store.partitions(checked.model)):
                if checked.rejections.count:
                    self.rejected_rows[submission.model] += checked.rejections.count
                self._note_traffic(checked)
                return Receipt(
                    checked.model, checked.batch.size, checked.rejections, checked.warnings, dispatch.repeated
                )
            self._models.pop(submission.model, None)
            checked = None
        raise Unavailable("the model is being changed by many callers at once; retry with the same Idempotency-Key")

    async def _take_if_routine(self, name: str, body: bodies.Body, is_label: bool, now: float) -> Model | None:
        """Store a body only if it causes no rejection, warning or change to the model. Otherwise return None."""
        if not (model := self._models.get(name)):
            return None
        try:
            checked = check(self._read(body, is_label, model.task), is_label, model, self._limits, now)
        except Refusal:
            return None
        if checked.model is not model or checked.rejections.count or checked.warnings or self._ended_days(checked):
            return None
        if model.settings.partitions > 1 and "id" in checked.batch:
            return None  # a partial write could not be attributed to the merged requests
        dispatch = Dispatch(self._appender, self._limits, is_label, None, next(self._turns), now)
        if not await dispatch.send(checked, self._store.partitions(model)):
            return None
        self._note_traffic(checked)
        return model

    def _open_days(self, checked: Checked) -> OpenDays | None:
        """Return this process's record of the model's traffic, if the rows have segments and some key is full."""
        model, (uid, days) = checked.model, self._traffic.get(checked.model.name, (None, None))
        if uid != model.uid and checked.traffic and checked.traffic.days:
            self._traffic[model.name] = uid, days = model.uid, OpenDays()
        return days if uid == model.uid and checked.traffic else None

    def _ended_days(self, checked: Checked) -> Traffic | None:
        """Return the traffic of the days that have ended, for which places have not been given out yet."""
        days = self._open_days(checked)
        ended = days and checked.traffic and days.ended(checked.traffic, checked.model.segments_day)
        return ended if ended and ended.days else None

    def _note_traffic(self, checked: Checked) -> None:
        if checked.traffic and (days := self._open_days(checked)):
            days.add(checked.traffic, checked.model.segments_day)

    def _following(self, model: Model, ended: Traffic, now: float) -> Model:
        with suppress(Conflict):  # Damaged counts must not stop new events.
            watched = {pair for one in self._store.alerts.of([model])[0] for pair in one.record.watched_segments}
            return following(model, ended, partial(stored_shares, Reader(self._store).view(model, now)), watched)
        return model

    def _dispatch(self, submission: Submission, key: Key | None) -> Dispatch:
        shared = (self._appender, self._limits, submission.is_label, key)
        if bookmark := submission.bookmark:
            return BookmarkedDispatch(*shared, bookmark.turn, submission.now, submission.replace, bookmark=bookmark)
        turn = int.from_bytes(key.digest[:4]) if key else next(self._turns)
        return Dispatch(*shared, turn, submission.now, submission.replace, submission.dropped)

    def _read(self, body: bodies.Body, is_label: bool, task: Task | None) -> Columns:
        return bodies.read(body, bodies.LABELS if is_label else bodies.EVENTS, task == "multilabel", self._limits)

    def _check(self, submission: Submission, columns: Columns, model: Model) -> Checked:
        hints = (submission.task, submission.partial, submission.na_is_class)
        return check(columns, submission.is_label, model, self._limits, submission.now, *hints)

    def _settle(self, submission: Submission, columns: Columns) -> Checked:
        """Check the rows against the model as it is now, and save it if they add to it."""
        name, models = submission.model, self._store.models
        with self._locks[hash(name) % len(self._locks)]:
            for _ in range(_ATTEMPTS):
                model = models.find(name) or new_model(name, submission.now, self._limits.examples)
                checked = self._check(submission, columns, model)
                if _refused(checked, submission):
                    return replace(checked, model=model)
                if not columns.size:
                    return checked
                ended = self._ended_days(checked)
                if ended and model.has_data and (moved := self._following(model, ended, submission.now)) is not model:
                    checked = self._check(submission, columns, moved)
                if checked.model is model:
                    saved = model if self._models.get(name) is model or models.publish(model) else None
                else:
                    saved = models.save(model, checked.model, self._limits.max_models)
                if saved:
                    self._models[name] = saved
                    return replace(checked, model=saved)
        raise Unavailable("the model is being changed by many callers at once; try again")


def _refused(checked: Checked, submission: Submission) -> bool:
    return checked.rejections.count > 0 and (submission.strict or not checked.batch.size)


async def _run(apart: bool, function: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.to_thread(function, *arguments) if apart else function(*arguments)
