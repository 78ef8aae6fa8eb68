"""`covey init --from`: turns an `mcpServers` file into tables of `covey.toml`."""

import os
import re
from pathlib import Path
from typing import Any

import tomli_w
from dotenv import dotenv_values, set_key

from covey.config import load_config, parse_config
from covey.config.variables import looks_secret
from covey.errors import ConfigError
from covey_cli.files import read_json

_DOTENV = Path(".env")


def import_servers(source: Path, path: Path, model: str) -> str:
    """Add to the config, or start one. Nothing is written unless all of it can be. Returns what to tell the user."""
    secrets: dict[str, str] = {}
    taken, servers = load_config(path, required=False).mcp, {}
    for given, entry in _entries(source).items():
        name = "-".join(re.findall(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", given))[:32].rstrip("-_")
        if name in taken or name in servers:
            raise ConfigError(f"{source}: {path} would have two servers named {name!r}. Nothing was written.")
        servers[name] = _table(f"{source}: {given[:100]}", name, entry, secrets)
    tools = [f"mcp:{name}" for name in servers]
    starter = {
        "models": {"main": {"model": model}},
        "agents": {"default": {"model": "main", "tools": [*tools, "fan_out"]}},
    }
    extending = path.exists()
    addition = f"\n{tomli_w.dumps({'mcp': servers})}" if extending else tomli_w.dumps({**starter, "mcp": servers})
    _check(source, path, addition, secrets)
    if secrets:
        os.close(os.open(_DOTENV, os.O_CREAT, 0o600))
    for variable, value in secrets.items():
        set_key(_DOTENV, variable, value)
    with path.open("a", encoding="utf-8") as file:
        file.write(addition)
    lines = [f"Added {', '.join(servers)} to {path}."]
    lines += [f"Moved what looked like credentials to {_DOTENV}: {', '.join(secrets)}."] * bool(secrets)
    lines += [f"To use them, add to an agent's tools: {', '.join(tools)}"] * extending
    return "\n".join([*lines, "Next: covey mcp status"])


def _entries(source: Path) -> dict[str, Any]:
    document = read_json(source)
    found = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(found, dict):
        raise ConfigError(f'{source} has no "mcpServers" object.')
    if not (enabled := {k: v for k, v in found.items() if not (isinstance(v, dict) and v.get("disabled") is True)}):
        raise ConfigError(f"{source} has no enabled server.")
    return enabled


def _table(where: str, name: str, entry: Any, secrets: dict[str, str]) -> dict[str, Any]:
    if not isinstance(entry, dict):
        raise ConfigError(f"{where}: expected an object.")
    entry = {**entry, "url": entry.get("url") or entry.get("serverUrl") or entry.get("httpUrl")}
    table = {
        key: _ours(where, entry[key]) for key in ("url", "headers", "command", "args", "env", "cwd") if entry.get(key)
    }
    if (
        "url" in table
        and entry.get("type", entry.get("transport", str(table["url"]).rstrip("/").rpartition("/")[2])) == "sse"
    ):
        table["transport"] = "sse"

    def kept_apart(label: str, value: Any) -> Any:
        """The value, or a variable in its place if it holds a credential."""
        if not (isinstance(value, str) and value and "${" not in value and _is_credential(label, value)):
            return value
        variable = re.sub(
            r"\W+", "_", f"MCP_{name}_{label}{'' if looks_secret(label) else '_SECRET'}", flags=re.ASCII
        ).upper()
        while secrets.setdefault(variable, value) != value:
            variable += "_2"
        return f"${{{variable}}}"

    for key, value in table.items():
        if isinstance(value, dict):
            table[key] = {label: kept_apart(label, item) for label, item in value.items()}
        elif isinstance(value, list):  # An argument that follows a flag is named by it.
            flags = [before[2:] if re.fullmatch(r"--[\w-]+", str(before)) else "arg" for before in ["", *value]]
            table[key] = [
                item if re.fullmatch(r"--[\w-]+", str(item)) else kept_apart(flag, item)
                for flag, item in zip(flags, value, strict=False)
            ]
        elif key == "url":
            table[key] = kept_apart(key, value)
    return table


def _is_credential(label: str, value: str) -> bool:
    """By its own name, by a name within it (`--token=…`, `?api_key=…`, `Authorization: …`), or as a URL's login."""
    inner = re.findall(r"([\w-]+)(?:=|: )", value)
    return any(map(looks_secret, [label, *inner])) or re.search("://[^/]*@", value) is not None


def _ours(where: str, value: Any) -> Any:
    """Every scalar as text, and other clients' `${env:VAR}` as `${VAR}`."""
    if isinstance(value, dict):
        return {key: _ours(where, item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_ours(where, item) for item in value]
    text = value.replace("${env:", "${") if isinstance(value, str) else str(value).lower()
    text = text.replace("${workspaceFolder}", ".").replace("${userHome}", "${HOME}")
    if unknown := re.search(r"\$\{\w*[^\w}][^}]*\}", text):
        raise ConfigError(
            f"{where}: {unknown[0].partition(':')[0]}…}} has no equivalent. Use a value or ${{VARIABLE}}."
        )
    return text


def _check(source: Path, path: Path, addition: str, secrets: dict[str, str]) -> None:
    kept = dotenv_values(_DOTENV, encoding="utf-8-sig")
    if clash := [variable for variable, value in secrets.items() if kept.get(variable, value) != value]:
        raise ConfigError(f"{_DOTENV} has another value for {clash[0]}. Nothing was written.")
    try:
        parse_config((path.read_text(encoding="utf-8-sig") if path.exists() else "") + addition, path)
    except ConfigError as error:
        raise ConfigError(f"{source} cannot be imported into {error}") from None
