"""The guides' examples, end to end: a real MLServer, labels from a real PostgreSQL, and nginx for KServe's logger."""

import json
import re

import httpx
import joblib
import numpy as np
import pytest
import yaml
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from recallwatch import Client
from testbed.forked import Forked
from testbed.outside import MLServer, Postgres
from testbed.servers import HOST, eventually, free_port, program
from tests.support import oracle
from tests.support.guides import examples
from tests.support.nginx import nginx


def test_mlservers_replies_and_postgresqls_labels_give_scikit_learns_metrics(tmp_path):
    program("mlserver")
    features, labels = make_classification(600, 6, weights=[0.8], flip_y=0.1, random_state=0)
    features = features.astype(np.float32)
    model = LogisticRegression().fit(features, labels)
    joblib.dump(model, tmp_path / "model.joblib")
    batches = [*np.split(np.arange(5), 5), *np.array_split(np.arange(5, 600), 5)]
    scores = np.concatenate([model.predict_proba(features[rows])[:, 1] for rows in batches])
    # A threshold that one float32 score equals, although the float64 in the reply falls short of it.
    threshold = next(float(str(score)) for score in np.sort(scores[scores > 0.5]) if float(score) < float(str(score)))
    assert (scores >= threshold).sum() > (scores.astype(np.float64) >= threshold).sum()
    config = examples("guides/sources.md", "yaml", "SQL")[0].replace("5m", "1s")
    (tmp_path / "config.yaml").write_text(f"{config}models: {{fraud: {{settings: {{threshold: {threshold}}}}}}}")

    with (
        Postgres(tmp_path) as postgres,
        MLServer(tmp_path, "fraud", "v7") as mlserver,
        Forked(tmp_path / "server", "serve", "--config", "../config.yaml", WAREHOUSE_URL=postgres.url) as server,
        Client(server.url, model="fraud") as client,
    ):
        postgres.execute(examples("guides/sources.md", "sql", "SQL")[0])
        code = examples("guides/sources.md", "python", "Model servers")[0]
        exec(
            code.replace("http://localhost:8080", mlserver.url).replace("http://localhost:8000", server.url),
            guide := {},
        )
        ids = []
        for number, rows in enumerate(batches):
            if len(rows) == 1:
                ids.append(f"tx-{number}")
                assert np.float32(guide["score"](ids[-1], features[rows[0]].tolist())) == scores[rows[0]]
                continue
            tensor = {"name": "x", "shape": [len(rows), 6], "datatype": "FP32", "data": features[rows].ravel().tolist()}
            request = {"inputs": [tensor], "outputs": [{"name": "predict"}, {"name": "predict_proba"}]}
            reply = httpx.post(f"{mlserver.url}/v2/models/fraud/infer", json=request)
            assert reply.json()["outputs"][1]["datatype"] == "FP32"
            assert client.send_inferences(reply.content).accepted == len(rows)
            ids += [f"{reply.json()['id']}:{place}" for place in range(len(rows))]
        insert = "insert into chargebacks select * from unnest(%s::text[], %s::boolean[])"
        postgres.execute(insert, (ids, (labels == 1).tolist()))
        eventually(lambda: client.label_health().ids.joined == 600, 60)
        found = client.metrics(version="v7")
        assert client.sources().to_pandas()["name"].tolist() == ["chargebacks"]

    assert found.counts.model_dump() == oracle.counts(scores, labels, threshold)
    assert found.precision == pytest.approx(metrics.precision_score(labels, scores >= threshold), abs=1e-12)
    assert found.recall == pytest.approx(metrics.recall_score(labels, scores >= threshold), abs=1e-12)
    for name, exact in [("average_precision", metrics.average_precision_score), ("roc_auc", metrics.roc_auc_score)]:
        low, high = found.bounds[name]
        assert low - 1e-12 <= exact(labels, scores) <= high + 1e-12 and high - low < 1e-3


def test_the_guides_proxy_lets_the_logger_in_and_nothing_else(tmp_path):
    port = free_port()
    tokens = [{"token": "logger", "rights": ["ingest"], "models": ["fraud"]}, {"token": "reader", "rights": ["read"]}]
    (tmp_path / "config.yaml").write_text(json.dumps({"tokens": tokens}))
    url = yaml.safe_load(examples("guides/sources.md", "yaml", "Model servers")[0])["spec"]["predictor"]["logger"][
        "url"
    ]
    url = url.replace("recallwatch-gate:8081", f"{HOST}:{port}")
    with Forked(tmp_path / "server", "serve", "--config", "../config.yaml") as server:
        block = examples("guides/sources.md", "nginx", "Model servers")[0]
        block = block.replace("${LOGGER_TOKEN}", "logger").replace("http://recallwatch:8000", server.url)
        with nginx(tmp_path, block, port):
            headers = {"Ce-Id": "tx-1", "Ce-Type": "org.kubeflow.serving.inference.response"}
            answer = eventually(lambda: httpx.post(url, json={"predictions": [[0.1, 0.9]]}, headers=headers))
            assert (answer.status_code, answer.json()["accepted"]) == (200, 1)
            assert httpx.post(url.replace(f"http://{HOST}:{port}", server.url), json={}).status_code == 401
            assert httpx.get(url).status_code == 403
            assert httpx.post(url.replace("fraud", "other"), json={}).status_code == 404
            assert httpx.delete(re.sub("/inferences.*", "", url)).status_code == 404
        with Client(server.url, model="fraud", token="reader") as client:
            assert eventually(lambda: client.metrics(version="v7").rows) == 1
