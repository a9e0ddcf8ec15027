import numpy as np
import pytest


@pytest.mark.parametrize("sharpness", [2.5, 8])
def test_unsent_scores_do_not_hide_that_the_top_one_is_overconfident(api, sharpness):
    rng, size = np.random.default_rng(0), 2000
    odds = np.exp(sharpness * rng.standard_normal((size, 60)))
    scores = odds / odds.sum(axis=1, keepdims=True)
    best = np.argsort(-scores, axis=1)[:, :2]
    right = rng.random(size) < 0.2
    labels = np.where(right, best[:, 0], (best[:, 0] + 1) % 60)
    api.feed(
        [
            {"scores": {f"c{at}": row[at] for at in two}, "label": f"c{label}"}
            for row, two, label in zip(scores.tolist(), best.tolist(), labels.tolist(), strict=True)
        ]
    )
    top = scores.max(axis=1)
    exact = np.abs(np.bincount(np.maximum(np.ceil(top * 10), 5).astype(int), right - top)).sum() / size

    reply = api.read("calibration", bins=10)
    low, high = reply["bounds"]["top_label_calibration_error"]
    assert reply["expected_calibration_error"] < 0.03
    assert reply["top_label_calibration_error"] == pytest.approx(exact, abs=0.02)
    assert low <= exact <= high
    assert api.read("calibration", **{"class": "c1"})["top_label_calibration_error"] is None


def test_a_model_that_sends_its_own_decisions_is_told_why_it_has_none(api):
    api.feed([{"scores": {"a": 0.6, "b": 0.3, "c": 0.1}, "prediction": "b", "label": label} for label in "abc"])
    reply = api.read("calibration")
    assert reply["top_label_calibration_error"] is None and reply["brier_score"] is not None
    assert "served class" in reply["undefined"]["top_label_calibration_error"]
