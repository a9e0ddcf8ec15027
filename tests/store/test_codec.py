import numpy as np
import pytest

from recallwatch.counts.stack import Stack
from recallwatch.counts.table import EMPTY, Table, merged
from recallwatch.store import codec
from tests.support.oracle import table_of


@pytest.mark.parametrize("weight", [None, 2.5])
def test_a_large_table_changed_in_parts_has_the_bytes_of_one_changed_whole(monkeypatch, weight):
    monkeypatch.setattr(codec, "_PART_ROWS", 100)
    random = np.random.default_rng(0)
    scores, labels = np.append(random.random(900), [0.5001] * 300), random.integers(0, 2, 1200)
    stored = table_of(scores, labels)
    new = table_of([-5, 0.3, 7], [0, 1, 1], weight=None if weight is None else [weight] * 3)
    for change in (merged([new, -table_of(scores[:400], labels[:400])]), -stored):
        changed, whole = codec.plus([codec.encode(stored)], Stack.of([change])), merged([stored, change])
        assert changed.sizes.tolist() == [len(whole)]
        assert not len(whole) or codec.encode_all(changed) == [codec.encode(whole)]


@pytest.mark.parametrize("seed", range(20))
def test_tables_changed_together_equal_those_changed_one_by_one(seed):
    random = np.random.default_rng(seed)

    def table():
        size = random.choice([1, 3, 127, 128, 700])
        scores = random.random(size) if random.random() < 0.5 else np.full(size, 0.12345)
        weight = random.choice([0.5, 1, 1e9], size) if seed % 2 and random.random() < 0.3 else None
        found = table_of(scores, np.zeros(size, int), weight=weight)
        return Table(found.keys, found.values * random.choice([1, -1, 257, 1 << 20 | 1]))

    stored = [EMPTY if random.random() < 0.2 else table() for _ in range(8)]
    changes = [random.choice([table(), one, -one]) if len(one) else table() for one in stored]
    blobs = [codec.encode(one) if len(one) else b"" for one in stored]
    together = codec.encode_all(codec.plus(blobs, Stack.of(changes)))
    for blob, whole in zip(together, map(merged, zip(stored, changes, strict=True)), strict=True):
        found = codec.decode(blob)
        assert found.keys.tolist() == whole.keys.tolist()
        assert found.values.tolist() == whole.values.tolist()


def test_an_empty_table_gives_no_signs_to_the_tables_of_rows_beside_it():
    one = Table(np.array([1]), np.array([[1]]))
    blobs = [codec.encode(EMPTY), codec.encode(one), codec.encode(one)]
    found = codec.encode_all(codec.plus(blobs, Stack.of([one, -one, EMPTY])))
    assert [codec.decode(blob).values.tolist() for blob in found] == [[[1]], [], [[1]]]
