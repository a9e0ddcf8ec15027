"""Replaces `time.time` with a version that the `fixed_clock` fixture can shift.

A process that a test starts imports this at start-up, because the fixture puts this folder on PYTHONPATH.
"""

import os
import time

real_time = time.time
shift = float(os.environ.get("TEST_CLOCK_SHIFT", 0))
time.time = lambda: real_time() + shift
