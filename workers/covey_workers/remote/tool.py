"""A tool of an MCP server or of Arcade."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from pydantic_ai.tools import ToolDefinition

from covey.errors import ToolError
from covey.fields import matches
from covey.schemas import violations
from covey.store.claims import OverBudget
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked
from covey_workers.remote.names import exposed_name
from covey_workers.remote.policy import react
from covey_workers.remote.schemas import checkable
from covey_workers.remote.source import Offer, Source
from covey_workers.remote.troubles import OutcomeUnknown, Trouble, Unusable
from covey_workers.spending import react_to
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import UNKNOWN_OUTCOME, Action, Result, Tool, timed_out


class RemoteTool:
    def __init__(self, source: Source, offer: Offer, *, validates: bool) -> None:
        """`validates`: no provider has held the model to this schema, so the arguments are checked here."""
        self.offer = offer
        self.idempotent = offer.idempotent
        self.full_name = offer.full_names[0] if offer.full_names else f"{source.name}__{offer.name}"
        self.definition = ToolDefinition(
            name=exposed_name(source.name, offer.name),
            description=offer.description,
            parameters_json_schema={"properties": {}, **offer.schema, "type": "object"},
            strict=False,  # Strict mode would rewrite a schema that is not ours.
        )
        self._source = source
        self._validates = validates

    def timeout(self, default: float) -> None:
        """It times the call itself, so that waiting for a turn or a connection does not count."""

    @cached_property
    def _schema(self) -> dict[str, Any]:
        return checkable(self.definition.parameters_json_schema)

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        source = self._source
        if self._validates and (problems := violations(self._schema, arguments)):
            raise ToolError(f"Invalid arguments, so the tool did not run: {'; '.join(problems)}")

        async def action() -> Result | Parked | Failed:
            fee = None
            outcome: Result | Parked | Trouble
            try:
                async with source.limit.slot(stretch.run.id):
                    if source.config.price_per_call:
                        fee = await stretch.recorder.prepay(source.config.price_per_call)
                    outcome = await source.call(stretch, call, self.offer, arguments)
            except OverBudget as over:
                return react_to(over.shortfall, stretch)
            except Trouble as trouble:
                outcome = trouble
            except TimeoutError:
                return timed_out(stretch.agent.tool_timeout, self.idempotent)
            except OutcomeUnknown as error:
                return Result(f"The call got no answer ({error}). {UNKNOWN_OUTCOME}", is_error=True)
            if fee and not isinstance(outcome, Result):
                stretch.recorder.refund(fee)
            return without_result(stretch, source, outcome) if isinstance(outcome, Trouble) else outcome

        return action


def is_named(patterns: Collection[str], name: str, tool: Tool | None) -> bool:
    """Whether a pattern matches the name that the model used, or any other of the tool."""
    others = tool.offer.full_names if isinstance(tool, RemoteTool) else ()
    return matches({name, tool.full_name if tool else name, *others}, patterns)


def without_result(stretch: Stretch, source: Source, trouble: Trouble) -> Result | Parked | Failed:
    if isinstance(trouble, Unusable):
        return Result(f"The tool did not run. {trouble}", is_error=True)
    if not isinstance(reaction := react(stretch, source, trouble), str):
        return reaction
    return Result(f"The server {source.name} is not available, so the call has no result. {reaction}", is_error=True)
