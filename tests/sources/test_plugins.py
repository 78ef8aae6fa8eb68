import json
import os
from pathlib import Path

import pytest

from covey.config import parse_config
from covey.errors import ConfigError
from covey.testing import Call
from tests.harness import project
from tests.harness.deployment import Deployment
from tests.harness.mcp_remote import consent
from tests.harness.project import steps
from tests.mcp_servers.conftest import mcp_config, results_of
from tests.sources.conftest import executing

ACME = """
from covey import tool
from covey.plugins import Plugin

@tool(idempotent=True)
def double(n: int) -> int:
    "Twice a number."
    return 2 * n

def wipe() -> str:
    return "wiped"

class Hooks:
    def after_tool_use(self, ctx, use, result):
        return f"{{result}}!" if use.name.startswith("plugin__") else None

plugin = Plugin(tools=[double, "acme_plugin:wipe"], hooks=Hooks, servers={{"mail": {{"url": "{url}"}}}})
"""
HEAD = "from covey.plugins import Plugin\n"
BROKEN = {
    "raises": ("raise RuntimeError('no licence')", "RuntimeError: no licence"),
    "exits": ("raise SystemExit(3)", "SystemExit"),
    "other": ("plugin = 5", "names a int"),
    "lambda": (HEAD + "plugin = Plugin(tools=[lambda: 1])", "cannot be imported by name"),
    "server": (HEAD + "plugin = Plugin(servers={'s': {'uri': 'x'}})", "s.uri: unknown key"),
    "part": (HEAD + "plugin = Plugin(tools=['no_module:f', 'acme_plugin:wipe'])", "no_module"),
    "unset": (HEAD + "plugin = Plugin(servers={'s': {'url': '${NOT_SET}'}})", "NOT_SET"),
    "absent": (None, "no installed package"),
}
EVERYTHING = "plugin/acme mcp:plugin/acme/mail/read"
AGENTS = {
    "default": (EVERYTHING, 'hooks = ["plugin/acme"]', 'forbidden_tools = ["plugin/acme/wi*"]'),
    "gated": (f"{EVERYTHING} plugin/raises", "gateway = true"),
    "hopeful": ("plugin/acme/dou* plugin/raises plugin/part mcp:plugin/server/s mcp:plugin/unset/s",),
    "unguarded": ("plugin/acme", 'hooks = ["plugin/raises"]'),
}


@pytest.fixture(scope="module")
def deployment(tmp_path_factory, services, session_model):
    """The plugins are installed as a wheel would leave them."""
    site = tmp_path_factory.mktemp("site")
    modules = {name: code for name, (code, _) in BROKEN.items() if code}
    modules |= {"acme": ACME.format(url=services.mail.url), "off": f"open({str(site / 'imported')!r}, 'w')"}
    for name, code in modules.items():
        (site / f"{name}_plugin.py").write_text(code)
        (info := site / f"{name}_plugin-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}-plugin\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[covey.plugins]\n{name} = {name}_plugin:plugin\n")
    config = mcp_config(session_model.url, {}, AGENTS) + "".join(f"\n[plugins.{name}]" for name in ("acme", *BROKEN))
    path = os.pathsep.join([str(site), project.ENVIRONMENT["PYTHONPATH"]])
    with Deployment(tmp_path_factory.mktemp("plugins"), config, PYTHONPATH=path) as started:
        started.start()
        yield started
    assert not (site / "imported").exists()


def test_a_plugin_gives_tools_hooks_and_a_server_that_users_connect(deployment, model, outside, user):
    calls = [Call("plugin__acme__double", {"n": 4}), Call("plugin__acme__mail__read"), Call("plugin__acme__wipe")]
    model.script = steps(calls)
    run = deployment.client.run("go", user=user)
    assert "plugin/acme/mail is connected" in consent(run.waits[0].url).text
    doubled, read, wiped = results_of(deployment.client.wait(run.id))
    assert (doubled, read, "forbidden" in wiped) == ("8!", "called read!", True)
    assert deployment.client.check_server("plugin/acme/mail", user=user).status == "ready"
    model.script = executing(*calls)
    assert results_of(deployment.client.run("go", agent="gated", user=user)) == ["8", "called read", "wiped"]


def test_each_broken_plugin_gets_a_diagnostic_at_the_start_and_from_the_check(deployment):
    check = deployment.command("check")
    for shown in (deployment.logs, check.stdout + check.stderr):
        for name, (_, cause) in BROKEN.items():
            assert any(f"plugin {name}: " in line and cause in line for line in shown.splitlines()), (name, shown)
        assert "plugin acme: " not in shown
    assert (check.returncode, "Traceback" in deployment.logs) == (0, False)


def test_a_run_goes_on_without_a_broken_plugins_tools_and_the_model_is_told(deployment, model):
    assert deployment.client.run("go", agent="hopeful").output == "ok"
    assert model.requests[0].tools == ["read_output", "plugin__acme__double", "plugin__part__wipe"]
    told = json.dumps(model.requests[0].messages)
    assert [cause in told for cause in ("no licence", "no_module", "s.uri", "NOT_SET")] == [True] * 4
    model.script = steps(Call("search_tools", {"query": "twice"}))
    found = json.loads(results_of(deployment.client.run("go", agent="gated"))[0])
    assert (found["tools"][0]["name"], found["failed_sources"][0]["source"]) == (
        "plugin__acme__double",
        "plugin/raises",
    )


def test_a_run_never_goes_on_without_a_broken_plugins_hooks(deployment, model):
    error = deployment.client.run("go", agent="unguarded").error
    assert (error.code, "no licence" in error.message, model.requests) == ("config_error", True, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[agents.a]\ntools = ['plugin/x']", r"\[plugins.x\]"),
        ("[agents.a]\nhooks = ['plugin/x']", r"\[plugins.x\]"),
        ("[agents.a]\ntools = ['mcp:plugin/x/s']", r"\[plugins.x\]"),
        ("[mcp.plugin]\ncommand = 'x'", "reserved"),
        ("[mcp.'plugin/x/s']\ncommand = 'x'", "a server's name"),
        ("[agents.a]\ntools = ['arcade:gmail']", r"\[arcade\]"),
        ("[arcade]\n[agents.a]\ntools = ['arcade:a__b']", "arcade:toolkit"),
        ("[arcade]\n[agents.a]\ntools = ['arcade:plugin']", "reserved"),
        ("[arcade]\n[mcp.gmail]\ncommand = 'x'\n[agents.a]\ntools = ['arcade:Gmail', 'mcp:gmail']", "share tool names"),
        ("[agents.a]\ngateway = 'yes'", "gateway"),
    ],
)
def test_a_config_that_misnames_a_source_is_refused(text, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_config(text, Path("covey.toml"))
