"""One browser and one server for all the pages' tests, which keep apart by model name."""

import pytest

from testbed.forked import Forked
from tests.support.browser import chromium, watched_page
from tests.support.moderation import Team


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def origin(tmp_path_factory):
    with Forked(tmp_path_factory.mktemp("dashboard")) as server:
        yield server.url


@pytest.fixture
def url(origin):
    return origin


@pytest.fixture(scope="package")
def idle_pages(browser, origin):
    """A page in each of two contexts, which keeps that context's renderer alive between tests.

    A clock that is set stays so for a whole context, so the tests on the real clock have one to themselves.
    """
    pages = {clock: browser.new_context().new_page() for clock in ("real", "set")}
    for page in pages.values():
        page.goto(f"{origin}/static/icon.svg")
    return pages


@pytest.fixture
def page(idle_pages, request):
    idle = idle_pages["real" if {"service", "fixed_clock"}.isdisjoint(request.fixturenames) else "set"]
    idle.evaluate("localStorage.clear()")
    with watched_page(idle.context) as opened:
        yield opened


class Screens(Team):
    """A service whose clock stands still, and which answers the requests of a page. Its files come from `origin`."""

    def __init__(self, monkeypatch, page, origin):
        super().__init__(monkeypatch)
        self.page, self.origin = page, origin
        page.route("**/v1/**", self._answer)
        self.callback(page.close)

    def _answer(self, route):
        request, headers = route.request, {"content-type": "application/json", "accept-encoding": "identity"}
        headers |= {name: value for name, value in request.headers.items() if name.startswith(("if-", "idempotency-"))}
        reply = self.api.request(request.method, request.url, content=request.post_data, headers=headers)
        route.fulfill(status=reply.status_code, headers=dict(reply.headers), body=reply.content)

    def open(self, query=""):
        self.page.clock.set_system_time(self.now)
        self.page.goto(f"{self.origin}/?{query}")


@pytest.fixture
def service(monkeypatch, page, origin):
    with Screens(monkeypatch, page, origin) as service:
        yield service
