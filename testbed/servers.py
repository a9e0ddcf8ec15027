"""Real processes for tests and benchmarks: Redis, and recallwatch's own commands.

Each is a context manager that starts on entry, waits until it answers, and is killed on exit.
"""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from recallwatch.core.errors import Unavailable
from recallwatch.store.redis.node import Node

HOST = "127.0.0.1"
_handed_out = set()


def program(*names):
    """The path of the first of these on PATH. Its absence skips the test, except in CI, where it fails."""
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return path


def free_port():
    """From below the range of outgoing connections, so that none of those takes it while its server restarts."""
    lane = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 8
    while True:
        port = random.SystemRandom().randrange(10_088 + lane, 32_000, 8)  # browsers refuse 10080
        if port not in _handed_out:
            with suppress(OSError), socket.create_server((HOST, port)):
                _handed_out.add(port)
                return port


def eventually(condition, seconds=30, what="the condition"):
    """Polls until `condition` gives something true, and returns that. A server that is away counts as not yet."""
    began = time.monotonic()
    while True:
        with suppress(Unavailable, httpx.TransportError):
            if result := condition():
                return result
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(min(0.03 + waited / 20, 0.25))  # each look takes CPU from what it waits for


def descendants(pid):
    """The command line of every live process below this one, by process id."""
    table = _process_table()
    found, parents = {}, {pid}
    while parents:
        parents = {child for child, (parent, _) in table.items() if parent in parents}
        found |= {child: table[child][1] for child in parents}
    return found


def alive(pids):
    return set(pids) & set(_process_table())


def _process_table():
    columns = [word for name in ("pid", "ppid", "stat", "args") for word in ("-o", f"{name}=")]
    lines = subprocess.run([program("ps"), "-Aww", *columns], capture_output=True, text=True).stdout.splitlines()
    rows = (line.split(None, 3) for line in lines)
    return {int(pid): (int(parent), command) for pid, parent, state, command in rows if not state.startswith("Z")}


class Process:
    def __init__(self, command, log_path, environment=None):
        self.command = [str(word) for word in command]
        self.log_path = Path(log_path)
        self.environment = environment
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def ready(self):
        return True

    def start(self, wait=True):
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self._logged = len(self.log)
            self.process = subprocess.Popen(
                self.command,
                cwd=self.log_path.parent,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        def up():
            assert self.process.poll() is None, f"{self.command} ended:\n{self.log[-3000:]}"
            return self.ready()

        eventually(up, 150, f"{self.command} to start")
        return self

    def kill(self):
        """kill -9."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self, wait=True):
        self.kill()
        return self.start(wait)

    def stop(self, number=signal.SIGTERM):
        """Asks it to stop, and returns its exit status."""
        self.process.send_signal(number)
        return self.process.wait(60)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


class Redis(Process):
    """One server with fsync on every write. Keywords are its options, with underscores for hyphens."""

    def __init__(self, directory, *arguments, login=None, **options):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self.node = Node.at((HOST, self.port), login or {})
        defaults = {"port": self.port, "bind": HOST, "appendonly": "yes", "appendfsync": "always", "save": ""}
        options = defaults | {"rdbcompression": "no", "repl_diskless_sync_delay": 0} | options
        words = [word for name, value in options.items() for word in ("--" + name.replace("_", "-"), value)]
        super().__init__([program("redis-server", "valkey-server"), *words, *arguments], Path(directory, "redis.log"))

    def ask(self, *command):
        return self.node.ask(*command)

    def info(self):
        return dict(line.split(":", 1) for line in self.ask("INFO").decode().splitlines() if ":" in line)

    def ready(self):
        return self.info()["loading"] == "0"

    def is_primary(self):
        return self.info()["role"] == "master"

    def in_sync(self):
        info = self.info()
        return info["role"] == "master" or info["master_link_status"] == "up"

    def kill(self):
        super().kill()
        self.node.close()


def command_environment(**variables):
    """This process's environment, less any recallwatch settings of whoever runs the tests."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RECALLWATCH_")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # else each of many processes compiles the whole package
    return inherited | {name: str(value) for name, value in variables.items()}


def run_command(*arguments, cwd=None, **variables):
    """Runs `recallwatch ARGUMENTS` to its end."""
    command = [sys.executable, "-m", "recallwatch", *map(str, arguments)]
    environment = command_environment(**variables)
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)


class Recallwatch(Process):
    """`recallwatch serve`, `api` or `worker`, run in `directory`. Keywords are environment variables.

    It keeps its port and its data directory when restarted.
    """

    def __init__(self, directory, role="serve", *arguments, **variables):
        self.role = role
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.data_dir = Path(directory, "recallwatch-data")
        super().__init__(
            [sys.executable, "-m", "recallwatch", role, *arguments],
            Path(directory, f"{role}-{self.port}.log"),
            command_environment(**{"RECALLWATCH_HTTP_PORT": self.port} | variables),
        )

    def ready(self):
        logged = self.log[self._logged :]
        if self.role == "worker":
            return "The worker is running" in logged
        if "Listening on" not in logged:
            return False
        probe = "/healthz" if self.role == "api" else "/readyz"  # an API alone has no worker to be ready with
        return httpx.get(self.url + probe, verify=False, trust_env=False).is_success  # no CA store to load each time

    def child(self, pattern):
        """The process id of the worker or the private Redis of `serve`, by a pattern for its command line."""
        lines = descendants(self.pid).items()
        return next((pid for pid, line in lines if re.search(pattern, line) and not line.startswith("/bin/sh")), None)
