"""The tool calls of a user's pydantic-ai agent, as steps that pass the same policy as any other tool's."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart, ToolReturn
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset

from covey.redaction import describe
from covey.text import dump, load
from covey.tools import options_of
from covey_workers.asking import approval_of
from covey_workers.entries import values
from covey_workers.entries.flow import Flow, Op
from covey_workers.history import Call
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch
from covey_workers.tools.calls import run_call
from covey_workers.tools.protocol import Action, Result
from covey_workers.tools.toolbox import Toolbox
from covey_workers.usercode import as_text

_RETURN: TypeAdapter[ToolReturn[Any]] = TypeAdapter(ToolReturn[Any])


@dataclass
class DurableTools(WrapperToolset[Any]):
    flow: Flow
    agent_key: str

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        flow, stretch = self.flow, self.flow.stretch
        adapted = _Adapted(tool, tool_args, lambda args: self.wrapped.call_tool(name, args, ctx, tool))

        async def action(op: Op) -> Any:
            call = stretch.history.call(f"call_{op.subject}")
            call.name, call.arguments, op.call = name, adapted.shown, ctx.tool_call_id
            toolbox = Toolbox({name: adapted}, ModelRequestParameters(), {})
            if not isinstance(result := await flow.ours(run_call(stretch, toolbox, call)), Result):
                return result
            if result is adapted.result and adapted.error:
                raise adapted.error
            if result.is_error:
                raise ToolFailed(result.content)
            value = adapted.value if result is adapted.result else result.content
            whole = value if isinstance(value, ToolReturn) else ToolReturn(value)
            plain = _RETURN.dump_python(whole, mode="json", by_alias=True, fallback=str)
            stored = values.storable(plain, f"The result of the tool {name!r}")
            return {"wrapped": whole is not value, "result": stored}

        identity = [ctx.run_step, ctx.tool_call_id, ctx.tool_call_approved]
        kept = await flow.perform("tool", name, identity, action, repeatable=adapted.idempotent, after=self.agent_key)
        whole = _RETURN.validate_python(kept["result"])
        return whole.return_value if kept["wrapped"] else whole


class _Adapted:
    """As one of Covey's tools. It keeps what the call really returned or raised."""

    def __init__(self, tool: ToolsetTool[Any], arguments: dict[str, Any], call: Callable[..., Awaitable[Any]]) -> None:
        self._tool, self._arguments, self._call = tool, arguments, call
        self.definition, self.full_name = tool.tool_def, tool.tool_def.name
        function = getattr(getattr(getattr(tool, "call_func", None), "__self__", None), "function", None)
        self.idempotent = options_of(function).idempotent or (tool.tool_def.metadata or {}).get("idempotent") is True
        self.shown = as_text(arguments)
        self.result: Result | None = None
        self.value: Any = None
        self.error: Exception | None = None

    def timeout(self, default: float) -> float | None:
        return None if self.definition.timeout else default

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        rewritten = arguments != load(self.shown)
        keywords = self._tool.args_validator.validate_json(dump(arguments)) if rewritten else self._arguments

        async def action() -> Result:
            try:
                self.value = await self._call(keywords)
                returned = self.value.return_value if isinstance(self.value, ToolReturn) else self.value
                self.result = Result(as_text(returned) if stretch.agent.hooks else "")
            except Exception as error:
                self.error, self.result = error, Result(describe(error), is_error=True)
            return self.result

        return action


async def ask_for_approvals(flow: Flow, agent_key: str, requests: DeferredToolRequests) -> DeferredToolResults | None:
    """A tool with `requires_approval` is an approval wait like any other."""

    async def ask(call: ToolCallPart) -> bool | ToolDenied:
        async def action(op: Op) -> Any:
            answer = approval_of(flow.stretch, op.step.key, f"call_{op.step.key}", call.tool_name, arguments)
            if isinstance(answer, Parked):
                return answer
            return None if answer.action == "approve" else f"A person denied this call. {answer.reason or ''}".strip()

        arguments = call.args_as_dict()
        denial = await flow.perform("approval", call.tool_name, [call.tool_call_id, arguments], action, after=agent_key)
        return True if denial is None else ToolDenied(denial)

    if not requests.approvals:
        return None
    verdicts = await asyncio.gather(*map(ask, requests.approvals))
    ids = (call.tool_call_id for call in requests.approvals)
    return requests.build_results(approvals=dict(zip(ids, verdicts, strict=True)))
