"""Binary models over HTTP, against scikit-learn and against faults that other tools have had."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

from testbed.score_shapes import draw
from tests.support import oracle
from tests.support.public_data import public_file

pytestmark = pytest.mark.usefixtures("fixed_clock")

approx = pytest.approx


def feed(api, scores, labels, **more):
    api.feed({"score": np.asarray(scores).tolist(), "label": np.asarray(labels).tolist(), **more})


def cells(tp=0, fp=0, fn=0, tn=0):
    return [0.9] * (tp + fp) + [0.1] * (fn + tn), [1] * tp + [0] * fp + [1] * fn + [0] * tn


NEAR_ZERO, NEAR_ONE = [1e-6, 2e-6, 3e-5, 4e-5], [0.99991, 0.99992, 0.99998, 0.99999]
CASES = {
    "textbook": (*cells(100, 20, 10, 70), {}, {"precision": 100 / 120, "recall": 100 / 110, "accuracy": 0.85}),
    "equal errors": (*cells(50, 50, 50), {}, {"precision": 0.5, "recall": 0.5}),
    "nothing flagged": (*cells(fn=5, tn=95), {}, {"accuracy": 0.95, "recall": 0, "precision": None}),
    "zero division": (*cells(fn=5, tn=95), {"zero_division": 0}, {"precision": 0}),
    "at the threshold": ([0.5, 0.5, 0.5, 0.9, 0.1], [1, 1, 0, 1, 0], {}, {"precision": 0.75, "recall": 1}),
    "edge 0.57": ([0.57, 0.56, 0.3, 0.29], [1, 0, 1, 0], {"threshold": 0.57}, {"precision": 1, "recall": 0.5}),
    "edge 0.3": ([0.57, 0.56, 0.3, 0.29], [1, 0, 1, 0], {"threshold": 0.3}, {"precision": 2 / 3, "recall": 1}),
    "no invented point": ([0.3] * 10, [1] + [0] * 9, {}, {"average_precision": 0.1, "roc_auc": 0.5}),
    "ties": ([0.6] * 4, [1, 1, 0, 0], {}, {"average_precision": 0.5, "roc_auc": 0.5}),
    "ties reversed": ([0.6] * 4, [0, 0, 1, 1], {}, {"average_precision": 0.5, "roc_auc": 0.5}),
    "ties off an edge": ([0.61234] * 4, [1, 1, 0, 0], {}, {"average_precision": 0.5, "roc_auc": 0.5}),
    "near zero": (NEAR_ZERO, [0, 0, 1, 1], {}, {"average_precision": 1}),
    "near one": (NEAR_ONE, [0, 0, 1, 1], {}, {"average_precision": 1}),
    "large counts": (*cells(tp=60_000, tn=60_000), {}, {"roc_auc": 1, "rows": 120_000}),
    "one class": (
        [0.2, 0.7, 0.9],
        [0] * 3,
        {},
        {"precision": 0, "recall": None, "average_precision": None, "roc_auc": None},
    ),
    "above all": ([0.2, 0.4, 0.6], [0, 1, 1], {"threshold": 0.8}, {"precision": None, "recall": 0, "f1": 0}),
}


@pytest.mark.parametrize("case", CASES)
def test_known_answers(api, case):
    scores, labels, params, expected = CASES[case]
    feed(api, scores, labels)
    reply = api.read(**params)
    assert {name: reply[name] for name in expected} == approx(expected)
    assert all(reply["undefined"][name] for name, value in expected.items() if value is None)


def test_every_route_flags_a_score_at_the_threshold(api):
    feed(api, [0.5, 0.5, 0.5, 0.9, 0.1], [1, 1, 0, 1, 0])
    answers = [
        api.read(),
        next(point for point in api.read("curve")["points"] if point["threshold"] == 0.5),
        next(point for point in api.read("series")["points"] if point["rows"]),
        api.read("operating-point", min_recall=1),
        api.read("breakdown", by="version")["groups"][0],
    ]
    assert [(answer["precision"], answer["recall"]) for answer in answers] == [(0.75, 1)] * 5


def test_the_scale_is_not_guessed_from_a_batch(api):
    feed(api, [-2, 1.5], [0, 1])
    feed(api, [0.9, 0.2], [0, 0])
    assert api.read()["average_precision"] == 1


def test_the_best_f1_of_ties_takes_them_all(api):
    feed(api, [0.6] * 4, [1, 1, 0, 0])
    assert api.read("operating-point", maximize="f1")["f1"] == approx(2 / 3)


def test_a_curve_of_two_points_keeps_both_ends(api):
    feed(api, [0.9, 0.8, 0.4, 0.3], [1, 0, 1, 0])
    points = api.read("curve", max_points=2)["points"]
    assert [(point["threshold"], point["tp"], point["fp"]) for point in points] == [(0.9, 1, 0), (0.3, 2, 2)]


def assert_matches(api, scores, labels, ap_error=1e-4):
    quantiles = [float(f"{value:.2e}") for value in np.quantile(scores, np.linspace(0.02, 0.98, 7))]
    for threshold in [0.5, *quantiles]:
        reply = api.read(window="all", threshold=threshold)
        assert (reply["counts"], reply["threshold_exact"]) == (oracle.counts(scores, labels, threshold), True)
    for name, exact in (("average_precision", metrics.average_precision_score), ("roc_auc", metrics.roc_auc_score)):
        assert reply["bounds"][name][0] <= exact(labels, scores) <= reply["bounds"][name][1]
    assert reply["average_precision"] == approx(metrics.average_precision_score(labels, scores), abs=ap_error)


@pytest.mark.parametrize(
    "name",
    [
        "yardstick_two_class.csv",
        "cleanlab_imdb.csv.gz",
        "rocr_hiv_svm.csv",
        "nab_nyc_taxi.csv.gz",
        "nannyml_car_loan.csv.gz",
    ],
)
def test_public_files_give_scikit_learns_figures(api, name):
    frame = pd.read_csv(public_file(name)).drop(columns="id", errors="ignore")
    api.feed(frame.to_dict("list"))
    assert_matches(api, frame.score.to_numpy(), frame.label.to_numpy(), 3e-3 if "taxi" in name else 1e-4)


def test_a_trained_model_gives_scikit_learns_figures(api):
    features, labels = load_breast_cancer(return_X_y=True)
    scores = cross_val_predict(LogisticRegression(), scale(features), labels, method="predict_proba")[:, 1]
    feed(api, scores, labels)
    assert_matches(api, scores, labels)


@pytest.mark.parametrize("weighted", [False, True])
def test_every_metric_is_scikit_learns(api, weighted):
    scores, labels = draw("balanced", 5000)
    weights = np.random.default_rng(0).lognormal(size=5000) if weighted else np.ones(5000)
    feed(api, scores, labels, weight=weights.tolist())
    flagged, options = scores >= 0.41, {"sample_weight": weights}
    expected = {
        "precision": metrics.precision_score(labels, flagged, **options),
        "recall": metrics.recall_score(labels, flagged, **options),
        "f1": metrics.f1_score(labels, flagged, **options),
        "f_beta": metrics.fbeta_score(labels, flagged, beta=2, **options),
        "accuracy": metrics.accuracy_score(labels, flagged, **options),
        "specificity": metrics.recall_score(labels, flagged, pos_label=0, **options),
        "fpr": 1 - metrics.recall_score(labels, flagged, pos_label=0, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, flagged, **options),
        "mcc": metrics.matthews_corrcoef(labels, flagged, **options),
        "flag_rate": np.average(flagged, weights=weights),
        "rows": 5000,
    }
    reply = api.read(threshold=0.41, beta=2)
    assert {name: reply[name] for name in expected} == approx(expected, abs=1e-11)
    assert reply["average_precision"] == approx(metrics.average_precision_score(labels, scores, **options), abs=1e-4)


def test_a_declared_threshold_is_exact_from_when_it_is_set(api):
    first, second = 0.4346191900308623, 0.43472
    scores = np.random.default_rng(0).uniform(0.433, 0.436, 2000)
    scores[:4] = first, np.nextafter(first, 0), second, np.nextafter(second, 0)
    labels = np.arange(2000) % 2
    api.configure(threshold=first)
    feed(api, scores, labels, timestamp="2020-01-01")
    reply = api.read(window="all")
    assert (reply["counts"], reply["threshold_exact"]) == (oracle.counts(scores, labels, first), True)

    api.patch("/v1/models/m", json={"threshold": second})
    feed(api, scores, labels)
    reply = api.read()
    assert (reply["counts"], reply["threshold_exact"]) == (oracle.counts(scores, labels, second), True)
    served = api.read(window="all")["counts"]
    assert served["tp"] == sum(oracle.counts(scores, labels, one)["tp"] for one in (first, second))
    both = api.read(window="all", threshold=second)
    assert (both["threshold"], both["threshold_used"], both["threshold_exact"]) == (second, 0.435, False)
    assert both["counts"] == oracle.counts(np.tile(scores, 2), np.tile(labels, 2), 0.435)
    assert both["bounds"]["recall"][0] <= reply["recall"] <= both["bounds"]["recall"][1]


def test_hard_predictions_give_all_but_the_curves(api):
    api.feed({"prediction": [1, 1, 0, "false", True], "label": [1, 0, 1, 0, 1]})
    reply = api.read(threshold=0.12345, zero_division=0)
    assert (reply["task"], reply["counts"]) == ("binary", {"tp": 2, "fp": 1, "fn": 1, "tn": 1, "unlabelled": 0})
    assert reply["average_precision"] is None
    assert "hard predictions" in reply["undefined"]["average_precision"]
    assert api.read("curve")["points"] == []
    assert api.read("operating-point", maximize="f1")["found"] is False


def test_operating_points_are_the_best_of_all_thresholds_and_repeat_in_metrics(api):
    scores, labels = draw("rounded to 0.01", 3000)
    feed(api, scores, labels)
    table = pd.DataFrame([oracle.counts(scores, labels, threshold) for threshold in [*np.unique(scores), 2]])
    precision, recall = table.tp / (table.tp + table.fp), table.tp / (table.tp + table.fn)
    goals = [
        ({"min_recall": 0.8}, "precision", precision[recall >= 0.8].max()),
        ({"min_precision": 0.7}, "recall", recall[precision >= 0.7].max()),
        ({"max_flag_rate": 0.05}, "recall", recall[table.tp + table.fp <= 150].max()),
        ({"maximize": "f_beta", "beta": 2}, "f_beta", (5 * precision * recall / (4 * precision + recall)).max()),
        ({"cost_fp": 1, "cost_fn": 20}, "cost", (table.fp + 20 * table.fn).min()),
        ({"cost_fp": 1, "cost_fn": 0}, "cost", 0),
    ]
    for params, figure, best in goals:
        point = api.read("operating-point", **params)
        assert point[figure] == approx(best), params
        assert api.read(threshold=point["threshold"])["counts"] == point["counts"]
    none = api.read("operating-point", min_recall=0.99, min_precision=0.99)
    assert (none["found"], none["threshold"], none["recall"]) == (False, None, None)
    assert "no threshold" in none["reason"]


@pytest.mark.parametrize(("shape", "error"), [("balanced", 1e-4), ("rounded to 0.01", 1e-12)])
def test_calibration_is_scikit_learns(api, shape, error):
    scores, labels = draw(shape, 20_000)
    feed(api, scores, labels)
    reply = api.read("calibration")
    # scikit-learn makes its limits by float arithmetic, so a score of 0.3 may fall on either side of one.
    rates, means = calibration_curve(labels, np.maximum(scores - 1e-13, 0), n_bins=10)
    assert [entry["positive_rate"] for entry in reply["bins"]] == approx(rates)
    assert [entry["mean_score"] for entry in reply["bins"]] == approx(means, abs=error)
    exact = {
        "brier_score": metrics.brier_score_loss(labels, scores),
        "expected_calibration_error": np.average(
            abs(rates - means), weights=[entry["count"] for entry in reply["bins"]]
        ),
    }
    for name, value in exact.items():
        assert reply[name] == approx(value, abs=error)
        assert reply["bounds"][name][0] <= value <= reply["bounds"][name][1]


def test_logits_have_no_calibration(api):
    feed(api, [-2, 1.5], [0, 1])
    reply = api.read("calibration")
    assert reply["brier_score"] is None
    assert "not probabilities" in reply["reason"]


def test_costs_choose_nothing_while_nothing_is_labelled(api):
    api.feed({"score": [0.9, 0.2]})
    assert api.read("operating-point", cost_fp=1, cost_fn=100)["found"] is False
    assert api.read("operating-point", max_flag_rate=0.5)["threshold"] == 0.9
