"""What every screen, route, client call, command and source costs, on small and large inputs.

The columns are a small model, a large one, and two with many classes. A row marked "whole server" names no model: its
first figure is taken while the small model is alone, and its second with all four. A row marked "rows" sends 10 rows
to the small model, and 10,000 to each other. It needs Linux, Chromium and PostgreSQL.

It refuses to run if a route, a command or a client method is neither timed here nor listed in `NOT_TIMED`.
"""

import argparse
import gc
import sys
from contextlib import ExitStack

from benchmarks import rig
from benchmarks.interfaces.bench import (
    ALL,
    CLASSES,
    IDS_PER_BULK_ROW,
    IDS_PER_CLASS_EVENT,
    LARGE_WRITE,
    SMALL_IDS,
    SMALL_WRITE,
    come_to_rest,
    load,
    open_bench,
)
from benchmarks.interfaces.rows import NOT_TIMED, WINDOW, Row, all_rows, coverage_errors

TITLES = {
    "screen": "a screen from cold: ms until shown, ms until complete with its charts, and data fetched",
    "route": "a first request, ms of the servers' CPU",
    "call": "a client call, ms of the client's CPU",
    "command": "a command, ms with the server's cache warm",
    "source": "a source, ms of a new worker's CPU with its start",
}


def show(rows: list[Row], ids: int) -> None:
    columns = (f"{SMALL_IDS:,} ids", f"{ids:,} ids", *(f"{count:,} classes" for count in CLASSES.values()))
    print(f"\nThe window is {WINDOW}. Each model with classes has {ids // IDS_PER_CLASS_EVENT:,} events.")
    print(f'"Rows" are {SMALL_WRITE} in the first column and {LARGE_WRITE:,} in the others.')
    print(f'"In bulk" is {SMALL_IDS:,} and {ids // IDS_PER_BULK_ROW:,} rows.')
    print('"Whole server" is with the first model alone, and with all four.')
    for kind in dict.fromkeys(row.kind for row in rows):
        rig.heading(TITLES[kind], *columns)
        for row in (row for row in rows if row.kind == kind):
            rig.show(row.title + row.remark(), *(row.cells.get(model, "") for model in ALL))
    rig.heading("not timed", "why")
    for (_, name), reason in NOT_TIMED.items():
        rig.show(f"`{name}`", reason)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=1_000_000, help="of the large model; a production day has 3000000")
    parser.add_argument("--seed", type=int, default=28)
    parser.add_argument("--only", choices=TITLES, action="append", help="one table; may be repeated")
    options = parser.parse_args()
    if errors := coverage_errors():
        sys.exit("\n".join(errors))
    rows = [row for row in all_rows() if row.kind in (options.only or TITLES)]
    with ExitStack() as held:
        held.callback(show, rows, options.ids)  # also after a failure, which then costs only the later figures
        bench = open_bench(held, options.ids, options.seed)
        load(bench, "small", options.seed)
        for row in (row for row in rows if row.is_whole_server):
            row.measure(bench, ALL[:1])
        for model in ALL[1:]:
            load(bench, model, options.seed)
        come_to_rest(bench)
        gc.freeze()  # so that collecting before each client call is quick
        first_command = next((row for row in rows if row.kind == "command"), None)
        for row in sorted(rows, key=lambda row: row.stage):
            if row is first_command:  # commands are timed by the clock, and changes of settings keep the worker busy
                come_to_rest(bench)
            row.measure(bench, ALL[1:] if row.is_whole_server else ALL)


if __name__ == "__main__":
    main()
