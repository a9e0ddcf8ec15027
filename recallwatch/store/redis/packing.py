"""Encodes commands in Redis's protocol. redis-py would pass each of a commit's many arguments through slow Python."""

from functools import lru_cache
from typing import Any

import hiredis

# A script with this many arguments is a commit of many pages. One `join` packs it about three times faster than
# hiredis, which copies each argument several times.
_MANY_ARGUMENTS = 500
_LENGTHS_CACHED = 4096  # enough for every length that a page of ids usually has


def packed(command: tuple[Any, ...]) -> bytes:
    """Return the command's bytes. Raise TypeError for an argument that is not bytes, text or a number."""
    if len(command) < _MANY_ARGUMENTS or command[0] != "EVALSHA":
        return hiredis.pack_command(command)
    arguments = [argument if type(argument) is bytes else _as_bytes(argument) for argument in command]
    parts = [b""] * (2 * len(arguments))
    parts[::2], parts[1::2] = map(_separator, map(len, arguments)), arguments
    parts[0] = b"*%d%b" % (len(arguments), parts[0])
    parts.append(b"\r\n")
    return b"".join(parts)


@lru_cache(_LENGTHS_CACHED)
def _separator(length: int) -> bytes:
    """Return the end of the previous line, and the header of an argument of this length."""
    return b"\r\n$%d\r\n" % length


def _as_bytes(argument: Any) -> bytes:
    """Return an argument as hiredis spells it."""
    return hiredis.pack_command((argument,)).split(b"\r\n", 2)[2][:-2]
