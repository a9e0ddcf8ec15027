"""Links, thresholds and alerts as a model's settings change and time passes."""

import re
from urllib.parse import urlsplit

from playwright.sync_api import expect

from recallwatch.core.times import DAY, HOUR, MINUTE, format_timestamp
from tests.support.browser import PHONE, answer, assert_usable, open_tab, press, query_of, tile

MODEL = "/v1/models/m"
MARKUP = "<img src=x>&#"


def patch(service, settings, **query):
    assert service.api.patch(MODEL, json=settings, params=query).status_code == 200
    service.work()


def positives(service, high, middle, low, **fields):
    """Send positives that score 0.9, 0.6 and 0.1."""
    scores = [0.9] * high + [0.6] * middle + [0.1] * low
    service.feed({"score": scores, "label": [1] * len(scores)} | fields)


def pinned(service, start, end, tab=""):
    """Open a fixed period, and return the link that the address bar then holds."""
    service.open(f"model=m&tab={tab}&start={format_timestamp(start)}&end={format_timestamp(end)}")
    service.page.wait_for_function("() => location.hash")
    address = urlsplit(service.page.evaluate("location.href"))
    return f"{address.query}#{address.fragment}"


def follow(service, link):
    service.page.goto("about:blank")
    service.open(link)


def changes(page):
    return page.get_by_role("region", name="Changes since the link was made")


def recall(page):
    return tile(page, "Recall").locator(".value")


def apply(page, *choices):
    press(page, "Apply to the model")
    for choice in choices:
        page.get_by_label(choice).check()
    words = page.get_by_role("dialog").inner_text()
    press(page.get_by_role("dialog"), "Apply")
    expect(page.get_by_role("dialog")).to_have_count(0)
    return words


def test_a_pinned_link_keeps_its_figures_or_says_which_setting_changed(service, page):
    service.api.configure(threshold=0.5, primary_version="v1")
    positives(service, 50, 30, 20, version="v1")
    positives(service, 10, 20, 70, version=MARKUP)
    start = service.now - HOUR
    service.advance(HOUR)
    summary, threshold, versions = (pinned(service, start, service.now, tab) for tab in ("", "threshold", "versions"))

    service.advance(HOUR)
    patch(service, {"threshold": 0.7, "primary_version": MARKUP})
    follow(service, summary)
    expect(recall(page)).to_have_text("0.800")
    expect(page.get_by_role("combobox", name="version").locator(":checked")).to_have_text("As served: v1")
    expect(changes(page)).to_have_count(0)
    follow(service, threshold)
    expect(changes(page)).to_contain_text("today's threshold, which has changed from 0.5 to 0.7")
    changes(page).get_by_role("link", name="Show them at 0.5").click()
    expect(recall(page)).to_have_text("0.800")
    expect(changes(page)).to_have_count(0)
    follow(service, versions)
    expect(changes(page)).to_contain_text(f"The primary version has changed from v1 to {MARKUP}.")

    patch(service, {"threshold": 0.7}, since=format_timestamp(start))
    follow(service, summary)
    expect(changes(page)).to_contain_text("now judged at threshold 0.7; it was threshold 0.5")
    patch(service, {"primary_version": MARKUP}, since="always")
    page.set_viewport_size(PHONE)
    follow(service, summary)
    expect(changes(page)).to_contain_text(f"now counts version {MARKUP}; it was version v1")
    expect(recall(page)).to_have_text("0.100")
    assert page.locator("main img").count() == 0
    assert_usable(page)


def test_a_pinned_link_outlasts_its_alert_and_says_when_its_minutes_have_expired(service, page):
    def traffic(steps, seconds, hits):
        for _ in range(steps):
            positives(service, 180, 0, 20, segments={"country": "DE"})
            positives(service, hits, 0, 200 - hits, segments={"country": "BR"})
            service.advance(seconds)

    service.now = (service.now // DAY + 1) * DAY + 5 * MINUTE
    start = service.now
    traffic(8, HOUR, 180)
    traffic(2, 10 * MINUTE, 180)
    traffic(2, 5 * MINUTE, 20)
    assert service.rule("recall-drop")["state"] == "firing"
    link = pinned(service, start, service.now, "segments")
    expect(answer(page)).to_contain_text("Recall fell most for country BR")
    words = answer(page).text_content()

    traffic(4, 5 * MINUTE, 180)
    assert service.rule("recall-drop")["state"] == "ok"
    follow(service, link)
    expect(answer(page)).to_have_text(words)
    expect(changes(page)).to_have_count(0)

    service.advance(3 * DAY)
    follow(service, link)
    expect(changes(page)).to_contain_text(re.compile("the period has widened to .*00:00 to 09:00.*it had 4,800"))
    expect(answer(page)).to_contain_text("the comparison starts before the likely start")


def test_a_limit_stays_with_its_model_and_a_threshold_with_its_class_and_version(service, page):
    service.api.configure(task="multilabel", primary_version="v1", version_thresholds={"v3": 0.3})
    for version in ("v1", "v2"):
        service.feed([{"scores": {"cat": 0.6, "dog": 0.6}, "label": ["cat", "dog"], "version": version}] * 10)
    service.api.post("/v1/models/other/events", json={"score": 0.9, "label": 1})
    for partition in service.api.store.partitions(service.api.store.models.get("other")):
        service.aggregator.turn(partition, service.now)
    box, limit = page.get_by_label("Exact threshold"), page.get_by_label("Precision of at least")

    service.open("model=m&tab=threshold&class=cat&threshold=0.7")
    page.get_by_text("Further limits").click()
    limit.fill("0.99")
    expect(page.get_by_text("Further limits (1 set)")).to_be_visible()
    page.get_by_role("combobox", name="class").select_option("dog")
    expect(box).to_have_value("0.5")
    page.go_back()
    expect(box).to_have_value("0.7")
    open_tab(page, "Classes")
    page.get_by_role("link", name="dog", exact=True).click()
    expect(recall(page)).to_have_text("1.000")
    assert "threshold" not in query_of(page)

    open_tab(page, "Threshold")
    box.fill("0.8")
    box.press("Enter")
    expect(recall(page)).to_have_text("0.000")
    page.get_by_role("combobox", name="version").select_option("v2")
    expect(box).to_have_value("0.5")
    box.fill("0.2")
    box.press("Enter")
    expect(page.get_by_role("button", name="Apply to the model")).to_be_enabled()
    assert "Is the new level accepted?" not in apply(page)  # no rule watches the shadow
    model = service.model()
    assert (model["threshold"], model["thresholds"]) == (0.5, {})
    assert model["version_thresholds"] == {"v2": {"dog": 0.2}, "v3": 0.3}

    page.get_by_role("link", name="Models").click()
    page.get_by_role("link", name="other", exact=True).click()
    open_tab(page, "Threshold")
    expect(limit).to_have_value("")


def test_a_new_threshold_pages_with_its_cause_unless_its_level_is_accepted(service, page):
    def hours(count):
        for _ in range(count):
            service.advance(HOUR)
            positives(service, 100, 140, 60)
        return service.rule("recall-drop", MINUTE)

    service.api.configure(threshold=0.5)
    service.api.put(f"{MODEL}/alerts/fixed", json={"metric": "recall", "drop": 0.1, "threshold": 0.5})
    service.api.put(f"{MODEL}/alerts/typed", json={"metric": "recall", "drop": 0.1, "baseline": 0.8})
    hours(36)
    assert service.rule("flagging")["state"] == "ok"
    service.open("model=m&tab=threshold&threshold=0.7")
    words = apply(page, "Yes, it is the new normal")
    assert "new ones: flagging, recall-drop." in words and "until you edit it: typed." in words
    status = hours(12)
    assert (status["state"], status["history"], round(status["baseline"]["value"], 2)) == ("ok", [], 0.33)
    assert (service.rule("flagging")["history"], service.rule("typed")["state"]) == ([], "firing")
    assert service.rule("fixed")["baseline"]["start"] < status["baseline"]["start"]

    service.open("model=m&tab=threshold&threshold=0.95")
    apply(page)
    (fired,) = hours(8)["history"]
    assert fired["evidence"]["cause"] == "threshold"

    page.set_viewport_size(PHONE)
    service.open("model=m&tab=threshold&threshold=0.7")
    press(page, "Apply to the model")
    expect(page.get_by_role("dialog")).to_contain_text("What is firing now resolves: recall-drop.")
    assert_usable(page)
    page.get_by_label("It has always been served").check()
    expect(page.get_by_text("Is the new level accepted?")).to_be_hidden()
    press(page.get_by_role("dialog"), "Apply")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert hours(1)["state"] == "ok"


def test_accepting_the_threshold_of_one_class_leaves_the_baselines_of_the_others(service, page):
    service.api.configure(task="multilabel", threshold=0.5)
    for _ in range(4):
        service.advance(HOUR)
        rows = [{"scores": {"cat": score, "dog": score}, "label": ["cat", "dog"]} for score in (0.9, 0.6, 0.6, 0.1)]
        service.feed(rows * 100)
    service.rule("recall-drop", MINUTE)
    service.open("model=m&tab=threshold&class=cat&threshold=0.7")
    apply(page, "Yes, it is the new normal")
    baselines = {one["group"]: one["baseline"] for one in service.rule("recall-drop")["groups"]}
    assert (baselines["cat"], baselines["dog"]["value"]) == (None, 0.75)


def test_accept_on_one_groups_alert_leaves_the_others_firing(service, page):
    service.api.put(f"{MODEL}/alerts/r", json={"metric": "recall", "drop": 0.05, "for_each": "country"})
    for hits in [270] * 12 + [100] * 4:
        service.advance(HOUR)
        for segments in ({"country": MARKUP}, {"country": "DE"}, {}):
            positives(service, hits, 0, 300 - hits, segments=segments)
    service.rule("r", MINUTE)
    service.open("model=m&tab=alerts&rule=r")
    for name, still_firing in ((f"country {MARKUP}", {"DE", None}), ("events with no country", {"DE"})):
        page.get_by_label("Groups").get_by_role("link", name=name.removeprefix("events with ")).click()
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        press(page, "Accept as the new normal")
        expect(page.get_by_role("dialog")).to_contain_text(f"Accept this as the new normal for {name}?")
        press(page.get_by_role("dialog"), "Accept")
        expect(answer(page)).to_contain_text(f"r is not firing for {name}")
        assert {one["group"] for one in service.rule("r")["groups"] if one["state"] == "firing"} == still_firing
