"""Whatever is wrong with a file, restore says so before it writes."""

import contextlib
import hashlib
import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recallwatch.core.errors import Conflict, Malformed, Refusal
from recallwatch.store.backup.file import MAGIC, Piece, read_blocks, write_pieces
from recallwatch.store.backup.restore import CheckedBackup
from recallwatch.store.redis.connection import connect, in_memory
from testbed.servers import Redis
from tests.stored import sample

pytestmark = pytest.mark.usefixtures("fixed_clock")

GOOD = Path(sample.__file__).with_name("format-1.backup").read_bytes()
FUZZ = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def resealed(data):
    return data[:-32] + hashlib.sha256(data[:-32]).digest()


def file_of(pieces):
    file = io.BytesIO()
    write_pieces(file, pieces)
    return file


@FUZZ
@given(st.integers(0, len(GOOD) - 1), st.integers(1, 255))
def test_any_altered_byte_and_any_cut_is_refused(place, flip):
    altered = bytearray(GOOD)
    altered[place] ^= flip
    for data in altered, GOOD[:place], GOOD + bytes([flip]):
        with pytest.raises((Malformed, Conflict), match="Nothing was restored"):
            CheckedBackup(io.BytesIO(data))


@pytest.mark.parametrize("place", [len(MAGIC), len(MAGIC) + 2])
def test_a_newer_format_of_file_or_store_is_refused(place):
    with pytest.raises(Conflict, match="newer format"):
        CheckedBackup(io.BytesIO(resealed(GOOD[:place] + b"\xff" + GOOD[place + 1 :])))


@FUZZ
@given(st.integers(len(MAGIC), 80) | st.integers(0, len(GOOD) - 33), st.integers(0, 40), st.binary(max_size=40))
def test_damage_under_a_matching_checksum_is_refused_or_read_but_never_crashes(place, removed, added):
    with contextlib.suppress(Refusal):
        CheckedBackup(io.BytesIO(resealed(GOOD[:place] + added + GOOD[place + removed :])))


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), appendonly="no") as redis:
        yield redis


_WORDS = [b"0", b"1-1", b"2-0", b"0-0", b"MKSTREAM", b"1.5", b"nan", b"inf", b"1e999", b"1e-999", b"NX", b"*", b""]
_PIECES = st.builds(
    Piece,
    st.sampled_from(["rw:{alerts}:a", "rw:{alerts}:b", "rw:{registry}:info", "rw:{registry}:models", "other", "rw:{"]),
    st.sampled_from(["string", "hash", "zset", "set", "list", "stream", "group", "FLUSHALL"]),
    st.lists(st.sampled_from(_WORDS), max_size=4),
    st.sampled_from([0, 0, 5, -1, 1 << 63]),
)


@settings(FUZZ, max_examples=300)
@given(st.lists(_PIECES, max_size=3))
def test_what_passes_the_check_is_taken_by_redis(redis, pieces):
    try:
        checked = CheckedBackup(file_of(pieces))
    except Malformed:
        return
    redis.ask("FLUSHALL")
    checked.restore(connect(redis.url))


def test_the_partitions_of_a_model_deleted_during_the_backup_are_left_out():
    pieces = [piece for block in read_blocks(io.BytesIO(GOOD)) for piece in block]
    connection = in_memory()
    CheckedBackup(file_of([Piece("rw:{deleted.0}:meta", "hash", [b"token", b"x"]), *pieces])).restore(connection)
    assert list(connection.scan("rw:{deleted*")) == []
