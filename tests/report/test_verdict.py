"""The report leads with the worst thing that happened."""

import html
import re

import pytest

from recallwatch.core.times import DAY, HOUR
from tests.support.clocked import Service


@pytest.fixture
def service(monkeypatch):
    with Service(monkeypatch) as service:
        yield service


def read(service, window="7d"):
    """Return the report's headline and all its text."""
    response = service.api.get("/v1/models/m/report", params={"window": window})
    assert response.status_code == 200, response.text
    parts = re.search(r"<h2>(.*?)</h2>", response.text, re.DOTALL)[1], response.text.split("</style>")[1]
    return [" ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split()) for part in parts]


def history(service, recalls, false_alarms=lambda age: 15):
    """Send 100 positives for each 6 hours up to now. `recalls` is given an age in days, and may return None."""
    rows = []
    for age in (quarter / 4 + 0.01 for quarter in range(56)):
        if (recall := recalls(age)) is not None:
            hits = round(100 * recall)
            pairs = [(0.9, 1)] * hits + [(0.1, 1)] * (100 - hits) + [(0.9, 0)] * false_alarms(age)
            rows += [{"score": score, "label": label, "timestamp": service.now - age * DAY} for score, label in pairs]
    service.feed(rows)


def test_a_feed_that_died_leads_even_when_the_period_is_empty(service):
    service.live(30)
    service.rule(after=4 * DAY)
    for window in ("7d", "2d", "all"):
        headline, text = read(service, window)
        assert headline.startswith("No event has come for 4 days")
        assert "Check the job that sends events" in text and "No alert fired" not in text


def test_an_imported_history_that_ends_early_says_so(service):
    history(service, lambda age: 0.85 if age > 4 else None)
    assert read(service)[0].startswith("The last 4 days have no events")


def test_two_days_without_a_hit_lead(service):
    history(service, lambda age: 0 if 2 < age < 4 else 0.85)
    assert re.match(r"Recall was 0\.000 over 9 Jan 2027.* to 11 Jan 2027.*about 0\.850", read(service)[0])


def test_a_fall_of_precision_leads(service):
    history(service, lambda age: 0.85, lambda age: 387 if age < 7 else 15)
    assert re.match(r"Precision fell .*0\.180", read(service)[0])


def test_an_alert_that_began_before_the_period_leads_and_is_linked(service):
    service.positives(200, 0.2)
    service.api.put("/v1/models/m/alerts/floor", json={"metric": "recall", "below": 0.5})
    assert service.rule("floor", after=60)["state"] == "firing"
    service.now += 3 * HOUR
    service.positives(200, 0.2)
    service.api.post("/v1/models/m/mute", json={"for": "2h"})
    headline, text = read(service, "1h")
    assert headline.startswith("The alert floor has been firing since 13 Jan 2027")
    assert "muted until 13 Jan 2027, 17:21 UTC" in text
    assert "/?model=m&amp;tab=alerts&amp;rule=floor" in service.api.get("/v1/models/m/report").text


def test_a_sound_week_leads_with_its_recall(service):
    history(service, lambda age: 0.85)
    headline, text = read(service)
    assert headline.startswith("Recall is 0.850") and "No alert fired" in text


def test_the_positives_of_a_sampled_model_are_named_as_labelled(service):
    service.api.configure(labels={"unlabelled": "sampled"})
    service.feed({"score": [0.9] * 300 + [0.1] * 50, "label": [1] * 350, "segments": {"c": ["x"] * 350}})
    service.feed({"score": [0.1] * 450, "segments": {"c": ["x"] * 450}})
    assert "Labelled positives Recall Precision Estimated misses Prevalence x 350" in read(service)[1]
