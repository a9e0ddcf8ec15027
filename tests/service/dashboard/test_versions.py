"""The Versions screen gives a verdict only on like traffic, and against the version that is live."""

from playwright.sync_api import expect

from recallwatch import Client
from tests.support.browser import PHONE, answer, assert_usable, query_of
from tests.support.canary import Traffic, three_generations


def send(url, model, columns):
    others = {"timestamps": columns["timestamp"], "version": columns["version"], "segments": columns["segments"]}
    Client(url, model=model).send(columns["score"], columns["label"], **others)


def test_a_canary_that_is_worse_in_the_easy_country_is_not_promoted(url, page):
    traffic = Traffic.draw(16_000, seed=0)
    send(url, "canary", traffic.columns(0.4 * traffic.is_easy, gain=-0.5))
    page.goto(f"{url}/?model=canary&tab=versions&window=all")
    expect(answer(page)).to_contain_text("Keep v1: v2 has worse")
    expect(answer(page)).to_contain_text("standardised by country over DE")
    page.set_viewport_size(PHONE)
    assert_usable(page)


def test_one_model_under_two_names_gets_no_verdict(url, page):
    traffic = Traffic.draw(8000, seed=1)
    send(url, "renamed", traffic.columns(traffic.day >= 5, drift=0.2))
    page.goto(f"{url}/?model=renamed&tab=versions&window=all&baseline=v1")
    expect(answer(page)).to_contain_text("No verdict on v2 against v1.")
    expect(answer(page)).to_contain_text("v2 and v1 did not run at the same time")
    expect(answer(page).locator("table")).to_have_count(0)


def test_a_shadow_is_compared_with_the_live_version_and_another_baseline_stays_in_the_url(url, page):
    three_generations(Client(url, model="generations").send)
    page.goto(f"{url}/?model=generations&tab=versions&window=all")
    expect(answer(page)).to_contain_text("Keep v2: v3 has worse")
    page.get_by_label("Baseline").select_option("v1")
    expect(answer(page)).to_contain_text("No verdict on v3 against v1.")
    assert "baseline" in query_of(page)
    page.reload()
    expect(page.get_by_label("Baseline")).to_have_value("v1")
    page.get_by_label("Compare").and_(page.locator("select")).select_option("v2")
    expect(answer(page)).to_contain_text("Promote v2: it beats v1")
    page.go_back()
    page.go_back()
    expect(answer(page)).to_contain_text("Keep v2")
