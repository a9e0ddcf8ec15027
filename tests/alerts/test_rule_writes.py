"""Writes to a rule that are refused because they would undo a change, or would not hold."""

import pytest

from recallwatch.core.times import HOUR, MINUTE
from tests.support.clocked import Service

RULE = "/v1/models/m/alerts/r"
LOW = {"metric": "recall", "below": 0.8}


@pytest.fixture
def service(monkeypatch):
    with Service(monkeypatch) as service:
        yield service


def put(service, rule, **headers):
    return service.api.put(RULE, json=rule, headers={name.replace("_", "-"): tag for name, tag in headers.items()})


def test_the_etag_follows_the_rule_and_not_its_state(service):
    etag = put(service, LOW).headers["etag"]
    service.positives(100, 0.1)
    service.api.post(f"{RULE}/mute", json={"for": "1h"}).raise_for_status()
    alert = service.rule("r")
    assert (alert["state"], alert["etag"], put(service, alert["rule"]).headers["etag"]) == ("firing", etag, etag)
    changed = put(service, LOW | {"for": "5m"}, if_match=f'"other", W/{etag}')
    assert (changed.status_code, changed.json()["etag"] != etag) == (200, True)
    assert put(service, LOW | {"below": 0.5}, if_match=etag).status_code == 412
    assert service.rule("r")["rule"] == changed.json()["rule"]
    assert put(service, LOW).status_code == 200


def test_a_conditional_write_neither_revives_a_rule_nor_replaces_an_unseen_one(service):
    assert put(service, LOW, if_match="*").status_code == 412
    assert service.api.get("/v1/models/m").status_code == 404
    etag = put(service, LOW, if_none_match="*").headers["etag"]
    assert put(service, LOW, if_none_match="*").status_code == 412
    service.api.delete(RULE)
    assert "was deleted" in put(service, LOW, if_match=etag).json()["detail"]


@pytest.mark.parametrize("is_period", [False, True])
@pytest.mark.parametrize("query", [{}, {"group": "BR"}])
def test_a_rule_with_its_own_baseline_is_not_reset_and_the_advice_holds(service, is_period, query):
    baseline = {"start": service.now, "end": service.now + 6.5 * HOUR} if is_period else 0.8
    rule = {"metric": "recall", "drop": 0.1, "baseline": baseline, "for_each": "country"}
    put(service, rule)
    service.live(6, segments={"country": "BR"})
    for _ in range(4):
        service.advance(HOUR)
        service.positives(100, 0.3, segments={"country": "BR"})
    before = service.rule("r", MINUTE)
    refusal = service.api.post(f"{RULE}/reset", params=query)
    assert (before["state"], refusal.status_code, refusal.json()["field"]) == ("firing", 409, "baseline")
    assert service.rule("r")["history"] == before["history"]
    put(service, rule | {"baseline": 0.3})
    service.rule("r", MINUTE)
    service.positives(100, 0.3, segments={"country": "BR"})
    assert service.rule("r", MINUTE)["state"] == "ok"
