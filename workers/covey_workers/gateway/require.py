"""`require_connection`."""

import asyncio

from pydantic import Field

from covey.errors import ToolError
from covey.fields import ARCADE
from covey.redaction import redact
from covey.text import dump
from covey_workers.gateway.directory import source_of
from covey_workers.gateway.tool import REQUIRE, STRING, STRINGS, Arguments, GatewayTool, Names, define, unknown_tool
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked, combined
from covey_workers.remote.catalogues import Listed, Troubled, tools_of
from covey_workers.remote.notes import recall, remember
from covey_workers.remote.policy import react
from covey_workers.remote.tool import is_named
from covey_workers.remote.troubles import Trouble, Unusable
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Result


class _Require(Arguments):
    servers: Names
    purpose: str = Field(min_length=1, max_length=500)


class RequireConnection(GatewayTool[_Require]):
    takes = _Require
    definition = define(
        REQUIRE,
        "Ask the user to connect servers, and wait until they have. Ask for all that the task needs at once.",
        ["servers", "purpose"],
        servers={**STRINGS, "description": f"Connection candidates. For an {ARCADE} source, the names of its tools."},
        purpose={**STRING, "description": "What you need them for, in one sentence. The user sees it."},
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
        if name != source and (tool is None or is_named(stretch.agent.forbidden_tools, name, tool)):
            return Unusable(unknown_tool(name))
        try:
            await seen.source.require_consent(stretch, call, tool.offer if tool else None)
        except Trouble as trouble:
            return Troubled(seen.source, trouble)
        return None
