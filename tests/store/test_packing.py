"""Long commands are encoded exactly as hiredis encodes them."""

import hiredis

from recallwatch.store.redis.packing import packed


def test_a_long_script_call_has_the_bytes_that_hiredis_gives():
    command = ("EVALSHA", *[b"", b"a\r\nb", "\u00e9\r\n", -3, 0.25, memoryview(b"view"), bytes(5000)] * 100)
    assert packed(command) == hiredis.pack_command(command)
