"""One browser and one server for all the pages' tests, which keep apart by model name."""

import pytest

from testbed.servers import Recallwatch
from tests.support.browser import chromium, watched_page
from tests.support.moderation import Team


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="package")
def url(tmp_path_factory):
    with Recallwatch(tmp_path_factory.mktemp("dashboard")) as server:
        yield server.url


@pytest.fixture
def page(browser):
    with watched_page(browser) as opened:
        yield opened


class Screens(Team):
    """A service whose clock stands still, and which answers the requests of a page."""

    def __init__(self, monkeypatch, page):
        super().__init__(monkeypatch)
        self.page = page
        page.route("**/*", self._answer)
        self.callback(page.close)

    def _answer(self, route):
        request, headers = route.request, {"content-type": "application/json", "accept-encoding": "identity"}
        headers |= {name: value for name, value in request.headers.items() if name.startswith(("if-", "idempotency-"))}
        reply = self.api.request(request.method, request.url, content=request.post_data, headers=headers)
        route.fulfill(status=reply.status_code, headers=dict(reply.headers), body=reply.content)

    def open(self, query=""):
        self.page.clock.set_system_time(self.now)
        self.page.goto(f"http://127.0.0.1/?{query}")


@pytest.fixture
def service(monkeypatch, page):
    with Screens(monkeypatch, page) as service:
        yield service
