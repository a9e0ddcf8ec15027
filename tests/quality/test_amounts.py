"""Events that carry their served decision or an amount are counted as scikit-learn counts the raw rows."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix

from recallwatch.core.times import DAY, HOUR, MINUTE, format_timestamp
from tests.quality.test_served import CLASSES, change, counts, scored
from tests.support.clocked import FEW_BUCKETS, Service, only_problem


@pytest.fixture
def service(monkeypatch):
    with Service(monkeypatch, wait_seconds=0.001, max_segment_combinations=3) as service:
        yield service


def oracle(label, flagged, weight=None):
    return pytest.approx(confusion_matrix(label, flagged, labels=[0, 1], sample_weight=weight).ravel().tolist())


@pytest.mark.parametrize("task", ["binary", "multilabel"])
@pytest.mark.parametrize("seed", range(2))
def test_figures_as_served_and_by_amount_through_late_labels_corrections_and_deletions(service, task, seed):
    """Half of the events have their own decision. The threshold changes midway, and some combinations overflow."""
    rng, size, width = np.random.default_rng(seed), 1200, 1 if task == "binary" else 2
    service.api.configure(task=task, threshold=0.4375)
    began = service.now = service.now // HOUR * HOUR + HOUR
    hour, label = np.arange(size) // 200, rng.random((size, width)) < 0.3
    score, has_own = scored(rng, label) + 0.0006, rng.random(size) < 0.5
    flagged = np.where(
        has_own[:, None], rng.random((size, width)) < score, score >= np.where(hour < 3, 0.4375, 0.7)[:, None]
    )
    amount, weight = rng.lognormal(3, 1.5, size).round(2), rng.choice([1.0, 4.0], size)
    amount[::50], country = 0, rng.choice(["BR", "US", "DE", "FR", "IN"], size)

    def outcome(row):
        return int(row[0]) if task == "binary" else np.compress(row, CLASSES).tolist()

    def event(at):
        scores = score[at].tolist()
        fields = {"score": scores[0]} if task == "binary" else {"scores": dict(zip(CLASSES, scores, strict=True))}
        fields |= {"id": at, "amount": amount[at], "weight": weight[at], "segments": {"country": country[at]}}
        return (
            fields
            | {"timestamp": began + HOUR * int(hour[at]) + 1}
            | {"prediction": outcome(flagged[at]) if has_own[at] else None}
        )

    for step in range(6):
        service.now = began + step * HOUR
        if step == 3:
            change(service, threshold=0.7)
        service.feed([event(at) for at in np.flatnonzero(hour == step).tolist()])
    for rows in (slice(None), slice(0, None, 7)):
        service.now += HOUR
        label[rows] ^= rows.step is not None
        service.feed([{"id": at, "label": outcome(label[at])} for at in range(size)[rows]], "labels")
    amount[:100] += 5
    flagged[:100] ^= has_own[:100, None]
    service.api.post("/v1/models/m/events", json=[event(at) for at in range(100)], params={"replace": "true"})
    period = {"start": format_timestamp(began + HOUR), "end": format_timestamp(began + 2 * HOUR)}
    assert service.api.delete("/v1/models/m/events", params=period).status_code == 200
    service.work()

    for _merged in range(2):
        for column, name in enumerate([None] if task == "binary" else CLASSES):
            true, served, own = label[:, column], flagged[:, column], score[:, column]
            for weigh, sizes in (({}, weight), ({"weigh": "amount"}, weight * amount)):
                query, sizes = {"start": began} | weigh | ({"class": name} if name else {}), sizes * (hour != 1)
                reply = service.api.read(**query)
                assert (counts(reply), reply["threshold"]) == (oracle(true, served, sizes), None)
                assert [(one["code"], one["affects"]) for one in reply["problems"]] in ([], [("labels_reversed", [])])
                assert reply["flag_rate"] == pytest.approx(np.average(served, weights=weight * (hour != 1)))
                low, high = reply["bounds"]["average_precision"]
                assert low - 1e-9 <= average_precision_score(true, own, sample_weight=sizes) <= high + 1e-9
                assert counts(service.api.read(threshold=0.3, **query)) == oracle(true, own >= 0.3, sizes)
                groups = service.api.read("breakdown", by="country", **query)["groups"]
                assert {one["value"]: counts(one) for one in groups} == {
                    value: oracle(true, served, sizes * (country == value)) for value in set(country)
                }
                points = service.api.read("series", step="1h", **query)["points"]
                assert np.sum([counts(one) for one in points], axis=0).tolist() == oracle(true, served, sizes)
        service.advance(HOUR)


def test_decisions_that_agree_with_the_threshold_leave_it_named(service):
    service.feed({"score": [0.9, 0.2], "prediction": [1, 0], "label": [1, 1]})
    assert service.api.read()["threshold"] == 0.5
    service.feed({"id": "allowed", "score": 0.9, "prediction": 0, "label": 1, "amount": 12.5})
    reply = service.api.read()
    assert (reply["threshold"], reply["recall"]) == (None, pytest.approx(1 / 3))
    assert [one["id"] for one in service.api.read("examples")["examples"]] == ["allowed"]
    (traced,) = service.api.read("events/allowed")["predictions"]
    assert (traced["score"], traced["prediction"], traced["amount"]) == (0.9, 0, 12.5)


def test_a_multiclass_event_counts_under_the_class_that_was_served(service):
    scores = {"cat": 0.6, "dog": 0.4}
    served = ["dog", "other", None]
    service.feed([{"id": at, "scores": scores, "prediction": name, "label": "dog"} for at, name in enumerate(served)])
    reply = service.api.read()
    assert reply["confusion"] == {"labels": ["cat", "dog", "other"], "matrix": [[0, 0, 0], [1, 1, 1], [0, 0, 0]]}
    assert service.api.read(threshold=0.3, **{"class": "dog"})["recall"] == 1
    (traced,) = service.api.read("events/1")["predictions"]
    assert (traced["scores"], traced["prediction"]) == (scores, "other")


def test_late_labels_are_projected_by_the_side_that_was_served(service):
    """All scores are high, but rules let half through. Flagged positives are confirmed at once, and misses slowly."""
    rng, pending = service.rng, []
    service.api.configure(labels={"unlabelled": "negative"}, retention=FEW_BUCKETS)
    for day in range(30):
        service.now += DAY
        ids, served = np.arange(600 * day, 600 * day + 600), rng.random(600) < 0.5
        times = service.now - DAY * rng.uniform(0.01, 0.99, 600)
        service.feed(
            {"id": ids.tolist(), "score": [0.9] * 600, "prediction": served.tolist(), "timestamp": times.tolist()}
        )
        due = times + np.where(served, HOUR, DAY * rng.uniform(1, 6, 600))
        pending += zip(due[::2].tolist(), ids[::2].tolist(), strict=True)
        service.feed([{"id": id, "label": 1, "timestamp": at} for at, id in pending if at <= service.now], "labels")
        pending = [one for one in pending if one[0] > service.now]
    reply = service.api.read(window="5d")
    assert reply["recall"] > 0.7 and reply["estimate"]["recall"] == pytest.approx(0.5, abs=0.05)


def test_a_threshold_is_chosen_by_real_costs_and_the_flag_rate_counts_events(service):
    rng, size = service.rng, 20_000
    label = rng.random(size) < 0.03
    score, amount = scored(rng, label), rng.lognormal(3.5 + label, 1.2).round(2)
    service.feed({"score": score.tolist(), "label": label.tolist(), "amount": amount.tolist()})
    queue = service.api.read("operating-point", max_flag_rate=0.02, weigh="amount")
    assert 380 <= (score >= queue["threshold"]).sum() <= 400
    assert queue["flag_rate"] == pytest.approx((score >= queue["threshold"]).mean())
    assert queue["recall"] == pytest.approx(amount[label & (score >= queue["threshold"])].sum() / amount[label].sum())
    costs = {
        at: (5 + 0.01 * amount[~label & (score >= at)]).sum() + amount[label & (score < at)].sum() for at in set(score)
    }
    for weigh in ({}, {"weigh": "amount"}):
        found = service.api.read("operating-point", cost_fp=5, cost_fp_amount=0.01, cost_fn_amount=1, **weigh)
        assert (found["cost"], costs[found["threshold"]]) == pytest.approx([min(costs.values())] * 2)


@pytest.mark.parametrize("kind", ["audit", "holdout"])
def test_the_flag_rate_is_true_under_weights_that_stand_for_events_that_were_sent_too(service, kind):
    service.api.configure(labels={"unlabelled": "sampled"})
    flagged, passed = [{"score": 0.9, "label": 1}] * 1000, [{"score": 0.1, "label": 0}] * 3000
    if kind == "audit":
        passed = [{"score": 0.1, "label": 0, "weight": 10}] * 300 + [{"score": 0.1}] * 2700
    else:
        flagged = [{"score": 0.9, "label": 1, "weight": 10}] * 100 + [{"score": 0.9, "observable": False}] * 900
    service.feed(
        [one | {"amount": 7} for one in flagged + passed + [{"score": 0.1, "label": 1}] * 1000 * (kind == "holdout")]
    )
    share = 0.25 if kind == "audit" else 0.2
    for weigh in ({}, {"weigh": "amount"}):
        reply = service.api.read(**weigh)
        assert (reply["flag_rate"], reply["estimate"]["recall"]) == pytest.approx(
            (share, 1 if kind == "audit" else 0.5)
        )
    assert service.api.read("operating-point", max_flag_rate=share)["threshold"] == 0.9


def test_figures_by_amount_are_unknown_where_events_lack_one(service):
    service.positives(1000, 0.8)
    refused = service.api.get("/v1/models/m/metrics", params={"weigh": "amount"})
    assert refused.status_code == 422 and "no event of this model has an `amount`" in refused.text
    service.now += HOUR
    service.positives(1000, 0.8, amount=20)
    reply = service.api.read(weigh="amount")
    assert (reply["estimate"]["recall"], only_problem(reply)["code"]) == (None, "amounts_missing")
    assert service.gate(0.5, weigh="amount") == "unknown" and service.gate(0.5, weigh="amount", window="30m") == "pass"
    assert not service.api.read("operating-point", cost_fp=1, cost_fn_amount=1)["found"]


@pytest.mark.parametrize(
    ("fields", "says"),
    [({"amount": -1}, "0 or more"), ({"amount": 1e11, "weight": 100}, "larger unit"), ({"amount": "12 EUR"}, "number")],
)
def test_a_bad_amount_is_rejected_with_its_cause(service, fields, says):
    (error,) = service.api.post("/v1/models/m/events", json=[{"score": 0.5}, {"score": 0.5} | fields]).json()["errors"]
    assert error["field"] == "amount" and says in error["detail"]


def test_a_rule_by_amount_pages_when_only_the_large_frauds_get_through(service):
    service.feed({"score": 0.9, "label": 1, "amount": 1})
    service.api.put("/v1/models/m/alerts/money", json={"metric": "recall", "drop": 0.1, "weigh": "amount"})
    states = []
    for hour in range(60):
        service.now += HOUR + MINUTE
        large = service.rng.random(1000) < 0.03
        caught = service.rng.random(1000) < np.where(large & (hour >= 48), 0.1, 0.8)
        service.feed(
            {"score": (0.1 + 0.8 * caught).tolist(), "label": [1] * 1000, "amount": (10 + 990 * large).tolist()}
        )
        states.append((service.rule("money")["state"], service.api.read("alerts/recall-drop")["state"]))
    assert (states[47], states[-1]) == (("ok", "ok"), ("firing", "ok"))


def test_amounts_that_stop_page_and_leave_the_figures_by_count_alone(service):
    for hour in range(33):
        service.live(1, **({"amount": [5.0] * 100} if hour < 30 else {}))
        assert hour >= 30 or service.rule()["state"] != "firing"
    assert service.rule()["state"] == "firing" and only_problem(service.model())["code"] == "amounts_stopped"
    assert service.gate(0.5, window="6h") == "pass"
    service.live(1, amount=[5.0] * 100)
    assert service.model()["problems"] == []


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.7])
def test_an_audit_that_follows_the_served_decisions_is_corrected_at_any_threshold(service, threshold):
    """An allow list clears mostly good customers. All that is blocked is reviewed, and a tenth of the rest."""
    rng, size = service.rng, 60_000
    service.api.configure(labels={"unlabelled": "sampled"})
    label = rng.random(size) < 0.1
    score = scored(rng, label)
    blocked = (score >= 0.5) & (rng.random(size) > np.where(label, 0.05, 0.6))
    known = np.where(blocked | (rng.random(size) < 0.1), label, None)
    service.feed({"score": score.tolist(), "prediction": blocked.tolist(), "label": known.tolist()})
    estimate, flagged = service.api.read(threshold=threshold)["estimate"], score >= threshold
    truth = {"precision": label[flagged].mean(), "recall": flagged[label].mean()}
    truth["average_precision"] = average_precision_score(label, score)
    assert {name: estimate[name] for name in truth} == pytest.approx(truth, abs=0.03)


def test_recall_by_amount_allows_for_large_claims_that_take_longer(service):
    """Recall is 0.6 whatever the amount. Hits are known in an hour, small misses in days, and large ones in weeks."""
    rng, size, waiting = service.rng, 1000, np.empty((0, 2))
    service.api.configure(labels={"unlabelled": "negative", "horizon": "16d"})
    for day in range(30):
        service.now += DAY
        ids, time = np.arange(size) + size * day, service.now - HOUR * rng.choice([3, 9, 15, 21], size)
        amount, caught = rng.lognormal(3, 1, size).round(2), rng.random(size) < 0.6
        columns = {"id": ids, "score": 0.1 + 0.8 * caught, "amount": amount, "timestamp": time}
        service.feed({name: column.tolist() for name, column in columns.items()})
        days = np.where(amount > 40, rng.uniform(8, 14, size), rng.uniform(1, 5, size))
        waiting = np.vstack([waiting, np.column_stack([ids, time + np.where(caught, HOUR, DAY * days)])])
        due, waiting = waiting[waiting[:, 1] <= service.now], waiting[waiting[:, 1] > service.now]
        service.feed([{"id": int(at), "label": 1, "timestamp": when} for at, when in due.tolist()], "labels")
    for window in ("7d", "14d"):
        estimate = service.api.read(window=window, weigh="amount")["estimate"]
        low, high = estimate["intervals"]["recall"]
        assert estimate["recall"] == pytest.approx(0.6, abs=0.04) and low < 0.6 < high < low + 0.25
