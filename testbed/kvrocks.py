"""A real Apache Kvrocks, with the settings that deploy/kvrocks.conf gives users."""

from pathlib import Path

from recallwatch.store.redis.node import Node
from testbed.servers import HOST, Process, Redis, free_port, program

SETTINGS = Path(__file__).parent.parent / "deploy" / "kvrocks.conf"


class Kvrocks(Redis):
    """`options` override the settings, by their own names."""

    def __init__(self, directory, options=None):
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self.node = Node.at((HOST, self.port), {})
        options = {"port": self.port, "bind": HOST, "dir": Path(directory).absolute(), "workers": 2} | (options or {})
        words = [word for name, value in options.items() for word in (f"--{name}", value)]
        Process.__init__(self, [program("kvrocks"), "-c", SETTINGS, *words], Path(directory, "kvrocks.out"))
