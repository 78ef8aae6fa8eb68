"""One set of outside services and one config, which the tests here share. Each test has a user of its own."""

import json
import secrets
import sys
from types import SimpleNamespace

import pytest

from covey.testing import Call
from tests.conftest import lent, on_demand
from tests.harness import arcade
from tests.harness.mcp_catalogue import Catalogue
from tests.harness.mcp_remote import Remote
from tests.harness.services import ROOT
from tests.mcp_servers.conftest import mcp_config

OWN = " ".join(f"tests.harness.tools:{name}" for name in ("add", "effect", "gated", "gated_safely", "repeat"))
AGENTS = {
    "default": (f"mcp:big mcp:mail mcp:broken arcade:gmail {OWN} fan_out",),
    "guarded": (
        "mcp:big mcp:mail",
        'forbidden_tools = ["*delete*", "*search*", "mail__*"]',
        'approve = ["big__*_merge_*", "describe*"]',
        'hooks = ["tests.sources.auditing"]',
    ),
    "tight": (f"mcp:priced {OWN}", "gateway = true", "tool_timeout = 1", "max_tool_output_bytes = 2000"),
    "watched": ("mcp:big", 'approve = ["execute_tool"]'),
    "small": ("mcp:big/mail_*_note", "gateway_threshold = 10"),
    "edge": ("mcp:big/mail_*_note", "gateway_threshold = 9"),
    "ungated": ("mcp:big/mail_*", "gateway = false"),
    "lazy": ("mcp:mail mcp:priced", "gateway = true"),
    "hasty": ("mcp:mail", "gateway = true", 'on_missing_connection = "fail"'),
    "mailer": ("mcp:mail fan_out",),
    "unattended": ("mcp:mail", 'on_missing_connection = "fail"'),
    "arcade": ("arcade:Gmail arcade:math", 'forbidden_tools = ["Gmail_Get*"]', "tool_timeout = 3"),
    "reader": ("arcade:gmail/List* arcade:gmail/Gmail_GetThread",),
    "wide": ("arcade:wide", "gateway = false"),
    "nothing": ("arcade:nothing",),
    "asked": ("mcp:asking",),
    "asked_behind_gateway": ("mcp:asking", "gateway = true"),
    "forgetful": ("mcp:forgetful",),
    "legacy": ("mcp:legacy",),
    "mute": ("mcp:mute",),
}


def asking(*arguments):
    script = str(ROOT / "tests/harness/mcp_asking.py")
    return f"command = {json.dumps(sys.executable)}\nargs = {json.dumps([script, *arguments])}\nshared = true"


@pytest.fixture(scope="session")
def services():
    with Catalogue(2000) as big, Catalogue(5) as priced, Remote() as mail, arcade.Arcade() as api:
        yield SimpleNamespace(big=big, priced=priced, mail=mail, arcade=api)


@pytest.fixture
def outside(services):
    services.mail.account, services.mail.open_listing, services.mail.before_call = "ana@example.com", False, None
    services.priced.during_call = None
    for books in (services.big.calls, services.priced.calls, services.mail.effects):
        books.clear()
    services.arcade.reset()
    return services


@pytest.fixture(scope="session")
def sources_config(services, session_model):
    servers = {
        "big": f'url = "{services.big.url}"',
        "priced": f'url = "{services.priced.url}"\nprice_per_call = 1',
        "mail": f'url = "{services.mail.url}"\ndescription = "Letters and their drafts"',
        "broken": 'command = "no-such-command"',
        "asking": asking("sdk", "600") + "\nprice_per_call = 1",
        "forgetful": asking("sdk", "2"),
        "legacy": asking("legacy"),
        "mute": f'url = "{services.mail.url}"\nelicitation = false',
    }
    table = f'[arcade]\nbase_url = "{services.arcade.origin}"\nprice_per_call = 1'
    return f"{mcp_config(session_model.url, servers, AGENTS)}\n{table}"


@pytest.fixture(scope="session")
def running_sources(request, sources_config):
    yield from on_demand(request, sources_config, ARCADE_API_KEY=arcade.KEY)


@pytest.fixture
def covey(request, running_sources, model, outside):
    """On PostgreSQL, unless the test is marked `on_both`."""
    yield from lent(running_sources(getattr(request, "param", "postgresql")))


on_both = pytest.mark.parametrize("covey", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def user():
    return f"user-{secrets.token_hex(4)}"


def executing(*calls):
    """A script that describes these calls' tools, executes them in one turn, and answers with their results."""

    def script(request):
        if request.turn == 0:
            return Call("describe_tools", {"names": [call.name for call in calls]})
        if request.turn > 1:
            return json.dumps(request.results[1:])
        revisions = {tool["name"]: tool.get("revision", "") for tool in json.loads(request.results[0])}
        return [execute(call, revisions[call.name]) for call in calls]

    return script


def execute(call, revision):
    return Call("execute_tool", {"name": call.name, "revision": revision, "arguments": call.arguments})


def error_in(result):
    return json.loads(result)["error"]
