import numpy as np
import pytest

from recallwatch.core.times import DAY, HOUR
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE
from recallwatch.quality.delays.arrival import RECALL
from recallwatch.quality.delays.learning import learn_delays
from testbed.late_labels import firings
from testbed.projections import project
from testbed.simulations import START, LateStream
from tests.support.labelled_traffic import Traffic

pytestmark = pytest.mark.usefixtures("fixed_clock")

HORIZON = 6 * HOUR
BEGINS, ENDS = START + 10 * DAY + 4 * HOUR, START + 10 * DAY + 14 * HOUR
HOURS = np.arange(BEGINS, ENDS + 10 * HOUR, HOUR)


def stream_of(recall_meanwhile=0.8):
    rng, count = np.random.default_rng(0), 100_000
    at = START + rng.uniform(0, 11 * DAY, count)
    positive = rng.random(count) < 0.5
    recall = np.where((at > BEGINS) & (at < ENDS), recall_meanwhile, 0.8)
    flagged = rng.random(count) < np.where(positive, recall, 0.2)
    delay = rng.uniform(0, np.where(flagged, 2, 4) * HOUR)
    return LateStream(at, flagged.astype(int), np.where(positive, POSITIVE, NEGATIVE), delay, np.ones(count))


def unreported(stream, reported):
    return {
        "all": np.zeros(len(stream.time), bool),
        "half": np.arange(len(stream.time)) % 2 == 0,
        "positives": stream.label == NEGATIVE,
    }[reported]


def fired(stream, lost):
    return firings(stream, (HOURS - START) / DAY, lost, HORIZON)


@pytest.mark.parametrize("reported", ["all", "half", "positives"])
def test_hits_lost_in_an_outage_are_no_drop_once_labels_flow_again(reported):
    stream = stream_of()
    due = stream.time + stream.delay
    lost = unreported(stream, reported) | ((stream.flagged == 1) & (due > BEGINS) & (due < ENDS))
    assert not fired(stream, lost)
    for now in HOURS:
        delay_model = learn_delays(stream.cohorts(now, lost=lost), HORIZON, now)
        window = stream.cohorts(now, since=now - 4 * HOUR, lost=lost)
        assert project(window, delay_model, RECALL, now).settles[1] > 0.7


@pytest.mark.parametrize("reported", ["all", "half", "positives"])
def test_hits_that_turn_into_misses_are_no_outage(reported):
    stream = stream_of(recall_meanwhile=0)
    episode, *_ = fired(stream, unreported(stream, reported))
    assert BEGINS < episode.start <= BEGINS + 4 * HOUR


def test_labels_lost_for_hours_are_warned_of():
    stream, now = stream_of(), ENDS + 4 * HOUR
    due = stream.time + stream.delay
    lost = (due > BEGINS) & (due < BEGINS + 3 * HOUR) & (np.random.default_rng(1).random(due.size) < 0.7)
    assert not learn_delays(stream.cohorts(now), DAY, now).warnings
    assert "labels_missing" in [one.code for one in learn_delays(stream.cohorts(now, lost=lost), DAY, now).warnings]


def test_labels_left_out_of_their_events_for_hours_are_warned_of(api):
    traffic = Traffic.draw(4000, days=0.9)
    age = traffic.time[-1] - traffic.time
    api.configure(retention={"minute": "1h"})
    api.feed(traffic.rows(~((age > 4 * HOUR) & (age < 7 * HOUR) & traffic.chance(0.7))))
    (warning,) = api.read(window="23h")["maturity"]["warnings"]
    assert "of the labels due for predictions from" in warning
