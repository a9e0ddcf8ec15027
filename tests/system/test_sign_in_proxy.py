"""The docs' sign-in proxy, with a stand-in for the service that signs people in."""

import httpx

from testbed.forked import Forked
from testbed.servers import HOST, eventually, free_port
from tests.support.guides import examples
from tests.support.nginx import nginx

SIGN_IN = """server {{
    listen {address};
    location = /oauth2/auth {{
        if ($cookie_session != signed-in) {{ return 401; }}
        add_header X-Auth-Request-Email oncall@example.com always;
        return 202;
    }}
    location = /oauth2/sign_in {{ return 200 "Sign in"; }}
}}"""


def test_a_change_is_recorded_under_the_name_that_the_proxy_gives(tmp_path):
    port, sign_in = free_port(), f"{HOST}:{free_port()}"
    variables = {"RECALLWATCH_TOKEN": "people-secret", "RECALLWATCH_USER_HEADER": "X-Forwarded-Email"}
    with Forked(tmp_path / "server", **variables) as server:
        (block,) = examples("operations/access.md", "nginx")
        block = block.replace("${PEOPLE_TOKEN}", "people-secret").replace("sign-in:4180", sign_in)
        block = block.replace("http://recallwatch:8000", server.url) + SIGN_IN.format(address=sign_in)
        with nginx(tmp_path, block, port), httpx.Client(base_url=f"http://{HOST}:{port}/v1") as browser:
            refused = eventually(lambda: browser.get("/models"))
            assert (refused.status_code, refused.text) == (403, "Sign in")
            browser.headers.update({"Cookie": "session=signed-in", "X-Forwarded-Email": "forged@example.com"})
            browser.put("/models/m", json={}).raise_for_status()
            assert browser.delete("/models/m", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
            (entry,) = browser.get("/audit").json()["entries"]
    assert (entry["action"], entry["by"], entry["token"]) == ("model.create", "oncall@example.com", "server token")
