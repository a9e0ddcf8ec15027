"""The record of an Idempotency-Key, and which rows a repeated request may still store."""

import hashlib
import struct
import zlib
from dataclasses import dataclass

import numpy as np
import xxhash

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import Invalid
from recallwatch.counts.batch import Batch
from recallwatch.schema.catalog import NO_VERSION, Model

LONGEST_KEY = 1024  # the longest Idempotency-Key that is accepted
_HEADER = struct.Struct("<QdI")


@dataclass(frozen=True)
class IdempotencyRecord:
    """The value that a partition stores under a key."""

    body_hash: int
    arrival: float  # when the request first came
    removals: int  # the model's number of removals when the request last stored rows
    rejected: Bools | None  # the body's rows that have never been taken, if any

    def encode(self) -> bytes:
        header = _HEADER.pack(self.body_hash, self.arrival, self.removals)
        return header if self.rejected is None else header + zlib.compress(np.packbits(self.rejected).tobytes())


@dataclass(frozen=True)
class Key:
    digest: bytes
    body_hash: int
    lasting: bool

    @classmethod
    def of(cls, header: str, body: bytes, route: bytes, lasting: bool = False) -> "Key":
        if len(header) > LONGEST_KEY:
            raise Invalid(f"an Idempotency-Key has at most {LONGEST_KEY} characters", "Idempotency-Key")
        digest = hashlib.blake2b(header.encode(), digest_size=16, person=route).digest()
        return cls(digest, xxhash.xxh3_64_intdigest(body), lasting)

    def check_body(self, stored_hash: int) -> None:
        if stored_hash != self.body_hash:
            raise Invalid("this Idempotency-Key was used for another body; use a new key for each", "Idempotency-Key")

    def recall(self, stored: bytes, rows: int) -> IdempotencyRecord:
        body_hash, arrival, removals = _HEADER.unpack_from(stored)
        self.check_body(body_hash)
        bits = stored[_HEADER.size :] and zlib.decompress(stored[_HEADER.size :])
        rejected = np.unpackbits(np.frombuffer(bits, np.uint8), count=rows).astype(np.bool_) if bits else None
        return IdempotencyRecord(body_hash, arrival, removals, rejected)

    def still_to_store(
        self, memory: IdempotencyRecord, batch: Batch, good: Bools, is_label: bool, model: Model
    ) -> Bools:
        """Return which of a repeated request's good rows are not yet stored. `batch` must have its times filled in.

        These are rows that were rejected before and that new settings now allow, and, under a lasting key, rows that
        have been deleted since.
        """
        missing = np.zeros(batch.size, dtype=np.bool_) if memory.rejected is None else memory.rejected[good]
        for removal in model.removals[memory.removals :] if self.lasting else ():
            chosen = np.ones(batch.size, dtype=np.bool_)
            # A label does not carry its prediction's time, and repeating one changes nothing.
            if removal.start is not None and not is_label:
                chosen &= batch["time"] >= removal.start
            if removal.end is not None and not is_label:
                chosen &= batch["time"] < removal.end
            if removal.version is not None and not is_label:
                chosen &= batch["version"] == model.version_numbers.get(removal.version, NO_VERSION - 1)
            missing |= chosen
        return missing
