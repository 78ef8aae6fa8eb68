"""`search_tools`."""

from itertools import islice
from typing import Any

from pydantic import Field

from covey.errors import ToolError
from covey.fields import prefix_of
from covey.text import dump
from covey_workers.gateway.ranking import Document, Index
from covey_workers.gateway.tool import SEARCH, STRING, Arguments, GatewayTool, can_be_connected, define, why_absent
from covey_workers.history import Call
from covey_workers.remote.tool import is_named
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Result

_SUMMARY_LENGTH = 200


class _Search(Arguments):
    query: str = Field(max_length=1000)
    source: str | None = None
    limit: int | None = Field(default=None, ge=1, le=50)
    offset: int | None = Field(default=None, ge=0, le=1_000_000)


class SearchTools(GatewayTool[_Search]):
    takes = _Search
    definition = define(
        SEARCH,
        "Find tools by keywords, the best first. Also names the sources that failed, and as connection_candidates "
        "the matching servers whose tools are hidden until the user connects them.",
        ["query"],
        query={**STRING, "description": "Words for the action and its object. Empty lists every tool."},
        source={**STRING, "description": "Only the tools of this source."},
        limit={"type": "integer", "description": "Default 10, at most 50."},
        offset={"type": "integer"},
    )

    async def _run(self, stretch: Stretch, call: Call, asked: _Search) -> Result:
        agent, query = stretch.agent, asked.query.strip()
        if asked.source and asked.source not in (known := [*agent.sources, *agent.plugin_tools]):
            raise ToolError(f"There is no such source. The sources are: {', '.join(known) or 'none'}.")
        shelf, absent = await self._directory.survey(stretch)
        ranked = shelf.search(query) if query else shelf.tools
        prefix, first, limit = prefix_of(asked.source) if asked.source else "", asked.offset or 0, asked.limit or 10
        allowed = (
            t
            for t in ranked
            if t.definition.name.startswith(prefix) and not is_named(agent.forbidden_tools, t.definition.name, t)
        )
        hits = [tool.definition for tool in islice(allowed, first, first + limit + 1)]
        candidates = {name: seen for name, seen in absent.items() if can_be_connected(stretch, seen)}
        failed = {name: why_absent(stretch, seen) for name, seen in absent.items() if name not in candidates}
        found: dict[str, Any] = {
            "tools": [{"name": hit.name, "description": _summary(hit.description)} for hit in hits[:limit]],
            "connection_candidates": [
                {"server": name, "description": _about(stretch, name), "reason": why_absent(stretch, candidates[name])}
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
