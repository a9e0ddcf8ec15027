"""A multilabel model's classes are labelled, reviewed and estimated one by one, as moderation policies are."""

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from testbed.moderation import posts

POLICIES = ("hate", "spam", "scam")
SCORES = {"hate": 0.9, "spam": 0.8, "scam": 0.1}


class Policies:
    """Posts in which the policies go together, so that a queue of flagged posts is rich in the others' misses."""

    def __init__(self, team, count, judge=None):
        self.team, self.ids = team, np.arange(count)
        drawn = [posts(team.rng, count, 0.04, judge) for _ in POLICIES]
        orders = [np.argsort(one.truth + 1.2 * team.rng.random(count)) for one in drawn]
        self.truth, self.score = (
            np.array([getattr(one, name)[order] for one, order in zip(drawn, orders, strict=True)])
            for name in ("truth", "score")
        )
        rows = {"id": self.ids.tolist(), "scores": dict(zip(POLICIES, self.score.tolist(), strict=True))}
        if judge:
            rows["judge"] = {name: drawn[at].verdict[orders[at]].tolist() for at, name in enumerate(POLICIES)}
        team.api.configure(task="multilabel", labels={"unlabelled": "sampled"})
        team.feed(rows)

    def label(self, ids, policy=None):
        if policy:
            labels = {policy: self.truth[POLICIES.index(policy), ids].tolist()}
        else:
            labels = [[name for name, true in zip(POLICIES, row, strict=True) if true] for row in self.truth[:, ids].T]
        self.team.feed({"id": list(map(int, ids)), "label": labels}, "labels")

    def assert_holds(self, policy, estimate):
        at = POLICIES.index(policy)
        self.team.truth, self.team.flagged = self.truth[at], self.score[at] >= 0.5
        self.team.assert_holds(estimate)


def counts(team, policy):
    return team.api.read(**{"class": policy})["counts"]


def test_two_queues_confirm_their_own_policies_and_both_stand(team):
    team.feed([{"id": "a", "scores": SCORES}])
    for policy in ("hate", "spam"):
        team.now += 1
        team.feed([{"id": "a", "label": {policy: True}}], "labels")
    assert [counts(team, policy) for policy in POLICIES] == [
        {"tp": 1, "fp": 0, "fn": 0, "tn": 0, "unlabelled": 0},
        {"tp": 1, "fp": 0, "fn": 0, "tn": 0, "unlabelled": 0},
        {"tp": 0, "fp": 0, "fn": 0, "tn": 0, "unlabelled": 1},
    ]
    assert team.api.read("events/a")["label"] == {"hate": True, "spam": True}


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
@pytest.mark.parametrize("together", [False, True])
def test_labels_merge_by_class_and_time_in_any_order_of_arrival(team, order, together):
    team.api.configure(task="multilabel")
    labels = [{"scam": True}, ["hate"], {"spam": True, "hate": False}, {"hate": True}]
    rows = [{"id": "a", "label": labels[at], "timestamp": team.now - 10 + at} for at in order]
    team.feed([{"id": "a", "scores": SCORES, "timestamp": team.now - 60}])
    for some in [rows] if together else [[row] for row in rows]:
        team.feed(some, "labels")
    assert sorted(team.api.read("events/a")["label"]) == ["hate", "spam"]
    assert team.api.read()["counts"] == {"tp": 2, "fp": 0, "fn": 0, "tn": 1, "unlabelled": 0}
    team.feed([{"id": "a", "label": None}], "labels")
    assert team.api.read()["counts"] == {"tp": 0, "fp": 0, "fn": 0, "tn": 0, "unlabelled": 1}


def test_labels_of_some_classes_give_scikit_learns_figures_over_the_reviewed_events(team):
    rng, count = team.rng, 600
    truth, score, known, scored = (rng.random((count, 3)) for _ in range(4))
    truth, known, scored = truth < 0.4, known < 0.6, scored < 0.8

    def by_class(values, chosen):
        return {name: value for name, value, there in zip(POLICIES, values.tolist(), chosen, strict=True) if there}

    rows = [
        {"scores": by_class(score[at], scored[at]), "label": by_class(truth[at], known[at]) or None}
        for at in range(count)
    ]
    team.feed(rows)
    reply = team.api.read()
    assert reply["task"] == "multilabel"
    for at, name in enumerate(POLICIES):
        pair, found = (truth[known[:, at], at], ((score >= 0.5) & scored)[known[:, at], at]), reply["classes"][name]
        assert (found["recall"], found["precision"]) == pytest.approx((recall_score(*pair), precision_score(*pair)))
        assert found["counts"]["tn"] == (~pair[0] & ~pair[1]).sum()
        assert found["counts"]["unlabelled"] == (~known[:, at]).sum()


def test_all_flags_reviewed_plus_an_audit_give_each_policy_its_estimate(team):
    model = Policies(team, 20_000)
    model.label(model.ids[(model.score >= 0.5).any(axis=0) | (team.rng.random(20_000) < 0.1)])
    reply = team.api.read()
    for policy in POLICIES:
        model.assert_holds(policy, reply["classes"][policy]["estimate"])
    assert reply["estimate"]["recall"] == pytest.approx(0.676, abs=0.08)
    assert team.estimate(threshold=0.3)["recall"] > reply["estimate"]["recall"]


def test_reviewed_flags_with_no_audit_give_no_recall(team):
    model = Policies(team, 5000)
    model.label(model.ids[(model.score >= 0.5).any(axis=0)])
    assert "flagged for no class" in team.estimate()["undefined"]["recall"]


def test_one_policy_is_reviewed_without_the_others(team):
    model = Policies(team, 20_000, "good")
    ids = team.draw(800, **{"class": "hate"})
    assert {review["class_name"] for review in team.api.read("reviews")["reviews"]} == {"hate"}
    model.label(ids[:400], "hate")
    model.label(ids[400:])  # These labels of the other policies were chosen by the scores for hate.
    assert team.api.read("reviews")["reviews"] == []
    classes = team.api.read()["classes"]
    model.assert_holds("hate", classes["hate"]["estimate"])
    assert classes["spam"]["estimate"]["recall"] is None

    model.label(team.draw(1000))
    for policy, found in team.api.read()["classes"].items():
        model.assert_holds(policy, found["estimate"])
    assert team.api.read("labels", **{"class": "spam"})["judge"]["flagged"]["recall"] == pytest.approx(0.9, abs=0.1)


@pytest.mark.parametrize("label", [{}, {"hate": "perhaps"}, {"hate": [1]}, {"": True}])
def test_a_label_that_names_no_class_clearly_is_rejected(team, label):
    team.api.configure(task="multilabel")
    refusal = team.api.post("/v1/models/m/labels", json=[{"id": "a", "label": label}])
    assert (refusal.status_code, refusal.json()["field"]) == (422, "label")


def test_a_late_row_that_is_null_in_every_classs_column_retracts_nothing(team):
    team.feed([{"id": id, "scores": SCORES, "label": ["hate"]} for id in "ab"])
    team.now += 1
    columns = {"id": ["a", "b"], "label": {"hate": [None, None], "spam": [None, True]}}
    assert team.api.post("/v1/models/m/labels", json=columns).json()["rejected"] == 1
    team.work()
    assert [team.api.read(f"events/{id}")["label"] for id in "ab"] == [["hate"], ["hate", "spam"]]
