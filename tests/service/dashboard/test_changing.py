"""The work that is done from the screens. Buttons are pressed by keyboard."""

import re

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import precision_recall_curve

from recallwatch import Client
from testbed.forked import Forked
from testbed.servers import eventually
from tests.support.browser import PHONE, answer, assert_usable, open_tab, press, query_of, tile

MARKUP = "<img src=x onerror=alert(1)> `a` 2020-01-01T00:00:00Z"


def scored(size=2000, seed=1):
    random = np.random.default_rng(seed)
    labels = random.random(size) < 0.3
    return np.round(1 / (1 + np.exp(-random.normal(2 * labels - 1))), 2), labels


def test_on_a_phone_an_alert_is_understood_muted_and_annotated_from_its_link(url, page):
    client = Client(url, model="payments")
    client.set_alert("floor", {"metric": "recall", "below": 0.8, "for_each": "country", "threshold": 0.7})
    client.send([0.9] * 40, [1] * 40, segments={"country": ["BR", "DE"] * 20})
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    page.goto(f"{url}/?search=ments pay")
    expect(page.get_by_role("article")).to_contain_text("OK")

    client.update(example_url="https://example.com/tx/{id}")
    client.send(
        [0.6, 0.1] * 30, [1] * 60, ids=[f"<b>{number}" for number in range(60)], segments={"country": ["BR"] * 60}
    )
    expect(page.get_by_label("Firing alerts")).to_contain_text("Recall for country BR was 0.250 over")
    fired = client.alert("floor").history[0]
    page.goto(f"{url}/?model=payments&tab=alerts&rule=floor&group=BR&alert={fired.id}")
    expect(answer(page)).to_contain_text("Recall for country BR fell below 0.800")
    expect(tile(page, "Recall when it fired")).to_contain_text("0.250")
    example = page.get_by_role("region", name="Examples").get_by_role("link").first
    expect(example).to_contain_text("<b>")
    expect(example).to_have_attribute("href", re.compile(r"^https://example.com/tx/%3Cb%3E\d+$"))

    press(page, "Mute")
    page.get_by_role("dialog").get_by_label("For").select_option("8 hours")
    page.get_by_label("Why").fill(MARKUP)
    assert_usable(page)
    press(page.get_by_role("dialog"), "Mute")
    expect(answer(page)).to_contain_text(re.compile(f"Muted until .* UTC: {re.escape(MARKUP)}"))
    assert client.alert("floor").mute.note == MARKUP
    press(page, "Add a note")
    page.keyboard.type(MARKUP)
    press(page, "Add the note")
    expect(page.locator(".history li").first.locator(".told")).to_have_text(MARKUP)
    expect(page.get_by_role("img", name="Recall over time").locator(".legend")).to_contain_text("Note")
    assert page.locator("main img").count() == 0
    assert_usable(page)
    press(page, "Unmute")
    press(page.get_by_role("dialog"), "Unmute")
    expect(answer(page)).not_to_contain_text("Muted until")  # By then the dialog has given the focus back.
    assert not client.alert("floor").muted
    expect(page.get_by_text("· at threshold 0.7")).to_be_visible()

    # At the model's own threshold, recall is 0.625.
    page.get_by_role("link", name="Show the data").focus()
    page.evaluate("scrollTo(0, 200)")
    page.keyboard.press("Enter")
    expect(answer(page)).to_contain_text(re.compile(r"Recall for country BR over .* is 0\.250"))
    page.go_back()
    expect(tile(page, "Where")).to_contain_text("Country BR")
    assert page.evaluate("scrollY") == 200

    client.send([0.9] * 400, [1] * 400, segments={"country": ["BR"] * 400})
    expect(answer(page)).to_contain_text("Resolved")
    expect(tile(page, "Recall when it fired")).to_contain_text("0.250")


def test_a_rule_is_drafted_backtested_saved_changed_and_deleted(url, page):
    client = Client(url, model="rules")
    client.send([0.9, 0.1] * 20, [1] * 40, segments={"country": ["DE", "BR"] * 20})
    page.goto(f"{url}/?model=rules&tab=alerts")
    press(page, "New rule")
    page.get_by_label("Name").fill("floor")
    page.get_by_label("Fire when").select_option("limit")
    page.get_by_label("Is below").fill("7")
    press(page, "Run the backtest")
    expect(page.get_by_role("alert")).to_contain_text("recall lies between 0 and 1")
    page.errors[:] = [text for text in page.errors if "status of 422" not in text]
    page.get_by_label("Is below").fill("0.4")
    page.get_by_label("Judge apart each").select_option("country")
    press(page, "Run the backtest")
    expect(page.get_by_label("Firings").locator("tbody tr")).to_contain_text(["country BR"])
    assert "floor" not in [alert.name for alert in client.alerts()]

    page.get_by_label("Is below").fill("0.45")
    open_tab(page, "Labels")
    page.go_back()
    expect(page.get_by_label("Is below")).to_have_value("0.45")
    expect(page.locator("main")).to_contain_text("1 firing of “Recall is below 0.4, for each country”")
    expect(page.locator("main")).to_contain_text("The form has changed since this backtest")
    assert_usable(page)
    press(page, "Save the rule")
    expect(answer(page)).to_contain_text("Firing")
    saved = client.alert("floor").rule
    assert (saved.below, saved.for_each, saved.drop) == (0.45, "country", None)

    page.get_by_role("link", name="Edit or backtest").press("Enter")
    page.get_by_label("Over the last").fill("2h")
    page.keyboard.press("Enter")
    eventually(lambda: client.alert("floor").rule == saved.model_copy(update={"window": "2h"}))

    page.get_by_role("link", name="Edit or backtest").press("Enter")
    page.get_by_label("Fire when").select_option("gap")
    page.get_by_label("Between values of").select_option("country")
    page.get_by_label("By more than").fill("0.1")
    page.keyboard.press("Enter")
    press(page, "Replace the rule")
    expect(page.locator("main")).to_contain_text("Recall differs by more than 0.1 between values of country over 2h")

    press(page, "Delete")
    page.keyboard.press("Enter")  # the dialog opens on Cancel
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert client.alert("floor")
    press(page, "Delete")
    press(page, "Delete the rule")
    page.get_by_role("link", name="recall-drop").press("Enter")
    assert "floor" not in [alert.name for alert in client.alerts()]
    press(page, "Accept as the new normal")
    with page.expect_response(lambda response: response.url.endswith("/recall-drop/reset") and response.ok):
        press(page.get_by_role("dialog"), "Accept")
    page.errors[:] = [text for text in page.errors if "status of 404" not in text]


def test_a_threshold_is_found_by_goal_followed_by_the_other_tabs_and_applied(url, page):
    scores, labels = scored()
    client = Client(url, model="goals")
    client.send(scores, labels)
    precision, recall, thresholds = precision_recall_curve(labels, scores)
    best = np.argmax(precision * (recall >= 0.9))
    page.goto(f"{url}/?model=goals&tab=threshold")
    box = page.get_by_label("Exact threshold")

    page.get_by_label("Goal").select_option("The least cost")
    page.get_by_label("Cost of a miss").fill("5")
    page.get_by_label("Cost of a false alarm").fill("1")
    page.keyboard.press("Enter")
    least = min(5 * (labels & (scores < one)).sum() + (~labels & (scores >= one)).sum() for one in thresholds)
    expect(page.locator("main")).to_contain_text(f"The total cost is {least:,}.")

    page.get_by_label("Goal").select_option("Reach a recall")
    page.get_by_label("Recall of at least").fill("0.9")
    page.keyboard.press("Enter")
    expect(box).to_have_value(str(thresholds[best]))
    box.press("ArrowUp")
    expect(box).to_have_value(str(thresholds[best + 1]))
    box.press("ArrowDown")
    expect(box).to_have_value(str(thresholds[best]))
    assert_usable(page)
    open_tab(page, "Summary")
    expect(tile(page, "Recall").locator(".value")).to_have_text(f"{recall[best]:.3f}")
    assert client.info().threshold == 0.5

    open_tab(page, "Threshold")
    press(page, "Apply to the model")
    press(page.get_by_role("dialog"), "Apply")
    eventually(lambda: client.info().threshold == thresholds[best])

    open_tab(page, "Labels")
    press(page, "Change the answer")
    page.get_by_label("We only hear about the positives").press("Space")
    page.get_by_label("A label can take up to").fill("45")
    page.keyboard.press("Enter")
    press(page, "Save and delete")  # `auto` holds ids for longer
    expect(answer(page)).to_contain_text("We only hear about the positives")
    assert client.info().labels.model_dump(include={"horizon", "unlabelled"}) == {
        "horizon": "45d",
        "unlabelled": "negative",
    }


def test_a_change_that_deletes_is_asked_about_first(url, page):
    client = Client(url, model="shortened")
    client.configure(labels={"horizon": "60d"}, examples=50)
    client.send([0.1], [1], ids=["a"])
    page.goto(f"{url}/?model=shortened")
    open_tab(page, "Labels")
    for button, horizon in (("Cancel", "60d"), ("Save and delete", "5d")):
        press(page, "Change the answer")
        page.get_by_label("A label can take up to").fill("5")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("older than 5 d will be deleted")
        assert client.info().labels.horizon == "60d"
        press(page.get_by_role("dialog"), button)
        expect(page.get_by_role("dialog")).to_have_count(0)
        assert client.info().labels.horizon == horizon


def test_versions_get_one_verdict_at_matched_flag_rates_and_one_can_be_promoted(url, page):
    scores, labels = scored()
    client = Client(url, model="versions")
    client.configure(primary_version="v1")
    for version, column in {"v1": scores, "rescaled": scores / 4, "sharper": (scores + labels / 4) / 2}.items():
        client.send(np.round(column, 4), labels, ids=np.arange(labels.size), version=version)
    page.goto(f"{url}/?model=versions&tab=versions&candidate=rescaled")
    expect(answer(page)).to_contain_text("No clear difference between rescaled and v1.")
    page.get_by_label("Compare", exact=False).and_(page.locator("select")).select_option("sharper")
    expect(answer(page)).to_contain_text("Promote sharper")
    assert "version" not in query_of(page)
    press(page, "Make sharper primary")
    page.get_by_label("Also set its threshold").press("Space")
    press(page, "Make it primary")
    eventually(lambda: client.info().primary_version == "sharper")
    assert client.metrics(version="sharper").flag_rate == pytest.approx((scores >= 0.5).mean(), abs=0.01)

    page.goto(f"{url}/?model=versions&tab=threshold&version=rescaled&threshold=0.125")
    press(page, "Apply to the model")
    page.get_by_label("It has always been served").check()
    press(page.get_by_role("dialog"), "Apply")
    eventually(lambda: client.info().version_thresholds.get("rescaled") == 0.125)
    assert client.info().threshold == 0.5
    assert client.metrics(version="rescaled").flag_rate == pytest.approx((scores >= 0.5).mean(), abs=0.01)


CONFIG = """
tokens:
  - {token: token-of-a-reader, rights: [read]}
  - {token: token-of-an-admin, rights: [admin], models: [m]}
models:
  m:
    settings: {threshold: 0.6}
    rules: {floor: {metric: recall, below: 0.1}}
"""


def test_a_reader_and_the_config_file_turn_controls_off_and_say_why(tmp_path, page):
    (tmp_path / "rw.yaml").write_text(CONFIG)
    with Forked(tmp_path, RECALLWATCH_CONFIG=tmp_path / "rw.yaml") as server:
        Client(server.url, model="m", token="token-of-an-admin").send(*scored(100))
        page.goto(f"{server.url}/?model=m&tab=alerts&rule=floor")
        for holder, reason, off in (
            ("a-reader", "admin right", {"Mute", "Delete"}),
            ("an-admin", "config", {"Delete"}),
        ):
            page.get_by_label("Token").fill(f"token-of-{holder}")
            page.keyboard.press("Enter")
            expect(answer(page)).to_contain_text(reason)
            expect(page.locator("main")).to_contain_text("(from the config file)")
            assert {name for name in ("Mute", "Delete") if page.get_by_role("button", name=name).is_disabled()} == off
            if holder == "a-reader":
                press(page, "Forget token")
        open_tab(page, "Labels")
        expect(page.get_by_role("button", name="Change the answer")).to_have_accessible_description(
            re.compile("config")
        )
        page.close()
    page.errors[:] = [text for text in page.errors if "status of 401" not in text]


def test_a_page_of_another_site_cannot_make_the_browser_change_anything(url, page):
    client = Client(url, model="guarded")
    client.send([0.9], [1])
    # The same server under another name is another site. This page of it has no policy that would stop the requests.
    page.goto(url.replace("127.0.0.1", "localhost") + "/healthz")
    for route, body in (("mute", '{"for": "2h"}'), ("events?wait=true", '{"score": 0.1, "label": 1}')):
        target = f"{url}/v1/models/guarded/{route}"
        with page.expect_response(target) as refused:
            page.evaluate(
                "([to, body]) => fetch(to, {method: 'POST', mode: 'no-cors', body}).catch(() => {})", [target, body]
            )
        assert refused.value.status == 403
    assert (client.metrics().rows, any(alert.muted for alert in client.alerts())) == (1, False)
    for path in ("/", "/docs"):
        assert "frame-ancestors 'none'" in httpx.get(url + path).headers["content-security-policy"]
    page.errors[:] = [text for text in page.errors if "Failed to load resource" not in text]
