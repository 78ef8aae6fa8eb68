"""The tools of an agent that run in the worker itself."""

from functools import cache, lru_cache
from typing import NamedTuple

from covey.definition import Definition
from covey.errors import ConfigError
from covey.fields import ARCADE_TOOLS, FAN_OUT, MCP_TOOLS, PLUGIN, WEB_SEARCH, prefix_of
from covey_workers.gateway import tool as gateway
from covey_workers.tools.fan_out import FanOut
from covey_workers.tools.paging import ReadOutput
from covey_workers.tools.plugins import plugin_tools
from covey_workers.tools.protocol import Tool
from covey_workers.tools.python import PythonTool

_python_tool = cache(PythonTool)


class Own(NamedTuple):
    tools: dict[str, Tool]
    catalogue: dict[str, Tool]
    """Those of them that go behind the gateway."""
    broken: dict[str, str]
    """The plugins that did not give all that was asked of them, and why."""


@lru_cache(500)
def own_tools(agent: Definition) -> Own:
    called = [name for name in dict.fromkeys(agent.tools) if name != WEB_SEARCH]
    paths = [n for n in called if not (n.startswith(PLUGIN) or MCP_TOOLS.fullmatch(n) or ARCADE_TOOLS.fullmatch(n))]
    listed: list[Tool] = [FanOut(agent) if name == FAN_OUT else _python_tool(name) for name in paths]
    listed += [ReadOutput()] * bool(called)
    plugged = {plugin: plugin_tools(plugin, patterns) for plugin, patterns in agent.plugin_tools.items()}
    count = len(paths) - (FAN_OUT in paths) + sum(len(found) for found, _ in plugged.values())
    gated = agent.gateway is True or (
        agent.gateway == "auto" and bool(agent.sources or count > agent.gateway_threshold)
    )
    prefixes = (*map(prefix_of, agent.sources), PLUGIN.replace("/", "__"))
    tools: dict[str, Tool] = {}
    for tool in listed:
        name = tool.definition.name
        if name in tools or name.startswith(prefixes):
            raise ConfigError(f"The name {name!r} could stand for two tools of one agent. Rename the function.")
        if gated and name in gateway.NAMES:
            raise ConfigError(f"The name {name!r} is the gateway's. Rename the function, or set gateway = false.")
        tools[name] = tool
    tools |= {tool.definition.name: tool for found, _ in plugged.values() for tool in found}
    catalogue: dict[str, Tool] = {name: tool for name, tool in tools.items() if isinstance(tool, PythonTool)}
    return Own(tools, catalogue, {plugin: fault for plugin, (_, fault) in plugged.items() if fault})
