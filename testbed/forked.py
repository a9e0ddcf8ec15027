"""A recallwatch command that is forked from a process which has imported the package and done nothing else.

Importing takes most of a start. A test of starting or stopping, and a measurement of memory, use `Recallwatch` instead.
"""

import multiprocessing
import os
import sys
from contextlib import suppress

from testbed.servers import Recallwatch

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [__name__, "recallwatch.cli.app", "recallwatch.service.app", "recallwatch.workers.runner", "uvicorn"]
)


class Forked(Recallwatch):
    """`prelude` is Python that runs before the command."""

    def __init__(self, directory, role="serve", *arguments, prelude="", **variables):
        super().__init__(directory, role, *arguments, **variables)
        self.command[1:3] = ["-c", f"{prelude}\nfrom recallwatch.cli.app import main\nmain()"]

    def start(self, wait=True):
        if "PYTHONPATH" in self.environment:  # another copy of the package, or the fixed clock, must be imported anew
            return super().start(wait)
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        self.log_path.touch()
        self._logged = len(self.log)
        self.process = _Child(self.command[2], self.command[3:], self.environment, self.log_path)
        return self.wait_until_ready() if wait else self


class _Child:
    """As much of `subprocess.Popen` as `Process` uses."""

    def __init__(self, *arguments):
        self._process = _context.Process(target=_run, args=arguments)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _run(source, arguments, environment, log_path):
    os.chdir(log_path.parent)
    os.environ.clear()
    os.environ.update(environment)
    with log_path.open("ab") as log:
        for stream in sys.stdout, sys.stderr:
            os.dup2(log.fileno(), stream.fileno())
    sys.argv[1:] = arguments
    exec(source, {})
