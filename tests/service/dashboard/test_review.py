"""The Review screen, and the figures that reviews and a judge give the other screens."""

import re

import pytest
from playwright.sync_api import expect

from recallwatch import Client
from recallwatch.core.times import DAY, HOUR
from testbed.forked import Forked
from testbed.servers import eventually
from tests.support.browser import PHONE, answer, assert_usable, open_tab, press, tile

HOLD_MS = 3000  # for which the page holds an answer back, and waits before it tries again
LABELS = re.compile(r"/labels(\?replace=true)?$")


@pytest.fixture
def team(service, page):
    page.clock.install()
    service.api.configure(labels={"unlabelled": "sampled"})
    return service


def item(page):
    return page.locator(".item").inner_text()


def start(team, query=""):
    team.open(f"model=m&tab=review{query}")
    press(team.page, "Draw 20 reviews")
    return item(team.page)


def keys(page, pressed):
    """Press each key in turn, and return the id that was on show at each."""
    shown = []
    for key in pressed:
        shown.append(item(page))
        page.keyboard.press(key)
    return shown


def unsent(page):
    return page.evaluate("Object.keys(localStorage).filter(key => key.includes('answer')).length")


def labels_of(team, ids):
    """Let the page send what it holds, and return the labels that the server then has."""
    team.page.clock.fast_forward(HOLD_MS)
    eventually(lambda: not unsent(team.page))
    team.advance(1)
    return [team.api.read(f"events/{one}")["label"] for one in ids]


def forgive(page, words):
    """Remove the errors that the browser logs for requests that were meant to fail."""
    page.errors[:] = [error for error in page.errors if words not in error]


def test_reviews_are_answered_skipped_and_undone_and_the_interval_moves(team, page):
    team.post(4000, "good")
    team.review(100)
    team.open("model=m&tab=review")
    now = page.get_by_role("row", name="Now")
    expect(now).to_contain_text("{:.3f} to {:.3f}".format(*team.estimate()["intervals"]["recall"]))
    assert team.api.read("reviews")["reviews"] == []
    page.keyboard.press("d")
    yes, no, skipped, slip = keys(page, "ynsy")
    page.keyboard.press("u")
    assert item(page) == slip
    assert labels_of(team, [yes, no, skipped, slip]) == [1, 0, None, None]
    assert not re.search("score|judge|verdict", page.locator("main").inner_text(), re.IGNORECASE)

    for _ in range(17):
        press(page, "Yes" if team.truth[int(item(page))] else "No")
    press(page, "Return to 1 skipped")
    assert keys(page, "n") == [skipped]
    assert labels_of(team, [skipped]) == [0]
    assert team.api.read("reviews")["reviews"] == []
    interval = "{:.3f} to {:.3f}".format(*team.estimate()["intervals"]["recall"])
    eventually(lambda: page.clock.fast_forward(HOLD_MS) or interval in now.inner_text())  # on to the next refresh
    expect(page.get_by_role("row", name="When you began")).to_be_visible()
    expect(page.get_by_role("heading", name="This batch is done")).to_be_visible()


def test_a_batch_and_its_answers_outlast_failed_requests_and_a_reload(team, page):
    team.post(500)

    def lose_the_reply(route):
        request = route.request
        team.api.post(
            request.url, json=request.post_data_json, headers={"idempotency-key": request.headers["idempotency-key"]}
        )
        route.abort()

    page.route(re.compile("/reviews$"), lose_the_reply, times=1)
    team.open("model=m&tab=review")
    press(page, "Draw 20 reviews")
    expect(page.locator("#desk")).to_contain_text("The server cannot be reached")
    press(page, "Draw 20 reviews")
    page.route(LABELS, lambda route: route.abort())
    answered, following = keys(page, "yn"), item(page)
    page.clock.fast_forward(HOLD_MS)
    expect(page.get_by_role("alert")).to_contain_text("2 answers not saved yet")
    page.reload()
    assert item(page) == following
    assert len(team.api.read("reviews")["reviews"]) == 20
    keys(page, "unu")  # A correction that is undone must not take the unsent answer with it.
    expect(page.locator("#desk")).to_contain_text("Your answer “No” stands")
    page.unroute(LABELS)
    assert labels_of(team, answered) == [1, 0]
    expect(page.get_by_role("alert")).to_be_empty()
    forgive(page, "ERR_FAILED")


def test_a_rejected_answer_is_kept_until_the_reviewer_sends_it_again(team, page):
    team.post(100)
    first = start(team)
    page.route(LABELS, lambda route: route.fulfill(status=422, json={"detail": "not a label"}), times=1)
    page.keyboard.press("y")
    page.clock.fast_forward(HOLD_MS)
    expect(page.get_by_role("alert")).to_contain_text("1 answer not saved yet. Not a label.")
    press(page, "Send again")
    assert labels_of(team, [first]) == [1]
    forgive(page, "422")


def test_reviews_that_were_closed_or_have_expired_leave_the_batch(team, page):
    team.post(100)
    first = start(team)
    team.label([int(first)])
    page.reload()
    expect(page.locator("#desk")).to_contain_text("19 left")
    assert item(page) != first
    team.advance(13 * HOUR)
    team.open("model=m&tab=review")
    expect(page.get_by_role("button", name="Draw 20 reviews")).to_be_visible()


def test_one_policy_or_all_are_reviewed_and_a_late_undo_spares_the_others(team, page):
    team.api.configure(task="multilabel", labels={"unlabelled": "sampled"})
    scores = {name: team.rng.random(300).tolist() for name in ("hate", "spam")}
    team.feed({"id": list(range(300)), "scores": scores, "segments": {"lang": ["de", "en"] * 150}})
    first = start(team, "&class=hate&segment=lang:en")
    assert {int(one["id"]) % 2 for one in team.api.read("reviews")["reviews"]} == {1}
    team.feed([{"id": first, "label": {"spam": True}}], "labels")
    page.keyboard.press("y")
    assert labels_of(team, [first]) == [{"hate": True, "spam": True}]
    page.keyboard.press("u")
    expect(page.locator("#desk")).to_contain_text("Your answer “Yes” stands")
    page.keyboard.press("n")
    assert labels_of(team, [first]) == [{"hate": False, "spam": True}]
    assert page.requested.count(f"{team.origin}/v1/models/m/labels?replace=true") == 1

    page.get_by_label("class").select_option("")
    press(page, "Draw 20 reviews")
    shown = keys(page, "y121y2n")
    assert labels_of(team, [shown[0], shown[-1]]) == [["spam"], []]
    page.keyboard.press("1")
    page.set_viewport_size(PHONE)
    assert_usable(page)


@pytest.mark.parametrize(
    ("settings", "words", "control"),
    [
        ({"examples": 0}, "keeps no id as text", "Example settings"),
        ({"labels": {"unlabelled": "negative"}}, "reviews would not count", "Say how your labels come"),
    ],
)
def test_a_model_that_cannot_be_reviewed_leads_to_the_setting(team, page, settings, words, control):
    team.api.configure(**settings)
    team.post(10)
    team.open("model=m&tab=review")
    expect(page.locator(".message")).to_contain_text(words)
    expect(page.locator(".message").get_by_text(control)).to_be_visible()
    page.close()
    forgive(page, "409")


def test_the_link_to_ones_own_tool_is_set_from_the_screen_and_an_id_stays_text(team, page):
    team.feed([{"id": "<img src=x> y/n", "score": 0.3}])
    assert start(team) == "<img src=x> y/n"
    press(page, "Example settings")
    page.get_by_label("Link each id to").press_sequentially("http://127.0.0.1/any?{id}")
    press(page, "Save")
    expect(page.get_by_role("link", name="Open in your tool")).to_be_visible()
    page.context.route("**/any?*", lambda route: route.fulfill(body="The post"), times=1)
    with page.expect_popup() as opened:
        page.keyboard.press("o")
    expect(opened.value).to_have_url("http://127.0.0.1/any?%3Cimg%20src%3Dx%3E%20y%2Fn")
    opened.value.close()
    assert unsent(page) == 0


CONFIG = """
tokens:
  - {token: token-of-a-reviewer, rights: [review]}
  - {token: token-of-a-reader, rights: [read]}
  - {token: token-of-an-admin, rights: [admin]}
"""


def test_a_token_that_may_only_review_is_enough_and_leaving_sends_the_last_answer(tmp_path, page):
    (tmp_path / "rw.yaml").write_text(CONFIG)
    with Forked(tmp_path, RECALLWATCH_CONFIG=tmp_path / "rw.yaml") as server:
        client = Client(server.url, model="m", token="token-of-an-admin")
        client.configure(positive_label=2, negative_label=1, labels={"unlabelled": "sampled"})
        client.send([0.2, 0.8] * 20, ids=range(40))
        page.goto(f"{server.url}/?model=m&tab=review")
        page.get_by_label("Token").fill("token-of-a-reader")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Your token may not review")).to_be_visible()
        press(page, "Forget token")
        page.get_by_label("Token").fill("token-of-a-reviewer")
        page.keyboard.press("Enter")
        press(page, "Draw 20 reviews")
        expect(page.locator("main")).to_contain_text("ask an admin to set “example_url”")
        shown = keys(page, "yn")
        page.goto("about:blank")
        eventually(lambda: [client.trace(one).label for one in shown] == [1, 0])
    forgive(page, "401")


def test_the_screens_give_the_estimated_misses_and_the_judges_errors(team, page):
    team.post(6000, "good")
    team.review(600)
    team.advance(DAY + 2 * HOUR)
    team.post(6000, "inverted")
    team.review(600)
    metrics = team.api.read()
    estimate = metrics["estimate"]
    assert round(estimate["counts"]["fn"]) != metrics["counts"]["fn"]
    misses = "{:.0f}95%: {:.0f} to {:.0f}".format(estimate["counts"]["fn"], *estimate["intervals"]["fn"])
    team.open("model=m")
    expect(answer(page)).to_contain_text("A judge's verdicts say which events are alike")
    expect(tile(page, "Estimated misses")).to_contain_text(misses)
    expect(tile(page, "Prevalence")).to_contain_text(f"{100 * estimate['prevalence']:.3g}%95%: ")
    open_tab(page, "Threshold")
    expect(tile(page, "Estimated misses")).to_contain_text(misses)
    expect(page.get_by_text("Labelled events only")).to_be_visible()
    open_tab(page, "Labels")
    recall = team.api.read("labels", window="24h")["judge"]["flagged"]["recall"]
    expect(page.get_by_role("row", name="Flagged by the model").first).to_contain_text(f"{recall:.3f}")
    expect(page.get_by_text("The judge has changed")).to_be_visible()


def test_each_class_has_its_estimated_misses_and_prevalence(service, page):
    service.api.configure(task="multiclass")
    service.feed({"prediction": ["cat"] * 10, "label": ["cat"] * 7 + ["dog"] * 3})
    service.open("model=m&tab=classes")
    dog = page.get_by_role("region", name="Classes", exact=True).get_by_role("row", name="dog")
    expect(dog.locator("[data-label='Estimated misses']")).to_have_text("31 to 6")
    expect(dog.locator("[data-label=Prevalence]")).to_have_text("30%10.8% to 60.3%")
