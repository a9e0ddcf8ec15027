"""What should and should not page as data, settings and the service change, on a clock that is stepped by hand."""

import numpy as np
import pytest

from recallwatch.alerts.evaluation import evaluate
from recallwatch.core.times import DAY, HOUR, MINUTE, format_timestamp
from tests.support.clocked import Clocked

DROP = {"metric": "recall", "drop": 0.05}
RULE = "/v1/models/m/alerts/r"


class Watched(Clocked):
    """With one rule, which starts at ten past an hour."""

    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.now = (self.now // DAY + 1) * DAY + 10 * MINUTE

    def rule(self, rule):
        assert self.api.put(RULE, json=rule).status_code == 200

    def positives(self, hits, misses, **fields):
        self.feed([{"score": 0.9, "label": 1, **fields}] * hits + [{"score": 0.1, "label": 1, **fields}] * misses)

    def look(self, after=0, **options):
        self.now += after
        store = self.api.store
        model = store.models.get("m")
        (stored,) = (one for one in store.alerts.of([model])[0] if one.record.name == "r")
        outcome = evaluate(self.api.app.state.reader.view(model, self.now), stored.record, **options)
        assert store.alerts.record_evaluation(model, stored, outcome.record, outcome.transitions)
        return self.api.read("alerts/r")

    def remove(self, **query):
        self.api.app.state.settings.wait_seconds = 0
        assert self.api.delete("/v1/models/m/events", params=query).status_code == 200


@pytest.fixture
def live(monkeypatch):
    with Watched(monkeypatch) as live:
        yield live


def test_misses_added_to_the_baselines_period_hours_later_count(live):
    live.rule(DROP)
    began = live.now
    live.positives(1800, 0)
    assert live.look(MINUTE)["baseline"]["value"] == 1
    live.advance(5 * HOUR)
    live.positives(0, 200, timestamp=began)
    live.positives(1800, 200)
    status = live.look()
    assert (status["state"], status["baseline"]["value"]) == ("ok", 0.9)


def test_a_baseline_learned_before_the_first_late_miss_is_learned_again(live):
    live.rule(DROP)
    for day in range(12):
        live.positives(1800, 0)
        live.feed([{"id": f"{day}-{n}", "score": 0.1} for n in range(200)])
        if day >= 3:
            live.feed([{"id": f"{day - 3}-{n}", "label": 1} for n in range(200)], "labels")
        status = live.look(MINUTE)
        live.advance(DAY - MINUTE)
    assert (status["state"], status["history"], status["baseline"]["value"]) == ("ok", [], 0.9)


def test_a_baseline_from_deleted_events_is_learned_again(live):
    live.rule(DROP)
    live.positives(2000, 0, timestamp=live.now - 5 * DAY)
    assert live.look()["baseline"]["value"] == 1
    live.remove(end=format_timestamp(live.now - 3 * DAY)[:10])
    live.look()
    live.positives(1800, 200, timestamp=live.now - DAY)
    live.positives(1800, 200)
    status = live.look()
    assert (status["state"], status["baseline"]["value"]) == ("ok", 0.9)


def test_a_baseline_follows_the_primary_version_but_a_successor_is_held_to_it(live):
    live.rule(DROP)
    for _ in range(2):
        live.positives(1600, 400, version="old")
        live.positives(2000, 0, version="shadow")
        assert live.look(MINUTE)["baseline"]["value"] == 0.9
        live.advance(3 * DAY)
    live.api.configure(primary_version="old")
    live.positives(1600, 400, version="old")
    status = live.look()
    assert (status["state"], status["baseline"]["value"]) == ("ok", 0.8)
    live.advance(DAY)
    live.api.configure(primary_version="new")
    for _ in range(3):
        live.advance(3 * HOUR)
        live.positives(1200, 800, version="new")
    assert live.look()["state"] == "firing"


@pytest.mark.parametrize("condition", [{"drop": 0.05}, {"below": 0.5}])
def test_live_predictions_that_await_labels_after_a_backfill_are_no_fall_of_precision(live, condition):
    live.api.configure(labels={"unlabelled": "negative"})
    live.rule({"metric": "precision", **condition})
    for ago in (20 * DAY, DAY):
        live.positives(1800, 0, timestamp=live.now - ago)
        live.feed([{"score": 0.9, "timestamp": live.now - ago}] * 200)
    live.feed([{"id": n, "score": 0.9} for n in range(2000)])
    assert [live.look(MINUTE)["history"] for _ in range(2)] == [[], []]
    live.feed([{"id": n, "label": 1} for n in range(5)], "labels")
    status = [live.look(MINUTE) for _ in range(2)][-1]
    assert status["history"] == []
    assert "is not known yet" in status["reason"]


def test_predictions_that_wait_to_be_counted_are_no_silence(live):
    live.rule({"metric": "prediction_silence", "above": 600})
    live.positives(1, 0)
    live.api.post("/v1/models/m/events", json={"score": 0.5})
    live.now += HOUR
    assert live.look()["state"] == "ok"


def test_after_an_outage_of_the_service_producers_get_time_to_reconnect(live):
    live.rule({"metric": "prediction_silence", "above": 600})
    live.positives(1, 0)
    started = live.now + HOUR
    assert [live.look(after, up_since=started)["state"] for after in (HOUR, 100, 30)] == ["pending"] * 2 + ["firing"]


def test_a_reset_accepts_the_silence_of_a_retired_version(live):
    live.rule({"metric": "prediction_silence", "above": 600, "for_each": "version"})
    live.positives(1, 0, version="old")
    live.advance(15 * MINUTE)
    live.positives(1, 0, version="new")
    assert live.look()["state"] == "firing"
    live.api.post(f"{RULE}/reset")
    assert live.look()["state"] == "ok"
    for after in (HOUR, 5 * DAY):
        assert [one["group"] for one in live.look(after)["groups"] if one["state"] == "firing"] == ["new"]


def test_a_reset_of_one_group_accepts_only_its_silence(live):
    live.rule({"metric": "prediction_silence", "above": 600, "for_each": "version"})
    for version in ("retired", "broken"):
        live.positives(1, 0, version=version)
    live.look(15 * MINUTE)
    live.api.post(f"{RULE}/reset", params={"group": "retired"})
    for after in (0, HOUR, 5 * DAY):
        assert [one["group"] for one in live.look(after)["groups"] if one["state"] == "firing"] == ["broken"]


@pytest.mark.parametrize("accepted", ["BR", None], ids=["a country", "events of no country"])
def test_a_reset_of_one_group_leaves_the_others_firing_with_their_baselines(live, accepted):
    def hours(count, hits, accepted_hits):
        for _ in range(count):
            live.advance(HOUR)
            live.positives(hits, 300 - hits, segments={"country": "DE"})
            live.positives(accepted_hits, 300 - accepted_hits, segments={"country": accepted} if accepted else {})
        return {one["group"]: one for one in live.look(MINUTE)["groups"]}

    live.rule(DROP | {"for_each": "country"})
    hours(12, 270, 270)
    before = hours(4, 150, 150)
    assert [one["state"] for one in before.values()] == ["firing", "firing"]
    resolved, *earlier = live.api.post(f"{RULE}/reset", params={"group": accepted or ""}).json()["history"]
    assert (resolved["state"], resolved["group"], len(earlier)) == ("resolved", accepted, 2)

    after = hours(12, 150, 150)
    assert (after[accepted]["state"], after[accepted]["baseline"]["value"]) == ("ok", 0.5)
    assert (after["DE"]["state"], after["DE"]["baseline"]["value"]) == ("firing", 0.9)
    assert after["DE"]["since"] == before["DE"]["since"]
    assert hours(6, 150, 30)[accepted]["state"] == "firing"


def test_a_reset_of_a_group_that_the_rule_lacks_is_refused_and_changes_nothing(live):
    live.rule(DROP | {"for_each": "country"})
    live.positives(1800, 200, segments={"country": "BR"})
    before = live.look(MINUTE)
    for rule, query, status, words in (
        ("r", {"group": "br"}, 404, "has no group 'br'; use one of ['BR']"),
        ("r", {"grop": "BR"}, 422, "grop"),
        ("recall-drop", {"group": "BR"}, 422, "has no `for_each`"),
        ("data", {"group": "labels_stopped"}, 422, "is reset whole"),
    ):
        reply = live.api.post(f"/v1/models/m/alerts/{rule}/reset", params=query)
        assert reply.status_code == status and words in reply.json()["detail"], reply.text
    assert live.look() == before
    assert not live.api.store.models.get("m").problems_accepted_at


@pytest.mark.parametrize("rule", [DROP, DROP | {"baseline": 0.75}, {"metric": "recall", "below": 0.7}])
@pytest.mark.parametrize(
    ("other", "other_hits", "blamed"),
    [({"country": "DE"}, 50, False), ({}, 50, False), ({"country": "DE"}, 90, True)],
    ids=["even", "even with events of no country", "one country"],
)
def test_a_segment_is_blamed_only_if_it_fell_further_than_the_rest(live, rule, other, other_hits, blamed):
    live.rule(rule)
    live.positives(1800, 200, segments={"country": "US"}, timestamp=live.now - DAY)
    live.positives(180, 20, segments=other, timestamp=live.now - DAY)
    live.positives(450, 450, segments={"country": "US"})
    live.positives(other_hits, 100 - other_hits, segments=other)
    (change,) = live.look()["history"]
    assert ("Most of the loss is in country US: 0.500, from 0.900." in change["summary"]) == blamed
    assert change["evidence"]["contributors"][0]["share"] == pytest.approx(1 if blamed else 0.9)


@pytest.mark.parametrize("rule", [DROP, {"metric": "recall", "below": 0.8, "window": "5m"}])
def test_a_backtest_repeats_the_rule_as_it_stood_at_the_end_of_each_minute(live, rule):
    live.rule(rule)
    for hits in np.random.default_rng(0).binomial(300, [0.9] * 8 + [0.7] * 5 + [0.95] * 7).tolist():
        live.positives(hits, 300 - hits)
        status = live.look(MINUTE)
    resolved, fired = status["history"]
    (firing,) = live.api.post(f"{RULE}/backtest").json()["firings"]
    assert (firing["start"], firing["end"], firing["value"]) == (fired["at"], resolved["at"], fired["value"])
