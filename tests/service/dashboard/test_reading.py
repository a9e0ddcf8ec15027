import shlex
import subprocess
from urllib.parse import quote

import httpx
import numpy as np
from playwright.sync_api import expect

from recallwatch import Client
from testbed.forked import Forked
from testbed.servers import eventually, program
from tests.support.browser import assert_usable, open_tab, query_of, tile

CELLS = ("tp", "fp", "fn", "tn")


def test_the_slider_moves_the_matrix_as_the_api_has_it_and_a_link_keeps_the_place(url, page):
    random = np.random.default_rng(1)
    labels = random.random(3000) < 0.3
    logits = random.normal(2 * labels - 1)
    client = Client(url, model="logits")
    client.send(logits, labels)

    def matrix_is_that_of(threshold):
        counts = client.metrics(threshold=threshold).counts
        assert counts.tp == (labels & (logits >= threshold)).sum()
        for cell in CELLS:
            expect(page.locator(f"[data-count={cell}]")).to_have_text(f"{getattr(counts, cell):,}")
        return counts.tp, counts.fp

    page.goto(f"{url}/?model=logits&tab=threshold")
    seen = [matrix_is_that_of(0.5)]
    slider = page.get_by_role("slider", name="Threshold")
    slider.focus()
    for key in ("ArrowRight", "PageDown", "Home", "PageUp"):
        before = query_of(page)
        page.keyboard.press(key)
        eventually(lambda before=before: query_of(page) != before)
        (threshold,) = query_of(page)["threshold"]
        seen.append(matrix_is_that_of(float(threshold)))
        expect(slider).to_be_focused()
    assert len(set(seen)) == len(seen)

    page.reload()
    expect(page.get_by_label("Exact threshold")).to_have_value(threshold)
    matrix_is_that_of(float(threshold))
    assert all(address.startswith(f"{url}/") for address in page.requested)
    assert not any(address.endswith("/alerts") for address in page.requested)  # which lists every group of every rule


def test_names_that_hold_markup_stay_text_everywhere(url, page):
    model = '<img src=x onerror="alert(1)">?a=%2F&b#'
    names = ['<a href="https://example.com">x</a>', "<b>b</b>&amp;%{y}", "__proto__"]
    key, versions = "<i>key", ["<s>1</s>", "<u>2</u>"]
    client, random = Client(url, model=model), np.random.default_rng(2)
    client.set_alert("floor", {"metric": "recall", "below": 0.99, "for_each": key})
    client.send(
        random.dirichlet([1, 1, 1], 300),
        random.choice(names, 300),
        classes=names,
        version=random.choice(versions, 300),
        segments={key: random.choice(names[1:], 300)},
    )
    eventually(lambda: client.alert("floor").state == "firing")

    page.goto(url)
    page.get_by_role("link", name=model, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(model)
    tabs = {"Summary": names, "Threshold": names, "Classes": names, "Versions": versions, "Calibration": [key]}
    for title, texts in (tabs | {"Labels": [key], "Alerts": names[1:2], "Segments": names[1:]}).items():
        open_tab(page, title)
        assert all(text in page.locator("main").text_content() for text in texts)
        assert page.locator("main :is(img, b, i, s, u, a[href*='example.com']:not([data-view]))").count() == 0

    expect(page.locator(".legendtext")).to_have_text([names[2], names[1]])
    page.locator(".js-plotly-plot").evaluate(
        "plot => Plotly.Fx.hover(plot, [{curveNumber: 3, pointNumber: plot.data[3].y.findIndex(y => y != null)}])"
    )
    expect(page.locator(".hovertext")).to_contain_text(names[1])
    page.get_by_role("link", name=names[1], exact=True).click()
    expect(tile(page, "Events")).to_contain_text(str(client.metrics(segments={key: names[1]}).rows))


def test_an_old_file_is_found_and_what_is_undefined_says_why(url, page):
    Client(url, model="old").send(predictions=[0, 0, 0], labels=[1, 0, 0], timestamps=["2020-03-01"] * 3)
    page.goto(f"{url}/?model=old&window=7d")
    page.get_by_role("link", name="Show all time").click()
    reasons = httpx.get(f"{url}/v1/models/old/metrics?window=all").json()["undefined"]
    expect(tile(page, "Recall").locator(".value")).to_have_text("0.000")
    for label, name in (("Precision", "precision"), ("ROC AUC", "roc_auc")):
        expect(tile(page, label).locator(".value")).to_have_text("unknown")
        expect(tile(page, label)).to_contain_text(reasons[name], ignore_case=True)
    open_tab(page, "Threshold")
    expect(page.locator("[data-count=fn]")).to_have_text("1")
    expect(page.get_by_role("slider")).to_have_count(0)


def test_a_metric_that_binning_blurs_shows_where_the_exact_value_lies(url, page):
    Client(url, model="ties").send([0.300001, 0.300002, 0.300003, 0.300004], [0, 0, 1, 1])
    page.goto(f"{url}/?model=ties")
    expect(tile(page, "ROC AUC")).to_contain_text("exact is 0.000 to 1.000")
    expect(tile(page, "Recall")).not_to_contain_text("exact")


def test_a_multilabel_model_fits_a_phone_in_the_dark(url, page):
    Client(url, model="tags").configure(task="multilabel", classes=["news", "sport", "unused"])
    events = [
        {"scores": {"news": 0.9, "sport": 0.2}, "label": ["news", "sport"], "segments": {"site": "w" * 200}},
        {"scores": {"news": 0.1, "sport": 0.8}, "label": ["sport"]},
    ]
    httpx.post(f"{url}/v1/models/tags/events?wait=true", json=events, timeout=60).raise_for_status()
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(f"{url}/?model=tags&tab=classes")
    expect(page.get_by_role("row", name="sport")).to_contain_text("0.500")
    expect(page.get_by_role("row", name="unused")).to_contain_text("unknown")
    for title in ("Summary", "Threshold", "Segments", "Calibration", "Labels", "Alerts"):
        open_tab(page, title)
        assert_usable(page)


def test_the_overview_asks_only_for_the_models_in_sight(url, page):
    for number in range(14):
        httpx.post(f"{url}/v1/models/many-{number:02}/events", json={"score": 1, "label": 1}).raise_for_status()
    client = Client(url)
    eventually(lambda: not any(model.backlog for model in client.models()))
    page.goto(f"{url}/?search=many-")
    expect(page.get_by_role("article")).to_have_count(12)
    assert len({address for address in page.requested if "/series?" in address}) == 12
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("article")).to_have_count(2)


def test_a_token_is_asked_for_the_curl_line_works_and_an_outage_shows(tmp_path, page):
    token = "a-token-for-the-dashboard"
    with Forked(tmp_path, RECALLWATCH_TOKEN=token, PATH=tmp_path) as server:  # with no Redis on PATH
        page.goto(server.url)
        field = page.get_by_label("Token")
        expect(field).to_be_focused()
        for said in ("not known", "try 2"):
            field.fill("wrong")
            field.press("Enter")
            expect(page.get_by_role("alert")).to_contain_text(said)
        field.fill(token)
        field.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("nothing is kept")

        line = page.locator("pre", has_text="curl").text_content()
        assert token not in line
        words = shlex.split(line.replace("$RECALLWATCH_TOKEN", token))
        subprocess.run([program("curl"), "--fail", *words[1:]], check=True, capture_output=True)
        expect(page.get_by_role("article")).to_contain_text("my-model")

    expect(page.get_by_role("status")).to_contain_text("cannot be reached")
    expect(page.get_by_role("article")).to_contain_text("my-model")
    assert not any(token in address for address in [page.url, *page.requested])
    # Chromium itself logs each refused or failed request.
    page.close()
    page.errors[:] = [text for text in page.errors if "status of 401" not in text and "net::ERR_" not in text]


def test_only_the_dashboards_own_files_are_served_and_no_other_script_may_run(url):
    reply = httpx.get(url)
    assert "script-src 'self';" in reply.headers["content-security-policy"]
    assert httpx.get(url, headers={"if-none-match": reply.headers["etag"]}).status_code == 304
    for name in ("absent.js", "views", quote("../pages.py", safe="")):
        assert httpx.get(f"{url}/static/{name}").status_code == 404
