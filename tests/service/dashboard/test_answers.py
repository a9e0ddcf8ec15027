"""What each section opens with."""

import re
import time
from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from recallwatch import Client
from testbed.servers import eventually
from tests.support.browser import PHONE, answer, assert_usable, open_tab, press, query_of, tile
from tests.support.clock import shared_server  # noqa: F401
from tests.support.public_data import public_file

pytestmark = pytest.mark.usefixtures("fixed_clock")

DAY = 86_400


@pytest.fixture
def url(shared_server, page):  # noqa: F811
    """A server on the fixed clock, with the browser set to the same time."""
    page.clock.set_system_time(time.time())
    return shared_server.url


def test_the_car_loan_file_alone_gives_the_fall_and_its_date(url, page):
    rows = pd.read_csv(public_file("nannyml_car_loan.csv.gz"))
    Client(url, model="loans").send(rows.score, rows.label, timestamps=rows.timestamp)
    page.goto(f"{url}/?model=loans")
    headline = answer(page).get_by_role("heading")
    expect(headline).to_contain_text("Recall fell from")
    dated = datetime.strptime(re.search(r"around (\d+ \w+ \d+)", headline.text_content())[1], "%d %b %Y").date()
    assert abs((dated - date(2019, 3, 31)).days) <= 21
    legend = page.get_by_role("img", name="Recall over time").locator(".legend")
    expect(legend).to_contain_text("Lasting change")
    expect(legend).to_contain_text("Partial")


def test_the_segment_that_collapsed_leads_and_the_report_says_the_same(url, page, tmp_path):
    random, name = np.random.default_rng(5), "<b>BR</b>"
    ages = np.repeat(np.arange(14) + 0.5, 300)
    country = random.choice([name, "IN", "US"], ages.size)
    hit = random.random(ages.size) < np.where(country == "IN", 0.2, np.where((country == name) & (ages < 7), 0.5, 0.9))
    client = Client(url, model="<i>shops")
    client.send(np.where(hit, 0.9, 0.1), [1] * hit.size, timestamps=time.time() - ages * DAY, segments={"c": country})
    client.note("<script>alert(1)</script>", time=time.time() - DAY)
    page.goto(f"{url}/?model=<i>shops&window=7d&tab=segments")
    expect(answer(page)).to_contain_text(f"Recall fell most for c {name}")
    expect(page.get_by_label("Metrics by c").locator("tbody th")).to_have_text([name, "IN", "US"])

    page.locator(".legend .traces", has_text="US").locator(".legendtoggle").click()
    hidden = "plot => plot.data.filter(trace => trace.visible === 'legendonly').map(trace => trace.name)"
    eventually(lambda: "US" in page.locator(".js-plotly-plot").evaluate(hidden))
    page.set_viewport_size(PHONE)  # which draws the chart again
    eventually(lambda: page.locator(".js-plotly-plot").evaluate("plot => plot.layout.width") < PHONE["width"])
    assert "US" in page.locator(".js-plotly-plot").evaluate(hidden)
    assert_usable(page)

    open_tab(page, "Summary")
    recall = f"{hit[ages < 7].mean():.3f}"
    press(page, "Pin a period…")
    press(page.get_by_role("dialog"), "Pin")
    eventually(lambda: query_of(page).keys() == {"model", "start", "end"})
    expect(answer(page)).to_contain_text(re.compile(rf"Recall over \d+ \w+ \d+.* is {recall}"))
    assert_usable(page)
    with page.expect_download() as download:
        press(page, "Download a report")
    download.value.save_as(tmp_path / "report.html")

    page.goto((tmp_path / "report.html").as_uri())
    page.requested.clear()
    page.reload()
    for text in ("<i>shops", f"Recall is {recall}", f"Recall fell most for c {name}", "<script>alert(1)</script>"):
        expect(page.locator("main")).to_contain_text(text)
    assert page.locator("script, img, b, i").count() == 0
    assert page.requested == [page.url]
    assert_usable(page)


def test_of_sixty_classes_the_worst_pair_comes_first(url, page):
    names = [f"class-{number:02}" for number in range(60)]
    labels = [*names * 3, *["class-57"] * 9, "class-01"]
    Client(url, model="sixty").send(predictions=[*names * 3, *["class-44"] * 9, "class-02"], labels=labels)
    page.goto(f"{url}/?model=sixty&tab=classes")
    expect(answer(page)).to_contain_text("class-57 taken for class-44: 9 events, or 75% of that class")
    grid = page.get_by_role("region", name="Confusion between classes")
    expect(grid.locator("tbody th").first).to_have_text("class-57")
    page.set_viewport_size(PHONE)
    grid.scroll_into_view_if_needed()
    grid.evaluate("grid => grid.scrollTo(500, 100)")
    expect(grid.get_by_role("rowheader", name="class-02")).to_be_in_viewport()
    assert_usable(page)


def test_with_reviewed_labels_the_estimate_leads_and_names_its_basis(url, page):
    client = Client(url, model="reviewed")
    client.configure(labels={"unlabelled": "sampled"})
    # Every flagged event is reviewed, and a tenth of the others.
    client.send([0.9] * 300 + [0.1] * 200, [1] * 300 + [1, 0, 0, 0] * 50)
    client.send([0.1] * 1800)
    estimate = client.metrics().estimate
    assert abs(estimate.recall - 300 / 800) < 0.01
    page.goto(f"{url}/?model=reviewed")
    expect(answer(page)).to_contain_text(f"is {estimate.recall:.3f} (95%: {estimate.intervals['recall'][0]:.3f} to")
    expect(answer(page)).to_contain_text("stand in for the others")
    expect(tile(page, "Recall")).to_contain_text(f"Labelled rows alone: {300 / 350:.3f}")
