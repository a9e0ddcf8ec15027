"""How quickly, and in how much memory, the API refuses or caps bodies that are far past its limits. Linux only."""

import gzip
import re
import time
from pathlib import Path

import httpx
import msgspec

from benchmarks import rig


def _bodies() -> dict[str, bytes]:
    values = [str(number) for number in range(1_000_000)]
    encode = msgspec.json.encode
    return {
        "1 GB of spaces, gzipped": gzip.compress(b" " * 10**8) * 10,
        "arrays nested 1M deep": b"[" * 10**6 + b"]" * 10**6,
        "objects nested 1M deep": b'{"segments":' * 10**6 + b"1" + b"}" * 10**6,
        "10M empty rows": b"[" + b"{}," * 10**7 + b"{}]",
        "1M segment values, as columns": encode({"score": [0.5] * 10**6, "segments": {"user": values}}),
        "700,000 segment values, as rows": encode([{"score": 1, "segments": {"u": v}} for v in values[:700_000]]),
        "1M segment keys": encode({"score": 1, "segments": dict.fromkeys(values, "a")}),
        "1M versions": encode({"score": [0.5] * 10**6, "version": values}),
        "1M classes": encode({"prediction": values}),
    }


def main() -> None:
    rig.heading("body", "status", "seconds", "the API's peak memory")
    for name, body in _bodies().items():
        with rig.recallwatch() as service, httpx.Client(timeout=60, trust_env=False) as client:
            start = time.perf_counter()
            response = client.post(f"{service.url}/v1/models/m/events", content=body)
            seconds = time.perf_counter() - start
            peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[0]
        rig.show(name, response.status_code, f"{seconds:.2f}", f"{int(peak) // 1000} MB")


if __name__ == "__main__":
    main()
