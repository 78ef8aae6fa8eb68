"""`describe_tools`."""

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

from covey_workers.gateway.tool import DESCRIBE, EXECUTE, REQUIRE, SEARCH, STRING, STRINGS, Arguments, GatewayTool, Names, can_be_connected, define, unknown_tool, why_absent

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
        if is_forbidden(stretch.agent, name, found):
            return {"name": name, "error": "It is forbidden here."}
        if found is None:
            return {"name": name, "error": unknown_tool(name)}
        shown = found.definition
        schema = {"description": shown.description, "input_schema": shown.parameters_json_schema}
        return {"name": name, "revision": revision_of(found), **schema}


