"""The fixed clock, which makes a test's result independent of the hour and the day on which it runs.

A module whose results depend on the time of its events declares `pytestmark = pytest.mark.usefixtures("fixed_clock")`.
Only `time.time` is shifted, so a test that involves another program's clock, such as a database's, cannot use it.
"""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest

from testbed.servers import Recallwatch
from tests.support.shifted_time import sitecustomize

# A Wednesday, far enough from a full hour that no module runs into the next one. It must be later than the moment at
# which the newest backup in tests/stored was written.
NOW = datetime(2027, 1, 13, 12, 20, 5, tzinfo=UTC).timestamp()


@pytest.fixture(scope="module")
def fixed_clock():
    """Runs the module's tests, and the Python processes that they start, on a clock that starts at NOW."""
    shift = NOW - sitecustomize.real_time()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sitecustomize, "shift", shift)
        patch.setenv("TEST_CLOCK_SHIFT", repr(shift))
        patch.setenv("PYTHONPATH", str(Path(sitecustomize.__file__).parent), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module")
def shared_server(fixed_clock, tmp_path_factory):
    """Import this to give a module's `sdk` and `cli` a server on the fixed clock, in place of the session's server."""
    with Recallwatch(tmp_path_factory.mktemp("shared")) as process:
        yield process
