"""No screen shows OK over broken data. The browser's requests are answered by a service whose clock stands still."""

import re
import sqlite3
import time
from contextlib import closing

from playwright.sync_api import expect

from recallwatch import Client
from recallwatch.core.times import DAY, HOUR, MINUTE
from testbed.forked import Forked
from testbed.servers import eventually
from tests.support.browser import PHONE, answer, assert_usable, open_tab, press, tile
from tests.support.sources import config_of, sql_source


def problems(page):
    return page.get_by_role("region", name="Problems")


def test_labels_that_stop_lead_every_screen_until_they_are_accepted(service, page):
    service.live(48)
    service.open("model=m&tab=labels")
    expect(answer(page)).to_contain_text("All is normal with the labels.")
    for _ in range(30):
        service.now += HOUR
        service.feed({"score": [0.9] * 80 + [0.1] * 20})
    service.open()
    card = page.get_by_role("article")
    expect(card).to_contain_text(re.compile("Needs attention.*Labels have stopped. No label has come for 30 h"))
    expect(card.locator("dd").first).to_have_text("unknown")
    assert_usable(page)
    card.get_by_role("link", name="See the labels").click()
    expect(answer(page)).to_contain_text("Labels have stopped.")
    expect(problems(page)).to_contain_text("since 15 Jan 2027, 12:20 UTC")

    assert service.rule()["state"] == "firing"
    page.set_viewport_size(PHONE)
    service.open("model=m&window=7d")
    expect(answer(page)).to_contain_text("is unknown: labels have stopped.")
    expect(tile(page, "Recall").locator(".value")).to_have_text("unknown")
    assert page.locator("main").text_content().count("No label has come") == 1
    expect(page.get_by_label("Firing alerts")).to_contain_text("Labels have stopped.")
    page.get_by_label("Firing alerts").get_by_role("link").click()
    expect(answer(page).get_by_role("heading")).to_have_text("Firing Labels have stopped")
    expect(page.locator("plotly-chart, .tile")).to_have_count(0)
    assert_usable(page)
    page.get_by_role("link", name="Edit", exact=True).click()
    expect(page.get_by_role("heading", name="No backtest")).to_be_visible()
    page.get_by_text("Which events, timing").click()
    page.get_by_label("Wait before firing").fill("1h")
    press(page, "Save the rule")
    press(page, "Accept")
    press(page.get_by_role("dialog"), "Accept")
    expect(problems(page).get_by_text("Labels have stopped")).to_have_count(0)
    assert service.rule()["rule"]["for"] == "1h"


def test_a_dead_feed_and_labels_that_match_nothing_are_named(service, page):
    service.feed({"id": [f"<b>tx-{at}" for at in range(100)], "score": [0.9] * 100})
    service.feed({"id": [f"TX{at}" for at in range(100)], "label": [1] * 100}, "labels")
    service.open("model=m&tab=labels")
    expect(answer(page)).to_contain_text("Labels do not find their predictions.")
    expect(problems(page)).to_contain_text(re.compile("No label matches.*'TX.*'<b>tx-"))
    service.live(30)
    service.advance(10 * DAY)
    service.open("model=m&window=24h")
    expect(problems(page)).to_contain_text("No event has come for 10 days")
    problems(page).get_by_role("link", name="Accept it").click()
    expect(answer(page).get_by_role("button", name="Accept")).to_be_visible()


def test_the_overview_sorts_counts_marks_and_finds(service, page):
    for name in ["Café", *(f"a{number}" for number in range(1, 25))]:
        service.api.configure(name)
    service.feed({"score": [0.9] * 2 + ["high"] * 500, "label": [1] * 502})
    service.open()
    names = page.get_by_role("article").get_by_role("heading")
    expect(names).to_have_text(["m", *(f"a{number}" for number in range(1, 12))])
    expect(page.locator(".heading .badge")).to_have_text(["1 to attend to", "25 learning"])
    page.get_by_label("Find a model").fill("cafe")
    expect(names).to_have_text(["Café"])
    names.get_by_role("link").click()
    expect(page.locator("main")).to_contain_text("write scripts/run in place of recallwatch")

    service.api.post("/v1/models/m/alerts/data/reset")
    service.open("search=m")
    expect(page.get_by_role("article")).to_contain_text(re.compile(r"Recall could be anything from 0\.\d+ to 1\.000"))


def test_a_recall_from_scores_alone_is_marked(service, page):
    for age in range(20, 8, -1):
        score = service.rng.random(1000)
        label = service.rng.random(1000) < score
        service.feed({"score": score.tolist(), "label": label.tolist(), "timestamp": [service.now - age * DAY] * 1000})
    service.feed({"score": service.rng.random(1000).tolist()})
    assert service.api.read()["estimate"]["basis"] == ["scores"]
    service.open()
    expect(page.get_by_role("article")).to_contain_text("Recall is from scores alone.")


def test_a_summary_of_another_country_says_whom_the_alert_concerns(service, page):
    for step in range(80):
        service.now += HOUR if step < 72 else 10 * MINUTE
        for country in ("US", "BR", "DE"):
            recall = 0.1 if country == "BR" and step >= 72 else 0.9
            service.positives(100, recall, segments={"country": [country] * 100})
        if step % 12 == 11 or step >= 72:
            alert = service.rule("recall-drop", after=MINUTE)
    assert alert["history"][0]["evidence"]["slice"] == {"country": "BR"}
    service.open("model=m&segment=country:US")
    expect(answer(page).get_by_role("heading")).to_contain_text("Recall for country US over the last 24 hours is 0.")
    expect(answer(page)).to_contain_text("An alert is firing, but it concerns country BR.")
    page.get_by_label("country", exact=False).and_(page.locator("select")).select_option("All")
    expect(answer(page).get_by_role("heading")).to_contain_text("Recall for country BR fell at about")


def test_new_values_and_events_without_the_key_lead_segments_and_a_phone_has_room_for_the_plot(service, page):
    shops = [f"{number} {'long name ' * 3}".strip() for number in (1, 2, 10, 11)]
    for recall in (0.9, 0.1):
        service.now += 8 * DAY
        service.positives(900, recall)
        for shop in shops:
            service.positives(200, 0.9, segments={"shop": [shop] * 200})
    service.positives(400, 0.1, segments={"shop": ["new"] * 400})
    page.set_viewport_size(PHONE)
    service.open("model=m&tab=segments&start=2027-01-25T00:00:00Z")
    expect(answer(page)).to_contain_text("Recall fell most for events with no shop")
    expect(answer(page).locator("tbody th")).to_have_text(["events with no shop", "shop new"])
    expect(page.get_by_label("Metrics by shop").locator("tbody th")).to_contain_text(["no shop", "new", "long"])
    expect(page.locator(".filters option")).to_have_text(["All", *shops, "new"])
    heights = "chart => ['.legend .bg', '.nsewdrag'].map(part => +chart.querySelector(part)?.getAttribute('height'))"
    expect(page.locator(".legendtext")).to_have_count(5)
    page.wait_for_function("parseFloat(document.querySelector('plotly-chart > span').style.paddingTop) > 0")
    page.wait_for_function("document.querySelector('.nsewdrag').getAttribute('height') > 200")
    legend, plot = page.locator("plotly-chart").evaluate(heights)
    assert 0 < legend < plot


def test_no_version_is_recommended_over_broken_data(service, page):
    for version, recall in (("v1", 0.5), ("v2", 0.9)):
        service.positives(500, recall, id=list(range(500)), version=[version] * 500)
    service.feed({"score": [0.9] + ["high"] * 2000, "label": [1] * 2001, "version": ["v2"] * 2001})
    service.open("model=m&tab=versions")
    expect(answer(page)).to_contain_text("Do not decide yet: rows were rejected.")
    page.close()  # The page tried to match a flag rate that is unknown, and Chromium logs each refusal.
    page.errors[:] = [text for text in page.errors if "status of 422" not in text]


def test_sixty_underconfident_classes_are_judged_by_their_top_score(service, page):
    names = [f"c{number}" for number in range(60)]
    service.feed(
        [{"scores": dict.fromkeys(names, 0.48 / 59) | {name: 0.52}, "label": name} for name in names for _ in range(3)]
    )
    service.open("model=m&tab=calibration")
    expect(answer(page)).to_contain_text("The top score cannot be read as a probability: the model is underconfident.")
    expect(page.locator(".tile").first).to_contain_text("Top-label calibration error0.480")


def test_advice_is_given_once_in_the_screens_words_with_a_link_and_auto_is_offered(service, page):
    service.api.configure(labels={"horizon": "30d"})
    service.feed({"score": [0.9] * 300 + [0.1] * 200, "label": [1] * 300 + [1, 0, 0, 0] * 50})
    service.feed({"score": [0.1] * 1800})
    service.api.post("/v1/models/m/mute", json={"for": "2h"})
    service.open("model=m")
    expect(answer(page)).to_contain_text("only some events get a label")
    text = page.locator("main").text_content()
    assert "labels.unlabelled" not in text and text.count("are biased") == 1
    problems(page).get_by_role("link", name="Say how your labels come").click()
    press(page, "Change the answer")
    page.get_by_label("Only some events are reviewed").check()
    page.get_by_label("Auto").check()
    assert_usable(page)
    press(page, "Save")
    expect(answer(page)).to_contain_text(re.compile("All is normal.*count as complete after 7 d"))
    assert service.model()["labels"] == {"horizon": "auto", "unlabelled": "sampled"}
    open_tab(page, "Alerts")
    expect(page.locator(".history")).to_contain_text("muted until 13 Jan 2027, 14:20 UTC")


def test_a_failing_source_shows_before_its_model_exists_and_sound_feeds_are_left_alone(tmp_path, page):
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database, database:
        database.execute("create table t (id, at, score, label)")
        rows = [(id, time.time() - 600 + id, 0.9 if id % 5 else 0.1, id % 2) for id in range(200)]
        database.executemany("insert into t values (?, ?, ?, ?)", rows)
    address = f"sqlite:///{tmp_path}/rows.db"
    config = config_of(
        tmp_path,
        scores=sql_source(address, "select id, at, score from t", model="joined"),
        labels=sql_source(address, "select id, at, label from t", kind="labels", model="joined"),
        broken=sql_source(address, "select id, at, score from absent", model="unborn"),
    )
    with Forked(tmp_path, RECALLWATCH_CONFIG=config) as server:
        small = Client(server.url, model="small")
        small.configure(labels={"unlabelled": "sampled"})
        small.send([0.9] * 20 + [0.1] * 10, [1] * 22 + [0] * 8)
        small.send([0.1] * 90)
        eventually(lambda: "joined" in [model.name for model in small.models()])
        eventually(lambda: Client(server.url, model="joined").metrics().counts.tp == 80)
        page.goto(server.url)
        expect(page.get_by_role("region", name="Failing sources")).to_contain_text(re.compile("unborn.*absent"))
        expect(page.get_by_role("article").locator(".badge")).to_have_text([re.compile("OK|Learning")] * 2)
        expect(page.locator(".lead")).to_have_count(0)
        assert_usable(page)
        page.close()
