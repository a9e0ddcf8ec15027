"""A judge sharpens the estimate and never moves it. A report is true of its own event, and stands in for no other."""

import numpy as np
import pytest

from recallwatch.core.times import DAY, HOUR
from testbed.moderation import posts

SAMPLED = {"labels": {"unlabelled": "sampled"}}


def audit(team, share):
    return lambda found: team.rng.random(found.truth.size) < share


def width(estimate, name="recall"):
    return np.ptp(estimate["intervals"][name])


def codes(reply):
    return [problem["code"] for problem in reply["problems"]]


@pytest.mark.parametrize("judge", ["blind", "good", "adversarial"])
@pytest.mark.parametrize("settings", [{}, SAMPLED])
def test_a_judge_beside_gold_labels_does_not_move_the_estimate(team, judge, settings):
    team.api.configure(**settings)
    team.post(40_000, judge, label=audit(team, 0.05))
    reply = team.api.read()
    team.assert_holds(reply["estimate"])
    assert reply["estimate"]["basis"] == ["sampling", "judge"]
    assert reply["counts"]["unlabelled"] > 37_000  # no verdict became a label
    assert team.gate(0.75, confident=True) != "pass"


def test_a_good_judge_narrows_the_interval_of_the_same_audit(team):
    team.api.configure(**SAMPLED)
    ids = team.post(40_000, label=audit(team, 0.05))
    before = team.estimate()
    team.feed({"id": ids.tolist(), "judge": (team.truth ^ (team.rng.random(ids.size) < 0.005)).tolist()}, "labels")
    after = team.estimate()
    team.assert_holds(after)
    assert width(after) < 0.7 * width(before)
    assert width(after, "fn") < 0.7 * width(before, "fn")


@pytest.mark.parametrize("settings", [{}, SAMPLED])
def test_a_judge_that_no_label_checks_gives_no_estimate_and_passes_no_gate(team, settings):
    team.api.configure(**settings)
    team.post(5000, "good")
    estimate = team.estimate()
    assert (estimate["recall"], estimate["counts"], estimate["prevalence"]) == (None, None, None)
    assert "judge" in estimate["basis"]
    assert "to check the judge" in estimate["undefined"]["recall"]
    assert team.gate(0.01, trust_scores=True) == "unknown"
    assert team.api.read("labels")["last_label_at"] is None


def test_reviews_of_only_what_the_judge_calls_positive_give_no_recall(team):
    team.api.configure(**SAMPLED)
    team.post(20_000, "blind", label=lambda found: found.verdict | found.flagged)
    assert "that the judge called negative has a label" in team.estimate()["undefined"]["recall"]


def test_an_audit_that_favours_what_the_judge_calls_positive_is_corrected(team):
    team.api.configure(**SAMPLED)
    team.post(40_000, "blind", label=lambda found: found.verdict | audit(team, 0.05)(found))
    team.assert_holds(team.estimate())


def test_verdicts_that_come_only_with_the_labels_change_nothing(team):
    team.api.configure(**SAMPLED)
    ids = team.post(40_000)
    audited = ids[team.rng.random(ids.size) < 0.05]
    team.label(audited, judge=team.truth[audited].tolist())
    team.assert_holds(team.estimate())


def test_a_verdict_alone_joins_its_event_and_retracts_nothing(team):
    team.feed([{"id": "early", "judge": 1}], "labels")
    team.feed([{"id": "early", "score": 0.2}, {"id": "late", "score": 0.9, "label": 1, "judge": 1}])
    team.now += 1
    team.feed([{"id": "late", "judge": "no", "label": None}], "labels")
    traces = [team.api.read(f"events/{name}") for name in ("early", "late")]
    assert [(one["label"], one["judge"], one["status"]) for one in traces] == [(None, 1, "waiting"), (1, 0, "labelled")]
    assert team.api.read()["counts"] == {"tp": 1, "fp": 0, "fn": 0, "tn": 0, "unlabelled": 1}


@pytest.mark.parametrize(
    ("rows", "field"),
    [
        ([{"id": 1}], "label"),
        ([{"id": 1, "judge": None}], "label"),
        ({"id": [1], "judge": [None]}, "label"),
        ([{"id": 1, "judge": "maybe"}], "judge"),
        ([{"id": 1, "judge": "NULL"}], "judge"),
        ([{"id": 1, "label": 1, "reported": "perhaps"}], "reported"),
    ],
)
def test_a_label_row_that_says_nothing_clear_is_rejected(team, rows, field):
    team.feed([{"id": 1, "score": 0.9, "label": 1}, {"id": 2, "score": 0.1, "label": 0}])
    refusal = team.api.post("/v1/models/m/labels", json=rows)
    assert (refusal.status_code, refusal.json()["field"]) == (422, field)


def test_a_multiclass_model_keeps_its_events_without_their_verdicts_and_refuses_reports(team):
    team.api.configure(task="multiclass")
    rows = [{"scores": {"a": 0.7, "b": 0.3}, "label": "a"} | more for more in ({"judge": "a"}, {"reported": True})]
    reply = team.api.post("/v1/models/m/events", json=rows).json()
    assert (reply["accepted"], reply["errors"][0]["field"]) == (1, "reported")
    assert "`judge` was left out" in reply["warnings"][0]


def test_the_judges_errors_are_reported_and_a_new_prompt_shows(team):
    team.api.configure(**SAMPLED, retention={"minute": "1h"})
    team.post(30_000, "good", label=audit(team, 0.3))
    judge = team.api.read("labels")["judge"]
    assert judge["unflagged"]["recall"] == pytest.approx(0.9, abs=0.08)
    assert judge["flagged"]["precision"] > 0.98 > 0.6 > judge["unflagged"]["precision"]
    assert (judge["before"], judge["changed"]) == (None, False)
    for name, changed in (("good", False), ("blind", True)):
        team.now += DAY + HOUR
        team.post(30_000, name, label=audit(team, 0.3))
        judge = team.api.read("labels", window="25h")["judge"]
        assert judge["changed"] is changed
    assert judge["unflagged"]["recall"] == pytest.approx(0.4, abs=0.12)
    team.assert_holds(team.estimate(window="7d"))


def mistakes(team, share):
    return np.flatnonzero((team.truth != team.flagged) & (team.rng.random(team.truth.size) < share))


@pytest.mark.parametrize("order", ["audit first", "reports first", "audited posts are removed"])
def test_reports_and_appeals_neither_thin_nor_thicken_an_audit(team, order):
    team.api.configure(**SAMPLED)
    ids = team.post(40_000)
    audited, reported = ids[team.rng.random(ids.size) < 0.2], mistakes(team, 0.5)
    if order == "reports first":
        team.label(reported, reported=True)
    team.label(audited)
    alone = team.estimate() if order != "reports first" else None
    if alone:
        team.label(reported if order == "audit first" else np.setdiff1d(reported, audited), reported=True)
    reply = team.api.read()
    team.assert_holds(reply["estimate"])
    assert reply["recall"] < 0.5  # the labelled events alone
    assert alone is None or reply["estimate"]["recall"] == pytest.approx(alone["recall"], abs=0.02)


def test_reports_inside_their_events_need_no_setting(team):
    found, audited = posts(team.rng, 40_000, 0.05), team.rng.random(40_000) < 0.1
    team.truth, team.flagged = found.truth, found.flagged
    reported = np.isin(np.arange(40_000), mistakes(team, 0.5)) & ~audited
    labels = np.where(audited | reported, found.truth, None)
    team.feed({"score": found.score.tolist(), "label": labels.tolist(), "reported": reported.tolist()})
    team.assert_holds(team.estimate())


def test_reports_alone_give_no_estimate(team):
    team.post(10_000)
    team.label(reported := mistakes(team, 0.3), reported=True)
    reply = team.api.read()
    assert reply["counts"]["fn"] == team.truth[reported].sum()
    assert "other than reports" in reply["estimate"]["undefined"]["recall"]


def test_the_misses_are_never_fewer_than_those_that_were_reported(team):
    team.api.configure(**SAMPLED)
    ids = team.post(10_000, label=lambda found: found.flagged | (~found.truth & audit(team, 0.05)(found)))
    team.label(missed := ids[team.truth & ~team.flagged], reported=True)
    estimate = team.estimate()
    assert estimate["counts"]["fn"] == pytest.approx(missed.size)
    assert estimate["intervals"]["fn"][0] == pytest.approx(missed.size)


def test_where_every_positive_is_reported_a_report_is_a_label_like_any_other(team):
    team.api.configure(labels={"unlabelled": "negative"})
    team.post(5000, label=lambda found: found.truth, reported=True)
    assert team.estimate()["recall"] == pytest.approx(team.true()["recall"])


@pytest.mark.parametrize("together", [False, True])
def test_reviewers_who_overturn_each_other_are_a_problem(team, together):
    ids = team.post(10_000)
    opinions = [(team.truth ^ (team.rng.random(ids.size) < 0.02)).tolist() for _ in range(3)]
    for labels in [np.ravel(opinions).tolist()] if together else opinions:
        team.now += 60
        team.feed({"id": np.resize(ids, len(labels)).tolist(), "label": labels}, "labels")
    reply = team.api.read(window="2d")
    assert (codes(reply), reply["estimate"]["recall"]) == (["labels_reversed"], None)


def test_many_corrections_are_named_but_trusted(team):
    ids = team.post(5000, positives=0.4)
    team.feed({"id": ids.tolist(), "label": (team.truth ^ (ids % 3 == 0)).tolist()}, "labels")
    team.now += 60
    team.label(ids[::3])
    reply = team.api.read(window="2d")
    assert (codes(reply), reply["estimate"]["recall"]) == (["labels_reversed"], pytest.approx(team.true()["recall"]))


def test_corrections_that_go_one_way_and_appeals_are_no_problem(team):
    ids = team.post(5000)
    team.feed({"id": ids.tolist(), "label": (team.flagged & ~team.truth).tolist()}, "labels")
    team.now += 60
    team.label(ids[team.truth])
    team.label(ids[team.flagged & ~team.truth], reported=True)
    reply = team.api.read(window="2d")
    assert (codes(reply), reply["estimate"]["recall"]) == ([], pytest.approx(team.true()["recall"]))


@pytest.mark.parametrize("share", [1, 0.2])
@pytest.mark.parametrize("settings", [{}, SAMPLED])
def test_every_estimate_has_the_misses_and_the_prevalence_of_all_events(team, share, settings):
    team.api.configure(**settings)
    team.post(20_000, label=audit(team, share))
    estimate = team.estimate()
    team.assert_holds(estimate)
    assert sum(estimate["counts"].values()) == pytest.approx(20_000)
    assert share < 1 or estimate["counts"]["fn"] == team.true()["fn"]
