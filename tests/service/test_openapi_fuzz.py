"""schemathesis over the OpenAPI document. Set FUZZ_EXAMPLES for a longer run."""

import os
import time

import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from recallwatch.service.app import create_app
from recallwatch.settings import Settings
from recallwatch.store.redis.connection import in_memory
from recallwatch.store.store import Store
from testbed.servers import eventually
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 3))
CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
SPEC = create_app(Store(in_memory()), Settings()).openapi()
OPERATIONS = [(method.upper(), path) for path, methods in SPEC["paths"].items() for method in methods]
MODELS = ("binary", "multiclass", "multilabel")


def seed(api, model):
    rng, now = np.random.default_rng(0), time.time()
    rows = []
    for number, score in enumerate(rng.random(40).round(3).tolist()):
        label = "ab"[number % 2]
        row = {"scores": {"a": score, "b": 1 - score}, "label": label if model == "multiclass" else [label]}
        row = {"score": score, "label": number % 2} if model == "binary" else row
        context = {"version": f"v{number % 3}", "segments": {"country": label}, "timestamp": now - 3600 * number}
        rows.append(row | context | {"id": str(number)})
    api.feed(rows, model)


@pytest.fixture(scope="module")
def api():
    with running_api(wait_seconds=5) as api:
        for model in MODELS:
            seed(api, model)
        eventually(lambda: api.get("/readyz").is_success)
        yield api


@pytest.fixture(scope="module")
def schema(api):
    return schemathesis.openapi.from_asgi("/openapi.json", api.app)


@pytest.mark.timeout(60 + EXAMPLES)
@pytest.mark.parametrize(("method", "path"), sorted(OPERATIONS, key=lambda operation: operation[0] != "GET"))
def test_no_request_gives_a_server_error_or_an_undocumented_reply(api, schema, method, path):
    cases = st.one_of(schema[path][method].as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)

    @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    @given(cases, st.sampled_from([*MODELS, None]))
    def check(case, model):
        # A generated name would nearly always end in a 404, before the code worth testing.
        if model and "model" in (case.path_parameters or {}):
            if not api.store.models.find(model):
                seed(api, model)
            case.path_parameters["model"] = model
            if "name" in case.path_parameters:
                case.path_parameters["name"] = "recall-drop"
        case.call_and_validate(checks=CHECKS)

    check()
