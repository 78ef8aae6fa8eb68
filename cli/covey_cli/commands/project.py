"""Commands that set a project up."""

import json as json_module
from pathlib import Path
from typing import Annotated

import typer

from covey.errors import ConfigError
from covey_cli.options import Json

_CONFIG = """\
[models.main]
model = {model}  # any pydantic-ai provider:model; its key comes from the environment or .env

[agents.default]
model = "main"
instructions = "You are a careful assistant. Use fan_out for independent pieces of work."
tools = ["mytools:add", "fan_out"]
"""
_TOOLS = '''\
from covey import tool


@tool(idempotent=True)  # safe to repeat after a crash
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b
'''


def init(
    model: Annotated[str, typer.Option(help="provider:model")] = "openai:gpt-6.1-terra",
    source: Annotated[Path | None, typer.Option("--from", help="An mcpServers file whose servers to add.")] = None,
) -> None:
    """Write a starter covey.toml and a module of tools, or import MCP servers."""
    from covey.config import is_model_id
    from covey.settings import load_settings

    path = load_settings().config_path
    if not is_model_id(model):
        raise ConfigError('--model takes "provider:model", such as openai:gpt-6.1-terra.')
    if source:
        from covey_cli.mcp_import import import_servers

        return print(import_servers(source, path, model))
    files = {path: _CONFIG.format(model=json_module.dumps(model)), path.with_name("mytools.py"): _TOOLS}
    if existing := [each for each in files if each.exists()]:
        raise ConfigError(f"{existing[0]} exists already, so nothing was written.")
    for each, text in files.items():
        each.write_text(text, encoding="utf-8")
    return print(f'Wrote {" and ".join(map(str, files))}. Next: covey check, then covey run "What is 2 + 3?"')


def keygen(
    json: Json = False,
    compose: Annotated[bool, typer.Option("--compose", help="Also the other secrets that compose.yaml takes.")] = False,
) -> None:
    """Print a new vault key and a new API key, as lines for .env."""
    import secrets

    from covey.keys import new_api_key, new_secret_key

    keys = {"COVEY_SECRET_KEY": new_secret_key(), "COVEY_API_KEY": new_api_key()}
    if compose:
        keys |= {name: secrets.token_hex(24) for name in ("COVEY_METRICS_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD")}
    print(json_module.dumps(keys) if json else "\n".join(f"{name}={key}" for name, key in keys.items()))


def check(
    json: Json = False,
    outside: Annotated[
        bool, typer.Option("--outside", help="Also reach the hosts of models, MCP servers, webhooks and traces.")
    ] = False,
) -> None:
    """Check the settings, covey.toml, its tools and models, and a cluster's servers. Calls no model."""
    import asyncio

    from covey.settings import load_settings
    from covey_cli.checks import run_checks

    found = asyncio.run(run_checks(load_settings(export=True), outside=outside))
    if json:
        return print(json_module.dumps({"ok": True, "checked": found.passed, "warnings": found.warnings}))
    return print("\n".join([*(f"ok  {line}" for line in found.passed), *(f"!!  {line}" for line in found.warnings)]))
