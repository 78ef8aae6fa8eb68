import json
import re
import stat

import pytest
from dotenv import dotenv_values

from covey.config import load_config
from covey.testing import Call
from covey_cli.mcp_import import import_servers
from tests.harness.mcp_remote import consent
from tests.harness.project import steps
from tests.harness.services import ROOT
from tests.harness.waiting import until
from tests.mcp_servers.conftest import mcp_config


def link_in(process):
    return until(lambda: re.search(r"http\S+/connect/\S+", process.log), "a link")[0]


@pytest.fixture
def serverless(deploy, model, remote):
    return deploy("sqlite", mcp_config(model.url, {"r": f'url = "{remote.url}"'}, {"default": ("mcp:r",)}))


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_run_prints_the_link_and_keeps_waiting(serverless, model, options):
    model.script = steps(Call("r__read"))
    command = serverless.spawn("run", "go", *options)
    consent(link_in(command))
    assert (command.wait(60), command.log.count("/connect/")) == (0, 1)
    assert "called read" in command.log


def test_login_status_tools_and_logout_need_no_running_server(serverless):
    assert serverless.command("mcp", "status").stdout == "r: authorization required (covey mcp login r)\n"
    login = serverless.spawn("mcp", "login", "r")
    assert consent(link_in(login)).status_code == 200
    assert login.wait(60) == 0
    standing = "connected as ana@example.com in Acme with scopes read"
    assert login.log.splitlines()[-1] == f"r: {standing}"
    assert serverless.command("mcp", "status").stdout == f"r: ready, with 10 tools; {standing}\n"
    assert ["r__read", "yes", "-"] in [
        line.split() for line in serverless.command("mcp", "tools", "r").stdout.splitlines()
    ]
    assert json.loads(serverless.command("mcp", "logout", "r", "--json").stdout)["revoked"] is True
    assert "authorization required" in serverless.command("mcp", "tools", "r").stderr


def test_waits_lists_links(serverless):
    serverless.start()
    assert serverless.command("waits").stdout == "Nothing is waiting.\n"
    [wait] = serverless.client.run("go", user="ana").waits
    assert wait.url in serverless.command("waits").stdout
    assert serverless.command("waits", "--user", "bo", "list").returncode == 2
    assert wait.url in serverless.command("runs", "show", wait.run_id).stdout
    assert json.loads(serverless.command("waits", "list", "--json").stdout)["data"][0]["id"] == wait.id


SERVERS = {
    "My Files!": {
        "command": "python3",
        "args": [str(ROOT / "tests/harness/mcp_tools.py"), 8],
        "env": {"API_KEY": "it's $ecret", "N": 1},
    },
    "events": {"type": "sse", "url": "https://a.example/x", "headers": {"Authorization": "Bearer ${env:TOKEN}"}},
    "off": {"command": "x", "disabled": True},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_init_imports_an_mcp_servers_file_and_keeps_its_secrets_out_of_the_config(deploy, encoding):
    deployment = deploy("sqlite")
    config, dotenv = deployment.folder / "covey.toml", deployment.folder / ".env"
    config.unlink()
    (deployment.folder / "mcp.json").write_text(json.dumps({"mcpServers": SERVERS}), encoding)
    assert deployment.command("init", "--from", "mcp.json").returncode == 0
    loaded = load_config(config, required=True)
    assert loaded.agents["default"].tools == ["mcp:My-Files", "mcp:events", "fan_out"]
    assert (loaded.mcp["My-Files"].args[1], loaded.mcp["My-Files"].env) == (
        "8",
        {"API_KEY": "${MCP_MY_FILES_API_KEY}", "N": "1"},
    )
    assert (loaded.mcp["events"].transport, loaded.mcp["events"].headers) == (
        "sse",
        {"Authorization": "Bearer ${TOKEN}"},
    )
    assert (dotenv_values(dotenv), stat.S_IMODE(dotenv.stat().st_mode)) == (
        {"MCP_MY_FILES_API_KEY": "it's $ecret"},
        0o600,
    )


def test_importing_adds_to_a_config_and_a_bad_file_changes_nothing(deploy):
    deployment = deploy("sqlite")
    config, source = deployment.folder / "covey.toml", deployment.folder / "mcp.json"
    source.write_text(json.dumps({"mcpServers": SERVERS}))
    assert "add to an agent's tools" in deployment.command("init", "--from", source).stdout
    assert deployment.command("mcp", "status", "My-Files").stdout == "My-Files: ready, with 10 tools\n"
    before = config.read_text()
    for text, named in [
        (json.dumps({"mcpServers": SERVERS}), "two servers named 'My-Files'"),
        ('{"mcpServers": {"a": {}}}', "either url or command"),
        ('{"servers": {"a": {"command": "${input:path}"}}}', "no equivalent"),
        ("[]", "mcpServers"),
        ("{ // a comment", "line 1"),
    ]:
        source.write_text(text)
        result = deployment.command("init", "--from", source)
        assert (result.returncode, named in result.stderr, config.read_text()) == (2, True, before), result.stderr


def test_credentials_are_found_in_any_place_and_never_mixed_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = [
        "--token",
        "s3",
        "--header",
        "Authorization: Bearer s4",
        "--api-key=s5",
        "--no-auth",
        "--quiet",
        "docs",
    ]
    servers = {
        "acme": {"command": "x", "env": {"API_KEY": "s1", "GITHUB_PAT": "s6", "PATH": "/bin"}, "args": arguments},
        "acme-api": {"command": "x", "env": {"KEY": "s2"}},
        "far": {"url": "https://a.example/mcp?api_key=s7", "headers": {"X-Auth": "s8"}},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    import_servers(tmp_path / "mcp.json", config := tmp_path / "covey.toml", "openai:x")
    assert not re.search(r"s\d", config.read_text())
    kept = dotenv_values(".env")
    assert len(kept) == 8
    for name, value in kept.items():
        monkeypatch.setenv(name, value)
    for name, server in load_config(config, required=True).mcp.items():
        assert server.resolved(name).model_dump(exclude_unset=True) == servers[name]
