"""The tools of a run, and what is sent with each of its model requests."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from pydantic_ai.messages import InstructionPart, ModelResponse
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from covey.backend import Backend
from covey.definition import Definition
from covey.fields import PLUGIN
from covey_workers.answers import instructions_of
from covey_workers.gateway import execute
from covey_workers.gateway.describe import DescribeTools
from covey_workers.gateway.directory import Directory, Shelf
from covey_workers.gateway.require import RequireConnection
from covey_workers.gateway.search import SearchTools
from covey_workers.gateway.tool import NAMES, instructions_for
from covey_workers.history import History
from covey_workers.memo import Memo
from covey_workers.outcomes import Failed, Parked, combined
from covey_workers.remote.catalogues import Catalogues, Listed, Seen, Troubled, tools_of
from covey_workers.remote.policy import react
from covey_workers.stretch import Stretch
from covey_workers.tools.own import own_tools
from covey_workers.tools.protocol import Tool

if TYPE_CHECKING:
    from covey_workers.mcp.sources import Sources


@dataclass(frozen=True)
class Toolbox:
    tools: Mapping[str, Tool]
    parameters: ModelRequestParameters
    missing: Mapping[str, str]
    """The sources that the run goes on without, and why."""
    directory: Directory | None = None
    """The tools behind the gateway, if the model was given that."""


class Toolboxes:
    def __init__(self, backend: Backend) -> None:
        self.catalogues = Catalogues(backend)
        self._shelves: Memo[Shelf] = Memo(32)
        self._direct = lru_cache(500)(build_toolbox)
        self._gateway = lru_cache(500)(self._build_gateway)

    @property
    def mcp(self) -> "Sources":
        return self.catalogues.mcp

    async def close(self) -> None:
        await self.catalogues.close()

    async def current(self, stretch: Stretch, last: Toolbox | None) -> Toolbox | Parked | Failed:
        """The run's tools as of now. A source that was missing from the `last` is not asked again."""
        agent = stretch.agent
        if last and (last.directory or not agent.sources):
            return last
        self.catalogues.require_granted(stretch)
        room = agent.gateway_threshold - len(own_tools(agent).catalogue) if agent.gateway == "auto" else None
        if agent.gateway is True or (room is not None and room < 0):
            return self._gateway(agent)
        if not agent.sources:
            return self._direct(agent)
        if room is not None and not last and _has_used_gateway(stretch.history):
            return self._gateway(agent)
        await stretch.recorder.commit_notes()
        missing = dict(last.missing) if last else {}
        if (seen := await self._look(stretch, [name for name in agent.sources if name not in missing], room)) is None:
            return self._gateway(agent)
        stops = []
        for name, each in seen.items():
            if not isinstance(each, Listed):
                reaction = react(stretch, *each, listing=True) if isinstance(each, Troubled) else str(each)
                if isinstance(reaction, str):
                    missing[name] = reaction
                else:
                    stops.append(reaction)
        listed = tuple(each for each in seen.values() if isinstance(each, Listed))
        return combined(stops) or self._direct(agent, listed, tuple(sorted(missing.items())))

    async def _look(self, stretch: Stretch, names: list[str], room: int | None) -> dict[str, Seen] | None:
        """None as soon as they have shown more tools than there is room for."""
        looks = {name: asyncio.create_task(self.catalogues.look(stretch, name, validating=False)) for name in names}
        count = 0
        try:
            for look in asyncio.as_completed(looks.values()):
                count += len(tools_of(seen, validating=False)) if isinstance(seen := await look, Listed) else 0
                if room is not None and count > room:
                    return None
        finally:
            for task in looks.values():
                task.cancel()
        return {name: task.result() for name, task in looks.items()}

    def _build_gateway(self, agent: Definition) -> Toolbox:
        own = own_tools(agent)
        directory = Directory(own.catalogue, own.broken, self.catalogues, self._shelves)
        tools: list[Tool] = [SearchTools(directory), DescribeTools(directory)]
        if agent.sources:
            tools.append(RequireConnection(directory))
        tools += (tool for name, tool in own.tools.items() if name not in own.catalogue)
        shown = [tool.definition for tool in tools]
        shown.insert(2, execute.DEFINITION)
        parameters = _parameters(agent, shown, [instructions_for(agent)])
        return Toolbox({tool.definition.name: tool for tool in tools}, parameters, {}, directory)


def _has_used_gateway(history: History) -> bool:
    """Then it keeps the gateway, even if a source has failed since and the rest would fit."""
    replies = (message for message in history.messages if isinstance(message, ModelResponse))
    return any(call.tool_name in NAMES for reply in replies for call in reply.tool_calls)


def build_toolbox(
    agent: Definition, listed: tuple[Listed, ...] = (), missing: tuple[tuple[str, str], ...] = ()
) -> Toolbox:
    """Forbidden tools stay listed, and paging is listed from the start: a list that changes loses the prompt cache."""
    own = own_tools(agent)
    tools = own.tools | {name: tool for each in listed for name, tool in tools_of(each, validating=False).items()}
    absent = own.broken | dict(missing)
    notices = [missing_notice(*each) for each in absent.items()]
    return Toolbox(tools, _parameters(agent, [tool.definition for tool in tools.values()], notices), absent)


def _parameters(agent: Definition, shown: list[ToolDefinition], notices: Iterable[str]) -> ModelRequestParameters:
    parts = [InstructionPart(text) for text in (*instructions_of(agent), *notices)]
    return ModelRequestParameters(function_tools=shown, instruction_parts=parts)


def missing_notice(server: str, reason: str) -> str:
    # Quoted, because it may hold a server's words, and it stands among the instructions.
    some = "Some or all of the" if server.startswith(PLUGIN) else "The"
    return f"{some} tools of {server} are not available in this run. Say so if it matters. Reason: {reason[:300]!r}"
