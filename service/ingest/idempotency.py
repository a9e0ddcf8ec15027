"""What is remembered of an Idempotency-Key, and which rows a repeat may still bring."""

import hashlib
import struct
from dataclasses import dataclass

import numpy as np
import xxhash

from recallwatch.core.batch import Batch
from recallwatch.core.errors import Invalid
from recallwatch.schema.catalog import NO_VERSION, Model

_VALUE = struct.Struct("<QdI")  # the body's hash, when it first came, and how many removals the model had by then
LONGEST_KEY = 1024


@dataclass(frozen=True)
class Key:
    digest: bytes
    body_hash: int
    lasting: bool

    @classmethod
    def of(cls, header: str, body: bytes, is_label: bool, lasting: bool) -> "Key":
        if len(header) > LONGEST_KEY:
            raise Invalid(f"an Idempotency-Key has at most {LONGEST_KEY} characters", "Idempotency-Key")
        route = b"labels" if is_label else b"events"
        digest = hashlib.blake2b(header.encode(), digest_size=16, person=route).digest()
        return cls(digest, xxhash.xxh3_64_intdigest(body), lasting)

    def value(self, model: Model, arrival: float) -> bytes:
        return _VALUE.pack(self.body_hash, arrival, len(model.removals))

    def to_store_again(self, remembered: bytes, batch: Batch, is_label: bool, model: Model) -> tuple[Batch, float]:
        """The rows of a repeat that must be stored after all, and the time that the original came.

        A retry brings none. But a lasting key would otherwise bar for ever the rows that have been deleted since.
        """
        body_hash, arrival, removals = _VALUE.unpack(remembered)
        if body_hash != self.body_hash:
            raise Invalid("this Idempotency-Key was used for another body; use a new key for each", "Idempotency-Key")
        again = np.zeros(batch.size, dtype=np.bool_)
        time = np.where(np.isnan(batch["time"]), arrival, batch["time"])
        for removal in model.removals[removals:] if self.lasting else ():
            chosen = (time >= (-np.inf if removal.start is None else removal.start)) & (
                time < (np.inf if removal.end is None else removal.end)
            )
            if removal.version is not None:
                chosen &= batch["version"] == model.version_numbers.get(removal.version, NO_VERSION - 1)
            # A label's row does not say when its prediction was made, and to repeat one changes nothing.
            again |= is_label or chosen
        return batch.with_columns(time=time).where(again), arrival
