"""A model whose traffic is sent as it happens, with each way that labels come and each fault that its data can have.

Recall is 0.8 until the fault begins. From then on it is 0.5, so that a figure which ignores the fault is too good.
"""

from typing import NamedTuple

import numpy as np

from recallwatch.core.times import DAY, HOUR

WAYS = ("inline", "late", "positives only", "audit")
FAULTS = (
    "none",
    "stopped events",
    "stopped labels",
    "stopped audit",
    "past the horizon",
    "unmatched ids",
    "reused ids",
    "rejected rows",
    "backlog",
    "overflow",
    "changed scale",
)
STEP = 6 * HOUR
DAYS, FAULTY_DAYS = 12, 2
WINDOW = 4 * DAY
_PREVALENCE, _AUDITED = 0.2, 0.25


class Outcome(NamedTuple):
    truth: float
    recall: float | None
    interval: list[float] | None
    gate: str  # of a confident gate 0.1 above the truth
    codes: list[str]


def applies(way, fault):
    """Labels that come inside their events can be neither late nor unmatched, and only an audit can stop."""
    needs_late = fault in ("past the horizon", "unmatched ids")
    return not (way == "inline" and needs_late) and (way == "audit" or fault != "stopped audit")


def run(service, way, fault, seed, rows=250):
    """Play the traffic into a `Clocked` service, `rows` events at each step, and read the last four days."""
    rng, api, begins = np.random.default_rng(seed), service.api, service.now + (DAYS - FAULTY_DAYS) * DAY
    unlabelled = {"positives only": "negative", "audit": "sampled"}.get(way, "ignore")
    horizon = "2d" if fault == "past the horizon" else "auto"
    api.configure(labels={"unlabelled": unlabelled, "horizon": horizon}, retention={"minute": "1h"})
    pending, served = [], []
    for step in range(DAYS * DAY // STEP):
        service.now += STEP
        faulty = fault if service.now > begins else "none"
        time = service.now - STEP * rng.random(rows)
        label = rng.random(rows) < _PREVALENCE
        hit_rate = 0.8 if faulty == "none" or fault == "past the horizon" else 0.5
        flagged = rng.random(rows) < np.where(label, hit_rate, 0.05)
        score = np.where(flagged, 0.55, 0.05) + 0.4 * rng.random(rows)
        missed, ids = label & ~flagged, np.array([f"tx-{step}-{row}" for row in range(rows)], dtype=object)
        served.append(np.stack([time, label, flagged]))

        known = {"positives only": label, "audit": flagged | (rng.random(rows) < _AUDITED)}.get(way, time > 0)
        known = known & (flagged if faulty == "stopped audit" else faulty != "stopped labels")
        delay = HOUR + 5 * HOUR * rng.random(rows)
        if fault == "past the horizon":
            delay = np.where(missed, 4 * DAY * rng.random(rows), delay)
        events = {"id": ids, "timestamp": time, "score": score}
        if faulty == "reused ids":
            events["id"] = ids = np.array([f"tx-{DAYS}-{row}" for row in range(rows)], dtype=object)
        elif faulty == "rejected rows":
            events["score"] = np.where(missed, "n/a", score.astype(object))
        elif faulty == "changed scale":
            events["score"] = 100 * score
        columns = {name: column.tolist() for name, column in events.items()}
        if fault == "overflow":  # the service must allow only two combinations
            columns["segments"] = {
                "country": ["x"] * rows,
                "os": ["a"] * rows,
                "app": ["2" if faulty != "none" else "1"] * rows,
            }
        if way == "inline":
            columns["label"] = np.where(known, label.astype(int), None).tolist()
        else:
            sent_ids = np.where(missed, [one.upper() for one in ids], ids) if faulty == "unmatched ids" else ids
            pending += zip((time + delay)[known].tolist(), sent_ids[known], label[known].tolist(), strict=True)
        due = [{"timestamp": at, "id": id, "label": one} for at, id, one in pending if at <= service.now]
        pending = [one for one in pending if one[0] > service.now]
        if faulty != "stopped events":
            assert api.post("/v1/models/m/events", json=columns).status_code == 202
        if due and faulty not in ("stopped labels", "stopped events"):
            assert api.post("/v1/models/m/labels", json=due).status_code == 202
        # Rows keep their time of arrival, so the healthy days can be counted five at a time, which is quicker.
        if faulty != "backlog" and (service.now >= begins or (begins - service.now) % (5 * DAY) == 0):
            service.work()
        if fault == "overflow" and not step:
            api.post("/v1/models/m/events", json=[{"score": 0.1, "segments": {"country": "y"}}])

    query = {"window": f"{WINDOW}s"} | ({"segment": ["country:x", "os:a"]} if fault == "overflow" else {})
    reply = api.read(**query)
    time, label, flagged = np.concatenate(served, axis=1)
    truth = float(flagged[(label > 0) & (time >= service.now - WINDOW)].mean())
    gate = api.read("check", min=f"recall={min(truth + 0.1, 1):.4f}", confident=True, **query)["result"]
    estimate = reply["estimate"]
    return Outcome(
        truth, estimate["recall"], estimate["intervals"]["recall"], gate, [one["code"] for one in reply["problems"]]
    )
