"""The tools that the model sees in the place of the catalogue. None of them has an effect of its own."""

import asyncio
from dataclasses import replace
from itertools import islice
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic_ai.tools import ToolDefinition

from covey.definition import Definition
from covey.errors import ToolError
from covey.fields import ARCADE, prefix_of
from covey.redaction import redact
from covey.text import dump
from covey_workers.gateway.directory import Directory, is_forbidden, revision_of, source_of
from covey_workers.gateway.ranking import Document, Index
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked, combined
from covey_workers.remote.catalogues import Listed, Troubled, tools_of
from covey_workers.remote.notes import recall, remember
from covey_workers.remote.policy import react, skipped
from covey_workers.remote.troubles import NeedsChoice, NeedsConsent, Trouble, Unusable
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Action, Result, Tool

SEARCH, DESCRIBE, EXECUTE, REQUIRE = NAMES = "search_tools", "describe_tools", "execute_tool", "require_connection"

_SUMMARY_LENGTH = 200
_STRING = {"type": "string"}
_STRINGS = {"type": "array", "items": _STRING}

Names = Annotated[list[Annotated[str, Field(max_length=200)]], Field(min_length=1, max_length=20)]


class _Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Search(_Arguments):
    query: str = Field(max_length=1000)
    source: str | None = None
    limit: int | None = Field(default=None, ge=1, le=50)
    offset: int | None = Field(default=None, ge=0, le=1_000_000)


class _Describe(_Arguments):
    names: Names


class _Execute(_Arguments):
    name: str = Field(max_length=200)
    revision: str
    arguments: dict[str, Any] | str | None = None
    """Some providers let a model write an object with no declared properties only as text."""


class _Require(_Arguments):
    servers: Names
    purpose: str = Field(min_length=1, max_length=500)


A = TypeVar("A", bound=_Arguments)


def _definition(name: str, description: str, required: list[str], /, **properties: Any) -> ToolDefinition:
    schema = {"type": "object", "properties": properties, "required": required}
    return ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)


EXECUTE_DEFINITION = _definition(
    EXECUTE,
    f"Call a tool that {DESCRIBE} has described.",
    ["name", "revision", "arguments"],
    name=_STRING,
    revision={**_STRING, "description": f"From {DESCRIBE}."},
    arguments={"type": "object", "additionalProperties": True, "description": "As the tool's schema requires."},
)


def unwrap(call: Call, arguments: dict[str, Any]) -> tuple[Call, str]:
    """The call that a call of `execute_tool` stands for, under the same id, and the revision that it expects."""
    asked = _Execute.model_validate(arguments)
    return replace(call, name=asked.name, arguments=asked.arguments), asked.revision


def require_revision(tool: Tool, revision: str) -> None:
    if revision != revision_of(tool):
        raise ToolError(f"The revision is stale, so the tool did not run. Get its current schema from {DESCRIBE}.")


def unknown_tool(name: str) -> str:
    return f"Unknown tool {name[:100]!r}. Find tools with {SEARCH}."


class GatewayTool(Generic[A]):
    idempotent = True
    definition: ToolDefinition
    takes: ClassVar[Any]

    def __init__(self, directory: Directory) -> None:
        self.full_name = self.definition.name
        self._directory = directory

    def timeout(self, default: float) -> None:
        """Each source bounds the time of its listing."""

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        asked = self.takes.model_validate(arguments)
        return lambda: self._run(stretch, call, asked)

    async def _run(self, stretch: Stretch, call: Call, asked: A) -> Result | Parked | Failed:
        raise NotImplementedError


class SearchTools(GatewayTool[_Search]):
    takes = _Search
    definition = _definition(
        SEARCH,
        "Find tools by keywords, the best first. Also names the sources that failed, and as connection_candidates "
        "the matching servers whose tools are hidden until the user connects them.",
        ["query"],
        query={**_STRING, "description": "Words for the action and its object. Empty lists every tool."},
        source={**_STRING, "description": "Only the tools of this source."},
        limit={"type": "integer", "description": "Default 10, at most 50."},
        offset={"type": "integer"},
    )

    async def _run(self, stretch: Stretch, call: Call, asked: _Search) -> Result:
        agent, query = stretch.agent, asked.query.strip()
        if asked.source and asked.source not in (known := [*agent.sources, *agent.plugin_tools]):
            raise ToolError(f"There is no such source. The sources are: {', '.join(known) or 'none'}.")
        shelf, absent = await self._directory.survey(stretch)
        ranked = [shelf.tools[position] for position in shelf.ranking.search(query)] if query else list(shelf.tools)
        ranked.sort(key=lambda tool: tool.definition.name != query)
        prefix, first, limit = prefix_of(asked.source) if asked.source else "", asked.offset or 0, asked.limit or 10
        allowed = (
            t for t in ranked if t.definition.name.startswith(prefix) and not is_forbidden(agent, t.definition.name, t)
        )
        hits = [tool.definition for tool in islice(allowed, first, first + limit + 1)]
        candidates = {name: seen for name, seen in absent.items() if _can_be_connected(stretch, seen)}
        failed = {name: _why(stretch, seen) for name, seen in absent.items() if name not in candidates}
        found: dict[str, Any] = {
            "tools": [{"name": hit.name, "description": _summary(hit.description)} for hit in hits[:limit]],
            "connection_candidates": [
                {"server": name, "description": _about(stretch, name), "reason": _why(stretch, candidates[name])}
                for name in _matching(stretch, list(candidates), asked)
            ],
            "failed_sources": [
                {"source": name, "error": why[:300]} for name, why in {**self._directory.broken, **failed}.items()
            ],
        }
        return Result(dump(found | ({"next_offset": first + limit} if len(hits) > limit else {})))


def _summary(description: str | None) -> str:
    line = " ".join((description or "")[: 4 * _SUMMARY_LENGTH].split())
    return line if len(line) <= _SUMMARY_LENGTH else line[: _SUMMARY_LENGTH - 1] + "…"


def _about(stretch: Stretch, source: str) -> str:
    server = stretch.backend.config.mcp.get(source)
    return (server and server.description) or ""


def _matching(stretch: Stretch, servers: list[str], asked: _Search) -> list[str]:
    if asked.source or not asked.query.strip():
        return [name for name in servers if name == (asked.source or name)]
    index = Index(Document(name, _about(stretch, name)) for name in servers)
    return [servers[position] for position in index.search(asked.query)]


def _can_be_connected(stretch: Stretch, seen: Troubled | Unusable) -> bool:
    if not (isinstance(seen, Troubled) and isinstance(seen.trouble, NeedsConsent | NeedsChoice)):
        return False
    return stretch.agent.on_missing_connection != "skip" and not skipped(stretch, seen.source.name)


def _why(stretch: Stretch, seen: Troubled | Unusable) -> str:
    return skipped(stretch, seen.source.name) or str(seen.trouble) if isinstance(seen, Troubled) else str(seen)


class DescribeTools(GatewayTool[_Describe]):
    takes = _Describe
    definition = _definition(
        DESCRIBE,
        f"Get the schemas of up to 20 tools, each with the revision that {EXECUTE} needs.",
        ["names"],
        names=_STRINGS,
    )

    async def _run(self, stretch: Stretch, call: Call, asked: _Describe) -> Result:
        return Result(
            dump(await asyncio.gather(*(self._describe(stretch, name) for name in dict.fromkeys(asked.names))))
        )

    async def _describe(self, stretch: Stretch, name: str) -> dict[str, Any]:
        found = await self._directory.find(stretch, name, hurried=True)
        if isinstance(found, Troubled | Unusable):
            advice = f" Ask with {REQUIRE}." * _can_be_connected(stretch, found)
            return {"name": name, "error": f"Its source is not available: {_why(stretch, found)}{advice}"}
        if is_forbidden(stretch.agent, name, found):
            return {"name": name, "error": "It is forbidden here."}
        if found is None:
            return {"name": name, "error": unknown_tool(name)}
        shown = found.definition
        schema = {"description": shown.description, "input_schema": shown.parameters_json_schema}
        return {"name": name, "revision": revision_of(found), **schema}


class RequireConnection(GatewayTool[_Require]):
    takes = _Require
    definition = _definition(
        REQUIRE,
        "Ask the user to connect servers, and wait until they have. Ask for all that the task needs at once.",
        ["servers", "purpose"],
        servers={**_STRINGS, "description": f"Connection candidates. For an {ARCADE} source, the names of its tools."},
        purpose={**_STRING, "description": "What you need them for, in one sentence. The user sees it."},
    )

    async def _run(self, stretch: Stretch, call: Call, asked: _Require) -> Result | Parked | Failed:
        names, agent = list(dict.fromkeys(asked.servers)), stretch.agent
        if unknown := [name for name in names if name not in agent.sources and not source_of(agent, name)]:
            raise ToolError(f"There is no server {unknown[0]!r}. The servers are: {', '.join(agent.sources)}.")
        troubles = await asyncio.gather(*(self._trouble(stretch, call, name) for name in names))
        rows, stops = [], []
        for name, seen in zip(names, troubles, strict=True):
            if seen is None:
                rows.append(
                    {"server": name, "status": "connected" if recall(stretch, call, name) else "already_connected"}
                )
                continue
            reaction = react(stretch, *seen, purpose=redact(asked.purpose)) if isinstance(seen, Troubled) else str(seen)
            if isinstance(reaction, str):
                rows.append({"server": name, "status": "unavailable", "reason": reaction})
            else:
                remember(stretch, call, name, True)
                stops.append(reaction)
        return combined(stops) or Result(dump(rows))

    async def _trouble(self, stretch: Stretch, call: Call, name: str) -> Troubled | Unusable | None:
        source = name if name in stretch.agent.sources else str(source_of(stretch.agent, name))
        if not isinstance(seen := await self._directory.look(stretch, source), Listed):
            return seen
        tool = tools_of(seen, validating=True).get(name)
        if name != source and (tool is None or is_forbidden(stretch.agent, name, tool)):
            return Unusable(unknown_tool(name))
        try:
            await seen.source.require_consent(stretch, call, tool.offer if tool else None)
        except Trouble as trouble:
            return Troubled(seen.source, trouble)
        return None


def instructions_for(agent: Definition) -> str:
    """The same whatever is connected, so that the prompt cache holds."""
    text = f"You have more tools. Find them with {SEARCH}, read them with {DESCRIBE}, and call them with {EXECUTE}."
    sources = [*agent.sources, *agent.plugin_tools]
    more = f", and {len(sources) - 100} more" * (len(sources) > 100)
    return f"{text} Their sources include: {', '.join(sources[:100])}{more}." if sources else text
