"""Versions that score different events are compared on like traffic, or get no verdict."""

import time

import numpy as np
import pytest

from recallwatch.core.times import DAY, HOUR
from recallwatch.quality.traffic_mix import TrafficMix
from tests.support.canary import Traffic, true_recall
from tests.support.two_versions import OLD, compare

pytestmark = pytest.mark.usefixtures("fixed_clock")


def gate(api, limit="recall=0", **query):
    query = {"version": "v2", "baseline_version": "v1", "window": "all"} | query
    return api.read("check", min_gain=limit, **query)["verdicts"][0]


def covers(like, truth):
    low, high = like["differences"]["recall"]["interval"]
    return low < truth < high


def assert_no_verdict(api, reason):
    like, verdict = compare(api)["like_traffic"], gate(api, "recall=-1")
    assert (like["basis"], {one["value"] for one in like["differences"].values()}) == (None, {None})
    assert (verdict["result"], verdict["detail"]) == ("unknown", like["undefined"]["recall"])
    assert reason in verdict["detail"]


def test_a_canary_that_serves_only_the_easy_country_is_judged_there(api):
    traffic = Traffic.draw(12_000, seed=0)
    api.feed(traffic.columns(0.4 * traffic.is_easy, gain=-0.5))
    reply, there = compare(api), compare(api, segment="country:DE")
    like = reply["like_traffic"]
    assert reply["differences"]["recall"]["interval"][0] > 0
    assert (like["basis"], like["by"]) == ("standardised", ["country"])
    assert "over DE, on 100% of v2's events" in like["description"]
    for name, difference in like["differences"].items():
        assert difference["value"] == pytest.approx(there["differences"][name]["value"])
    assert covers(like, true_recall("DE", -0.5) - true_recall("DE"))
    assert gate(api)["result"] == gate(api, match="flag_rate", limit="roc_auc=0")["result"] == "fail"
    assert gate(api, "recall=-1", min_rows=800)["result"] == "unknown"


def test_an_uneven_mix_is_standardised_to_the_traffic_of_both(api):
    traffic = Traffic.draw(12_000, seed=1)
    columns = traffic.columns(np.where(traffic.is_easy, 0.7, 0.1), gain=-0.3, currency=traffic.is_easy.astype(str))
    api.feed(columns)
    like = compare(api)["like_traffic"]
    hit, version = np.array(columns["score"]) >= 0.5, np.array(columns["version"])
    for side, name in ("candidate", "v2"), ("baseline", "v1"):
        groups = [traffic.labels & traffic.is_easy, traffic.labels & ~traffic.is_easy]
        recalls = [hit[group & (version == name)].mean() for group in groups]
        assert like[side]["recall"] == pytest.approx(np.average(recalls, weights=np.sum(groups, axis=1)))
    assert like["differences"]["recall"]["interval"][1] < 0


def test_flag_rates_are_matched_on_like_traffic(api):
    traffic = Traffic.draw(12_000, seed=2)
    api.feed(traffic.columns(0.5 * traffic.is_easy))
    reply = compare(api, match="flag_rate")
    like = reply["like_traffic"]
    assert like["threshold"] == reply["candidate"]["threshold"] == pytest.approx(0.5, abs=0.04)
    assert like["differences"]["flag_rate"]["value"] == pytest.approx(0, abs=0.002)
    assert covers(like, 0)


@pytest.mark.parametrize("handover", [5, 5.5])
def test_one_model_under_two_names_in_two_periods_gets_no_verdict(api, handover):
    traffic = Traffic.draw(8000, seed=3)
    api.feed(traffic.columns(traffic.day >= handover, drift=0.2))
    assert compare(api)["differences"]["recall"]["interval"][0] > 0
    assert_no_verdict(api, "did not run at the same time")
    periods = {"start": OLD + 6 * DAY, "end": OLD + 10 * DAY, "baseline_start": OLD, "baseline_end": OLD + 5 * DAY}
    reply = api.read("compare", version="v2", baseline_version="v1", **periods)
    assert reply["like_traffic"] is None and reply["differences"]["recall"]["interval"][0] > 0


def test_a_handover_within_the_last_day_gets_no_verdict(api):
    times = time.time() - np.linspace(10 * HOUR, 0, 2000)
    versions = np.repeat(["v1", "v2"], 1000).tolist()
    api.feed(
        {"score": [0.1] * 1000 + [0.9] * 1000, "label": [1] * 2000, "timestamp": times.tolist(), "version": versions}
    )
    assert gate(api, window="24h")["result"] == "unknown"


def test_stray_events_do_not_make_two_versions_run_together(api):
    traffic = Traffic.draw(8000, seed=4)
    api.feed(traffic.columns(np.where(traffic.day >= 5, 0.995, 0.005), drift=0.2))
    assert_no_verdict(api, "differs by time")


def test_a_version_that_was_rolled_back_gets_no_verdict(api):
    traffic = Traffic.draw(8000, seed=5)
    api.feed(traffic.columns((traffic.day >= 4) & (traffic.day < 7)))
    assert_no_verdict(api, "did not run at the same time")


def test_only_the_period_in_which_both_ran_is_compared(api):
    traffic = Traffic.draw(12_000, seed=6)
    api.feed(traffic.columns(0.5 * (traffic.day >= 7), drift=0.2))
    reply = compare(api)
    like = reply["like_traffic"]
    assert reply["differences"]["recall"]["interval"][0] > 0
    assert (like["basis"], like["start"], like["end"]) == (
        "same_period",
        "2023-11-22T00:00:00Z",
        reply["candidate"]["end"],
    )
    assert covers(like, 0)


def test_a_canary_that_is_ramped_up_is_standardised_over_time(api):
    traffic = Traffic.draw(16_000, seed=7)
    api.feed(traffic.columns(np.where(traffic.day < 5, 0.1, 0.6), drift=0.2))
    reply = compare(api)
    assert reply["differences"]["recall"]["interval"][0] > 0
    assert "standardised by time" in reply["like_traffic"]["description"]
    assert covers(reply["like_traffic"], 0)


def test_a_random_canary_is_compared_on_all_its_events(api):
    traffic = Traffic.draw(8000, seed=8)
    api.feed(traffic.columns(0.1, gain=1, shop=traffic.random.zipf(1.5, 8000).clip(max=150).astype(str)))
    reply = compare(api)
    assert reply["like_traffic"]["basis"] == "same_period"
    for name, difference in reply["like_traffic"]["differences"].items():
        assert difference["interval"] == pytest.approx(reply["differences"][name]["interval"])
    assert gate(api, confident=True)["result"] == "pass"


def test_two_keys_that_differ_are_standardised_together(api):
    traffic = Traffic.draw(12_000, seed=9)
    channel = traffic.random.choice(["app", "web"], 12_000)
    api.feed(traffic.columns(0.5 * traffic.is_easy * (channel == "app"), channel=channel))
    like, there = compare(api)["like_traffic"], compare(api, segment=["channel:app", "country:DE"])
    assert like["by"] == ["channel", "country"] and "over app/DE" in like["description"]
    assert like["differences"]["recall"]["value"] == pytest.approx(there["differences"]["recall"]["value"])


def test_two_keys_with_too_many_values_get_no_verdict(api):
    traffic = Traffic.draw(12_000, seed=9)
    city, shop = traffic.random.integers(0, 20, (2, 12_000))
    api.feed(traffic.columns(0.5 * (city < 10) * (shop < 10), city=city.astype(str), shop=shop.astype(str)))
    assert_no_verdict(api, "too many values of city and shop")
    assert covers(compare(api, segment=[f"city:{at}" for at in range(10)] + ["shop:0"])["like_traffic"], 0)


def test_versions_with_no_value_in_common_get_no_verdict(api):
    traffic = Traffic.draw(4000, seed=10)
    api.feed(traffic.columns(traffic.is_easy))
    assert_no_verdict(api, "differs by country, and 0% of v2's")


def test_strata_with_too_few_labels_get_no_verdict(api):
    traffic = Traffic.draw(4000, seed=11)
    shop = traffic.random.integers(0, 100, 4000)
    api.feed(traffic.columns(np.where(shop < 50, 0.7, 0.2), shop=shop.astype(str)))
    assert_no_verdict(api, "wait for more labels")


def test_a_version_without_events_gets_no_verdict(api):
    api.feed(Traffic.draw(400, seed=12).columns(0))
    assert_no_verdict(api, "v2 has no events")


def test_a_multiclass_canary_is_standardised_too(api):
    traffic = Traffic.draw(6000, seed=13)
    columns, truth = traffic.columns(0.4 * traffic.is_easy), traffic.random.integers(0, 3, 6000)
    scores = traffic.random.normal(size=(6000, 3)) + np.eye(3)[truth] * np.where(traffic.is_easy, 2, 0.5)[:, None]
    del columns["score"]
    api.feed(
        columns | {"scores": dict(zip("abc", scores.T.tolist(), strict=True)), "label": ["abc"[at] for at in truth]}
    )
    like = compare(api)["like_traffic"]
    assert like["by"] == ["country"] and covers(like, 0)


def mix_of(is_candidate, values, weight=None, is_positive=None):
    size = is_candidate.size
    weight = np.ones(size) if weight is None else weight
    is_positive = np.zeros(size, bool) if is_positive is None else is_positive
    rows, everywhere = np.ones(size, int), np.ones(size, bool)
    time_slice = np.arange(size) * 8 // size
    return TrafficMix(is_candidate, time_slice, values, is_positive, rows, weight, weight**2, everywhere, everywhere)


@pytest.mark.parametrize(("size", "share", "weights"), [(300, 0.5, [1]), (3000, 0.02, [1]), (3000, 0.1, [1, 1, 20])])
def test_a_random_split_is_rarely_called_unlike(size, share, weights):
    random, unlike = np.random.default_rng(size), 0
    for _ in range(200):
        values = {"country": random.integers(0, 5, size), "shop": random.zipf(1.3, size) % 2000}
        mix = mix_of(random.random(size) < share, values, random.choice(weights, size).astype(float))
        unlike += mix.steady_runs(8) != [0] or bool(mix.keys_to_stratify([0]))
    assert unlike <= 6


def test_a_small_group_that_is_left_out_matters_only_if_it_has_many_positives():
    random = np.random.default_rng(0)
    is_rare = random.random(100_000) < 0.005
    is_candidate, values = (random.random(100_000) < 0.5) & ~is_rare, {"tier": is_rare.astype(int)}
    for rate, keys in (0.01, []), (0.5, ["tier"]):
        is_positive = random.random(100_000) < np.where(is_rare, rate, 0.01)
        assert mix_of(is_candidate, values, is_positive=is_positive).keys_to_stratify([0]) == keys


def payments(size, seed, share, sigma=1):
    """Draw a worse canary, which gets `share(amount, is_easy)` of the payments. Large ones are harder for both."""
    traffic = Traffic.draw(size, seed=seed)
    amount = traffic.random.lognormal(3.5, sigma, size).round(2) * np.where(traffic.is_easy, 1, 5)
    columns = traffic.columns(share(amount, traffic.is_easy), gain=-0.3)
    score = np.array(columns["score"]) ** np.where(amount < 30, 0.5, 1.5)
    return columns | {"amount": amount.tolist(), "score": score.round(3).tolist()}


@pytest.mark.parametrize("weigh", [{}, {"weigh": "amount"}])
def test_a_canary_that_serves_only_small_payments_gets_no_verdict(api, weigh):
    api.feed(payments(8000, 14, lambda amount, _: 0.4 * (amount < 30)))
    verdict = gate(api, confident=True, **weigh)
    assert verdict["result"] == "unknown" and "differs in its amounts" in verdict["detail"]


def test_amounts_that_differ_only_between_strata_leave_a_verdict_whose_flag_rates_count_events(api):
    columns = payments(16_000, 15, lambda _, is_easy: np.where(is_easy, 0.7, 0.3), sigma=0.5)
    api.feed(columns)
    score, version = np.array(columns["score"]), np.array(columns["version"])
    is_easy = Traffic.draw(16_000, seed=15).is_easy
    like = compare(api, weigh="amount")["like_traffic"]
    for side, name in ("candidate", "v2"), ("baseline", "v1"):
        rates = [(score[group & (version == name)] >= 0.5).mean() for group in (is_easy, ~is_easy)]
        assert like[side]["flag_rate"] == pytest.approx(np.average(rates, weights=[is_easy.sum(), (~is_easy).sum()]))
    thresholds = {
        compare(api, match="flag_rate", **weigh)["like_traffic"]["threshold"] for weigh in ({}, {"weigh": "amount"})
    }
    assert len(thresholds) == 1


def test_a_baseline_that_sends_no_amounts_is_compared_by_count(api):
    columns = payments(4000, 16, lambda *_: 0.5)
    api.feed(columns | {"amount": np.where(np.array(columns["version"]) == "v2", columns["amount"], None).tolist()})
    assert compare(api)["like_traffic"]["basis"] == "same_period"


@pytest.mark.parametrize("split", ["random", "by merchant", "random, with labels that follow flags"])
def test_what_can_be_known_inside_other_is_used_and_the_rest_is_said(api, split):
    random, size = np.random.default_rng(17), 8000
    api.feed({"score": [0.9] * 200, "version": "v1", "segments": {"merchant": list(range(200))}})
    is_easy = random.random(size) < 0.5
    is_candidate = (random.random(size) < 0.4) & (is_easy | (split != "by merchant"))
    label = random.random(size) < np.where(is_easy, 0.3, 0.05)
    is_flagged = label & (random.random(size) < np.where(is_candidate, 0.9, 0.4))
    api.feed(
        {
            "score": (0.1 + 0.8 * is_flagged).tolist(),
            "label": np.where(is_flagged | ("labels" not in split), label, None).tolist(),
            "version": np.where(is_candidate, "v2", "v1").tolist(),
            "segments": {"merchant": np.where(is_easy, "easy", "hard").tolist()},
        }
    )
    if split == "by merchant":
        assert_no_verdict(api, "share of positives inside __other__")
    else:
        assert "100% of v2's events are in __other__" in compare(api)["like_traffic"]["description"]


@pytest.mark.parametrize(("size", "share"), [(300, 0.5), (3000, 0.02), (10_000, 0.1)])
def test_a_random_split_of_heavy_tailed_amounts_is_rarely_called_unlike(size, share):
    random, unlike = np.random.default_rng(size), 0
    for _ in range(100):
        is_candidate, amount = random.random(size) < share, random.lognormal(3, 2.5, size)
        unlike += mix_of(is_candidate, {}).amount_ratio(mix_of(is_candidate, {}, amount), []) is not None
    assert unlike <= 1
