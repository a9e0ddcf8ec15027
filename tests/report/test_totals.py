"""The report's misses, prevalence and judge."""

import re

from recallwatch.core.times import DAY, HOUR
from tests.support.moderation import Team


def report_text(team):
    reply = team.api.get("/v1/models/m/report", params={"window": "24h"})
    assert reply.status_code == 200, reply.text
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", reply.text, flags=re.DOTALL).split())


def test_the_report_gives_the_estimated_misses_and_a_judge_that_changed(monkeypatch):
    with Team(monkeypatch) as team:
        team.api.configure(labels={"unlabelled": "sampled"})
        team.post(6000, "good")
        team.review(600)
        assert "The judge has changed" not in report_text(team)
        team.advance(DAY + 2 * HOUR)
        team.post(6000, "inverted")
        team.review(600)
        text, estimate = report_text(team), team.estimate()
        judge = team.api.read("labels", window="24h")["judge"]
    low, high = estimate["intervals"]["fn"]
    assert f"Estimated misses {estimate['counts']['fn']:.0f} {low:.0f} to {high:.0f}" in text
    assert f"Prevalence {100 * estimate['prevalence']:.3g}% " in text
    assert "verdicts say which events are alike" in text
    assert f"Flagged by the model {judge['flagged']['recall']:.3f}" in text
    assert "The judge has changed" in text


def test_a_multiclass_model_has_a_prevalence_only_for_each_class(monkeypatch):
    with Team(monkeypatch) as team:
        team.api.configure(task="multiclass")
        team.feed({"prediction": ["cat"] * 10, "label": ["cat"] * 7 + ["dog"] * 3, "segments": {"site": "a"}})
        text = report_text(team)
    assert "3 1 to 6 30% 10.8% to 60.3%" in text
    assert text.count("Prevalence") == 1
    assert "judge" not in text.replace("Not judged yet", "")
