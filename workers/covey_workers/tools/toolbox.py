"""The tools of a run, and what is sent with each of its model requests."""

import asyncio
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import ModelRequestParameters

from covey.backend import Backend
from covey.definition import Definition
from covey.errors import ConfigError
from covey.fields import FAN_OUT, MCP_TOOLS, WEB_SEARCH
from covey_workers.answers import instructions_of
from covey_workers.outcomes import Failed, Parked, combined
from covey_workers.stretch import Stretch
from covey_workers.tools.fan_out import FanOut
from covey_workers.tools.paging import ReadOutput
from covey_workers.tools.protocol import Tool
from covey_workers.tools.python import PythonTool

if TYPE_CHECKING:
    from covey_workers.mcp.sources import Listed, Sources

_python_tool = cache(PythonTool)


@dataclass(frozen=True)
class Toolbox:
    tools: dict[str, Tool]
    parameters: ModelRequestParameters
    missing: dict[str, str]
    """The MCP servers that the run goes on without, and why."""


class Toolboxes:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._build = lru_cache(500)(build_toolbox)

    @cached_property
    def mcp(self) -> "Sources":
        from covey_workers.mcp.sources import Sources  # The SDK is slow to load, and many workers never need it.

        return Sources(self._backend)

    async def close(self) -> None:
        if "mcp" in vars(self):
            await self.mcp.close()

    async def current(self, stretch: Stretch, last: Toolbox | None) -> Toolbox | Parked | Failed:
        """The run's tools as of now. A server that was missing from the `last` is not asked again."""
        if not stretch.agent.servers:
            return last or self._build(stretch.agent)
        await stretch.recorder.commit_notes()
        missing = dict(last.missing) if last else {}
        names = [name for name in stretch.agent.servers if name not in missing]
        found = await asyncio.gather(*(self.mcp.list_for(stretch, name) for name in names))
        if stop := combined([each for each in found if isinstance(each, Parked | Failed)]):
            return stop
        missing |= {name: each for name, each in zip(names, found, strict=True) if isinstance(each, str)}
        listed = tuple(each for each in found if isinstance(each, tuple))
        return self._build(stretch.agent, listed, tuple(sorted(missing.items())))


def build_toolbox(
    agent: Definition, listed: tuple["Listed", ...] = (), missing: tuple[tuple[str, str], ...] = ()
) -> Toolbox:
    """Forbidden tools stay listed, and paging is listed from the start: a list that changes loses the prompt cache."""
    called = [name for name in dict.fromkeys(agent.tools) if name != WEB_SEARCH]
    own = [name for name in called if not MCP_TOOLS.fullmatch(name)]
    tools: dict[str, Tool] = {}
    for tool in [
        *(FanOut(agent) if name == FAN_OUT else _python_tool(name) for name in own),
        *[ReadOutput()] * bool(called),
    ]:
        name = tool.definition.name
        if name in tools or name.startswith(tuple(f"{server}__" for server in agent.servers)):
            raise ConfigError(f"The name {name!r} could stand for two tools of one agent. Rename the function.")
        tools[name] = tool
    tools |= {tool.definition.name: tool for server in listed for tool in server.tools()}
    instructions = [*instructions_of(agent), *(missing_notice(*each) for each in missing)]
    parameters = ModelRequestParameters(
        function_tools=[tool.definition for tool in tools.values()],
        instruction_parts=[InstructionPart(text) for text in instructions],
    )
    return Toolbox(tools, parameters, dict(missing))


def missing_notice(server: str, reason: str) -> str:
    # Quoted, because it may hold a server's words, and it stands among the instructions.
    return f"The tools of {server} are not available in this run. Say so if it matters. Reason: {reason[:300]!r}"
