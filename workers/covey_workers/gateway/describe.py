"""`describe_tools`."""

import asyncio
from typing import Any

from covey.text import dump
from covey_workers.gateway.directory import revision_of
from covey_workers.gateway.tool import (
    DESCRIBE,
    EXECUTE,
    REQUIRE,
    STRINGS,
    Arguments,
    GatewayTool,
    Names,
    can_be_connected,
    define,
    unknown_tool,
    why_absent,
)
from covey_workers.history import Call
from covey_workers.remote.catalogues import Troubled
from covey_workers.remote.tool import is_named
from covey_workers.remote.troubles import Unusable
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Result


class _Describe(Arguments):
    names: Names


class DescribeTools(GatewayTool[_Describe]):
    takes = _Describe
    definition = define(
        DESCRIBE,
        f"Get the schemas of up to 20 tools, each with the revision that {EXECUTE} needs.",
        ["names"],
        names=STRINGS,
    )

    async def _run(self, stretch: Stretch, call: Call, asked: _Describe) -> Result:
        return Result(
            dump(await asyncio.gather(*(self._describe(stretch, name) for name in dict.fromkeys(asked.names))))
        )

    async def _describe(self, stretch: Stretch, name: str) -> dict[str, Any]:
        found = await self._directory.find(stretch, name, hurried=True)
        if isinstance(found, Troubled | Unusable):
            advice = f" Ask with {REQUIRE}." * can_be_connected(stretch, found)
            return {"name": name, "error": f"Its source is not available: {why_absent(stretch, found)}{advice}"}
        if is_named(stretch.agent.forbidden_tools, name, found):
            return {"name": name, "error": "It is forbidden here."}
        if found is None:
            return {"name": name, "error": unknown_tool(name)}
        shown = found.definition
        schema = {"description": shown.description, "input_schema": shown.parameters_json_schema}
        return {"name": name, "revision": revision_of(found), **schema}
