import httpx
import pytest

from recallwatch import Client
from recallwatch.demo.fraud import FAULT_NOTE, MODEL
from testbed.servers import HOST, Recallwatch, eventually, free_port

pytestmark = pytest.mark.usefixtures("fixed_clock")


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
            "simulated-tickets": "multiclass",
        }
        assert client.metrics(weigh="amount").recall < client.metrics().recall - 0.03
        delays = client.label_health().delay_seconds
        assert delays["flagged"]["p90"] < delays["unflagged"]["p90"]
        receivers = httpx.get(f"{demo.url}/v1/receivers", headers={"authorization": f"Bearer {token}"})
        assert receivers.json()["receivers"] == []
        assert any(scratch.iterdir())
        assert demo.stop() == 0

    assert "simulated" in demo.log
    assert "ERROR" not in demo.log
    assert redis_server.ask("DBSIZE") == 0
    assert not real.exists()
    assert not demo.data_dir.exists()
    assert not any(scratch.iterdir())
