from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from recallwatch.alerts.drop.contributors import losses
from recallwatch.alerts.drop.outlook import baseline_of, described
from recallwatch.alerts.drop.rule import DropRule
from recallwatch.alerts.drop.trials import trials_of
from recallwatch.alerts.drop.verdict import DropTest
from recallwatch.alerts.states import Timing, replay
from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.counts.cohorts import POSITIVE
from recallwatch.quality.delays.arrival import RECALL
from recallwatch.schema.alert_state import AlertState, Baseline
from testbed.drop_detection import A_DAY, WARM_UP, drop_rule, false_alarms, median_delay
from testbed.late_labels import firings
from testbed.simulations import START, LateStream, fraud_stream, inline_cohorts
from testbed.streams import DEFAULT_RULE, INLINE

GIVEN = replace(DEFAULT_RULE, baseline=Baseline(0.8))


def cohorts(recall, positives, length=DAY, seed=0, start=START):
    hits = np.random.default_rng(seed).binomial(positives, np.clip(recall, 0, 1))
    return inline_cohorts(start + length * np.arange(len(hits)), length, hits, positives - hits)


def trials(*args, **options):
    return trials_of(cohorts(*args, **options), INLINE, RECALL, START)


def once(rule, series, now=None, memory=None):
    now = float(now or series.end[-1])
    test, memory = DropTest(rule, series, INLINE, np.array([now]), live=True), memory or AlertState()
    memory, reading = described(test, memory, test.judge(memory, now), now)
    memory = test.advanced(memory, reading, Timing(), now)
    return replace(memory, baseline=baseline_of(test, memory, now)), reading


def episodes(rule, series):
    times = 1.0 * series.end
    test = DropTest(rule, series, INLINE, times, live=False)
    return replay(
        lambda states, now: {None: test.step(states.get(None, AlertState()), Timing(), now)}, times.tolist()
    ).episodes


def test_the_delay_is_near_the_limit_within_the_budget():
    detector = partial(drop_rule, A_DAY, wobble=0)
    assert false_alarms(detector, 300_000) <= 1
    assert median_delay(partial(detector, warm_up=WARM_UP), 60) <= 240


def test_the_budget_holds_over_fifty_wobbling_segments_with_learned_baselines():
    budget, days = 5, 73
    rule = DropRule(0.05, budget / 50)
    rng = np.random.default_rng(0)
    volumes = np.geomspace(30, 100_000, 50).astype(int)
    alarms = sum(len(episodes(rule, trials(rng.normal(0.8, 0.01, days), n, seed=n))) for n in volumes)
    assert alarms <= budget * days / 365


def test_the_budget_holds_with_very_uneven_weights():
    rng = np.random.default_rng(0)
    weight, hit = rng.lognormal(0, 1.5, (730, 300)), rng.random((730, 300)) < 0.8
    series = inline_cohorts(START + DAY * np.arange(730), DAY, hit.sum(axis=1), (~hit).sum(axis=1))
    for table, power in ((series.weight, 1), (series.square, 2)):
        table[:, :, POSITIVE] = np.stack([(weight**power * side).sum(axis=1) for side in (~hit, hit)], axis=1)
    assert len(episodes(GIVEN, trials_of(series, INLINE, RECALL, START))) <= 2


def test_the_unit_of_the_weights_does_not_matter():
    plain = cohorts([0.8] * 5 + [0.6], 400)
    scaled = replace(plain, weight=plain.weight * 1e6, square=plain.square * 1e12)
    one, other = (once(GIVEN, trials_of(series, INLINE, RECALL, START))[1] for series in (plain, scaled))
    assert one.verdict == "breached"
    assert other.statistic == pytest.approx(one.statistic)


def test_late_labels_keep_the_budget_and_the_attack_fires():
    assert sum(len(firings(fraud_stream(seed, 515), range(150, 515, 14))) for seed in range(2)) <= 2
    for seed in range(3):
        (episode,) = firings(fraud_stream(seed, 180, attack_day=150), range(150, 180, 4))
        assert episode.start > START + 150 * DAY
        assert episode.judgement.value < 0.6


def test_an_outage_of_labels_does_not_resolve_an_attack():
    stream = fraud_stream(0, 260, attack_day=150)
    lost = (stream.flagged == 0) & (stream.time + stream.delay > START + 178 * DAY)
    (episode,) = firings(stream, range(170, 260, 6), lost=lost)
    assert episode.end is None


def test_an_outage_of_the_reviews_is_no_drop():
    stream = fraud_stream(0, 220)
    lost = (stream.flagged == 1) & (stream.time + stream.delay > START + 150 * DAY)
    assert not firings(stream, range(150, 220, 5), lost=lost)


def after_the_weekend(times):
    weekday = (times // DAY + 3) % 7
    return np.where(weekday >= 5, (times // DAY + 7 - weekday) * DAY + 9 * HOUR, times)


@pytest.mark.parametrize(
    "labelled_at",
    [
        pytest.param(lambda at, hit, u: at + np.where(hit, 1, 3) * DAY, id="fixed delays"),
        pytest.param(lambda at, hit, u: np.where(hit, at, np.ceil(at / DAY / 7 + u / 2) * 7 * DAY), id="weekly batch"),
        pytest.param(
            lambda at, hit, u: np.where(hit, after_the_weekend(at + u * HOUR), at + u * 5 * DAY), id="weekends"
        ),
        pytest.param(
            lambda at, hit, u: at + u * DAY * np.where(hit, 0.3 + 3 * (at > START + 42 * DAY), 2), id="backlog"
        ),
    ],
)
def test_an_uneven_flow_of_labels_neither_causes_nor_hides_an_alert(labelled_at):
    rng, count = np.random.default_rng(0), 62_000
    at = START + rng.uniform(0, 62 * DAY, count)
    hit = rng.random(count) < np.where(at < START + 48 * DAY, 0.8, 0.55)
    delay = labelled_at(at, hit, rng.random(count)) - at
    stream = LateStream(at, hit.astype(int), np.full(count, POSITIVE), delay, np.ones(count), 20_000)
    first, *_ = firings(stream, [*np.arange(41, 48, 0.7), 61], horizon=14 * DAY)
    assert first.start == START + 61 * DAY


def test_a_slow_decline_never_becomes_normal():
    (episode,) = episodes(DEFAULT_RULE, trials(np.linspace(0.9, 0.8, 400), 2000))
    assert episode.judgement.finding.baseline == pytest.approx(0.9, abs=0.015)
    assert episode.end is None


@pytest.mark.parametrize(
    "at_first", [trials([1.0] * 100, 200), trials([0.8] * 100, 20)], ids=["hits first", "shuffled"]
)
def test_the_order_of_a_backfill_does_not_spoil_the_baseline(at_first):
    whole = trials([0.8] * 100, 250)
    early, _ = once(DEFAULT_RULE, at_first)
    assert early.baseline
    assert once(DEFAULT_RULE, whole, memory=early)[0].baseline == once(DEFAULT_RULE, whole)[0].baseline


def test_a_long_drop_resolves_soon_after_it_ends_and_stays_resolved():
    (episode,) = episodes(GIVEN, trials([0.8] * 20 + [0.5] * 200 + [0.8] * 30, 1000))
    assert episode.start == START + 21 * DAY
    assert episode.judgement.start == START + 20 * DAY
    assert START + 220 * DAY < episode.end <= START + 224 * DAY


def test_a_large_drop_fires_on_a_hundred_positives():
    series = trials([0.8] * 100 + [0.3], 100, MINUTE)
    assert once(GIVEN, series, now=series.start[-1] + 1)[0].state == "firing"


def test_a_perfect_model_does_not_fire_on_its_first_miss():
    series = trials([1.0] * 20, 200)
    series.misses[-1] = series.miss_square[-1] = 1
    assert not episodes(DEFAULT_RULE, series)
    assert not episodes(replace(DEFAULT_RULE, baseline=Baseline(1.0)), series)
    assert episodes(DEFAULT_RULE, trials([1.0] * 20 + [0.9] * 3, 200))


def test_a_drop_that_is_over_or_long_past_pages_nobody():
    assert once(GIVEN, trials([0.8] * 5 + [0.4] * 10 + [0.8] * 3, 1000))[0].state == "ok"
    ended_badly = trials([0.8] * 5 + [0.4] * 10, 1000)
    assert once(GIVEN, ended_badly, now=ended_badly.end[-1] + 3 * DAY)[0].state == "stale"
    ended_badly.start[-1] += 30 * DAY
    ended_badly.end[-1] += 30 * DAY
    ended_badly.hits[-1], ended_badly.misses[-1] = 8, 2
    assert once(GIVEN, ended_badly)[0].state != "firing"


def test_a_backfill_that_passes_through_a_recent_drop_pages_nobody():
    series = trials([0.8] * 5 + [0.4] * 20 + [0.8] * 5, 2000, HOUR)
    memory, now = AlertState(), series.end[-1]
    for second, loaded in enumerate(series.end):
        memory, _ = once(GIVEN, series.until(loaded), now + 2 * second, memory)
        assert memory.state != "firing"


def test_a_drop_in_data_that_comes_hours_late_still_fires():
    series = trials([0.8] * 5 + [0.4] * 5, 2000, HOUR)
    memory, _ = once(GIVEN, series, series.end[-1] + 6 * HOUR)
    assert memory.state == "pending"
    assert once(GIVEN, series, series.end[-1] + 6 * HOUR + 20, memory)[0].state == "firing"


def test_missing_data_never_resolves():
    series = trials([0.8, 0.5], 1000)
    memory, _ = once(GIVEN, series)
    for left in (series, series[:0]):
        memory, reading = once(GIVEN, left, series.end[-1] + 400 * DAY, memory)
        assert memory.state == "firing"
        assert reading.reason


def test_too_little_data_says_how_much_is_needed():
    memory, reading = once(DEFAULT_RULE, trials([0.8] * 3, 20))
    assert memory.state == "insufficient_data"
    assert "60 of 100 " in reading.reason


def test_the_smallest_detectable_drop_is_found_about_half_of_the_time():
    detectable = np.median([once(GIVEN, trials([0.8] * 7, 60, seed=seed))[1].outlook.smallest for seed in range(9)])
    found = [once(GIVEN, trials([0.8 - detectable] * 7, 60, seed=seed))[0].state == "firing" for seed in range(200)]
    assert 0.4 < np.mean(found) < 0.65
    assert once(GIVEN, trials([0.8] * 7, 6000))[1].outlook.smallest < detectable / 2


def test_a_group_that_was_always_weak_is_not_blamed():
    groups = {"weak": trials([0.5] * 10, 5000), "fell": trials([0.9] * 8 + [0.7] * 2, 5000)}
    first, *_ = losses(groups, START + 8 * DAY, overall=0.7)
    assert first.group == "fell"
    assert first.share > 0.9


def test_one_huge_weight_does_not_blind_the_rule():
    series = cohorts([0.8] * 30 + [0.3], 3000)
    series.weight[20, 1, POSITIVE] += 10_000
    series.square[20, 1, POSITIVE] += 10_000**2
    assert once(DEFAULT_RULE, trials_of(series, INLINE, RECALL, START))[0].state == "firing"


def test_a_baseline_period_that_has_only_just_ended_serves():
    series = trials([0.8] * 70, 3000)
    rule = replace(DEFAULT_RULE, baseline=(series.start[-4], series.start[-1]))
    assert once(rule, series)[0].state == "ok"
