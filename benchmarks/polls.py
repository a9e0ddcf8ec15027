"""How long a poll takes while events keep arriving, and how soon an acknowledged event shows in one."""

import time
from collections.abc import Iterator

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks import rig
from testbed.score_shapes import draw

BATCH = 100_000


def day_of(events: int) -> Iterator[bytes]:
    count, now = events // BATCH, time.time()
    for number in range(count):
        scores, labels = draw("balanced", BATCH, number)
        times = now - 85_000 * (1 - (number + np.arange(BATCH) / BATCH) / count)
        yield rig.as_arrow({"score": scores, "label": labels, "timestamp": times})


def poll_seconds(service: rig.Service, path: str, count: int = 200) -> list[float]:
    seconds = []
    for _ in range(count):
        seconds.append(rig.timed(lambda: service.call("GET", path)))
        time.sleep(0.03)
    return seconds


def _visible_after(service: rig.Service, model: str, probes: int) -> list[float]:
    """Each probe is an event with a score that no other has."""
    seconds = []
    for probe in range(1, probes + 1):
        service.call("POST", f"{model}/events", b'{"score": 1000, "label": 1}')
        acknowledged = time.perf_counter()
        while service.call("GET", f"{model}/metrics?threshold=1000")["counts"]["tp"] < probe:
            time.sleep(0.01)
        seconds.append(time.perf_counter() - acknowledged)
        time.sleep(0.02)
    return seconds


def main() -> None:
    scores, labels = map(np.concatenate, zip(*(draw("balanced", BATCH, seed) for seed in range(100)), strict=True))
    recomputing = rig.timed(lambda: average_precision_score(labels, scores))
    bodies = rig.batches(rig.as_rows, 1000, 200)
    rig.heading("a poll of 24 hours, with 20,000 events a second arriving", "median", "p99", "first", "times faster")
    rig.show("scikit-learn's AP over 10M events", f"{recomputing * 1000:,.0f} ms", "", "", 1)
    with rig.recallwatch() as service:
        for millions in (10, 100):
            model = f"day-{millions}"
            service.send(model, day_of(millions * 1_000_000))
            with service.steady(model, bodies, 20):
                seconds = poll_seconds(service, f"{model}/metrics")
            figures = (f"{1000 * value:.1f} ms" for value in (*np.percentile(seconds, [50, 99]), seconds[0]))
            rig.show(f"{millions}M events", *figures, f"{recomputing / np.median(seconds):.0f}")

        peak = service.hammer("peak", bodies, 5)
        start = time.perf_counter()
        with service.steady("day-10", bodies, peak / 2000) as sent:
            seconds = _visible_after(service, "day-10", 300)
        rate = 1000 * len(sent) / (time.perf_counter() - start)
    rig.heading("from acknowledged to visible", "median", "p99")
    figures = (f"{1000 * value:.0f} ms" for value in np.percentile(seconds, [50, 99]))
    rig.show(f"at {rate:,.0f} events a second, of a peak of {peak:,.0f}", *figures)


if __name__ == "__main__":
    main()
