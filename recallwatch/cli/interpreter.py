"""Settings of the Python interpreter that suit a server."""

import ctypes
import gc
import platform

_M_ARENA_MAX = -8


def tune_interpreter() -> None:
    """Call it once the server's modules are loaded."""
    # A batch makes thousands of short-lived lists and tuples, none in a cycle; by default each 700 start a collection.
    gc.freeze()
    gc.set_threshold(20_000)
    # glibc reuses blocks up to the largest that was ever freed. Others are mapped anew, at a fault for each page.
    bytes(16 << 20)
    if platform.libc_ver()[0] == "glibc":
        # Else each thread keeps a heap of its own, as large as the largest request that it ever had.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
