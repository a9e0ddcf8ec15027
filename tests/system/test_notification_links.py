"""The link that a notification carries from a server that was started as a newcomer starts it."""

import pytest

from recallwatch import Client
from testbed.forked import Forked
from testbed.receivers import Hook
from testbed.servers import eventually


@pytest.mark.parametrize("public_url", [None, "https://recallwatch.example.com"])
def test_a_notification_links_to_the_address_served_unless_another_is_set(tmp_path, public_url):
    variables = {"RECALLWATCH_PUBLIC_URL": public_url} if public_url else {}
    with Hook() as hook, Forked(tmp_path, "serve", "--notify", hook.url, **variables) as server:
        client = Client(server.url, model="m")
        client.set_alert("low", {"metric": "recall", "below": 0.8})
        client.send([0.1], [1])
        eventually(lambda: hook.calls)
    sent = hook.calls[0].json
    assert sent["url"] == f"{public_url or server.url}/?model=m&tab=alerts&rule=low&alert={sent['id']}"
