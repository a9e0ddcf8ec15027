"""Accepting, editing, muting and annotating alerts, on a clock that is stepped by hand."""

from playwright.sync_api import expect

from recallwatch.core.times import DAY, HOUR, MINUTE, format_timestamp, parse_timestamp
from tests.support.browser import PHONE, answer, assert_usable, press

MODEL = "/v1/models/m"
RULE = f"{MODEL}/alerts/r"
LOW = {"metric": "recall", "below": 0.8, "window": "1d"}
TYPED = {"metric": "recall", "drop": 0.1, "baseline": 0.8}
FOLDED = "Which events, timing and receivers"
MARKUP = "<img src=x> `a`"


def hours(service, count, hits):
    """Send 1,000 positives an hour, of which `hits` are flagged. Return the status of the rule."""
    for _ in range(count):
        service.advance(HOUR)
        service.feed({"score": [0.9] * hits + [0.1] * (1000 - hits), "label": [1] * 1000})
        status = service.rule("r")
    return status


def confirm(page, name):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("dialog")).to_have_count(0)


def expect_refusals(page, status):
    page.errors[:] = [text for text in page.errors if f"status of {status}" not in text]


def test_an_earlier_alert_offers_no_accept_and_links_to_the_live_one(service, page):
    service.api.put(RULE, json={"metric": "recall", "drop": 0.1})
    for count, hits in ((12, 900), (4, 300), (8, 900)):
        status = hours(service, count, hits)
    resolved, fired = status["history"]
    hours(service, 8, 550)
    live, followed, *_ = hours(service, 4, 0)["history"]
    assert (live["state"], followed["state"]) == ("firing", "firing")
    accept = page.get_by_role("button", name="Accept as the new normal")
    for change in (resolved, fired, followed):
        service.open(f"model=m&tab=alerts&rule=r&alert={change['id']}")
        expect(answer(page)).to_contain_text("This is an earlier alert")
        expect(accept).to_have_count(0)
    page.get_by_role("link", name="Go to the live alert").click()
    accept.click()
    confirm(page, "Accept")
    service.open(f"model=m&tab=alerts&rule=r&alert={followed['id']}")
    expect(answer(page)).to_contain_text("Resolved")
    expect(accept.or_(page.get_by_role("link", name="Go to the live alert"))).to_have_count(0)


def test_accept_on_a_typed_level_leads_to_the_field_and_the_new_level_holds(service, page):
    service.api.put(RULE, json=TYPED)
    assert hours(service, 4, 300)["state"] == "firing"
    service.open("model=m&tab=alerts&rule=r")
    press(page, "Accept as the new normal")
    expect(page.get_by_role("dialog")).to_contain_text("Type the new one as Usual level")
    confirm(page, "Edit the rule")
    page.get_by_text(FOLDED).click()
    page.get_by_label("Usual level", exact=True).fill("0.3")
    press(page, "Save the rule")
    confirm(page, "Replace the rule")
    assert hours(service, 4, 300)["state"] == "ok"


def test_a_form_never_undoes_what_someone_else_saved(service, page):
    service.api.put(RULE, json=LOW)
    hours(service, 1, 900)
    service.open("model=m&tab=alerts&rule=r&edit=1")
    below = page.get_by_label("Is below")
    expect(below).to_have_value("0.8")
    service.api.put(RULE, json=LOW | {"below": 0.7})
    expect(below).to_have_value("0.7")  # nothing was edited yet, so the form follows

    page.get_by_label("Over the last").fill("2h")
    service.api.put(RULE, json=LOW | {"below": 0.6, "trust_scores": True})
    press(page, "Save the rule")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved: someone changed this rule")
    expect(below).to_have_value("0.6")
    assert service.rule("r")["rule"]["window"] == "1d"
    press(page, "Save the rule")
    expect(page.locator("#done")).to_contain_text("r is saved")
    saved = service.rule("r")["rule"]
    assert (saved["below"], saved["window"], saved["trust_scores"]) == (0.6, "2h", True)
    expect_refusals(page, 412)


def test_a_form_that_cannot_be_saved_shows_the_cause(service, page):
    service.api.put(RULE, json=TYPED)
    hours(service, 1, 800)
    service.open("model=m&tab=alerts&rule=r&edit=1")
    level = page.get_by_label("Usual level", exact=True)
    page.get_by_text(FOLDED).click()
    # The browser refuses the first value, and the server the second.
    for text, button in (("7", "Save the rule"), ("7", "Run the backtest"), ("0.05", "Run the backtest")):
        level.fill(text)
        page.get_by_text(FOLDED).click()
        expect(level).to_be_hidden()
        press(page, button)
        expect(level).to_be_focused()
    expect(page.get_by_role("alert")).to_contain_text("Usual level: recall cannot fall by 0.1 from 0.05")

    for kind, cause in (("baseline_version", "does not have two versions"), ("gap", "has no segments")):
        page.get_by_label("Fire when").select_option(kind)
        expect(page.locator("form[name=rule]")).to_contain_text(cause)
    page.get_by_label("By more than").fill("0.1")
    press(page, "Save the rule")
    expect(page.get_by_role("alert")).to_contain_text("has no segments")
    expect_refusals(page, 422)


def test_a_mute_is_extended_runs_out_and_leaves_the_firing_its_date(service, page):
    service.api.put(RULE, json=LOW)
    service.api.post(f"{RULE}/mute", json={"for": "2h", "note": MARKUP})
    before = hours(service, 1, 100)
    service.open("model=m&tab=alerts&rule=r")
    fired = answer(page).locator("p", has_text="Fired").text_content()
    press(page, "Extend the mute")
    page.get_by_role("dialog").get_by_label("By").select_option("8 hours")
    confirm(page, "Extend")
    mute = service.rule("r")["mute"]
    added = parse_timestamp(mute["until"]) - parse_timestamp(before["mute"]["until"])
    assert (round(added), mute["note"]) == (8 * HOUR, MARKUP)

    assert service.rule("r", 9 * HOUR - MINUTE)["muted"] and not service.api.store.outbox.unrouted()
    assert not service.rule("r", 2 * MINUTE)["muted"] and service.api.store.outbox.unrouted()
    service.open("model=m&tab=alerts&rule=r")
    expect(page.get_by_role("button", name="Mute", exact=True)).to_be_visible()
    expect(answer(page)).to_contain_text(fired)
    expect(answer(page)).not_to_contain_text("Muted until")
    expect(page.locator(".history .badge.firing")).to_have_count(1)


def test_unmuting_ends_what_it_says_and_names_what_is_left(service, page):
    service.api.put(RULE, json=LOW)
    hours(service, 1, 900)
    for route, span in (
        (MODEL, "2h"),
        (RULE, "1d"),
        (f"{MODEL}/alerts/flagging", "1h"),
        (f"{MODEL}/alerts/data", "1d"),
    ):
        service.api.post(f"{route}/mute", json={"for": span}).raise_for_status()
    service.open("model=m&tab=alerts&rule=r")
    press(page, "Unmute")
    confirm(page, "Unmute")
    expect(page.locator("#done")).to_contain_text("the whole model is still muted")
    page.get_by_role("link", name="All rules").click()
    press(page, "Unmute all")
    confirm(page, "Unmute")
    expect(page.locator("#done")).to_contain_text("Nothing is muted now")
    assert not any(alert["muted"] for alert in service.api.read("alerts")["alerts"])


def test_a_note_dated_before_the_view_is_found_and_removed(service, page):
    service.positives(100, 0.8)
    for number in range(15):
        service.api.post(f"{MODEL}/notes", json={"text": f"Deployed v{number}"})
    page.set_viewport_size(PHONE)
    service.open("model=m&window=24h")
    press(page, "Add a note")
    page.get_by_label("What happened?").fill(MARKUP)
    page.get_by_label("When (UTC)").fill(format_timestamp(service.now - 3 * DAY)[:16])
    press(page, "Add the note")
    expect(page.get_by_text("before the period on show")).to_be_visible()
    press(page, "Show the whole timeline")
    note = page.locator(".history li", has_text=MARKUP)
    expect(note).to_be_visible()
    assert_usable(page)
    press(note, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    confirm(page, "Remove the note")
    expect(note).to_have_count(0)
    assert len(service.api.read("timeline", window="all")["timeline"]) == 15
