from dataclasses import replace

import numpy as np
import pytest

from recallwatch.core.times import DAY, HOUR
from recallwatch.counts.cohorts import POSITIVE
from recallwatch.quality.delays.arrival import RECALL, Kind, Ratio
from recallwatch.quality.delays.learning import learn_delays
from testbed.late_labels import projection_accuracy
from testbed.projections import project
from testbed.simulations import (
    FRAUD_HORIZON,
    START,
    LateStream,
    fraud_stream,
    inline_cohorts,
    lognormal_delay,
    two_humped_delay,
)

NOW = START + 150 * DAY
WINDOW = NOW - 28 * DAY


def projected(stream, now=NOW, since=WINDOW, lost=None, horizon=FRAUD_HORIZON, ratio=RECALL):
    delay_model = learn_delays(stream.cohorts(now, lost=lost), horizon, now)
    return project(stream.cohorts(now, since, lost), delay_model, ratio, now), delay_model


def codes(delay_model):
    return {warning.code for warning in delay_model.warnings}


@pytest.mark.parametrize("delay", [lognormal_delay, two_humped_delay])
@pytest.mark.parametrize("attacked", [False, True])
def test_projected_recall_is_near_the_truth_where_the_observed_one_is_far_off(delay, attacked):
    mean = projection_accuracy(40, attacked, delay)
    assert abs(mean.projected - mean.truth) < 0.02
    assert mean.observed - mean.truth > (0.25 if attacked else 0.18)
    assert mean.covered >= 0.9
    assert mean.warned <= 0.05


def test_the_interval_is_narrow_enough_to_show_the_attack():
    projection, _ = projected(fraud_stream(0, 150, attack_day=122))
    assert projection.interval[1] < 0.6


def test_delays_are_learned_without_the_bias_of_young_cohorts():
    stream = fraud_stream(1, 75)
    _, delay_model = projected(stream, now=START + 75 * DAY, since=START)
    seen = stream.delay[(stream.flagged == 0) & (stream.time + stream.delay <= START + 75 * DAY)]
    assert np.median(seen) < 18.5 * DAY
    assert delay_model.distributions[Kind.MISS].curve.quantile(0.5) == pytest.approx(20 * DAY, rel=0.06)
    assert delay_model.distributions[Kind.HIT].curve.quantile(0.9) == pytest.approx(0.9 * DAY, rel=0.06)


def test_a_history_shorter_than_the_horizon_gives_a_reason_instead_of_a_projection():
    projection, _ = projected(fraud_stream(0, 40), now=START + 40 * DAY, since=START)
    assert projection.value is None
    assert "older than 60d" in projection.reason


def test_a_window_too_young_to_have_its_misses_is_not_projected():
    projection, _ = projected(fraud_stream(0, 150), since=NOW - 3 * DAY)
    assert projection.value is None
    assert "longer window" in projection.reason


def test_a_final_window_projects_what_it_shows():
    stream = fraud_stream(0, 50)
    projection, _ = projected(stream, since=START)
    assert projection.value == pytest.approx(stream.recall(START, NOW))
    assert projection.complete


def test_labels_inside_events_are_complete():
    cohorts = inline_cohorts(np.array([NOW - 60]), 60, np.array([30]), np.array([10]))
    assert project(cohorts, learn_delays(cohorts, 7 * DAY, NOW), RECALL, NOW).value == 0.75


def test_an_inline_backfill_does_not_pass_for_instant_labels():
    stream = fraud_stream(2, 150)
    cohorts = stream.cohorts(NOW)
    for table in (cohorts.rows, cohorts.weight, cohorts.square):
        table[:30, :, POSITIVE] += [1340, 2660]
    delay_model = learn_delays(cohorts, FRAUD_HORIZON, NOW)
    assert project(stream.cohorts(NOW, WINDOW), delay_model, RECALL, NOW).value == pytest.approx(0.665, abs=0.07)


def test_delays_past_the_horizon_teach_nothing():
    stream = fraud_stream(0, 20)
    backfilled = replace(stream, delay=NOW - 1 - stream.time)
    assert not learn_delays(backfilled.cohorts(NOW), FRAUD_HORIZON, NOW).distributions


def test_a_model_that_labels_everything_need_not_wait_out_its_horizon():
    rng, now = np.random.default_rng(0), START + 20 * HOUR
    flagged = (rng.random(40_000) < 0.7).astype(int)
    delay = rng.uniform(0, np.where(flagged, 60, 6 * HOUR))
    stream = LateStream(rng.uniform(START, now, 40_000), flagged, np.full(40_000, POSITIVE), delay, np.ones(40_000))
    projection, _ = projected(stream, now, since=now - 4 * HOUR, horizon=7 * DAY)
    assert projection.value == pytest.approx(0.7, abs=0.02)


def test_weights_count_in_the_projection_and_widen_its_interval():
    errors = []
    for seed in range(20):
        plain = fraud_stream(seed, 150)
        weight = np.random.default_rng(seed).lognormal(0, 1, len(plain.time)) * np.where(plain.flagged, 1, 3)
        weighted = replace(plain, weight=weight)
        projection, _ = projected(weighted)
        errors.append(projection.value - weighted.recall(WINDOW, NOW))
    assert abs(np.mean(errors)) < 0.025
    assert np.ptp(projection.interval) > np.ptp(projected(plain)[0].interval)


@pytest.mark.parametrize("unlabelled_is_negative", [False, True])
def test_precision_is_projected_when_false_alarms_take_longer_or_never_come(unlabelled_is_negative):
    ratio, values = Ratio.of("precision", unlabelled_is_negative), []
    for seed in range(10):
        stream = fraud_stream(seed, 150)
        false_alarm = stream.label != POSITIVE
        slow = replace(stream, delay=stream.delay * np.where(false_alarm, 40, np.where(stream.flagged, 20, 1)))
        values.append(projected(slow, lost=false_alarm if unlabelled_is_negative else None, ratio=ratio)[0].value)
    assert np.mean(values) == pytest.approx(26.6 / 86.6, abs=0.015)


@pytest.mark.parametrize("sides", [[0], [0, 1]])
def test_an_outage_of_labels_warns_and_does_not_pass_for_better_recall(sides):
    values = []
    for seed in range(10):
        stream = fraud_stream(seed, 150)
        lost = np.isin(stream.flagged, sides) & (stream.time + stream.delay > NOW - 10 * DAY)
        projection, delay_model = projected(stream, lost=lost)
        assert "labels_stopped" in codes(delay_model)
        values.append(projection.value)
    assert np.mean(values) < 0.665 + 0.03


def test_a_model_that_was_switched_off_is_no_outage():
    assert not projected(fraud_stream(0, 80))[1].warnings


def test_delays_that_stop_matching_warn_and_widen_the_interval():
    stream = fraud_stream(0, 150)
    hurried = replace(stream, delay=stream.delay / np.where((stream.flagged == 0) & (stream.time > WINDOW), 3, 1))
    projection, delay_model = projected(hurried)
    assert codes(delay_model) == {"delays_changed"}
    assert projection.interval[0] <= stream.recall(WINDOW, NOW) <= projection.interval[1]


def test_old_complete_cohorts_do_not_make_young_ones_pass_for_complete():
    # So many that the share of them that may be outstanding exceeds all that the young cohorts are waiting for.
    rng, now, count = np.random.default_rng(0), START + 30 * DAY, 300_000
    delay = rng.uniform(0, 12 * HOUR, count)
    stream = LateStream(
        rng.uniform(START, now, count), np.zeros(count, int), np.full(count, POSITIVE), delay, np.ones(count)
    )
    delay_model = learn_delays(stream.cohorts(now), 7 * DAY, now)
    assert not delay_model.warnings
    assert delay_model.distributions[Kind.MISS].curve.error.max() < 0.06
