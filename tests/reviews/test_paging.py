"""The built-in rule on recall, where labels are drawn reviews, reports, or a queue of flagged posts plus an audit."""

import numpy as np
import pytest

from recallwatch.core.times import DAY
from testbed.moderation import judged, with_recall
from testbed.reviewed import Day, Reviews, truth_of

POSTS = 2500  # a day, of which a tenth are positive


@pytest.fixture(autouse=True)
def _few_minutes(team):
    """Minute buckets are most of the work of counting a thin stream."""
    team.api.configure(retention={"minute": "1h"})


def day_of(team, recall, judge="good", **fields):
    team.now += DAY
    found = judged(team.rng, with_recall(team.rng, POSTS, recall, harmless=True, positives=0.1), judge)
    return team.send(found, **fields)


def states(team, days, each):
    found = []
    for _ in range(days):
        each()
        found.append(team.rule("recall-drop")["state"])
    return found


def test_a_fall_pages_from_drawn_reviews_but_a_new_judge_or_a_wave_of_reports_does_not(team):
    def day(recall, judge="good", reported=0):
        ids = day_of(team, recall, judge)
        team.review(200)
        missed = ids[(team.truth & ~team.flagged)[ids]]
        team.label(missed[team.rng.random(missed.size) < reported], reported=True)

    healthy = states(team, 8, lambda: day(0.7))
    healthy += states(team, 3, lambda: day(0.7, "blind")) + states(team, 3, lambda: day(0.7, reported=0.8))
    assert "firing" not in healthy and healthy[-1] == "ok"
    assert team.api.read("alerts/recall-drop")["value"] == pytest.approx(0.7, abs=0.1)
    assert "firing" in states(team, 3, lambda: day(0.25))


def test_a_wave_of_reports_beside_an_audit_does_not_page(team):
    team.api.configure(labels={"unlabelled": "sampled"})

    def day(reported):
        ids = day_of(team, 0.7, None, label=lambda found: found.flagged | (team.rng.random(POSTS) < 0.2))
        missed = ids[(team.truth & ~team.flagged)[ids]]
        team.label(missed[team.rng.random(missed.size) < reported], reported=True)

    found = states(team, 8, lambda: day(0)) + states(team, 3, lambda: day(0.9))
    assert "firing" not in found and found[-1] == "ok"


def test_each_policy_has_its_pager_under_a_queue_and_an_audit(team):
    team.api.configure(task="multilabel", labels={"unlabelled": "sampled"})

    def day(hate_recall, spam_flags=0.05):
        team.now += DAY
        hate = with_recall(team.rng, POSTS, hate_recall, harmless=True, positives=0.1)
        # Hateful posts are often spam as well, so the queue of spam finds many of the misses of hate.
        spam = team.rng.random(POSTS) < spam_flags * np.where(hate.truth, 5, 1)
        reviewed = hate.flagged | spam | (team.rng.random(POSTS) < 0.2)
        labels = [
            ["hate"] * one + ["spam"] * other for one, other in zip(hate.truth.tolist(), spam.tolist(), strict=True)
        ]
        rows = {"scores": {"hate": hate.score.tolist(), "spam": (0.1 + 0.8 * spam).tolist()}}
        rows["label"] = [label if kept else None for label, kept in zip(labels, reviewed, strict=True)]
        team.feed(rows | {"timestamp": (team.now - team.rng.uniform(1, DAY - 1, POSTS)).tolist()})

    def groups():
        return {group["group"]: group["state"] for group in team.api.read("alerts/recall-drop")["groups"]}

    healthy = states(team, 10, lambda: day(0.7)) + states(team, 4, lambda: day(0.7, spam_flags=0.19))
    assert "firing" not in healthy and groups() == {"hate": "ok", "spam": "ok"}
    states(team, 3, lambda: day(0.25))
    assert groups() == {"hate": "firing", "spam": "ok"}


def test_drawn_reviews_are_unbiased_and_worth_several_uniform_ones():
    """The short form of `python -m benchmarks.reviews`."""
    rng = np.random.default_rng(3)
    days = [Day.of(rng, judged(rng, with_recall(rng, 20_000, 0.7), "good"), reported=0.3) for _ in range(4)]
    true, errors = truth_of(days)["recall"], []
    for _ in range(30):
        team = Reviews(rng)
        for day in days:
            team.review(day)
        errors.append(team.estimate()["recall"].value - true)
    assert abs(np.mean(errors)) < 0.02
    assert 4 * np.mean(np.square(errors)) < true * (1 - true) / (4 * 200 * 0.02)


@pytest.mark.parametrize("settings", [{}, {"labels": {"unlabelled": "sampled"}}])
def test_a_team_that_has_labelled_its_flags_is_not_paged_when_it_begins_to_draw(team, settings):
    team.api.configure(**settings)

    def day(reviews):
        day_of(team, 0.7, label=lambda found: found.flagged)
        return reviews and team.review(reviews)

    assert "firing" not in states(team, 4, lambda: day(0)) + states(team, 6, lambda: day(200))


def test_open_reviews_beside_reports_do_not_page(team):
    found = []
    for _ in range(7):
        ids = day_of(team, 0.7)
        team.label(ids[(team.truth != team.flagged)[ids]][::2], reported=True)
        drawn = team.draw(200)
        found += [team.rule("recall-drop", after=seconds)["state"] for seconds in (60, 3600)]
        team.label(drawn)
    assert "firing" not in found and "ok" in found


def test_draws_from_one_weak_segment_alone_do_not_page(team):
    def day(**filters):
        day_of(team, 0.7, segments={"lang": ["en"] * POSTS})
        team.send(with_recall(team.rng, 400, 0.2, harmless=True, positives=0.1), segments={"lang": ["sw"] * 400})
        team.review(200, **filters)

    assert "firing" not in states(team, 6, day) + states(team, 4, lambda: day(segment="lang:sw"))
