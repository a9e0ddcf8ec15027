"""Every example in the docs runs as printed, and every link leads somewhere."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from recallwatch import Client
from testbed.forked import Forked
from testbed.receivers import Hook
from testbed.servers import program
from tests.support.guides import ROOT, blocks

PAGES = sorted(str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md"))
# Examples that need more than a server, or whose results are checked: by page and language, the tests that run them.
ELSEWHERE = {
    ("tutorial.md", "python"): "system/test_tutorial.py",
    ("guides/fraud.md", "python"): "system/test_fraud_guide.py",
    ("guides/labels.md", "python"): "system/test_labels_guide.py",
    ("guides/moderation.md", "python"): "system/test_moderation_guide.py",
    ("guides/import.md", "json"): "importing/test_import_sagemaker.py",
    ("guides/notifications.md", "yaml"): "config/test_configuration.py",
    ("guides/sources.md", "json"): "sources/test_kafka.py",
    ("guides/sources.md", "sql"): "sources/test_sql.py",
    ("guides/sources.md", "yaml"): "cli/test_validate.py",
    ("guides/sources.md", "python"): "system/test_model_server.py",
    ("guides/sources.md", "nginx"): "system/test_model_server.py",
    ("operations/access.md", "yaml"): "config/test_configuration.py",
    ("operations/access.md", "nginx"): "system/test_sign_in_proxy.py",
    ("operations/deployment.md", "sh"): "system/test_helm_chart.py",
    ("operations/store.md", "text"): "support/tls.py",
    ("reference/configuration.md", "yaml"): "config/test_configuration.py",
}
DIAGRAM = "internals/architecture.md", "text"


def runs_here(page):
    return [(kind, text) for kind, text in blocks(page) if (page, kind) not in {*ELSEWHERE, DIAGRAM}]


@pytest.fixture(scope="module")
def hook():
    with Hook() as hook:
        yield hook


@pytest.fixture(scope="module")
def server(tmp_path_factory, hook):
    """A server with the models that the docs speak of: `fraud`, with a better shadow, and the unlabelled `posts`."""
    rng, count = np.random.default_rng(0), 8000
    truth, noise = rng.random(count) < 0.3, rng.standard_normal(count)
    events = {"ids": np.arange(count), "timestamps": time.time() - rng.uniform(0, 6 * 86_400, count)}
    countries = {"country": rng.choice(["BR", "DE"], count)}
    folder = tmp_path_factory.mktemp("docs")
    (folder / "rw.yaml").write_text(f"receivers: {{on-call: {{webhook: '{hook.url}'}}}}")
    with Forked(folder, "serve", "--config", "rw.yaml") as server:
        with Client(server.url, model="fraud") as fraud, Client(server.url, model="posts") as posts:
            fraud.configure(primary_version="v7")
            for version, skill in ("v7", 2.5), ("v8", 3):
                scores = 1 / (1 + np.exp(1.5 - skill * truth - noise))
                fraud.send(scores, truth, version=version, segments=countries, **events)
            posts.send(scores, ids=events["ids"])
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if runs_here(page)])
def test_the_examples_of_a_page_run_in_order(page, server, tmp_path, monkeypatch):
    program("curl")
    for variable in [name for name in os.environ if name.startswith("RECALLWATCH_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("RECALLWATCH_URL", server.url)
    monkeypatch.chdir(tmp_path)
    Path("recallwatch-data").symlink_to(server.data_dir)
    commands = f"""
        recallwatch() {{ '{sys.executable}' -m recallwatch "$@"; }}
        curl() {{ command curl --silent --fail-with-body --noproxy '*' "$@"; }}
    """
    names = {}
    for kind, text in runs_here(page):
        assert kind in ("python", "sh"), f"no test runs this {kind} example: {text}"
        if kind == "python":
            exec(text, names)
        else:
            script = commands + text.replace("localhost:8000", server.url)
            done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
            assert done.returncode == 0, text + done.stdout[-1000:] + done.stderr


@pytest.mark.parametrize(("page", "language"), ELSEWHERE)
def test_the_other_examples_are_read_by_their_tests(page, language):
    assert language in dict(blocks(page))
    assert page in (ROOT / "tests" / ELSEWHERE[page, language]).read_text()


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda x: x.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path
