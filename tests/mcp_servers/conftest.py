import json
import sys

import pytest

from tests.harness.mcp_remote import Remote
from tests.harness.project import PRICE
from tests.harness.services import ROOT


def stdio(*arguments):
    script = str(ROOT / "tests/harness/mcp_tools.py")
    return f"command = {json.dumps(sys.executable)}\nargs = {json.dumps([script, *arguments])}"


def mcp_config(model_url, servers, agents):
    """`servers` maps a name to its table's text, and `agents` a name to its tools and any further lines."""
    parts = [f'[models.main]\nmodel = "openai-chat:main"\nbase_url = "{model_url}"\n{PRICE}']
    parts += [f"[mcp.{name}]\n{table}" for name, table in servers.items()]
    for name, (tools, *lines) in agents.items():
        parts.append("\n".join([f'[agents.{name}]\nmodel = "main"\ntools = {json.dumps(tools.split())}', *lines]))
    return "\n".join(parts)


@pytest.fixture
def remote():
    with Remote() as server:
        yield server


@pytest.fixture
def launch(deploy, model):
    """Starts a deployment. Without `agents`, the default one has the tools of all the servers."""

    def start(servers, agents=None, kind="sqlite", options=(), workers=1, **environment):
        agents = {"default": (" ".join([*(f"mcp:{name}" for name in servers), "fan_out"]),), **(agents or {})}
        deployment = deploy(kind, mcp_config(model.url, servers, agents), **environment)
        deployment.start(*options, workers=workers)
        return deployment

    return start


def results_of(run):
    assert run.status == "succeeded", (run.status, run.error, run.waits)
    return json.loads(run.output)
