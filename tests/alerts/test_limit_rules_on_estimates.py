"""`below` and `above` rules where labels are incomplete."""

import time

import pytest

from recallwatch.alerts.limit_rules import LimitEvaluator
from recallwatch.core.times import DAY
from tests.support.labelled_traffic import FEW_BUCKETS

pytestmark = pytest.mark.usefixtures("fixed_clock")

AUDITED = {"score": [0.9] * 600 + [0.1] * 10_000, "label": [1] * 640 + [0] * 960 + [None] * 9000}  # recall is 0.6


def verdict(api, **rule):
    api.put("/v1/models/m/alerts/r", json={"metric": "recall", **rule}).raise_for_status()
    model = api.store.models.get("m")
    (record,) = (record for record, _ in api.store.alerts.of([model])[0] if record.name == "r")
    view = api.app.state.reader.view(model, time.time())
    return LimitEvaluator(view, record).step({}, view.now)[None][1].verdict


@pytest.mark.parametrize(
    ("setting", "verdicts"),
    [
        ("sampled", ["clear", "undecided", "breached", "breached"]),
        ("ignore", ["insufficient_data", "insufficient_data", "insufficient_data", "breached"]),
    ],
)
def test_an_audit_is_judged_by_its_estimate_or_by_the_most_that_recall_can_be(api, setting, verdicts):
    api.configure(labels={"unlabelled": setting})
    api.feed(AUDITED)
    assert [verdict(api, below=limit) for limit in (0.4, 0.61, 0.8, 0.99)] == verdicts


def test_scores_alone_raise_an_alert_but_clear_a_rule_only_when_trusted(api):
    api.configure(retention=FEW_BUCKETS)
    scores, labels = [0.9] * 1000 + [0.1] * 1000, [1] * 900 + [0] * 1000 + [1] * 100
    for age in range(2, 8):
        api.feed({"score": scores, "label": labels, "timestamp": [time.time() - age * DAY] * 2000})
    api.feed({"score": scores})
    assert verdict(api, below=0.3) == "insufficient_data"
    assert verdict(api, below=0.3, trust_scores=True) == "clear"
    api.feed({"score": [0.1] * 20_000})  # some of which, by the earlier labels, are misses
    assert verdict(api, below=0.8) == "breached"
