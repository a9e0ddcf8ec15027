"""`python -m benchmarks [NAME...]` runs the benchmarks named, or all of them, and prints Markdown tables."""

import os
import platform
import subprocess
import sys

from testbed.servers import program

NAMES = (
    "production_day",
    "first_queries",
    "interfaces",
    "ingest",
    "polls",
    "widths",
    "ids",
    "kvrocks",
    "overload",
    "memory",
    "accuracy",
    "oversized",
    "late_labels",
    "data_problems",
    "model_life",
    "estimates",
    "reviews",
    "before_labels",
    "matched",
    "examples",
    "pager",
    "lasting_changes",
    "alert_delay",
    "alert_cost",
    "idle",
    "many_models",
    "monitoring",
    "client",
    "import_memory",
    "sources",
    "soak",
)

chosen = sys.argv[1:] or NAMES
if unknown := set(chosen) - set(NAMES):
    sys.exit(f"There is no benchmark {min(unknown)!r}. There are: {', '.join(NAMES)}.")
server = subprocess.run([program("redis-server", "valkey-server"), "--version"], capture_output=True, text=True)
version = server.stdout.split(" sha")[0]
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {version}")
for name in chosen:
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
