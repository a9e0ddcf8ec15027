"""Read a Kafka topic. The consumer group assigns its partitions, but the store says where each one resumes."""

import asyncio
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, TopicMetadata  # type: ignore[attr-defined]

from recallwatch.config.sources import Kafka
from recallwatch.core.errors import Invalid, Unavailable
from recallwatch.ingest.dispatch import Moved
from recallwatch.sources.feed import PAGE_ROWS, Feed, Part
from recallwatch.sources.ledger import Page
from recallwatch.sources.records import decoded

_GATHER_SECONDS = 0.25  # how long a fetch waits to fill a page
_REPORT_SECONDS = 1  # between progress reports
_PROBE_SECONDS = 5  # between checks that the brokers answer, and the timeout of each
_TRIAL_SECONDS = 60  # a session without errors for this long clears an earlier failure
_SECRET_SETTING = re.compile(r"password|secret|token|key|jaas|config|assertion")
_DEFAULTS = {
    "client.id": "recallwatch",
    "session.timeout.ms": 10_000,  # how long a killed worker keeps its partitions
    "fetch.queue.backoff.ms": 50,  # by default librdkafka pauses for a second whenever its queue has been full
    "log_level": 0,  # its output would bypass our log; errors arrive through a callback
}
# Public, despite the underscore, which marks the codes that come from the client and not from a broker.
_AT_END, _OUT_OF_RANGE = KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET
_ALL_DOWN = KafkaError._ALL_BROKERS_DOWN


class _Origin(NamedTuple):
    """The log that offsets refer to. A topic that is created again keeps its name, but gets a new id.

    An id is empty where it is unknown: brokers before Kafka 2.8 give topics none.
    """

    cluster_id: str
    topic_id: str

    @classmethod
    def parse(cls, text: str) -> "_Origin":
        cluster_id, _, topic_id = text.rpartition(" ")
        return cls(cluster_id, topic_id)

    def __str__(self) -> str:
        return f"{self.cluster_id} {self.topic_id}"

    def differs_from(self, other: "_Origin") -> bool:
        return any(ours and theirs and ours != theirs for ours, theirs in zip(self, other, strict=True))


@dataclass
class _Assigned:
    part: Part
    next_offset: int  # negative while it is not known


class KafkaReader:
    exclusive = False

    def __init__(self, name: str, kafka: Kafka) -> None:
        self.parts = f"source:{name}:kafka:{kafka.topic}:"
        self.secrets = [str(value) for key, value in kafka.config.items() if _SECRET_SETTING.search(key)]
        self._kafka = kafka

    def run(self, feed: Feed, loop: asyncio.Runner) -> None:
        session = _Session(self._kafka, self.parts, feed)
        try:
            session.run(loop)
        except KafkaException as error:
            raise Unavailable(f"Kafka: {_text(error.args[0])}") from None
        finally:
            session.close()


class _Session:
    """One membership of the consumer group. Any doubt about a position ends it, and the next reloads from the store."""

    def __init__(self, kafka: Kafka, parts: str, feed: Feed) -> None:
        self._topic, self._parts, self._feed = kafka.topic, parts, feed
        self._from_latest = kafka.config.get("auto.offset.reset") == "latest"
        self._assigned: dict[int, _Assigned] = {}
        self._committed: dict[int, int] = {}
        self._origin: _Origin | None = None  # known once the brokers have answered
        self._last_error = ""  # more informative than a request that times out
        # An earlier session's failure is cleared only once this one has made progress, or has had time to fail.
        self._proven_at = time.monotonic() + _TRIAL_SECONDS
        # Two deployments in one group would each get half of the topic.
        group = {"group.id": f"recallwatch.{feed.name}.{feed.board.identity()}"}
        ours = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "error"}
        config: dict[str, Any] = _DEFAULTS | group | kafka.config | ours | {"error_cb": self._note}
        self._incremental = config.get("partition.assignment.strategy") == "cooperative-sticky"
        if config.get("group.protocol") == "consumer":
            self._incremental = True
            del config["session.timeout.ms"]  # under that protocol it is the broker's to set
        # The last setting is there because asking about a missing topic would otherwise create it.
        admin_config: dict[str, Any] = _DEFAULTS | kafka.config | {"allow.auto.create.topics": False}
        try:
            self._consumer = Consumer(config)
            # Only an admin client can fetch a topic's id. Its requests also never wait behind a fetch.
            self._admin = AdminClient(admin_config)
        except KafkaException as error:
            raise Invalid(f"Kafka's client refuses the config: {_text(error.args[0])}") from None

    def run(self, loop: asyncio.Runner) -> None:
        self._consumer.subscribe([self._topic], on_assign=self._assign, on_revoke=self._revoke, on_lost=self._revoke)
        report_at = probe_at = 0.0
        while not self._feed.stop.is_set():
            if messages := self._consumer.consume(PAGE_ROWS, _GATHER_SECONDS):
                self._check_topic()  # after the fetch, so that a new topic's records never count at the old offsets
                loop.run(self._take(messages))
            if time.monotonic() >= report_at:
                self._report()
                report_at = time.monotonic() + _REPORT_SECONDS
            if time.monotonic() >= probe_at:
                self._probe()
                probe_at = time.monotonic() + _PROBE_SECONDS
        self._report()

    def close(self) -> None:
        with suppress(KafkaException, Unavailable):
            self._consumer.close()

    def _note(self, error: KafkaError) -> None:
        if error.fatal():
            raise KafkaException(error)
        if error.code() != _ALL_DOWN:
            self._last_error = _text(error)

    def _check_topic(self) -> tuple[_Origin, TopicMetadata]:
        """Fetch the topic's ids and partitions. Raise Moved if the ids have changed during this session."""
        cluster = self._admin.list_topics(self._topic, _PROBE_SECONDS)
        topic, topic_id = cluster.topics[self._topic], ""
        if topic.error:
            raise KafkaException(f"topic {self._topic}: {_text(topic.error)}")
        if cluster.controller_id in cluster.brokers:  # the client sends this request nowhere else
            request = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=_PROBE_SECONDS)
            uuid = request[self._topic].result(2 * _PROBE_SECONDS).topic_id
            topic_id = str(uuid) if uuid.get_most_significant_bits() or uuid.get_least_significant_bits() else ""
        origin = _Origin(cluster.cluster_id or "", topic_id)
        if self._origin not in (None, origin):
            raise Moved
        self._origin = origin
        return origin, topic

    def _open(self, number: int, origin: _Origin) -> Part:
        """Load a partition's position. One that was stored for another topic or cluster has no floor."""

        def translate(offset: int, stored: str) -> int | None:
            return None if origin.differs_from(_Origin.parse(stored)) else offset

        return self._feed.open(f"{self._parts}{number}", str(origin), translate)

    def _assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Start each newly assigned partition at its stored position."""
        origin, topic = self._check_topic()
        present = [f"{self._parts}{number}" for number in topic.partitions]
        self._feed.board.clear_lag_of_other_parts(self._feed.name, self._parts, present)
        parts = {one.partition: self._open(one.partition, origin) for one in partitions}
        if self._from_latest and not any(part.ledger.stored_origins for part in parts.values()):
            self._skip_to_end_at_first_start(origin, topic)
        for one in partitions:
            part = parts[one.partition]
            one.offset = self._first_offset(one, part, origin) if part.ledger.floor is None else part.ledger.floor
            self._assigned[one.partition] = _Assigned(part, one.offset)
        (consumer.incremental_assign if self._incremental else consumer.assign)(partitions)

    def _skip_to_end_at_first_start(self, origin: _Origin, topic: TopicMetadata) -> None:
        """Commit the end of every partition to the group, unless the source has run before.

        The group holds these offsets because a model has no place for a position until it has data. A partition that
        is added later has no such offset, and so is read from its beginning.
        """
        partitions = [TopicPartition(self._topic, number) for number in topic.partitions]
        if any(one.offset >= 0 for one in self._consumer.committed(partitions, _PROBE_SECONDS)):
            return
        if any(self._open(number, origin).ledger.stored_origins for number in topic.partitions):
            return
        for one in partitions:
            _, one.offset = self._consumer.get_watermark_offsets(one, _PROBE_SECONDS)
        self._consumer.commit(offsets=partitions, asynchronous=False)

    def _first_offset(self, one: TopicPartition, part: Part, origin: _Origin) -> int:
        """Choose where to start a partition for which the store has no position in this topic."""
        replaced = [old for old in map(_Origin.parse, part.ledger.stored_origins) if origin.differs_from(old)]
        # The tools that copy a topic to another cluster also carry its groups' offsets over.
        may_be_a_copy = any(old.cluster_id != origin.cluster_id for old in replaced)
        offset = OFFSET_BEGINNING
        if may_be_a_copy or (self._from_latest and not replaced):
            low, high = self._consumer.get_watermark_offsets(one, _PROBE_SECONDS)
            (committed,) = self._consumer.committed([one], _PROBE_SECONDS)
            if 0 <= committed.offset <= high:
                offset = max(committed.offset, low)
        if replaced:
            start = "its beginning" if offset < 0 else "the offsets that the group has there"
            self._feed.reporter.incident(
                f"topic {self._topic} was created again or is on another cluster, so it is read from {start}"
            )
        return offset

    def _revoke(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for one in partitions:
            self._assigned.pop(one.partition, None)

    async def _take(self, messages: list[Message]) -> None:
        records: dict[Any, list[Message]] = defaultdict(list)
        notices = []
        for message in messages:
            if message.error() is None:
                records[message.partition()].append(message)
            else:
                notices.append(message)
        # The partitions are submitted concurrently, so that their appends share an fsync.
        storing = [self._store(number, found) for number, found in records.items() if number in self._assigned]
        for outcome in await asyncio.gather(*storing, return_exceptions=True):
            if outcome:
                raise outcome
        for message in notices:
            self._handle_notice(message)
        self._proven_at = 0

    async def _store(self, number: int, messages: list[Message]) -> None:
        assigned, offsets, fresh = self._assigned[number], [], []
        next_offset = assigned.next_offset
        for message in messages:
            # A rebalance in the middle of a batch can bring records twice.
            if (offset := message.offset()) is not None and offset >= next_offset:
                next_offset = offset + 1
                offsets.append(offset)
                fresh.append(message)
        if not fresh:
            return
        now = time.time()
        stamps = [message.timestamp()[1] for message in fresh]
        times = [min(stamp / 1000, now) if stamp > 0 else None for stamp in stamps]
        columns = self._feed.records.columns(decoded([message.value() for message in fresh]), times)
        part = assigned.part
        page = Page(part.ledger, offsets, next_offset)
        await self._feed.submit(part, page, columns, lambda offset: f"partition {number}, offset {offset}")
        assigned.next_offset = next_offset
        part.progress.read_through = times[-1] or part.progress.read_through

    def _handle_notice(self, message: Message) -> None:
        """Act on a notice from the client: the end of a partition, an offset that does not exist, or an error."""
        error, number, offset = message.error(), message.partition(), message.offset()
        assert error is not None
        assigned = self._assigned.get(number) if number is not None else None
        if error.code() == _AT_END:
            if assigned and offset is not None:  # past the last record, if a transaction's marker follows it
                assigned.next_offset = max(assigned.next_offset, offset)
        elif error.code() == _OUT_OF_RANGE and assigned and number is not None:
            self._move_into_range(number, assigned)
        else:
            raise KafkaException(error)

    def _move_into_range(self, number: int, assigned: _Assigned) -> None:
        """Store the nearest offset that the partition still has, and end the session with an error that says why."""
        low, high = self._consumer.get_watermark_offsets(TopicPartition(self._topic, number), _PROBE_SECONDS)
        start, ledger = assigned.next_offset, assigned.part.ledger
        if start > high:
            shrunk = f"partition {number} ends at offset {high}, but was read up to {start}"
            if ledger.stored_origins == {ledger.origin} and _Origin.parse(ledger.origin).topic_id:
                ledger.rewind(high)
                raise Unavailable(f"{shrunk}. Kafka has truncated it, so it is read on from its end")
            ledger.rewind(low)
            raise Unavailable(f"{shrunk}. The topic was created again, so it is read from its beginning")
        if 0 <= start < low:
            ledger.pass_over(Page(ledger, [], low))
            raise Unavailable(f"Kafka deleted offsets {start} to {low - 1} of partition {number} before they were read")
        raise Unavailable(f"Kafka could not say where partition {number} resumes")

    def _report(self) -> None:
        """Publish each partition's progress, and store its position if that has moved without a record."""
        moved = []
        for number, assigned in self._assigned.items():
            part, place = assigned.part, TopicPartition(self._topic, number, assigned.next_offset)
            ledger = part.ledger
            ledger.check_model()
            _, high = self._consumer.get_watermark_offsets(place, cached=True)
            if high >= assigned.next_offset >= 0:
                # Otherwise a transaction's marker, once Kafka deletes it, would look like a record that was never read.
                if (ledger.floor, ledger.stored_origins) != (assigned.next_offset, {ledger.origin}):
                    ledger.pass_over(Page(ledger, [], assigned.next_offset))
                part.progress.lag_records = high - assigned.next_offset
                if not part.progress.lag_records and not self._last_error:
                    part.progress.read_through = time.time()
            self._feed.report(part)
            if ledger.floor is not None and self._committed.get(number) != assigned.next_offset:
                self._committed[number] = assigned.next_offset
                moved.append(place)
        if moved:
            self._consumer.commit(offsets=moved)  # for Kafka's own tools, which show the lag of a group

    def _probe(self) -> None:
        """Check that the topic can be reached: a consumer without its brokers looks like one whose topic is quiet."""
        self._admin.poll(0)  # empties its queue of events, which would otherwise grow
        try:
            _, topic = self._check_topic()
            leaderless = [number for number, partition in topic.partitions.items() if partition.leader < 0]
            self._last_error = f"partition {leaderless[0]} has no leader" if leaderless else ""
        except KafkaException as error:
            self._last_error = self._last_error or _text(error.args[0])
        if self._last_error:
            self._feed.reporter.failing(f"Kafka: {self._last_error}")
        elif time.monotonic() >= self._proven_at:
            self._feed.reporter.working()


def _text(error: object) -> str:
    return error.str() if isinstance(error, KafkaError) else str(error)
