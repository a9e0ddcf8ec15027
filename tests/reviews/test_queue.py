"""The service draws reviews at known chances, hands each to one reviewer, and estimates from the answers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from recallwatch.core.times import DAY, HOUR
from recallwatch.reviews.queue import HELD_FOR
from recallwatch.store.backup.restore import checked_backup
from recallwatch.store.backup.save import save_backup
from tests.support.clocked import Service
from tests.support.moderation import Team

REVIEWS = "/v1/models/m/reviews"


def open_ids(team, **query):
    return [int(review["id"]) for review in team.api.read("reviews", **query)["reviews"]]


@pytest.mark.parametrize("judge", [None, "good", "inverted"])
def test_drawn_reviews_give_the_truth_with_no_setting(team, judge):
    team.post(30_000, judge)
    assert len(set(team.review(600))) == 600
    estimate = team.estimate()
    team.assert_holds(estimate)
    assert estimate["basis"] == ["sampling", *["judge"] * bool(judge)]


def test_a_review_shows_its_link_and_neither_score_nor_verdict(team):
    team.api.configure(example_url="https://example.com/posts/{id}")
    team.feed([{"id": "a/b", "score": 0.4, "judge": 1}, {"id": "done", "score": 0.4, "label": 0}, {"score": 0.4}])
    reply = team.api.post(REVIEWS, json={"count": 5}).json()
    assert [sorted(review) for review in reply["reviews"]] == [["id", "timestamp", "url"]]
    assert reply["reviews"][0]["url"] == "https://example.com/posts/a%2Fb"
    assert "only 1 of the 5" in reply["warnings"][0]


def test_the_order_of_reviews_does_not_give_their_scores_away(team):
    team.post(20_000, "good")
    ids = team.draw(2000)
    assert abs(np.corrcoef(np.arange(2000), team.flagged[ids])[0, 1]) < 0.12


def test_two_reviewers_never_get_the_same_event(monkeypatch):
    with Team(monkeypatch) as team:
        team.post(3000)
        monkeypatch.setattr("recallwatch.service.context.USUAL_LAG", -1)  # no worker runs meanwhile

        def draw(_):
            return [review["id"] for review in team.api.post(REVIEWS, json={"count": 25}).json()["reviews"]]

        with ThreadPoolExecutor(4) as reviewers:
            ids = [name for some in reviewers.map(draw, range(8)) for name in some]
    assert len(set(ids)) == len(ids) == 200


def test_a_repeated_key_gets_the_same_reviews(team):
    team.post(2000)
    key = {"Idempotency-Key": "monday"}
    first = team.draw(20, key)
    team.label(first[:5])
    assert team.draw(20, key) == first
    assert sorted(open_ids(team)) == sorted(first[5:])
    assert team.api.post(REVIEWS, json={"count": 21}, headers=key).status_code == 422


def test_an_abandoned_review_returns_to_the_queue_but_not_for_ever(team):
    team.post(2000)
    first = team.draw(20)
    team.label(first[:15])
    for returns in (True, True, False):
        team.now += HELD_FOR + HOUR
        assert open_ids(team) == []
        team.post(2000, span=HOUR)
        again = team.draw(10, window="1h")
        assert (set(first[15:]) <= set(again)) is returns
        team.label([name for name in again if name not in first])


def test_an_answer_that_is_undone_is_open_again(team):
    team.post(2000)
    ids = team.review(3)
    team.now += 1
    team.feed([{"id": ids[0], "label": None}], "labels")
    assert open_ids(team) == ids[:1]


def test_an_unanswered_review_is_no_negative_and_many_are_named(team):
    team.post(30_000, "good")
    team.label(team.draw(1500)[:600])
    reply = team.api.read()
    team.assert_holds(reply["estimate"])
    (problem,) = reply["problems"]
    assert problem["code"] == "reviews_unanswered"
    assert problem["text"].startswith("900 of 1,500")


def test_many_small_draws_over_overlapping_windows_keep_each_events_chance(team):
    team.post(20_000, "good", span=2 * DAY)
    for window in ("24h", "48h", "6h") * 5:
        team.review(40, window=window)
    team.assert_holds(team.estimate(window="48h"))


def test_a_segment_that_is_reviewed_more_does_not_weigh_more(team):
    team.post(4000, positives=0.3, segments={"country": "BR"})
    team.post(30_000, positives=0.02, segments={"country": "US"})
    assert max(team.review(800, segment="country:BR")) < 4000
    assert "drawn from at most" in team.estimate()["undefined"]["recall"]
    team.assert_holds(team.estimate(segment="country:BR"), slice(4000))
    team.review(1500)
    team.assert_holds(team.estimate())
    for group in team.api.read("breakdown", by="country")["groups"]:
        team.assert_holds(group["estimate"], slice(4000) if group["value"] == "BR" else slice(4000, None))


def test_reports_before_and_after_a_draw_do_not_count_twice(team):
    ids = team.post(30_000, "good")
    missed = ids[team.truth & ~team.flagged]
    team.label(missed[::3], reported=True)
    reviewed = team.review(1500)
    assert not set(reviewed) & set(missed[::3])
    before = team.estimate()
    team.label(np.setdiff1d(missed[1::3], reviewed), reported=True)
    team.assert_holds(after := team.estimate())
    assert after["counts"] == pytest.approx(before["counts"])


def test_reviews_go_below_the_threshold_where_every_flag_is_reviewed_already(team):
    team.api.configure(labels={"unlabelled": "sampled"})
    team.post(30_000, "good", label=lambda posts: posts.flagged)
    assert not team.flagged[team.review(500)].any()
    team.assert_holds(estimate := team.estimate())
    assert estimate["precision"] == pytest.approx(team.true()["precision"])


def test_drawn_reviews_serve_series_amounts_other_thresholds_and_served_decisions(team):
    team.api.configure(partitions=2)
    team.post(20_000, "good", amount=2)
    team.review(1000)
    whole = team.estimate()
    by_amount = team.estimate(weigh="amount")
    assert (by_amount["recall"], by_amount["counts"]["fn"]) == pytest.approx(
        (whole["recall"], 2 * whole["counts"]["fn"])
    )
    points = team.api.read("series", step="12h")["points"]
    misses = sum(point["estimate"]["counts"]["fn"] for point in points if point["estimate"]["counts"])
    assert misses == pytest.approx(whole["counts"]["fn"], rel=0.3)
    assert team.estimate(threshold=0.2)["recall"] > whole["recall"] + 0.15
    team.feed([{"score": 0.1, "prediction": 1, "label": 1}])
    assert team.estimate()["recall"] == pytest.approx(whole["recall"], abs=0.01)


def test_the_outlook_foretells_the_interval_that_more_reviews_give(team):
    team.post(40_000, "good")
    assert "no estimate" in team.api.read("reviews")["reason"]
    team.review(500)
    outlook = {one["count"]: np.ptp(one["recall"]) for one in team.api.read("reviews")["outlook"]}
    assert outlook[0] == pytest.approx(np.ptp(team.estimate()["intervals"]["recall"]))
    assert list(outlook.values()) == sorted(outlook.values(), reverse=True)
    team.review(2000)
    assert outlook[2000] == pytest.approx(np.ptp(team.estimate()["intervals"]["recall"]), rel=0.35)


def stored_text(team):
    connection = team.api.store.connection
    keys = [key for key in connection.scan("rw:*") if key.endswith((b"candidates", b"reviews"))]
    return keys, sum(len(value) for key in keys for value in connection.call("HVALS", key))


def test_candidates_are_bounded_and_go_with_the_examples(team):
    team.api.configure(examples=400)
    team.post(30_000, "good", span=HOUR)
    team.review(50)
    assert stored_text(team)[1] < 400 * 40
    team.assert_holds(team.estimate())
    team.api.patch("/v1/models/m", json={"examples": 0})
    team.work()
    assert stored_text(team)[0] == []
    assert not team.api.store.activity(team.api.store.models.all())[0].partitions[0].state.feed.sample_id
    assert team.api.post(REVIEWS, json={"count": 1}).json()["field"] == "examples"


def test_a_small_sample_of_candidates_still_gives_each_its_true_chance(team):
    team.api.configure(examples=2000)
    for _ in range(6):
        team.post(5000, "good")
    assert 500 < len(team.review(5000)) <= 2000
    team.assert_holds(team.estimate())


@pytest.mark.parametrize(
    ("settings", "body", "status", "field"),
    [
        ({}, {}, 422, "count"),
        ({}, {"count": 0}, 422, "count"),
        ({}, {"count": 10_001}, 422, "count"),
        ({}, {"count": 1, "windw": "1h"}, 422, "windw"),
        ({}, {"count": 1, "class": "hate"}, 422, "class"),
        ({"labels": {"unlabelled": "negative"}}, {"count": 1}, 409, "labels.unlabelled"),
        ({"task": "multiclass"}, {"count": 1}, 409, "task"),
    ],
)
def test_a_draw_that_cannot_be_made_names_the_cause(team, settings, body, status, field):
    team.api.configure(**settings)
    refusal = team.api.post(REVIEWS, json=body)
    assert (refusal.status_code, refusal.json()["field"]) == (status, field)


@pytest.mark.parametrize("task", [None, "multilabel"])
def test_a_model_with_no_events_has_nothing_to_review(team, task):
    team.api.configure(task=task)
    reply = team.api.post(REVIEWS, json={"count": 5}, headers={"Idempotency-Key": "k"}).json()
    assert (reply["reviews"], "nothing to review" in reply["warnings"][0]) == ([], True)
    assert team.api.read("reviews")["reviews"] == []


def test_verdicts_chances_and_open_reviews_come_back_from_a_backup(team, monkeypatch, tmp_path):
    team.api.configure(partitions=2)
    team.post(5000, "good")
    team.label(team.draw(300)[:250])
    key = {"Idempotency-Key": "last"}
    last = team.api.post(REVIEWS, json={"count": 20}, headers=key).json()  # Its chances are still in the backlog.
    save_backup(team.api.store.connection, tmp_path / "backup")
    team.work()
    with Service(monkeypatch) as restored, checked_backup(tmp_path / "backup") as backup:
        backup.restore(restored.api.store.connection)
        restored.work()
        for route in ("metrics", "reviews", "labels"):
            assert restored.api.read(route) == team.api.read(route)
        assert restored.api.post(REVIEWS, json={"count": 20}, headers=key).json() == last
        ours, theirs = (one.api.post(REVIEWS, json={"count": 30}).json()["reviews"] for one in (team, restored))
        assert {one["id"] for one in ours} == {one["id"] for one in theirs}


@pytest.mark.parametrize("keeps_up", [True, False])
def test_deleted_events_leave_the_queue_and_its_ledger(team, monkeypatch, keeps_up):
    team.feed({"id": ["secret-1", "secret-2"], "score": [0.1, 0.9], "timestamp": team.now - 3 * HOUR})
    team.feed({"id": ["stays"], "score": [0.1]})
    assert len(team.api.post(REVIEWS, json={"count": 3}).json()["reviews"]) == 3

    async def counted(*_, **__):
        if keeps_up:
            team.work()
        return keeps_up

    monkeypatch.setattr("recallwatch.service.stored_events.counted", counted)
    team.api.delete("/v1/models/m/events", params={"end": int(team.now - HOUR) // 60 * 60}).raise_for_status()
    team.work()
    assert [review["id"] for review in team.api.read("reviews")["reviews"]] == ["stays"]
    connection = team.api.store.connection
    assert not any(b"secret" in value for key in stored_text(team)[0] for value in connection.call("HVALS", key))
