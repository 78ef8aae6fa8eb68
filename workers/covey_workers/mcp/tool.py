"""A tool of an MCP server."""

from typing import Any

from mcp import types as mcp_types
from pydantic_ai.tools import ToolDefinition

from covey.store.claims import OverBudget
from covey.text import scrub
from covey_workers.history import Call
from covey_workers.mcp.names import exposed_name
from covey_workers.mcp.policy import owner_of, react
from covey_workers.mcp.results import is_repeatable
from covey_workers.mcp.server import McpServer, OutcomeUnknown
from covey_workers.mcp.troubles import NeedsConsent, ServerDown
from covey_workers.outcomes import Failed, Parked
from covey_workers.spending import react_to
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import UNKNOWN_OUTCOME, Action, Result, timed_out


class McpTool:
    def __init__(self, server: McpServer, tool: mcp_types.Tool) -> None:
        self._server = server
        self._tool = tool
        self.idempotent = is_repeatable(tool)
        self.full_name = f"{server.name}__{tool.name}"
        self.definition = ToolDefinition(
            name=exposed_name(server.name, tool.name),
            description=scrub(tool.description or tool.title),
            parameters_json_schema=scrub({"properties": {}, **tool.input_schema, "type": "object"}),
            strict=False,  # Strict mode would rewrite a schema that is not ours.
        )

    def timeout(self, default: float) -> None:
        """It times the call itself, so that waiting for a turn or a connection does not count."""

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        server, seconds = self._server, stretch.agent.tool_timeout

        async def action() -> Result | Parked | Failed:
            fee = None
            try:
                async with server.limit.slot(stretch.run.id):
                    if server.config.price_per_call:
                        fee = await stretch.recorder.prepay(server.config.price_per_call)
                    return await server.call(owner_of(stretch), self._tool, arguments, seconds)
            except OverBudget as over:
                return react_to(over.shortfall, stretch)
            except (NeedsConsent, ServerDown) as trouble:
                if fee:
                    stretch.recorder.refund(fee)
                reaction = react(stretch, server, trouble, listing=False)
                if not isinstance(reaction, str):
                    return reaction
                return Result(f"The server {server.name} is not available, so the call has no result. {reaction}", True)
            except TimeoutError:
                return timed_out(seconds, self.idempotent)
            except OutcomeUnknown as error:
                return Result(f"The call got no answer ({error}). {UNKNOWN_OUTCOME}", is_error=True)

        return action
