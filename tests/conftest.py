import pytest
from hypothesis import settings

from recallwatch.cli.process import tune_interpreter
from tests.support.clock import fixed_clock  # noqa: F401
from tests.support.in_process import running_api

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give one process all the tests that share servers: those of a file, or those of the whole dashboard."""
    for item in items:
        group = item.path.parent if item.path.parent.name == "dashboard" else item.path
        item.add_marker(pytest.mark.xdist_group(str(group.relative_to(item.config.rootpath))))


def pytest_collection_finish():
    """The tests run the service in their own process, so tune that as a server's is tuned."""
    tune_interpreter()


@pytest.fixture
def api():
    """The API on fakeredis, with a worker."""
    with running_api() as client:
        yield client
