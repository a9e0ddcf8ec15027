import pytest
from hypothesis import settings

from tests.support.clock import fixed_clock  # noqa: F401
from tests.support.in_process import running_api

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def api():
    """The API on fakeredis, with a worker."""
    with running_api() as client:
        yield client
