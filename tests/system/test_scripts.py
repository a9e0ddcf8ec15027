"""How scripts/run chooses a Python, and what it says."""

import subprocess
import sys
from pathlib import Path

import pytest

SETUP = Path(__file__).parents[2] / "scripts" / "setup.sh"


def choice(directory, **versions):
    """With only these programs on PATH, each a Python that claims to be 3.<version>."""
    for name, minor in versions.items():
        program = directory / name.replace("_", ".")
        claim = f"import ensurepip, sys; sys.version_info = (3, {minor}, 0)"
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{claim}; $2"\n')
        program.chmod(0o755)
    command = ["/bin/sh", "-c", f'. "{SETUP}"; find_python']
    return subprocess.run(command, env={"PATH": str(directory)}, capture_output=True, text=True)


@pytest.mark.parametrize(("default", "chosen"), [(10, "python3.13"), (14, "python3"), (15, "python3.13")])
def test_it_picks_a_python_that_the_pins_have_wheels_for(tmp_path, default, chosen):
    assert choice(tmp_path, python3=default, python3_13=13).stdout == f"{chosen}\n"


def test_without_one_it_says_which_would_do(tmp_path):
    result = choice(tmp_path, python3=15)
    assert result.returncode == 1 and "3.11, 3.12, 3.13 or 3.14" in result.stderr


def test_it_says_what_to_run_where_recallwatch_is_not_on_the_path(tmp_path):
    for name, text in {
        "scripts/run": SETUP.with_name("run").read_text(),
        "scripts/setup.sh": f'. "{SETUP}"; setup_python() {{ :; }}; setup_redis() {{ :; }}',
        ".venv/bin/recallwatch": "#!/bin/sh\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    result = subprocess.run([tmp_path / "scripts/run"], env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True)
    assert result.returncode == 0 and f"run {tmp_path}/scripts/run." in result.stderr
