"""The Python tools of plugins, and what is wrong with any plugin."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from covey.config import Config, plugins
from covey.errors import ConfigError
from covey.fields import PLUGIN, matches
from covey.redaction import diagnostic
from covey_workers.hooks import load_hooks
from covey_workers.remote.names import exposed_name
from covey_workers.tools.python import PythonTool


@cache
def _load(plugin: str) -> tuple[dict[str, PythonTool], list[str]]:
    """Its tools by their own names, and the faults of those that are left out."""
    loaded = plugins.named(plugin)
    tools: dict[str, PythonTool] = {}
    faults = [diagnostic(loaded.fault)] if loaded.fault else []
    for path in loaded.tools:
        try:
            tool = PythonTool(path)
        except ConfigError as error:
            faults.append(str(error))
            continue
        if (name := tool.full_name) in tools or "__" in name:  # Which would pass for a tool of one of its servers.
            faults.append(f"The tool {path!r} needs a name of its own, with no two underscores together.")
            continue
        tool.full_name, tool.definition = f"{plugin}/{name}", replace(tool.definition, name=exposed_name(plugin, name))
        tools[name] = tool
    return tools, faults


def plugin_tools(plugin: str, patterns: Sequence[str]) -> tuple[list[PythonTool], str | None]:
    """Those that match, and why some may be missing."""
    tools, faults = _load(plugin)
    unmatched = [f"It has no tool that matches {pattern!r}." for pattern in patterns if not matches(tools, [pattern])]
    return [tool for name, tool in tools.items() if matches([name], patterns)], " ".join(faults or unmatched) or None


def plugin_faults(config: Config) -> list[str]:
    """A line for each part of an enabled plugin that cannot be used, or that an agent asks for in vain."""
    return [
        f"plugin {name}: {fault}" for name in config.plugins for fault in dict.fromkeys(_faults(config, PLUGIN + name))
    ]


def _faults(config: Config, plugin: str) -> Iterator[str]:
    loaded, agents = plugins.named(plugin), [agent.definition for agent in config.agents.values()]
    yield from (faults := _load(plugin)[1])
    if loaded.fault:
        return
    checks: list[Callable[[], object]] = [
        partial(table.resolved, f"{plugin}/{name}") for name, table in loaded.servers.items()
    ]
    if loaded.hooks or any(plugin in agent.hooks for agent in agents):
        checks.append(partial(load_hooks, plugin))
    for check in checks:
        try:
            check()
        except ConfigError as error:
            yield str(error)
    for agent in agents:
        if not faults and (unmatched := plugin_tools(plugin, agent.plugin_tools.get(plugin, ()))[1]):
            yield unmatched
        for source in agent.sources:
            if source.startswith(f"{plugin}/") and source not in config.mcp:
                yield f"It has no server {source!r}."
