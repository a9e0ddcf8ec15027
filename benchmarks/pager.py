"""The built-in rules' false pages and their time to page, by backtest at one-hour steps, beside two other detectors."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import pager_streams
from recallwatch.alerts.drop.budget import YEAR
from recallwatch.alerts.drop.detector import PROVISIONAL
from recallwatch.core.times import HOUR
from testbed.simulations import START
from testbed.streams import TRAITS, Stream, hourly_counts, segmented, simulated

HEALTHY_DAYS = 60
SWINGING_DAYS = 80  # healthy ones, for the stream whose recall swings
AUDIT = 0.01
FALSE_PAGES = "traffic", "false pages a year", "after two weeks", "time firing", "three sigma", "ADWIN"
PAIR = {"country": "BR", "os": "android"}


def ours(stream, first_step=0):
    """The hours at which it pages, as for the other detectors."""
    return [(page.start - START) / HOUR for page in stream.pages(first_step=first_step)]


def one_by_one(stream):
    """Whether each positive was found, shuffled within its hour, and the end of that hour."""
    hits, misses = stream.hits.sum(axis=1), stream.misses.sum(axis=1)
    hour = np.repeat(np.repeat(np.arange(len(hits)), 2), np.column_stack([hits, misses]).ravel())
    found = np.repeat(np.tile([True, False], len(hits)), np.column_stack([hits, misses]).ravel())
    return found[np.argsort(hour + np.random.default_rng(0).random(hour.size))], hour + 1


def three_sigma(stream, first_step=0, size=200):
    """Pages when a chunk's recall first goes three deviations under those of the first four weeks' chunks."""
    found, hour = one_by_one(stream)
    recall, ends = found[: len(found) // size * size].reshape(-1, size).mean(axis=1), hour[size - 1 :: size]
    reference = ends <= max(28 * 24, ends[7])
    low = (recall < recall[reference].mean() - 3 * recall[reference].std()) & ~reference
    return [end for end in ends[low & ~np.roll(low, 1)] if end > first_step]


def adwin(stream, first_step=0):
    """Pages when it finds a change to a lower rate, at most once a day."""
    from river.drift import ADWIN

    detector, pages, before = ADWIN(), [-np.inf], 0.0
    found, hours = one_by_one(stream)
    for seen, hit in enumerate(found.tolist()):
        detector.update(hit)
        if detector.drift_detected and detector.estimation < before and hours[seen] >= pages[-1] + 24:
            pages.append(hours[seen])
        if seen % 16 == 0:
            before = detector.estimation
    return [hour for hour in pages if hour > first_step]


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def table(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def false_pages(name, make, years, rng, peers=(), pages_of=Stream.pages):
    """Each run is a new model. Its pages are counted with those of its first two weeks, and without."""
    total, runs, starts, firing, others = 0.0, 0, [], 0.0, np.zeros(len(peers))
    while total < years * 0.99:
        stream = make(rng)
        found, end = pages_of(stream), START + len(stream.hits) * HOUR
        total, runs, starts = total + stream.years, runs + 1, starts + [page.start for page in found]
        firing += sum((page.end or end) - page.start for page in found)
        others += [len(peer(stream)) for peer in peers]
    later = sum(start > START + PROVISIONAL for start in starts) / (total - runs * PROVISIONAL / YEAR)
    ours = f"{len(starts) / total:.2f}", f"{later:.2f}", f"{firing / total / YEAR:.2%}"
    row(name, *ours, *(f"{one / total:.1f}" for one in others))


def hours_to_page(make, by, days, detectors, runs, rng, healthy_days=HEALTHY_DAYS, where=None, audit=None):
    delays = []
    for _ in range(runs):
        at = healthy_days * 24 + int(rng.integers(24))
        stream = make(rng).dropped(rng, at, by, where=where).first(at + days * 24)
        stream = stream.audited(rng, audit) if audit else stream
        delays.append([next(iter(detector(stream, at)), np.inf) - at for detector in detectors])
    return [f"{median:g}" if median < np.inf else f"over {days * 24}" for median in np.median(delays, axis=0)]


def swinging(path, years, runs, rng):
    """A real stream whose recall swings widely from day to day."""
    found, flagged = hourly_counts(path)
    half, where = found.hits.sum() / (found.hits + found.misses).sum() / 2, {"airport": "ORD"}

    def naming(stream, at):
        pages = stream.pages(first_step=at)
        return [(page.start - START) / HOUR for page in pages if page.judgement.finding.incident.slice == where]

    def flagging(stream, at):
        return [(page.start - START) / HOUR for page in stream.flagging_pages(at)]

    table(f"US flights: median hours to page, after {SWINGING_DAYS} healthy days:", "drop", "all labels", "1% audit")
    drops = {
        "nothing is flagged": (found, 1, 3, ours, None),
        "the same at ORD, which is named": (found, 1, 6, naming, where),
        "half of the hits are lost": (found, half, 21, ours, None),
        "nothing is flagged, by `flagging`": (flagged, 1, 3, flagging, None),
    }
    for name, (stream, by, days, detector, place) in drops.items():
        delay = partial(hours_to_page, stream.days_shuffled, by, days, [detector], runs, rng, SWINGING_DAYS, place)
        row(name, *delay(), *(delay(AUDIT) if stream is found else [""]))
    table("US flights, healthy:", *FALSE_PAGES[:4])
    false_pages("all labels", found.days_shuffled, years, rng)
    false_pages("1% audit", audited(found.days_shuffled), years, rng)
    false_pages("the rule `flagging`", flagged.days_shuffled, years, rng, pages_of=Stream.flagging_pages)


def audited(make):
    return lambda rng: make(rng).audited(rng, AUDIT)


def incidents(name, make, by, hours, where, runs, rng):
    """A drop that lasts so many hours."""
    found = []
    for _ in range(runs):
        at = HEALTHY_DAYS * 24 + int(rng.integers(24))
        stream = make(rng).dropped(rng, at, by, at + hours, where).first(at + 2 * hours + 12)
        labels = np.append(0, np.cumsum((stream.hits + stream.misses).sum(axis=1)))
        if not (pages := stream.pages(first_step=at)):
            found.append((np.inf, False, False, np.inf, 0))
            continue
        finding, fired = pages[0].judgement.finding, int(pages[0].start - START) // HOUR
        ended = int(pages[-1].end - START) // HOUR if pages[-1].end else None
        ratio = (labels[ended] - labels[at + hours]) / (labels[fired] - labels[at]) if ended else np.inf
        inside = finding.start_range[0] <= START + at * HOUR <= finding.start_range[1]
        found.append((fired - at, finding.incident.slice == where, inside, ratio, len(pages)))
    delay, named, inside, ratio, pages = np.array(found).T
    shares = (f"{share.mean():.0%}" for share in (named, inside))
    row(
        name,
        f"{np.median(delay):g}, and {np.quantile(delay, 0.95, method='higher'):g} in 95% of runs",
        *shares,
        f"{np.median(ratio):.1f}",
        f"{np.mean(ratio <= 2):.0%}",
        f"{pages.mean():.2f}",
    )


def live_minutes(runs, rng):
    delays = []
    for _ in range(runs):
        at = HEALTHY_DAYS * 1440 + int(rng.integers(1440))
        stream = simulated(rng, HEALTHY_DAYS + 2, 3000, TRAITS, step=60).dropped(rng, at, 1).first(at + 180)
        delays.append(next(((page.start - START) / 60 - at for page in stream.pages(first_step=at)), np.inf))
    return np.median(delays), np.max(delays)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=float, default=10)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=50_000)
    parser.add_argument("--flights", type=Path, help="a CSV file with time, score, label, carrier and origin")
    parser.add_argument("--us-flights", type=Path, help="a CSV file with hour, airport, tp, fn, fp and tn")
    parser.add_argument("--a-day", type=int, nargs="+", default=[30, 300, 3000], help="simulated positives")
    parser.add_argument("parts", nargs="*", default=["delay", "swinging", "real", "simulated"])
    options = parser.parse_args()
    rng, years, runs, peers = np.random.default_rng(options.seed), options.years, options.runs, (three_sigma, adwin)
    flights, flagged = pager_streams.flights(options.flights) if options.flights else (None, None)
    steady, varied = (partial(simulated, days=HEALTHY_DAYS + 12, a_day=300, traits=traits) for traits in ((), TRAITS))

    if "delay" in options.parts:
        table("Median hours to page, after 60 healthy days:", "drop", "recallwatch", "three sigma", "ADWIN")
        drops = {
            "0.1, steady, 300 a day": (steady, 0.1, 4),
            "0.1, all traits, 300 a day": (varied, 0.1, 4),
            "to zero, all traits, 300 a day": (varied, 1, 2),
        } | ({"0.3, flights": (flights.days_shuffled, 0.3, 6)} if flights else {})
        for name, drop in drops.items():
            row(name, *hours_to_page(*drop, (ours, *peers), runs, rng))
        busy = partial(simulated, days=HEALTHY_DAYS + 12, a_day=3000, traits=TRAITS)
        for name, by in (("0.1", 0.1), ("to zero", 1)):
            row(
                f"{name}, all traits, 3,000 a day, 1% audit",
                *hours_to_page(busy, by, 11, [ours], runs, rng, audit=AUDIT),
            )
        print(
            "\nAt one-minute steps, a fall to zero at 3,000 a day: a median of {:g} minutes, at most {:g}.".format(
                *live_minutes(runs // 2, rng)
            )
        )
        columns = (
            "hours to page",
            "named rightly",
            "start in range",
            "labels to resolve, over those to fire",
            "at most twice",
            "pages",
        )
        table("Drops that end:", "drop", *columns)
        incidents(
            "a 4% pair, 0.85 to 0.1, for 7 hours", partial(segmented, days=HEALTHY_DAYS + 3), 0.75, 7, PAIR, runs, rng
        )
        incidents("0.1, all traits, 300 a day, for 5 days", varied, 0.1, 120, None, runs, rng)

    if "swinging" in options.parts and options.us_flights:
        swinging(options.us_flights, years, runs, rng)
    if "real" in options.parts:
        table("Real streams with their days shuffled, and traffic of other kinds:", *FALSE_PAGES)
        kinds = {"flights": flights.days_shuffled} if flights else {}
        kinds |= {"electricity": pager_streams.electricity().days_shuffled, "shocks": pager_streams.shocks}
        kinds |= {"weather": pager_streams.weather().days_shuffled, "office": pager_streams.office}
        for name, make in kinds.items():
            false_pages(name, make, years, rng, peers)
            false_pages(f"{name}, 1% audit", audited(make), years, rng)
        if flagged:
            false_pages(
                "flights, the rule `flagging`", flagged.days_shuffled, years, rng, pages_of=Stream.flagging_pages
            )
    if "simulated" in options.parts:
        table("Simulated traffic:", *FALSE_PAGES)
        for traits in [TRAITS, (), *((trait,) for trait in TRAITS)]:
            for a_day in options.a_day:
                name = f"{'all traits' if traits == TRAITS else traits[0] if traits else 'steady'}, {a_day:,} a day"
                false_pages(
                    name,
                    partial(simulated, days=365, a_day=a_day, traits=traits),
                    years,
                    rng,
                    peers if traits == TRAITS else (),
                )
        for a_day in options.a_day:
            make = audited(partial(simulated, days=365, a_day=a_day, traits=TRAITS))
            false_pages(f"all traits, {a_day:,} a day, 1% audit", make, years, rng)


if __name__ == "__main__":
    main()
