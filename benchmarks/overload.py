"""Many readers and large bodies at once, on an API whose memory is capped. Needs Linux."""

import argparse
import gzip
import resource
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import msgspec

from benchmarks import rig
from benchmarks.production_day import as_arrow
from testbed import production_day
from testbed.servers import Recallwatch, Redis

READERS, BODIES, CAP = 50, 8, 10**9
READS = [f"breakdown?by={key}" for key in production_day.SEGMENTS]
READS += [f"metrics?segment=country:country{number}&segment=os:os{number % 5}" for number in range(7)]


def large_body() -> bytes:
    """Just under the limit once inflated, in rows, which take the most memory."""
    row = msgspec.json.encode({"score": 0.5, "label": 1, "segments": {"os": "a"}}) + b"\n"
    return gzip.compress(row * ((32 << 20) // len(row)))


def crowd(url: str, seconds: float) -> tuple[Counter[str], Counter[str], float]:
    """The statuses of the reads and of the posts, and the slowest probe."""
    end, body = time.monotonic() + seconds, large_body()

    def repeat(method: str, path: str, content: bytes | None = None, pause: float = 0) -> list[tuple[str, float]]:
        outcomes = []
        while time.monotonic() < end:
            start = time.monotonic()
            try:
                status = str(http.request(method, path, content=content).status_code)
            except httpx.TransportError:
                status = "no reply"
            outcomes.append((status, time.monotonic() - start))
            time.sleep(pause if status.startswith("20") else 1)
        return outcomes

    with (
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
        ThreadPoolExecutor(READERS + BODIES + 1) as pool,
    ):
        paths = (f"/v1/models/m/{READS[number % len(READS)]}&window={24 - number % 12}h" for number in range(READERS))
        reads = [pool.submit(repeat, "GET", path) for path in paths]
        posts = [pool.submit(repeat, "POST", "/v1/models/large/events", body) for _ in range(BODIES)]
        probes = pool.submit(repeat, "GET", "/readyz", pause=0.5).result()
    tallies = [Counter(status for one in kind for status, _ in one.result()) for kind in (reads, posts)]
    return tallies[0], tallies[1], max(seconds for _, seconds in probes)


def measure(events: int, seconds: float) -> None:
    with tempfile.TemporaryDirectory() as directory, Redis(Path(directory, "redis")) as redis:
        variables = {"RECALLWATCH_REDIS_URL": redis.url}
        with Recallwatch(directory, "worker", **variables), Recallwatch(directory, "api", **variables) as api:
            service = rig.Service(api.url, redis, api)
            service.send("m", map(as_arrow, production_day.busy_day(events, time.time())), connections=1)
            api.restart()  # so that its peak is that of the crowd
            resource.prlimit(api.pid, resource.RLIMIT_DATA, (CAP, CAP))
            reads, posts, probe = crowd(api.url, seconds)
            status = Path(f"/proc/{api.pid}/status").read_text()
    peak = f"{int(status.partition('VmHWM:')[2].split()[0]) * 1024 / 1e6:,.0f}" if "VmHWM" in status else "it died"
    shown = [", ".join(f"{count} x {status}" for status, count in sorted(kind.items())) for kind in (reads, posts)]
    rig.show(*shown, f"{probe:.1f}", peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000, help="in the one day that is read")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    rig.heading("reads", "large bodies", "slowest /readyz, s", "the API's peak MB")
    measure(options.events, options.seconds)


if __name__ == "__main__":
    main()
