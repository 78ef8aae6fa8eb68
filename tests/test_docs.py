"""The manual's examples work, its links lead somewhere, and its references say what the code does."""

import ast
import inspect
import re
import subprocess
import sys
import tomllib
from functools import cache
from typing import get_args

import pytest
import typer
from fastapi import FastAPI
from pydantic import BaseModel, TypeAdapter

from covey import Client, journal
from covey.config import Config, load_config
from covey.settings import Settings
from covey.types import Run, RunRequest, RunStatus, WaitKind, webhooks
from covey.types.batches import BatchRequest
from covey_api.routes import ROUTERS
from covey_cli.main import app
from tests.harness.services import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(language):
    found = [(page, code) for page in PAGES for code in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]
    return pytest.mark.parametrize("code", [code for _, code in found], ids=[page.name for page, _ in found])


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def rows(name, heading):
    """The cells of the tables under a heading, less their header rows."""
    section = re.search(rf"^(#+) {re.escape(heading)}\n(.*?)(?=^\1 |\Z)", prose(ROOT / "docs" / name), re.M | re.S)
    assert section, f"docs/{name} needs the heading {heading}"
    lines = re.findall(r"^\|([^-].*)\|$(?!\n\|-)", section[2], re.M)
    return [[cell.strip() for cell in line.split("|")] for line in lines]


def listed(name, heading):
    """The names in the first column."""
    return {word for first, *_ in rows(name, heading) for word in quoted(first)}


@examples("python")
def test_a_python_example_runs(running, model, code):
    environment = running("postgresql").environment
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert ("succeeded" in result.stdout) == (".status" in code)


@examples("toml")
def test_a_config_example_loads(tmp_path, code):
    (tmp_path / "covey.toml").write_text(code)
    assert load_config(tmp_path / "covey.toml", required=True).model_fields_set


@each_page
def test_every_link_has_its_target(page):
    def anchors(path):
        return [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", prose(path), re.M)]

    broken = []
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        path = page.parent / (target or page.name)
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(f"{target}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) == {ROOT / path for path in re.findall(r"^\| \[.*?\]\((.*?)\)", prose(PAGES[0]), re.M)}


def config_tables(model=Config, path=""):
    for key, field in model.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                named = getattr(field.annotation, "__origin__", None) is dict
                name = f"{path}{key}" + (".SOURCE" if key == "retention" else ".NAME") * named
                yield pytest.param(f"`[{name}]`", kind, id=name)
                yield from config_tables(kind, f"{name}.")


@pytest.mark.parametrize(("heading", "table"), [("Environment", Settings), *config_tables()])
def test_the_reference_has_every_key_with_its_default(heading, table):
    fields = {f"COVEY_{key.upper()}" if table is Settings else key: field for key, field in table.model_fields.items()}
    defaults = {key: default for keys, default, _ in rows("configuration.md", heading) for key in quoted(keys)}
    assert defaults.keys() == fields.keys()
    for key, field in fields.items():
        assert (defaults[key] == "required") == field.is_required(), key
        if not field.is_required() and (default := field.get_default(call_default_factory=True)) not in (None, [], {}):
            written = defaults[key].strip("`")
            value = written if table is Settings else tomllib.loads(f"value = {written}")["value"]
            assert TypeAdapter(field.rebuild_annotation()).validate_python(value) == default, key


def test_the_reference_has_every_route_with_its_query():
    def route(text):
        return re.sub(r"\{\w+\}", "{}", text)

    api = FastAPI()
    for router in ROUTERS:
        api.include_router(router)
    served = {
        route(f"{method.upper()} {path}"): {p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"}
        - {"limit", "cursor"}
        for path, operations in api.openapi()["paths"].items()
        for method, operation in operations.items()
    }
    table = rows("api.md", "Routes")
    assert {route(name): set(quoted(query)) for names, _, query, _ in table for name in quoted(names)} == served


def test_the_reference_has_every_client_method():
    methods = {name for name in dir(Client) if not name.startswith("_")} - {"close"}
    assert {name for _, names, *_ in rows("api.md", "Routes") for name in quoted(names)} == methods


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        ("api.md", "Submitting", RunRequest.model_fields),
        ("api.md", "The run", Run.model_fields),
        ("api.md", "Waits", WaitKind),
        ("batches.md", "Submitting", ["file", *BatchRequest.model_fields]),
        ("webhooks.md", "Events", webhooks.EVENTS),
    ],
    ids=["run request", "run", "waits", "batch request", "webhook events"],
)
def test_a_table_has_every_name(page, heading, names):
    assert listed(page, heading) == set(names)


@cache
def calls_in_source():
    files = [file for folder in ("shared", "api", "workers") for file in (ROOT / folder).rglob("*.py")]
    return [node for file in files for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call)]


def words_passed_to(*functions):
    """Codes and event types are literals where they arise, so this is the only list of them."""
    return {
        argument.value
        for call in calls_in_source()
        if getattr(call.func, "attr", getattr(call.func, "id", None)) in functions
        for argument in (*call.args, *(keyword.value for keyword in call.keywords))
        if isinstance(argument, ast.Constant) and re.fullmatch(r"[a-z][a-z_.]+", str(argument.value))
    }


def test_the_reference_has_every_event():
    events = {*journal.STEPS, *words_passed_to("announce", "Note", "show")}
    events |= {f"run.{status}" for status in RunStatus if status.final}
    assert {"run.waiting", "hook.failed", "model.delta"} <= events <= listed("api.md", "Events")


def test_the_reference_has_every_error_code():
    of_runs = words_passed_to("Failed", "Failure", "RunError")
    assert {"max_turns", "empty_reply", "timeout"} <= of_runs <= listed("api.md", "A run's errors")
    # One goes only to a model, as a tool's error, and the client makes the other.
    of_requests = words_passed_to("ApiError", "invalid", "forbidden") - {"max_subagents", "http_error"}
    assert {"not_found", "unknown_agent", "read_only_key"} <= of_requests <= listed("api.md", "HTTP errors")


def commands_under(command, name):
    if getattr(command, "invoke_without_command", True):
        options = [option for option in command.params if option.param_type_name == "option"]
        yield name, {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    for word, each in getattr(command, "commands", {}).items():
        yield from commands_under(each, f"{name} {word}")


COMMANDS = dict(commands_under(typer.main.get_command(app), "covey"))


def test_the_reference_has_every_command_with_its_options():
    documented = {
        re.sub(r" [A-Z\[].*", "", usage): set(re.findall(r"--[\w-]+", options))
        for usages, _, options in rows("commands.md", "Commands")
        for usage in quoted(usages)
    }
    assert documented == {name: flags - {"--json", "--limit", "--cursor"} for name, flags in COMMANDS.items()}


@each_page
def test_a_page_uses_only_commands_and_options_that_exist(page):
    for line in re.findall(r"(?:^|`|\$ )covey (?:--tenant \S+ )?([a-z][^`#\n]*)", page.read_text(), re.M):
        names = [name for name in COMMANDS if f"covey {line} ".startswith(f"{name} ")]
        if names:
            assert set(re.findall(r"--[\w-]+", line)) <= COMMANDS[max(names, key=len)], line
        else:
            assert any(name.startswith(f"covey {line} ") for name in COMMANDS), line
