"""The built-in rules on traffic with cycles, bursts and a varying mix. `benchmarks.pager` is the long form."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from recallwatch.alerts.drop.following import ORDINARY
from recallwatch.alerts.states import Timing
from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.schema.alert_state import AlertState
from testbed.simulations import START
from testbed.streams import DEFAULT_RULE, TRAITS, Stream, hourly_counts, recorded, segmented, simulated
from tests.support.clocked import Service
from tests.support.public_data import public_file

AT = 60 * 24 + 9
PAIR = {"country": "BR", "os": "android"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def hours(time):
    return (time - START) / HOUR


def with_extra_misses(stream, at, extra):
    misses = stream.misses.copy()
    misses[at : at + len(extra), 0] += extra
    return replace(stream, misses=misses)


@pytest.mark.parametrize("a_day", [30, 3000])
def test_cycles_weekends_mix_and_rings_page_nobody(rng, a_day):
    assert not simulated(rng, 100, a_day, TRAITS).pages()


def test_a_model_that_begins_at_its_best_hour_does_not_page_at_its_troughs(rng):
    recall = 0.8 + 0.05 * np.cos(2 * np.pi * np.arange(10 * 24) / 24)
    hits = rng.binomial(125, recall)[:, None]
    assert not Stream(hits, 125 - hits).pages()


def test_real_flights_with_their_days_shuffled_seldom_page_and_a_drop_in_them_does(rng):
    late = pd.read_csv(public_file("nyc_flights.csv.gz"), parse_dates=["time"]).query("label == 1")
    seconds = (late.time - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    stream = recorded(seconds, late.score >= 0.5, late[["carrier", "origin"]]).days_shuffled(rng)
    assert len(stream.first(180 * 24).pages()) <= 1
    assert stream.dropped(rng, AT, 0.3).first(AT + 6 * 24).pages(first_step=AT)


@pytest.mark.parametrize(("by", "within"), [(0.1, 45), (1, 1)])
def test_a_lasting_drop_pages_in_time(rng, by, within):
    streams = [simulated(rng, 64, 300, TRAITS).dropped(rng, AT, by) for _ in range(7)]
    paged = [bool(stream.first(AT + within).pages(first_step=AT)) for stream in streams]
    assert sum(paged) > len(streams) / 2


def test_a_fall_to_zero_pages_within_minutes_at_3000_a_day(rng):
    stream = simulated(rng, 21, 3000, TRAITS, step=MINUTE).dropped(rng, at := 20 * 1440 + 617, 1)
    assert stream.first(at + 15).pages(first_step=at)


def test_a_collapse_in_a_pair_is_named_dated_and_resolved(rng):
    stream = segmented(rng, 62).dropped(rng, AT, 0.75, AT + 7, PAIR)
    (page,) = stream.pages(first_step=AT - 24)
    finding = page.judgement.finding
    assert (finding.incident.cause, finding.incident.slice) == ("slice", PAIR)
    assert finding.in_slice.value < 0.3 and finding.in_slice.baseline == pytest.approx(0.85, abs=0.02)
    assert hours(finding.start_range[0]) <= AT <= hours(finding.start_range[1])
    assert hours(page.start) <= AT + 3
    assert AT + 7 < hours(page.end) <= AT + 7 + 2 * (hours(page.start) - AT)


@pytest.mark.parametrize("where", [None, {"country": "US"}])
def test_an_alert_on_a_slice_does_not_hide_a_later_drop_elsewhere(rng, where):
    stream = segmented(rng, 62).dropped(rng, AT, 0.75, where=PAIR).dropped(rng, AT + 12, 0.4, where=where)
    first, second = stream.pages(first_step=AT)
    assert (first.judgement.finding.incident.slice, second.judgement.finding.incident.slice) == (PAIR, where)
    assert hours(second.start) <= AT + 14 and second.end is None


@pytest.mark.parametrize("extra", [[200], [100, 100], [50, 100, 50]])
def test_a_burst_of_two_hours_pages_only_a_rule_that_asks_to_be_told(rng, extra):
    stream = with_extra_misses(simulated(rng, 62, 300), AT, extra)
    assert not stream.pages(first_step=AT)
    (page,) = stream.pages(replace(DEFAULT_RULE, tell_bursts=True), first_step=AT)
    assert page.judgement.finding.burst and page.end


def test_a_burst_is_not_paged_in_its_first_minutes(rng):
    stream = with_extra_misses(simulated(rng, 21, 3000, step=MINUTE), at := 20 * 1440 + 655, [4] * 55)
    assert not stream.first(at + 240).pages(first_step=at)


def test_extra_misses_that_go_on_page_in_their_third_hour(rng):
    (page,) = with_extra_misses(simulated(rng, 62, 300), AT, [100] * 20).pages(first_step=AT)
    assert hours(page.start) == AT + 3
    assert hours(page.judgement.start) == AT


def test_a_change_of_mix_pages_when_it_has_lasted_a_week_and_says_so(rng):
    weak = np.where((np.arange(85 * 24) >= AT) & (np.arange(85 * 24) < AT + 15 * 24), 0.6, 0.2)
    count = rng.poisson(40 * np.column_stack([1 - weak, weak]))
    hits = rng.binomial(count, [0.85, 0.6])
    (page,) = Stream(hits, count - hits, ({"kind": "usual"}, {"kind": "weak"})).pages(first_step=AT)
    assert page.judgement.finding.incident.cause == "mix"
    assert 7 * 24 <= hours(page.start) - AT <= 8 * 24
    assert 15 * 24 < hours(page.end) - AT <= 18 * 24


def test_past_collapses_do_not_blind_the_rule(rng):
    healthy = simulated(rng, 64, 3000)
    scarred = healthy.dropped(rng, 20 * 24, 0.7, 20 * 24 + 9).dropped(rng, 40 * 24, 0.5, 42 * 24)
    pages = scarred.dropped(rng, AT, 0.1).pages(first_step=19 * 24)
    assert [round(hours(page.judgement.start) / 24) for page in pages] == [20, 40, 60]
    assert hours(pages[-1].start) <= AT + 12


@pytest.mark.parametrize(("factor", "rising"), [(0, False), (0.2, False), (8, True)])
def test_flagging_that_collapses_or_explodes_pages_and_its_usual_swings_do_not(rng, factor, rising):
    hour = np.arange(24 * 24)
    usual = 0.02 * (1 + 0.5 * np.sin(2 * np.pi * hour / 24)) * rng.lognormal(0, 0.1, 24)[hour // 24]
    flagged = rng.binomial(2000, usual * np.where((hour >= 500) & (hour < 530), factor, 1))[:, None]
    (page,) = Stream(flagged, 2000 - flagged).flagging_pages()
    assert (page.judgement.finding.incident.cause, page.judgement.finding.incident.rising) == ("scores", rising)
    assert 500 < hours(page.start) <= 506
    assert page.end < START + 530 * HOUR + DAY


def slices_paged(stream, first_step):
    return [(page.judgement.finding.incident.slice, page.end is None) for page in stream.pages(first_step=first_step)]


def test_a_broken_slice_that_sleeps_at_night_stays_firing(rng):
    stream = segmented(rng, 24).dropped(rng, 490, 0.7, where={"country": "BR"})
    awake = ~np.outer(np.arange(24 * 24) % 24 < 8, [one["country"] == "BR" for one in stream.combinations])
    stream = replace(stream, hits=stream.hits * awake, misses=stream.misses * awake)
    assert slices_paged(stream, 490) == [({"country": "BR"}, True)]


def test_an_alert_outlasts_a_second_drop_while_the_first_goes_on(rng):
    stream = segmented(rng, 22).dropped(rng, 480, 0.75, where=PAIR).dropped(rng, 495, 0.4, 501, {"country": "US"})
    assert slices_paged(stream, 480) == [(PAIR, False), ({"country": "US"}, True)]


def test_a_collapse_on_top_of_a_small_drop_pages_again(rng):
    stream = simulated(rng, 44, 3000).dropped(rng, 40 * 24, 0.1).dropped(rng, 43 * 24, 1)
    _, second = stream.pages(first_step=40 * 24)
    assert (hours(second.start), second.judgement.value) == (43 * 24 + 1, 0)


def test_a_ring_in_the_first_hours_may_page_but_then_resolves(rng):
    stream = with_extra_misses(segmented(rng, 2, a_day=400), 5, [200])
    assert all(page.end for page in stream.pages())


def test_flagging_that_goes_from_nothing_to_everything_has_not_recovered(rng):
    flagged = rng.binomial(2000, np.repeat([0.02, 0, 0.9], [200, 10, 10]))[:, None]
    fall, rise = Stream(flagged, 2000 - flagged).flagging_pages(first_step=190)
    assert (fall.end, rise.judgement.finding.incident.rising, rise.end) == (rise.start, True, None)


@pytest.mark.parametrize("minute", [45, 55])
def test_a_first_hour_that_began_late_does_not_make_a_drop_at_that_hour_pass_for_a_burst(rng, minute):
    now = 2 * 24 * 60 + minute
    hits = rng.poisson(24, (now, 1))
    misses = rng.poisson(6, (now, 1))
    hits[:minute] = misses[:minute] = 0
    stream = Stream(hits, misses, step=MINUTE).dropped(rng, now - 40, 0.16)
    assert not stream.test(first_step=now - 1).whole.bursts.passed


@pytest.fixture(scope="module")
def us_flights():
    """Recall swings widely from day to day. These are the positives, and all events by whether they were flagged."""
    return hourly_counts(public_file("us_flights_hours.csv.gz"))


@pytest.mark.parametrize(("where", "within"), [(None, 12), ({"airport": "ORD"}, 48)])
def test_a_dead_model_or_airport_pages_in_time_however_widely_recall_swings(rng, us_flights, where, within):
    at, in_time = 80 * 24 + 9, 0
    for _ in range(5):
        stream = us_flights[0].days_shuffled(rng).dropped(rng, at, 1, where=where).first(at + within)
        in_time += any(page.judgement.finding.incident.slice == where for page in stream.pages(first_step=at))
    assert in_time >= 3


def test_flagging_finds_a_dead_model_within_a_day_however_widely_its_rate_swings(rng, us_flights):
    assert us_flights[1].days_shuffled(rng).dropped(rng, AT, 1).first(AT + 24).flagging_pages(AT)


def daily(rng, recalls):
    hits = rng.binomial(125, np.repeat(recalls, 24))[:, None]
    return Stream(hits, 125 - hits)


def test_an_alert_against_a_few_good_first_days_ends_when_later_days_swing_as_widely(us_flights):
    test = us_flights[0].days_shuffled(np.random.default_rng(54)).first(14 * 24).test()  # it pages on its fourth day
    state, reasons = AlertState(), set()
    for now in test.whole.times.tolist():
        state, judgement = test.step(state, Timing(catch_up=0), now)
        reasons.add(judgement.reason)
    assert ORDINARY in reasons and state.state == "ok"


@pytest.mark.parametrize("healthy_days", [3, 30])
def test_a_fall_that_stays_never_becomes_normal_and_a_collapse_on_top_pages_again(rng, healthy_days):
    recalls = np.repeat([0.8, 0.55, 0], [healthy_days, 100, 1])
    fall, collapse = daily(rng, recalls * rng.uniform(0.97, 1.03, recalls.size)).pages()
    assert hours(fall.start) < (healthy_days + 1) * 24
    assert 0 < hours(collapse.start) - (healthy_days + 100) * 24 <= 2
    assert fall.end in (None, collapse.start) and collapse.end is None


def test_a_collapse_in_daily_batches_is_no_burst(rng):
    count = np.where(np.arange(31 * 24) % 24 == 3, 2000, 0)[:, None]
    hits = rng.binomial(count, 0.8)
    assert [hours(page.start) for page in Stream(hits, count - hits).dropped(rng, 30 * 24, 1).pages()] == [30 * 24 + 4]


def test_an_audit_of_one_in_a_hundred_pages_for_a_dead_model_and_not_before(rng):
    stream = simulated(rng, 61, 3000, TRAITS).dropped(rng, AT, 1).audited(rng, 0.01)
    assert [0 < hours(page.start) - AT <= 12 for page in stream.pages()] == [True]


@pytest.mark.parametrize(("seed", "day"), [(903, 13), (904, 5)])
def test_the_alert_of_a_dead_model_never_ends(us_flights, seed, day):
    rng = np.random.default_rng(seed)
    pages = us_flights[0].days_shuffled(rng).dropped(rng, day * 24, 1).first((day + 10) * 24).pages()
    assert hours(pages[-1].start) > day * 24 and pages[-1].end is None
    assert all(one.end == after.start for one, after in pairwise(pages) if hours(one.start) > day * 24)


def test_a_collapse_pages_where_recall_was_lower_than_the_drop_that_matters(rng):
    assert [hours(page.start) // 24 for page in daily(rng, [0.04] * 20 + [0]).pages()] == [20]


def test_a_dead_slice_whose_share_of_the_traffic_swings_pages_once(rng):
    volume = np.column_stack([np.full(60 * 24, 20), np.repeat(rng.lognormal(2, 1, 60), 24)])
    hits = rng.binomial(count := rng.poisson(volume), 0.8)
    stream = Stream(hits, count - hits, ({"kind": "steady"}, swinging := {"kind": "swinging"}))
    pages = stream.dropped(rng, 30 * 24, 1, where=swinging).pages()
    assert [page.judgement.finding.incident.slice for page in pages] == [swinging]


def test_a_slice_that_has_fallen_pages_again_when_it_dies(rng):
    stream = segmented(rng, 33).dropped(rng, 30 * 24, 0.3, where=PAIR).dropped(rng, 32 * 24, 1, where=PAIR)
    assert [(hours(page.start) // 24, page.judgement.finding.incident.slice) for page in stream.pages()] == [
        (30, PAIR),
        (32, PAIR),
    ]


@pytest.mark.parametrize("where", [None, {"country": "US"}])
def test_a_collapse_that_begins_in_mid_hour_pages_once(rng, where):
    stream = (
        segmented(rng, 11).dropped(rng, at := 10 * 24 + 4, 0.45, at + 1, where).dropped(rng, at + 1, 1, where=where)
    )
    assert [hours(page.start) for page in stream.pages()] == [at + 1]


def test_an_hour_that_paged_and_then_looks_like_a_burst_does_not_end_the_alert(monkeypatch):
    with Service(monkeypatch) as service:
        service.now = service.now // HOUR * HOUR - 3 * DAY + 5 * MINUTE
        for _ in range(3 * 24 * 2 + 1):
            service.now += 30 * MINUTE
            service.positives(50, 0.8)
        service.now += 30 * MINUTE
        service.positives(12, 0)
        service.now += 15 * MINUTE
        service.positives(25, 0)
        assert service.rule("recall-drop")["state"] == "firing"
        service.now += 30 * MINUTE
        service.positives(240, 0.3)  # In a rush of traffic, the broken model gets as many hits as usual.
        service.now += 11 * MINUTE
        service.positives(2, 1)
        assert [service.rule("recall-drop", after=20)["state"] for _ in range(3)] == ["firing"] * 3
