import pytest

from tests.support.moderation import Team


@pytest.fixture
def team(monkeypatch):
    with Team(monkeypatch) as team:
        yield team
