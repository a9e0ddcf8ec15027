"""Rules on a difference between versions, and on the gap between groups."""

import pytest

from recallwatch.core.times import DAY, MINUTE
from recallwatch.schema.rules import Rule
from tests.alerts.test_alerts_over_time import RULE, live  # noqa: F401

pytestmark = pytest.mark.usefixtures("fixed_clock")

GAP = {"metric": "recall", "by": "sex", "gap": 0.1}
LOSS = {"metric": "recall", "version": "v2", "baseline_version": "v1", "below": -0.01}


def both(watched, first, agreed, lost):
    """A thousand positives, of which v1 finds `agreed` plus `lost`, and v2 only `agreed`."""
    for version, hits in (("v1", agreed + lost), ("v2", agreed)):
        scores = [0.9] * hits + [0.1] * (1000 - hits)
        watched.feed({"id": list(range(first, first + 1000)), "score": scores, "label": [1] * 1000, "version": version})


def test_a_gap_fires_only_once_it_is_clear_and_a_group_that_goes_quiet_is_no_recovery(live):  # noqa: F811
    live.rule(GAP)
    live.positives(32, 8, segments={"sex": "m"})
    assert live.look(MINUTE)["state"] == "insufficient_data"
    live.positives(22, 18, segments={"sex": "f"})
    status = live.look(MINUTE)
    assert (status["state"], status["value"]) == ("ok", pytest.approx(0.25))
    live.positives(320, 80, segments={"sex": "m"})
    live.positives(220, 180, segments={"sex": "f"})
    status = live.look(MINUTE)
    assert status["state"] == "firing"
    assert status["history"][0]["summary"] == (
        "m: the gap in recall at threshold 0.5 between values of sex is 0.250 over the last 7d "
        "(from 0.550 for f to 0.800 for m), clearly above 0.1."
    )
    assert len(live.api.post(f"{RULE}/backtest", json={"step": "1d"}).json()["firings"]) == 1

    live.advance(8 * DAY)
    for sex, size in (("m", 40), ("x", 40), ("f", 2)):
        live.positives(size, size // 4, segments={"sex": sex})
    assert live.look(MINUTE)["state"] == "firing"
    live.positives(40, 11, segments={"sex": "f"})
    assert live.look(MINUTE)["state"] == "ok"


def test_a_loss_that_only_pairing_shows_fires_and_resolves(live):  # noqa: F811
    live.rule(LOSS)
    both(live, 0, 700, 40)
    assert live.api.read("compare", version="v2", baseline_version="v1")["differences"]["recall"]["interval"][1] > -0.01
    status = live.look(MINUTE)
    assert (status["state"], status["value"]) == ("firing", pytest.approx(-0.04))
    assert "differs from that of version v1 by -0.040" in status["history"][0]["summary"]
    live.advance(8 * DAY)
    both(live, 1000, 700, 5)
    assert live.look(MINUTE)["state"] == "ok"


@pytest.mark.parametrize(
    "rule",
    [
        GAP | {"gap": None},
        GAP | {"by": None},
        GAP | {"by": "version"},
        GAP | {"below": 0.5},
        GAP | {"drop": 0.05},
        GAP | {"metric": "score_shift"},
        LOSS | {"version": None},
        LOSS | {"version": "v1"},
        LOSS | {"below": None},
        LOSS | {"above": -0.5},
        LOSS | {"for_each": "sex"},
        LOSS | GAP,
    ],
)
def test_a_rule_that_could_not_work_is_refused(rule):
    with pytest.raises(ValueError, match=r"give|name|remove|rule|use"):
        Rule.model_validate(rule)
