"""What the committed backups hold. `python -m tests.stored.sample` writes the one for the current format.

A released format's file is never written again, and so these events never change.
"""

import random
import tempfile
from pathlib import Path

import httpx

from recallwatch.store.state import FORMAT
from testbed.servers import HOST, Recallwatch, Redis, eventually, free_port, run_command

CLASSES = ["cat", "dog", "owl"]
START = 1_740_787_200  # 2025-03-01
COUNTED = 200  # of each model's events; the rest are still in the backlog
KEY = {"Idempotency-Key": "backlog"}
# Nothing expires, so that the answers are the same whenever a backup is opened.
_LASTING = {"labels": {"horizon": "36500d"}, "retention": {"minute": None, "hour": None, "day": None}}
SETTINGS = {
    "binary": _LASTING | {"partitions": 2, "threshold": 0.4346191900308623},
    "multiclass": _LASTING | {"task": "multiclass", "classes": CLASSES},
    "multilabel": _LASTING | {"task": "multilabel", "classes": CLASSES},
}
RULE = {"metric": "recall", "below": 0.8, "window": "1h", "for": "0s"}


def events(model):
    """Each has its true label, but one in four is sent without."""
    draw = random.Random(model).random  # the one method whose sequence Python promises to keep
    rows = []
    for place in range(COUNTED + 40):
        row = {
            "id": f"row-{place}",
            "timestamp": START + 900 * place,
            "version": "v1" if draw() < 0.7 else "v2",
            "segments": {"country": "BR" if draw() < 0.5 else "日本"},
            "weight": (1, 0.5, 2.25)[int(3 * draw())],
        }
        if model == "binary":
            label = int(draw() < 0.4)
            rows.append(row | {"score": 0.7 * draw() + 0.3 * label, "label": label})
            continue
        truth = [CLASSES[int(3 * draw())]] if model == "multiclass" else [name for name in CLASSES if draw() < 0.4]
        scores = {name: 0.7 * draw() + 0.3 * (name in truth) for name in CLASSES}
        rows.append(row | {"scores": scores, "label": truth[0] if model == "multiclass" else truth})
    return rows


def shadowed():
    """From format 2 on: two versions on the same ids, all of them positive. v1 misses six, and v2 the first three."""
    return [
        {
            "id": f"row-{place}",
            "timestamp": START,
            "version": version,
            "label": 1,
            "score": 0.2 + 0.6 * (place >= missed),
        }
        for version, missed in (("v1", 6), ("v2", 3))
        for place in range(10)
    ]


def judged():
    """From format 3 on: the judge calls the first four positive. Only the first has a label, which was reported."""
    rows = [{"id": f"row-{at}", "timestamp": START, "scores": {"cat": 0.2, "dog": 0.9}} for at in range(10)]
    rows = [row | {"judge": {"cat": at < 4}} for at, row in enumerate(rows)]
    return [rows[0] | {"label": {"cat": True}, "reported": True}, *rows[1:]]


def waits(row):
    return int(row["id"].removeprefix("row-")) % 4 == 0


def as_sent(rows):
    return [{name: value for name, value in row.items() if name != "label" or not waits(row)} for row in rows]


def write(path, directory):
    with Redis(directory) as redis:
        variables = {"RECALLWATCH_REDIS_URL": redis.url, "RECALLWATCH_NOTIFY": f"http://{HOST}:{free_port()}/unheard"}
        with Recallwatch(directory, "api", **variables) as api, httpx.Client(base_url=f"{api.url}/v1/models/") as http:
            http.event_hooks["response"] = [httpx.Response.raise_for_status]
            with Recallwatch(directory, "worker", **variables) as worker:
                for model, settings in SETTINGS.items():
                    http.put(model, json=settings)
                    http.post(f"{model}/events?wait=true&strict=true", json=as_sent(events(model)[:COUNTED]))
                http.put("shadowed", json=_LASTING)
                http.post("shadowed/events?wait=true&strict=true", json=shadowed())
                http.put("judged", json=_LASTING)
                http.post("judged/events?wait=true&strict=true", json=judged())
                http.post("judged/reviews", json={"count": 9, "class": "cat", "window": "all"})
                http.post("failing/events?wait=true", json={"score": [0.1] * 200, "label": [1] * 200})
                http.put("failing/alerts/floor", json=RULE)
                eventually(lambda: http.get("failing/alerts/floor").json()["state"] == "firing")
                eventually(lambda: '"failing"' in http.get(f"{api.url}/v1/receivers").text)
                worker.stop()
            for model in SETTINGS:
                backlog = as_sent(events(model)[COUNTED:])
                http.post(f"{model}/events?remember=forever&strict=true", json=backlog, headers=KEY)
        run_command("backup", path, "--redis-url", redis.url).check_returncode()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(__file__).with_name(f"format-{FORMAT}.backup"), Path(scratch))
