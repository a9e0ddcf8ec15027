import httpx
import pytest
from playwright.sync_api import expect

from recallwatch import Client
from recallwatch.demo import moderation
from recallwatch.demo.fraud import FAULT_NOTE, MODEL
from testbed.servers import HOST, Recallwatch, eventually, free_port
from tests.support.browser import chromium, press, watched_page

pytestmark = pytest.mark.usefixtures("fixed_clock")


def assert_moderation_is_healthy(forum):
    metrics = forum.metrics(window="30d")
    assert "judge" in metrics.estimate.basis
    assert metrics.estimate.recall == pytest.approx(0.76, abs=0.06)
    assert metrics.estimate.prevalence == pytest.approx(0.08, abs=0.01)
    assert metrics.problems == []
    # Redis does not share the test's clock, so `data` is pending for as long as any entry waits.
    eventually(lambda: not any(alert.state == "pending" for alert in forum.alerts()))
    assert [alert for alert in forum.alerts() if alert.state == "firing"] == []


def review_from_the_screens(url, token):
    forum, answered = Client(url, model=moderation.MODEL, token=token), {}
    with chromium() as browser, watched_page(browser) as page:
        page.add_init_script(f"sessionStorage.setItem('recallwatch.token', '{token}')")
        page.goto(f"{url}/?model={moderation.MODEL}&tab=review")
        expect(page.get_by_role("row", name="With 200 more")).to_be_visible()
        press(page, "Draw 20 reviews")
        for _ in range(20):
            post = page.locator(".item").inner_text()
            assert post.endswith(moderation.SPAM + moderation.ORDINARY)
            answered[post] = moderation.is_spam(post)
            page.keyboard.press("y" if answered[post] else "n")
        expect(page.get_by_role("row", name="When you began")).to_be_visible()
        eventually(lambda: all(forum.trace(post).label == label for post, label in answered.items()))
    assert len(answered) == 20


def test_the_demo_catches_its_drop_and_leaves_real_data_and_receivers_alone(tmp_path, redis_server):
    real, scratch, config = tmp_path / "real", tmp_path / "scratch", tmp_path / "config.yaml"
    scratch.mkdir()
    config.write_text("models: {real: {}}")
    token, nowhere = "a-token-for-the-demo-test", f"http://{HOST}:{free_port()}"
    environment = {
        "RECALLWATCH_DATA_DIR": real,
        "RECALLWATCH_REDIS_URL": redis_server.url,
        "RECALLWATCH_CONFIG": config,
        "RECALLWATCH_NOTIFY": nowhere,
        "RECALLWATCH_URL": nowhere,
        "RECALLWATCH_TOKEN": token,
        "http_proxy": nowhere,
        "TMPDIR": scratch,
    }
    with Recallwatch(tmp_path / "demo", "demo", **environment) as demo:
        eventually(lambda: "Caught" in demo.log, 150, "the demo's alert")
        client = Client(demo.url, model=MODEL, token=token)
        alert = client.alert("recall-drop")
        (fired,) = alert.history
        assert (fired.state, "country BR" in fired.summary) == ("firing", True)
        assert fired.value < fired.evidence.baseline - 0.1
        (deploy,) = (entry for entry in client.timeline().timeline if entry.text == FAULT_NOTE)
        assert abs((fired.evidence.likely_start - deploy.time).total_seconds()) < 600
        assert {model.name: model.task for model in client.models()} == {
            "simulated-fraud": "binary",
            "simulated-moderation": "binary",
            "simulated-tickets": "multiclass",
        }
        assert client.metrics(weigh="amount").recall < client.metrics().recall - 0.03
        delays = client.label_health().delay_seconds
        assert delays["flagged"]["p90"] < delays["unflagged"]["p90"]
        receivers = httpx.get(f"{demo.url}/v1/receivers", headers={"authorization": f"Bearer {token}"})
        assert receivers.json()["receivers"] == []
        assert_moderation_is_healthy(Client(demo.url, model=moderation.MODEL, token=token))
        review_from_the_screens(demo.url, token)
        assert any(scratch.iterdir())
        assert demo.stop() == 0

    assert "simulated" in demo.log
    assert "ERROR" not in demo.log
    assert redis_server.ask("DBSIZE") == 0
    assert not real.exists()
    assert not demo.data_dir.exists()
    assert not any(scratch.iterdir())
