"""The backup file.

    "recallwatch backup\\n", the file's format and the store's format (2 bytes each, little-endian)
    blocks: a length (4 bytes), then a Zstandard frame that holds a MessagePack list of `Piece`
    a length of 0, then the SHA-256 of all that came before

It holds values, not Redis's own dumps, which Redis and Valkey cannot read of each other.
"""

import hashlib
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Annotated, BinaryIO, Literal

import msgspec
import zstandard

from recallwatch.core.errors import Conflict, Malformed
from recallwatch.store.state import FORMAT

MAGIC = b"recallwatch backup\n"
BLOCK_BYTES = 1 << 20
_FILE_FORMAT = 1
_HEADER = struct.Struct(f"<{len(MAGIC)}sHH")
_LENGTH = struct.Struct("<I")
_DIGEST_BYTES = 32
_MOST_BLOCK_BYTES = 1 << 29  # Redis's own limit on one value

Kind = Literal["string", "hash", "zset", "set", "list", "stream", "group"]


class Piece(msgspec.Struct, array_like=True):
    """Part of a key's value. `items` follow the key in the command that writes it: SET, HSET, ZADD, SADD, RPUSH,
    XADD or, for a stream's consumer group, XGROUP CREATE."""

    key: Annotated[str, msgspec.Meta(pattern=r"^rw:\{[^{}]+\}:")]
    kind: Kind
    items: Annotated[list[bytes], msgspec.Meta(min_length=1)]
    expires_ms: Annotated[int, msgspec.Meta(ge=0, le=1 << 50)] = 0
    """How long the key had left, or 0 if it does not expire."""

    @property
    def tag(self) -> str:
        return self.key[len("rw:{") : self.key.index("}")]


_decode = msgspec.msgpack.Decoder(list[Piece]).decode


def damaged(why: str) -> Malformed:
    return Malformed(f"The backup is damaged: {why}. Use another copy. Nothing was restored.")


def write_pieces(file: BinaryIO, pieces: Iterable[Piece], store_format: int = FORMAT) -> None:
    digest, compressor = hashlib.sha256(), zstandard.ZstdCompressor(level=1)

    def write(data: bytes) -> None:
        digest.update(data)
        file.write(data)

    write(_HEADER.pack(MAGIC, _FILE_FORMAT, store_format))
    for block in _in_blocks(pieces):
        frame = compressor.compress(msgspec.msgpack.encode(block))
        write(_LENGTH.pack(len(frame)) + frame)
    write(_LENGTH.pack(0))
    file.write(digest.digest())


def verify(file: BinaryIO) -> bytes:
    """Check that the file is a complete backup in a supported format, and return its checksum."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header = file.read(_HEADER.size)
    if not header.startswith(MAGIC):
        raise Malformed("This is not a file that `recallwatch backup` wrote. Nothing was restored.")
    if size < _HEADER.size + _LENGTH.size + _DIGEST_BYTES:
        raise damaged("it is cut short")
    _, file_format, store_format = _HEADER.unpack(header)
    if file_format > _FILE_FORMAT or store_format > FORMAT:
        raise Conflict("The backup is in a newer format than this release reads. Upgrade it. Nothing was restored.")
    digest = hashlib.sha256(header)
    while data := file.read(min(BLOCK_BYTES, size - _DIGEST_BYTES - file.tell())):
        digest.update(data)
    if file.read() != digest.digest():
        raise damaged("it is cut short or altered, since its checksum does not match")
    return digest.digest()


def read_blocks(file: BinaryIO) -> Iterator[list[Piece]]:
    """Yield the blocks of a file that has passed `verify`."""
    end = file.seek(-_DIGEST_BYTES, os.SEEK_END)
    file.seek(_HEADER.size)
    decompressor = zstandard.ZstdDecompressor()
    while length := _LENGTH.unpack(file.read(_LENGTH.size))[0]:
        if file.tell() + length + _LENGTH.size > end:
            raise damaged("a block runs past the end")
        frame = file.read(length)
        try:
            if not 0 < zstandard.frame_content_size(frame) <= _MOST_BLOCK_BYTES:
                raise damaged("a block has an impossible size")
            block = _decode(decompressor.decompress(frame))
        except (zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise damaged("a block cannot be read") from None
        yield block
    if file.tell() != end:
        raise damaged("there is more after its last block")


def _in_blocks(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    block, size = [], 0
    for piece in pieces:
        block.append(piece)
        size += len(piece.key) + sum(map(len, piece.items))
        if size >= BLOCK_BYTES:
            yield block
            block, size = [], 0
    if block:
        yield block
