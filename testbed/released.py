"""The releases of earlier stored formats, installed from this repository's history, to write what a migration reads.

Each is built once, into build/released, and uses this environment's dependencies.
"""

import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

from testbed import servers

COMMITS = {1: "5f2f42c", 2: "d4d7f9c"}  # by stored format
_ROOT = Path(__file__).resolve().parents[1]


@cache
def installed(commit):
    """The directory that holds its package. Skips the test where the history is absent."""
    target = _ROOT / "build" / "released" / commit
    if target.is_dir():
        return target
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        archive = [servers.program("git"), "archive", "--output", Path(scratch, "source.tar"), commit]
        if subprocess.run(archive, cwd=_ROOT, capture_output=True).returncode:
            pytest.skip(f"the release, commit {commit}, is not in this checkout's history; try git fetch --unshallow")
        subprocess.run([servers.program("tar"), "-xf", "source.tar"], cwd=scratch, check=True)
        build = [sys.executable, "-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')"]
        built = subprocess.run(build, cwd=scratch, capture_output=True, text=True)
        assert built.returncode == 0, built.stderr
        with zipfile.ZipFile(next(Path(scratch, "dist").glob("*.whl"))) as wheel:
            wheel.extractall(Path(scratch, "installed"))
        with suppress(OSError):  # another process was faster
            Path(scratch, "installed").rename(target)
    assert target.is_dir()
    return target


def variables(stored_format):
    """With these in its environment, any Python process imports the release, whatever its working directory."""
    return {"PYTHONPATH": str(installed(COMMITS[stored_format])), "PYTHONSAFEPATH": "1"}
