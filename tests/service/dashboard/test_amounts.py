"""The screens of a model whose events have amounts, or their own decisions."""

import re

from playwright.sync_api import expect

from recallwatch.core.times import HOUR, format_timestamp
from tests.support.browser import PHONE, answer, assert_usable, open_tab, press, query_of, tile


def payments(service):
    """Feed payments whose recall is 0.8 by count and 0.5 by amount, and ten that wait for a label."""
    kinds = [(80, 0.9, 1, 100), (20, 0.3, 1, 400), (10, 0.7, 0, 50), (200, 0.1, 0, 10)]
    events = [
        {"score": score, "label": label, "amount": size} for times, score, label, size in kinds for _ in range(times)
    ]
    events += [{"id": at, "score": 0.1, "amount": 7} for at in range(10)]
    service.feed([one | {"segments": {"country": "BR" if at % 2 else "US"}} for at, one in enumerate(events)])


def test_the_summary_shows_amounts_and_one_switch_counts_every_section_by_them(service, page):
    payments(service)
    service.open("model=m")
    expect(tile(page, "Recall by count")).to_contain_text("0.800")
    expect(tile(page, "Recall by amount")).to_contain_text("0.500")
    for label, size in ("caught", "8,000"), ("missed", "8,000"), ("wrongly flagged", "500"):
        expect(tile(page, f"Amount {label}")).to_contain_text(f"{size}Labelled events only")
    page.get_by_role("link", name="By amount").click()
    expect(answer(page)).to_contain_text("Recall by amount over the last 24 hours")
    expect(tile(page, "Events")).to_contain_text("320An amount of 70 waiting for a label")
    with page.expect_download() as download:
        press(page, "Download a report")
    assert "The figures are by amount" in download.value.path().read_text()
    page.set_viewport_size(PHONE)
    assert_usable(page)
    for title, words in ("Segments", "Excess amount missed"), ("Labels", "Waiting for a label, by amount70"):
        open_tab(page, title)
        expect(page.locator("main")).to_contain_text(words)
    press(page, "Pin a period…")
    press(page, "Pin")
    page.wait_for_url(re.compile("start="))
    assert query_of(page)["weigh"] == ["amount"]


def test_a_threshold_is_found_by_costs_per_unit_of_amount(service, page):
    payments(service)
    service.open("model=m&tab=threshold&weigh=amount")
    expect(page.locator("[data-count=fn]")).to_have_text("8,000")
    expect(tile(page, "Flag rate")).to_contain_text(f"{90 / 320:.3f}")
    page.get_by_label("Goal").select_option("cost")
    page.get_by_label("Cost per unit of amount missed").fill("1")
    page.get_by_label("Cost of a false alarm").fill("5")
    expect(page.locator("form :invalid")).to_have_count(0)
    press(page, "Find the threshold")
    expect(page.get_by_text("0.3 meets the goal best. The total cost is 50.")).to_be_visible()


def test_a_rule_by_amount_says_so_and_leads_to_figures_by_amount(service, page):
    payments(service)
    service.open("model=m&tab=alerts&edit=1")
    page.get_by_label("Name").fill("money")
    page.get_by_label("Fire when").select_option("limit")
    page.get_by_label("Measured").select_option("amount")
    page.get_by_label("Metric").last.select_option("flag_rate")
    expect(page.get_by_label("Measured")).to_have_count(0)
    page.get_by_label("Metric").last.select_option("recall")
    page.get_by_label("Is below").fill("0.7")
    page.get_by_label("Over the last").fill("6h")
    press(page, "Save the rule")
    expect(page.get_by_text("Recall by amount is below 0.7 over 6h")).to_be_visible()
    assert service.rule("money")["state"] == "firing"
    (fired,) = service.api.read("alerts/money/history")["history"]
    assert fired["summary"].startswith("m: recall by amount is 0.5 ")
    service.open("model=m&tab=alerts&rule=money")
    expect(answer(page)).to_contain_text("Recall by amount fell below 0.700")
    expect(page.get_by_role("link", name="Show the data")).to_have_attribute("href", re.compile("weigh=amount"))


def test_amounts_are_offered_only_where_there_are_some(service, page):
    service.positives(100, 0.8)
    before = f"start={format_timestamp(service.now - HOUR)}&end={format_timestamp(service.now + HOUR)}"
    service.open("model=m&weigh=amount")
    expect(tile(page, "Recall")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text(re.compile("amount", re.IGNORECASE))
    service.now += 3 * HOUR
    service.positives(100, 0.8, amount=5)
    service.open(f"model=m&weigh=amount&{before}")
    page.get_by_role("link", name="Count events").click()
    expect(tile(page, "Recall by amount")).to_contain_text("unknown")


def test_served_decisions_on_logit_scores_name_no_threshold(service, page):
    service.api.configure(primary_version="v1")
    label = service.rng.random(600) < 0.3
    for version in ("v1", "v2"):
        score = (service.rng.normal(size=600) + 4 * label - 4).round(2)
        served = {"score": score.tolist(), "prediction": (score > -2).tolist(), "version": version}
        service.feed(served | {"id": list(range(600)), "label": label.tolist()})
    service.open("model=m")
    expect(page.get_by_text("As served ·")).to_be_visible()
    for title, words in {
        "Threshold": "what one threshold would have given",
        "Versions": "of events as served",
        "Calibration": "cannot be measured",
    }.items():
        open_tab(page, title)
        expect(page.locator("main")).to_contain_text(words)
        expect(page.locator("main")).not_to_contain_text(re.compile(r"\b(null|undefined|NaN)\b"))
