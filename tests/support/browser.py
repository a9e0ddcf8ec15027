"""Chromium, driven by playwright."""

from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect, sync_playwright

from testbed.servers import program

PATIENCE_MS = 45_000
PHONE = {"width": 390, "height": 800}
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# The pages of one context then share a renderer, which compiles plotly once. That halves the cost of opening a page.
_ONE_RENDERER = "--process-per-site"
_VIOLATIONS = "axe.run({resultTypes: ['violations']}).then(({violations}) => violations)"


@contextmanager
def chromium():
    # The shell takes far less CPU, since the full browser draws its own toolbar for every page.
    path = program("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=[*_QUIET, _ONE_RENDERER])
        yield browser
        browser.close()


@contextmanager
def watched_page(browser):
    """A page in a browser or a context. Its `errors` must end up empty, so a test removes those that it expects."""
    page = browser.new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.errors, page.requested = [], []
    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.on("pageerror", lambda error: page.errors.append(error.stack))
    page.on("request", lambda request: page.requested.append(request.url))
    try:
        yield page
    finally:
        page.close()
    assert not page.errors, page.errors


def open_tab(page, title):
    """By keyboard. Returns once its charts are drawn."""
    tab = page.get_by_role("navigation", name="Sections").get_by_role("link", name=title)
    tab.press("Enter")
    expect(tab).to_have_attribute("aria-current", "page")
    expect(page.locator("plotly-chart:not(:has(.main-svg))")).to_have_count(0)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).press("Enter")


def query_of(page):
    return parse_qs(urlsplit(page.evaluate("location.href")).query)


def tile(page, label):
    return page.locator(".tile").filter(has=page.get_by_text(label, exact=True))


def answer(page):
    return page.get_by_role("region", name="In short")


def assert_usable(page):
    """Nothing but a matrix is wider than the screen, and axe-core finds nothing serious."""
    expect(page.locator("main")).to_have_css("opacity", "1")
    too_wide = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.ariaLabel ?? 'the page')"
    cut_off = page.locator("html, .scroller:not(:has(.matrix))").evaluate_all(too_wide)
    assert not cut_off, cut_off
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE_SCRIPT)
    found = page.evaluate(_VIOLATIONS)
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    assert not serious, [(one["id"], node["html"], node["failureSummary"]) for one in serious for node in one["nodes"]]
