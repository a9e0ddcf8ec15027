import time
from dataclasses import replace

import numpy as np
import pytest

from recallwatch.core.times import DAY
from testbed.servers import eventually
from testbed.simulations import START, fraud_stream
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")

DAYS = 150


def load(api, model, attack_day=np.inf, lost_days=0, classes=False):
    """The fraud simulation, ending now. A sample stands for the predictions that are never labelled."""
    stream = fraud_stream(0, DAYS, attack_day)
    now = time.time()
    stream = replace(stream, time=stream.time + now - START - DAYS * DAY)
    ids = np.arange(len(stream.time))
    times = np.concatenate([stream.time, np.linspace(now - DAYS * DAY, now, 3000)])
    flagged = np.concatenate([stream.flagged, np.zeros(3000, int)])
    names = np.array(["fine", "fraud"])
    decided = {"prediction": names[flagged].tolist()} if classes else {"score": (0.1 + 0.8 * flagged).tolist()}
    api.configure(
        model,
        labels={"horizon": "60d"},
        retention={"minute": "2h", "hour": "3d"},
        task="multiclass" if classes else "binary",
    )
    api.feed(
        {"id": list(range(len(times))), "timestamp": times.tolist(), "version": ["v1"] * len(times), **decided}, model
    )
    known = stream.time + stream.delay
    come = known < now - lost_days * DAY
    labels = names[stream.label] if classes else stream.label
    api.label({"id": ids[come].tolist(), "label": labels[come].tolist(), "timestamp": known[come].tolist()}, model)
    return stream.recall(now - 28 * DAY, now)


@pytest.fixture(scope="module")
def fraud():
    with running_api() as api:
        yield api, load(api, "m", attack_day=DAYS - 28)


def test_replies_project_the_recall_that_the_observed_one_hides(fraud):
    api, truth = fraud
    metrics = api.read(window="28d")
    maturity = metrics["maturity"]
    assert metrics["recall"] > truth + 0.2
    assert maturity["projected_recall"] == pytest.approx(truth, abs=0.06)
    assert maturity["projected_interval"][0] < truth < maturity["projected_interval"][1]
    assert (maturity["final"], maturity["warnings"]) == (False, [])
    (group,) = api.read("breakdown", by="version", window="28d")["groups"]
    assert group["maturity"]["projected_recall"] == pytest.approx(maturity["projected_recall"], abs=0.001)


def test_a_series_goes_from_final_through_projected_to_too_young(fraud):
    points = fraud[0].read("series", window="100d", step="2d")["points"]
    old, ripening, young = points[1], points[-12], points[-1]
    assert old["maturity"]["final"]
    assert old["maturity"]["projected_recall"] == old["recall"]
    assert ripening["maturity"]["projected_recall"] < ripening["recall"]
    assert points[-2]["maturity"]["projected_recall"] is young["maturity"]["projected_recall"] is None
    assert "longer window" in points[-2]["maturity"]["reason"]


def test_label_health_gives_the_delays_on_each_side(fraud):
    delays = fraud[0].read("labels")["delay_seconds"]
    assert delays["flagged"]["p50"] == pytest.approx(DAY / 2, rel=0.1)
    assert delays["unflagged"]["p50"] == pytest.approx(20 * DAY, rel=0.1)


def test_the_attack_fires_the_default_rule_and_a_limit_that_observed_recall_would_not(fraud):
    api, _ = fraud
    api.feed({"score": 0.9, "label": 1, "version": "v1"})  # the backfill has caught up
    api.put("/v1/models/m/alerts/low", json={"metric": "recall", "below": 0.6, "window": "28d"})
    eventually(lambda: all(api.read(f"alerts/{name}")["state"] == "firing" for name in ("recall-drop", "low")))


def test_an_outage_warns_and_does_not_flatter(api):
    truth = load(api, "m", lost_days=10)
    maturity = api.read(window="28d")["maturity"]
    assert "no labels below the threshold" in maturity["warnings"][0]
    assert maturity["projected_recall"] < truth + 0.08
    assert api.read("labels")["warnings"] == maturity["warnings"]
    eventually(lambda: api.read("alerts/recall-drop")["state"] == "stale")


def test_one_class_of_a_multiclass_model_is_projected(api):
    truth = load(api, "m", classes=True)
    metrics = api.read(window="28d", **{"class": "fraud"})
    assert metrics["maturity"]["projected_recall"] == pytest.approx(truth, abs=0.06)
    macro = api.read(window="28d")["maturity"]
    assert macro["projected_recall"] is None, "no label has ever confirmed the other class"
    assert "above the threshold is not known" in macro["reason"]


def test_labels_inside_events_project_the_observed_recall(api):
    api.feed({"score": [0.9, 0.9, 0.1, 0.3], "label": [1, 1, 1, None]})
    metrics = api.read()
    assert metrics["maturity"]["projected_recall"] == metrics["recall"]
    assert metrics["maturity"]["projected_interval"] == metrics["intervals"]["recall"]


def test_a_new_model_has_no_projection_until_its_labels_are_in(api):
    api.feed({"id": [1, 2, 3], "score": [0.9, 0.1, 0.1]})
    api.label({"id": [1], "label": [1]})
    assert "not known yet" in api.read()["maturity"]["reason"]
    api.label({"id": [2, 3], "label": [1, 0]})
    assert api.read()["maturity"]["projected_recall"] == 0.5
