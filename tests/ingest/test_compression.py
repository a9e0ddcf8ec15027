import gzip
import random

import pytest

from recallwatch.core.errors import Malformed, TooLarge
from recallwatch.ingest.body_limits import inflated

ROW = b'{"score":0}\n'


def test_members_of_any_size_are_joined_as_the_gzip_module_joins_them():
    rng = random.Random(1)
    for _ in range(50):
        members = [rng.randbytes(rng.choice([0, 1, 233, 5000])) * rng.choice([1, 40]) for _ in range(rng.randint(1, 5))]
        body = b"".join(gzip.compress(member, 1) + b"\0" * rng.choice([0, 0, 700]) for member in members)
        size = sum(map(len, members))
        assert inflated(body, size) == gzip.decompress(body)
        if size:
            with pytest.raises(TooLarge):
                inflated(body, size - 1)


def test_a_log_that_was_compressed_row_by_row_is_read():
    assert inflated(gzip.compress(ROW) * 5000, 1 << 20) == ROW * 5000


@pytest.mark.parametrize("content", [b"", b" "])
def test_members_without_rows_are_refused_before_the_rest_is_read(content):
    with pytest.raises(Malformed, match="members without a row"):
        inflated(gzip.compress(content) * 1200 + b"never reached", 1 << 20)


@pytest.mark.parametrize(
    "damage", [lambda body: body[:-1], lambda body: body + b"x", lambda body: body[:-8] + bytes(8)]
)
def test_damage_is_refused(damage):
    with pytest.raises(Malformed, match="cannot be decompressed"):
        inflated(damage(gzip.compress(ROW)), 1000)
