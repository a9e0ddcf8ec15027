"""Shifts `time.time` in a Python process that a test starts under the `fixed_clock` fixture.

Python imports this module at start-up, because the fixture puts its folder on PYTHONPATH.
"""

import os
import time

_real_time, _shift = time.time, float(os.environ.get("TEST_CLOCK_SHIFT", 0))
time.time = lambda: _real_time() + _shift
