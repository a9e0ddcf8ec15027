"""The estimate in replies, where labels depend on the score."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, average_precision_score, f1_score, recall_score, roc_auc_score

from recallwatch.core.times import DAY
from tests.support.in_process import running_api
from tests.support.labelled_traffic import FEW_BUCKETS, Traffic, holds

pytestmark = pytest.mark.usefixtures("fixed_clock")


@pytest.fixture(scope="module")
def api():
    with running_api() as running:
        yield running


@pytest.fixture(scope="module")
def audited(api):
    """Every flagged event is reviewed, and 5% of the rest. Country B is the weaker."""
    traffic = Traffic.draw(60_000)
    country = np.where(traffic.chance(np.where((traffic.truth == 1) & ~traffic.flagged, 0.75, 0.4)), "B", "A")
    rows = traffic.rows(traffic.flagged | traffic.chance(0.05)) | {"segments": {"country": country.tolist()}}
    api.configure("sampled", labels={"unlabelled": "sampled"})
    for model in ("sampled", "undeclared"):
        api.feed(rows, model)
    return traffic, country


def test_liver_scans_give_begg_and_greenes_figure(api):
    labels = [1] * 231 + [0] * 32 + [None] * 166 + [1] * 27 + [0] * 54 + [None] * 140
    api.configure("liver", labels={"unlabelled": "sampled"})
    api.feed({"prediction": [1] * 429 + [0] * 221, "label": labels}, "liver")
    reply = api.read(model="liver")
    assert (round(reply["recall"], 3), round(reply["estimate"]["recall"], 3)) == (0.895, 0.836)
    assert round(reply["estimate"]["specificity"], 3) == 0.738
    assert reply["estimate"]["basis"] == ["sampling"]
    assert reply["maturity"]["projected_recall"] == reply["estimate"]["recall"]


def test_with_all_labels_in_the_estimate_is_what_was_observed(api):
    api.feed(Traffic.draw(2000).rows(True), "whole")
    reply = api.read(model="whole")
    estimate = reply["estimate"]
    assert (estimate["basis"], estimate["assumes"], estimate["undefined"]) == (["labels"], [], {})
    for name in estimate["intervals"].keys() - {"fn", "fp", "prevalence"}:
        assert (estimate[name], estimate["intervals"][name]) == (reply[name], reply["intervals"][name])
    assert estimate["counts"] | {"unlabelled": 0} == reply["counts"]


def test_an_audit_stands_in_for_the_unreviewed(api, audited):
    traffic, _ = audited
    reply = api.read(model="sampled")
    estimate = reply["estimate"]
    assert reply["recall"] > 0.95
    assert holds(estimate, "recall", traffic.recall(), 0.15)
    assert estimate["precision"] == pytest.approx(traffic.precision())
    assert holds(estimate, "f1", f1_score(traffic.truth, traffic.flagged))
    assert holds(estimate, "accuracy", accuracy_score(traffic.truth, traffic.flagged), 0.02)
    assert holds(estimate, "average_precision", average_precision_score(traffic.truth, traffic.score))
    assert holds(estimate, "roc_auc", roc_auc_score(traffic.truth, traffic.score))
    assert holds(api.read(model="sampled", threshold=0.3)["estimate"], "recall", traffic.recall(threshold=0.3))
    assert api.read("series", "sampled", step="1d", window="all")["points"][-1]["estimate"]["basis"] == ["sampling"]


def test_an_undeclared_audit_gives_no_recall_and_says_what_to_set(api, audited):
    reply = api.read(model="undeclared")
    estimate = reply["estimate"]
    assert estimate["recall"] is estimate["f1"] is estimate["roc_auc"] is reply["maturity"]["projected_recall"] is None
    assert "`sampled`" in estimate["undefined"]["recall"]
    assert any("100% of the events above the threshold and 5" in warning for warning in reply["warnings"])
    assert estimate["precision"] == pytest.approx(audited[0].precision())
    point = api.read("operating-point", "undeclared", min_recall=0.8)
    assert not point["found"] and "`sampled`" in point["reason"]


def test_a_threshold_is_chosen_by_the_estimate(api, audited):
    point = api.read("operating-point", "sampled", min_recall=0.8)
    assert 0.8 <= point["estimate"]["recall"] < 0.83
    assert holds(point["estimate"], "recall", audited[0].recall(threshold=point["threshold"]))
    traffic, cheapest = audited[0], api.read("operating-point", "sampled", cost_fp=1, cost_fn=10)
    flagged = traffic.score >= cheapest["threshold"]
    cost = (flagged & (traffic.truth == 0)).sum() + 10 * (~flagged & (traffic.truth == 1)).sum()
    assert cheapest["cost"] == pytest.approx(cost, rel=0.25)


def test_a_breakdown_counts_the_misses_that_were_not_audited(api, audited):
    traffic, country = audited
    worst, other = api.read("breakdown", "sampled", by="country")["groups"]
    for group in (worst, other):
        assert holds(group["estimate"], "recall", traffic.recall(country == group["value"]))
    excess = traffic.truth[country == "B"].sum() * (traffic.recall(country == "A") - traffic.recall(country == "B"))
    assert worst["value"] == "B"
    assert 200 < worst["excess_misses_interval"][0] < excess < worst["excess_misses_interval"][1]
    assert [group["excess_misses"] for group in api.read("breakdown", "undeclared", by="country")["groups"]] == [
        None
    ] * 2


def test_versions_audited_unequally_are_compared_by_their_estimates(api):
    traffic = Traffic.draw(30_000)
    api.configure("versions", labels={"unlabelled": "sampled"})
    for version, share in (("old", 0.5), ("new", 0.05)):
        api.feed(traffic.rows(traffic.flagged | traffic.chance(share), version=[version] * 30_000), "versions")
    reply = api.read("compare", "versions", version="new", baseline_version="old")
    assert reply["candidate"]["recall"] > reply["baseline"]["recall"] + 0.15
    low, high = reply["differences"]["recall"]["interval"]
    assert -0.15 < low < 0 < high < 0.15


def test_a_random_share_of_labels_keeps_its_observed_figures(api):
    traffic = Traffic.draw(20_000)
    api.feed(traffic.rows(traffic.chance(0.3)), "random")
    reply = api.read(model="random")
    assert (reply["estimate"]["recall"], reply["warnings"]) == (reply["recall"], [])


def test_a_period_without_labels_is_no_bias_although_it_flags_more(api):
    traffic = Traffic.draw(20_000, days=10)
    early = traffic.time < traffic.time[0] // DAY * DAY + 5 * DAY
    traffic.score[~early & traffic.chance(0.2)] = 0.9
    api.configure("periods", retention=FEW_BUCKETS)
    api.feed(traffic.rows(early), "periods")
    reply = api.read(model="periods", window="all")
    assert reply["estimate"]["recall"] == reply["recall"]


@pytest.mark.parametrize("setting", ["ignore", "sampled"])
@pytest.mark.parametrize("rest_is_sent", [False, True])
def test_rows_that_carry_audit_weights_are_not_weighted_again(api, setting, rest_is_sent):
    traffic, model = Traffic.draw(20_000), f"weights-{setting}-{rest_is_sent}"
    audit = ~traffic.flagged & traffic.chance(0.1)
    labelled = traffic.flagged | audit
    api.configure(model, labels={"unlabelled": setting})
    api.feed(traffic.rows(labelled, labelled | rest_is_sent, weight=np.where(audit, 10, 1)), model)
    reply = api.read(model=model)
    assert reply["estimate"]["recall"] == reply["recall"]
    assert holds(reply["estimate"], "recall", traffic.recall())


def test_weights_that_are_amounts_are_scaled_up_with_their_rows(api):
    traffic = Traffic.draw(40_000)
    amount = traffic.rng.lognormal(0, 0.7, 40_000) * np.where(traffic.flagged & (traffic.truth == 1), 3, 1)
    api.configure("amounts", labels={"unlabelled": "sampled"})
    api.feed(traffic.rows(traffic.flagged | traffic.chance(0.1), weight=amount), "amounts")
    assert holds(api.read(model="amounts")["estimate"], "recall", traffic.recall(weight=amount), 0.12)


def test_an_audit_that_found_no_miss_gives_a_wide_interval(api):
    api.feed(
        {"score": [0.9] * 275 + [0.1] * 94, "label": [1] * 275 + [0] * 94, "weight": [1] * 275 + [100] * 94}, "thin"
    )
    reply = api.read(model="thin")
    assert reply["recall"] == 1
    assert reply["intervals"]["recall"][0] == reply["estimate"]["intervals"]["recall"][0] < 275 / 375


def test_scores_that_are_never_reviewed_have_no_stand_in(api):
    traffic = Traffic.draw(20_000)
    api.configure("queue", labels={"unlabelled": "sampled"})
    api.feed(traffic.rows(traffic.score >= 0.3), "queue")
    estimate = api.read(model="queue")["estimate"]
    assert estimate["recall"] is None
    assert "with a score under 0.3 has a label" in estimate["undefined"]["recall"]


@pytest.mark.parametrize("let_through", [0, 0.1])
def test_blocked_events_are_stood_in_for_by_those_let_through(api, let_through):
    traffic, model = Traffic.draw(30_000), f"blocked-{let_through}"
    observable = ~traffic.flagged | traffic.chance(let_through)
    api.configure(model, labels={"unlabelled": "negative"})
    api.feed(traffic.rows(observable & (traffic.truth == 1), observable=observable), model)
    reply = api.read(model=model)
    estimate = reply["estimate"]
    if let_through:
        assert holds(estimate, "recall", traffic.recall()) and holds(estimate, "precision", traffic.precision())
    else:
        assert estimate["recall"] is estimate["precision"] is reply["maturity"]["projected_recall"] is None
        assert "let a random share of them through" in estimate["undefined"]["recall"]


def three_classes(size=20_000):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, size, p=[0.8, 0.15, 0.05])
    odds = np.exp(rng.standard_normal((size, 3)) + 2 * np.eye(3)[truth] + [1, 0, 0])
    return rng, truth, (odds / odds.sum(axis=1, keepdims=True)).round(3)


def class_rows(scores, labels):
    return [
        {"scores": dict(zip("abc", row, strict=True)), "label": label}
        for row, label in zip(scores.tolist(), labels, strict=True)
    ]


def test_a_multiclass_model_is_corrected_by_predicted_class(api):
    rng, truth, scores = three_classes()
    top = scores.argmax(axis=1)
    labels = np.where((top > 0) | (rng.random(top.size) < 0.1), np.array([*"abc"])[truth], None)
    api.configure("classes", task="multiclass", labels={"unlabelled": "sampled"})
    api.feed(class_rows(scores, labels), "classes")
    reply = api.read(model="classes")
    assert holds(reply["estimate"], "recall", recall_score(truth, top, average="macro"), 0.1)
    assert holds(reply["estimate"], "accuracy", accuracy_score(truth, top), 0.05)
    assert holds(reply["classes"]["c"]["estimate"], "recall", recall_score(truth == 2, top == 2))
    assert reply["classes"]["c"]["recall"] > recall_score(truth == 2, top == 2) + 0.15
    assert reply["estimate"]["average_precision"] is None
    micro = api.read(model="classes", average="micro")["estimate"]
    assert micro["recall"] == micro["accuracy"] == reply["estimate"]["accuracy"]


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_reviews_that_go_by_several_scores_are_said_to_be_beyond_it(api, task):
    rng, truth, scores = three_classes(6000)
    reviewed = (scores.max(axis=1) < 0.7) | (rng.random(truth.size) < 0.1)
    names = ["abc"[at] if task == "multiclass" else ["abc"[at]] for at in truth]
    api.configure(task, task=task, labels={"unlabelled": "sampled"})
    api.feed(class_rows(scores, [name if kept else None for name, kept in zip(names, reviewed, strict=True)]), task)
    estimate = api.read(model=task)["estimate"]
    assert estimate["recall"] is None
    assert f"a {task} model" in estimate["undefined"]["recall"]
