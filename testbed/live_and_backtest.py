"""The built-in rule run live, hour by hour, and then by backtest on the same events."""

import numpy as np

from recallwatch.core.times import DAY, HOUR, parse_timestamp
from recallwatch.workers.rule_loop import RuleLoop

COUNTRIES = ("BR", "DE", "US", "IN")


def pages_both_ways(service, seed, longest_delay, healthy_days=10, live_hours=48, an_hour=120):
    """Recall falls in BR, and later everywhere. Return the hour and the slice of each page: live, and by backtest."""
    rng, rules = np.random.default_rng(seed), RuleLoop(service.api.store)
    service.now = began = int(service.now // DAY + 1) * DAY
    size, live_from = an_hour * (healthy_days * 24 + live_hours), began + healthy_days * DAY
    time = np.sort(began + rng.integers(size // an_hour * HOUR, size=size))
    country, hour = rng.choice(COUNTRIES, size), (time - live_from) / HOUR
    recall = np.where(
        (country == "BR") & (hour >= 0.1 * live_hours), 0.3, np.where(hour >= 0.5 * live_hours, 0.55, 0.8)
    )
    score = np.where(rng.random(size) < recall, 0.9, 0.1)
    known_at = time + rng.uniform(0.2, 1, size) * longest_delay
    service.api.configure(labels={"horizon": "3d"})

    for now in [*range(began + DAY, live_from, DAY), *range(live_from, live_from + (live_hours + 1) * HOUR, HOUR)]:
        before, service.now = service.now, now
        rows = np.flatnonzero((time >= before) & (time < now))
        events = {"score": score[rows].tolist(), "timestamp": time[rows].tolist(), "id": rows.tolist()}
        service.feed(
            events
            | {"segments": {"country": country[rows].tolist()}}
            | ({} if longest_delay else {"label": [1] * rows.size})
        )
        if longest_delay and (rows := np.flatnonzero((known_at >= before) & (known_at < now))).size:
            service.feed(
                {"id": rows.tolist(), "label": [1] * rows.size, "timestamp": known_at[rows].tolist()}, "labels"
            )
        if now > live_from:
            rules.evaluate_model(service.api.store.models.get("m"), now)

    history = reversed(service.api.read("alerts/recall-drop/history")["history"])
    request = {"step": "1h", "start": live_from, "end": service.now}
    backtest = service.api.post("/v1/models/m/alerts/recall-drop/backtest", json=request).json()
    return tuple(
        [((parse_timestamp(one[at]) - live_from) / HOUR, one["evidence"]["slice"]) for one in pages]
        for pages, at in (([one for one in history if one["state"] == "firing"], "at"), (backtest["firings"], "start"))
    )
