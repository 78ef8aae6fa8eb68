"""The durable methods of a context."""

import asyncio
import time
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from covey import tracing
from covey.errors import ToolError
from covey.fields import FAN_OUT, Duration, matches
from covey.redaction import redact
from covey.schemas import check_schema
from covey.steps import Attachment, Declined, StepInterrupted, SubagentFailed, SubagentOptions, SubagentResult
from covey.store.waits import Want
from covey.text import dump, scrub
from covey.tools import Context, may_repeat, options_of
from covey.types import RunStatus, WaitKind
from covey_workers.asking import answer_to
from covey_workers.entries import values
from covey_workers.entries.flow import Flow, Op
from covey_workers.outcomes import Parked
from covey_workers.tools import subagents
from covey_workers.tools.protocol import UNKNOWN_OUTCOME
from covey_workers.usercode import invoke

_DURATION: TypeAdapter[float] = TypeAdapter(Duration)
_MAX_QUESTION = 65_536


def context_for(flow: Flow, call_id: str) -> Context:
    stretch, run = flow.stretch, flow.stretch.run
    attached = [Attachment(f["id"], f["name"], f["media_type"], f["content"]) for f in stretch.history.attached]
    owner = (run.tenant, run.user_id, run.meta, run.agent, run.session_id)
    return Context(run.id, call_id, *owner, attached, stretch.recorder, _Steps(flow))


class _Unsuccessful(Exception):
    """Makes a subagent's failure that of its step, which a retry then runs again."""


def _result_of(row: dict[str, Any]) -> SubagentResult:
    return SubagentResult(**{**row, "cost_usd": Decimal(row["cost_usd"])})


class _Steps:
    def __init__(self, flow: Flow) -> None:
        self._flow, self._stretch = flow, flow.stretch

    async def step(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not (isinstance(name, str) and callable(function)):
            raise TypeError("ctx.step takes a name, a function (not its result), and then the function's arguments.")
        bound = partial(function, *args, **kwargs)
        plain = function.func if isinstance(function, partial) else function
        repeatable, timeout = may_repeat(plain), options_of(plain).timeout

        async def action(op: Op) -> Any:
            if not repeatable:
                if op.is_repeat:
                    raise StepInterrupted(
                        f"The step {name!r} was interrupted, and was not run again. {UNKNOWN_OUTCOME}"
                    )
                await self._flow.ours(self._stretch.recorder.commit())
            with tracing.span(f"step {name}", "INTERNAL", {}):
                async with asyncio.timeout(_DURATION.validate_python(timeout) if timeout else None):
                    result = await invoke(bound)
            return values.storable(result, f"The result of the step {name!r}")

        given = [arg for arg in bound.args if not isinstance(arg, Context)]
        value = await self._flow.perform("step", name, [given, bound.keywords], action, repeatable=repeatable)
        return values.as_returned_by(plain, value)

    async def fan_out(self, tasks: Sequence[str], options: SubagentOptions) -> list[SubagentResult]:
        return [_result_of(row) for row in await self._join(tasks, options, must_succeed=False)]

    async def run(self, task: str, options: SubagentOptions) -> Any:
        try:
            return (await self._join([task], options, must_succeed=True))[0]["output"]
        except _Unsuccessful as error:
            raise SubagentFailed(_result_of(error.args[0])) from error

    async def _join(self, tasks: Sequence[str], options: SubagentOptions, *, must_succeed: bool) -> Any:
        asked, stretch = subagents.Arguments.model_validate({**options, "tasks": scrub(tasks)}), self._stretch
        asked.context = "fresh"
        if matches([FAN_OUT], stretch.agent.forbidden_tools):
            raise ToolError(f"{FAN_OUT} is forbidden here.")
        subagents.require_depth(stretch)

        async def action(op: Op) -> Any:
            joining = subagents.join(
                stretch, f"call_{op.step.key}", asked, can_park=op.can_park, must_succeed=must_succeed
            )
            if isinstance(joined := await self._flow.ours(joining), ToolError):
                raise joined
            if must_succeed and isinstance(joined, list) and joined[0]["status"] is not RunStatus.SUCCEEDED:
                raise _Unsuccessful(joined[0])
            return joined

        return await self._flow.perform("fan_out", asked.agent or stretch.run.agent, tasks, action)

    async def sleep(self, duration: float | str) -> None:
        seconds = 0 if isinstance(duration, int | float) and duration <= 0 else _DURATION.validate_python(duration)

        async def action(op: Op) -> Parked | None:
            until = op.step.started_at + seconds
            return Parked([Want(WaitKind.TIMER, op.step.key, until)]) if until > time.time() else None

        await self._flow.perform("sleep", "sleep", None, action)  # It may well have been computed from the clock.

    async def ask(self, question: str, schema: dict[str, Any] | None) -> Any:
        check_schema(schema := {"type": "string"} if schema is None else schema)
        if len(dump(scrub([question, schema]))) > _MAX_QUESTION:
            raise ValueError(f"A question and its schema must be at most {_MAX_QUESTION} characters.")

        async def action(op: Op) -> Any:
            if isinstance(answer := answer_to(self._stretch, op.subject, question, schema), Parked):
                return answer
            if answer.action != "answer":
                raise Declined(answer.reason or "The person declined to answer.")
            return answer.value

        return await self._flow.perform("ask", redact(question)[:60], [question, schema], action)
