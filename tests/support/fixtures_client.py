"""One server for all the tests of the client and its commands, which keep apart by model name."""

import os
import sys
import uuid
from typing import NamedTuple

import pytest

from recallwatch import Client
from recallwatch.cli.app import main
from testbed.forked import Forked


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with Forked(tmp_path_factory.mktemp("shared")) as process:
        yield process


@pytest.fixture
def model_name(shared_server, monkeypatch):
    """A new model's name. It and the server are in the environment, where clients and commands find them."""
    for variable in [name for name in os.environ if name.startswith("RECALLWATCH_")]:
        monkeypatch.delenv(variable)
    name = f"a.b ?#%2F é {uuid.uuid4().hex[:8]}"
    monkeypatch.setenv("RECALLWATCH_URL", shared_server.url)
    monkeypatch.setenv("RECALLWATCH_MODEL", name)
    return name


@pytest.fixture
def sdk(model_name):
    with Client() as client:
        yield client


@pytest.fixture
def cli(model_name, monkeypatch, capsys):
    """Runs `recallwatch ARGUMENTS` in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["recallwatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        code = ended.value.code
        return Result(1, out, err + code) if isinstance(code, str) else Result(code or 0, out, err)

    return run
