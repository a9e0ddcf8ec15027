"""Draws that are open, filtered or mixed with other labels never give a confident wrong number."""

import numpy as np
import pytest

from recallwatch.core.times import DAY
from testbed.moderation import judged, posts, with_recall


def two_languages(team):
    for name, count, recall in ("en", 12_000, 0.7), ("sw", 4000, 0.15):
        found = judged(team.rng, with_recall(team.rng, count, recall, harmless=True, positives=0.1), "good")
        team.send(found, segments={"lang": [name] * count})


def test_reports_are_not_the_answers_of_a_draw_that_is_still_open(team):
    ids = team.post(10_000, "good", positives=0.1)
    team.label(ids[team.truth != team.flagged][::2], reported=True)
    drawn = team.draw(1500)
    assert team.estimate()["recall"] is None
    team.label(drawn[:400])
    team.assert_holds(team.estimate())


def test_verdicts_that_are_asked_for_because_of_a_review_do_not_move_the_estimate(team):
    team.post(10_000)
    drawn, before = np.array(team.review(600)), team.estimate()
    wrong = drawn[(team.truth != team.flagged)[drawn]]
    team.feed({"id": wrong.tolist(), "judge": team.truth[wrong].tolist()}, "labels")
    assert team.estimate()["recall"] == pytest.approx(before["recall"])


def test_reviews_of_one_segment_do_not_stand_for_another(team):
    two_languages(team)
    team.review(2000, segment="lang:en")
    assert "lang 'sw'" in team.estimate()["undefined"]["recall"] and team.gate(0.6) == "unknown"
    assert team.estimate(segment="lang:en")["recall"] == pytest.approx(0.7, abs=0.07)
    team.review(500, segment="lang:sw")
    team.assert_holds(team.estimate())


def test_an_open_draw_of_a_weak_segment_does_not_raise_recall(team):
    two_languages(team)
    team.review(2000)
    drawn = team.draw(1500, segment="lang:sw")
    assert team.estimate()["recall"] is None
    team.label(drawn)
    team.assert_holds(team.estimate())


@pytest.mark.parametrize("settings", [{}, {"labels": {"unlabelled": "sampled"}}])
def test_draws_overrule_a_queue_of_the_teams_own_that_is_not_random(team, settings):
    team.api.configure(**settings)
    found = posts(team.rng, 15_000, 0.1)
    has_keyword = team.rng.random(15_000) < np.where(found.truth, 0.4, 0.05)
    team.send(found, label=lambda one: one.flagged | has_keyword)
    team.review(1000)
    team.assert_holds(team.estimate())


def test_a_backlog_takes_at_most_half_of_a_draw_and_only_under_its_own_filters(team):
    team.post(2000, segments={"lang": ["en", "sw"] * 1000})
    of_all, of_one = team.draw(100), team.draw(100, segment="lang:sw")
    team.now += DAY
    today = team.post(2000, segments={"lang": ["en", "sw"] * 1000})
    drawn = team.draw(40, window="23h")
    assert [np.isin(drawn, ids).sum() for ids in (of_all, of_one, today)] == [20, 0, 20]


def test_a_review_of_one_policy_that_labels_them_all_leaves_the_others_their_draws(team):
    team.api.configure(task="multilabel")
    hate, spam = posts(team.rng, 6000, 0.1), posts(team.rng, 6000, 0.1)
    team.feed({"id": list(range(6000)), "scores": {"hate": hate.score.tolist(), "spam": spam.score.tolist()}})
    lists = [
        {"id": at, "label": ["hate"] * int(hate.truth[at]) + ["spam"] * int(spam.truth[at])}
        for at in team.draw(800, **{"class": "hate"})
    ]
    team.feed(lists, "labels")
    team.feed(
        [{"id": at, "label": {"spam": bool(spam.truth[at])}} for at in team.draw(100, **{"class": "spam"})], "labels"
    )
    team.truth, team.flagged = spam.truth, spam.flagged
    team.assert_holds(team.estimate(**{"class": "spam"}))
