import numpy as np
import pytest

from recallwatch.quality.change_points import change_points
from recallwatch.quality.figures import Figure
from recallwatch.quality.statistics import Sum
from testbed.lasting_changes import claims_a_change, flight_days, found_in, simulated_days, with_drop
from tests.support.public_data import public_file


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([0.8] * 20 + [0.6] * 6 + [0.8] * 20, [20, 26]),
        ([0.8] * 15 + [0.7] * 15 + [0.5] * 15, [15, 30]),
        ([0.8] * 27 + [0.2] * 3, [27]),
        ([0.8] * 80 + [0.2] + [0.8] * 9, []),  # one bad day does not last
        ([0.8] * 89 + [0.2], []),
        ([0.8] * 88 + [0.2] * 2, []),
        ([0.8] * 5 + [0.2] * 4, []),  # too few days to know what is usual
        ([1] * 20, []),
        ([1] * 12 + [0] * 12, [12]),
    ],
)
def test_only_levels_that_last_are_found(levels, expected):
    runs = np.random.default_rng(0).binomial(2000, levels, (20, len(levels))) / 2000
    found = [[point.at for point in change_points(rates, np.full(rates.size, 2000.0))] for rates in runs]
    assert found.count(expected) >= 19  # each stretch has a 1% chance of a false one


def test_healthy_traffic_seldom_has_a_change():
    random = np.random.default_rng(1)
    runs = [simulated_days(random, 45, weekend=0.05, likeness=0.2, growth=3) for _ in range(200)]
    assert np.mean([claims_a_change(days) for days in runs]) <= 0.05


def test_real_days_in_random_order_seldom_have_a_change_and_a_planted_one_is_dated():
    flights, random = flight_days(public_file("nyc_flights.csv.gz")), np.random.default_rng(2)
    assert np.mean([claims_a_change(random.permutation(flights)[:60]) for _ in range(200)]) <= 0.05
    runs = [found_in(with_drop(random, random.permutation(flights)[:60], 40, 0.25), "recall") for _ in range(20)]
    assert sum(any(one.earliest <= 40 <= one.latest for one in run) for run in runs) >= 18


@pytest.mark.parametrize(("share", "trials"), [(0.8, 50), (1, 3), (0, 1), (0.5, 1e7), (0.999, 1e4)])
def test_a_figure_carries_its_number_of_trials(share, trials):
    hits, misses = (Sum(count, count, 1) for count in (share * trials, (1 - share) * trials))
    assert Figure.counted(hits, misses).size == pytest.approx(trials, rel=1e-4)
