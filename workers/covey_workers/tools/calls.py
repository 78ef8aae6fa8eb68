"""Runs the tool calls of one turn side by side. The policy here holds for every kind of tool."""

import asyncio
from fnmatch import fnmatchcase
from typing import Any

from pydantic import ValidationError

from covey.errors import ToolError
from covey.journal import ToolParked, ToolStarted
from covey.redaction import describe
from covey.store.claims import Fenced
from covey.store.waits import Want
from covey.text import load
from covey_workers.history import Call
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch
from covey_workers.tools.paging import record_result
from covey_workers.tools.protocol import Action, Result, Tool, refusal
from covey_workers.tools.toolbox import Toolbox

_UNKNOWN = "Its outcome is unknown: it may or may not have taken effect. Check before you repeat it."


async def run_calls(stretch: Stretch, toolbox: Toolbox) -> Parked | None:
    """None once every call has its result."""
    ready: list[tuple[Call, Tool, Action]] = []
    pending = [call for call in stretch.history.calls.values() if call.result is None]
    for call in pending:
        try:
            tool = _permitted(stretch, toolbox, call)
            ready.append((call, tool, tool.prepare(stretch, call, _arguments(call))))
        except (ToolError, ValidationError) as error:
            record_result(stretch, call, refusal(error))
        except Exception as error:  # From a validator in the user's own argument types.
            record_result(stretch, call, Result(describe(error), is_error=True))
        else:
            stretch.record(ToolStarted(call.id, call.name))
    if not ready:
        return None
    await stretch.recorder.commit()

    wants: list[Want] = []
    running = {asyncio.create_task(_bounded(stretch, tool, action)): call for call, tool, action in ready}
    try:
        while running:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                call, result = running.pop(task), task.result()
                if isinstance(result, Parked):
                    stretch.record(ToolParked(call.id, call.name))
                    wants += result.wants
                else:
                    record_result(stretch, call, result)
            if running:
                await stretch.recorder.commit()  # The last result rides on whichever commit comes next.
    finally:
        for task in running:
            task.cancel()
    if stretch.claim.crashes and len(ready) == len(pending):
        stretch.recorder.progress.cleared = True
    return Parked(wants) if wants else None


def _permitted(stretch: Stretch, toolbox: Toolbox, call: Call) -> Tool:
    tool = toolbox.tools.get(call.name)
    if call.started and not (tool and tool.idempotent):
        raise ToolError(f"This call was interrupted, and was not run again. {_UNKNOWN}")
    if any(fnmatchcase(call.name, pattern) for pattern in stretch.agent.forbidden_tools):
        raise ToolError(f"The tool {call.name} is forbidden here. Do not call it again.")
    if tool is None:
        raise ToolError(f"Unknown tool {call.name[:100]!r}. The tools are: {', '.join(toolbox.tools) or 'none'}.")
    return tool


def _arguments(call: Call) -> dict[str, Any]:
    if call.cut_off:
        raise ToolError("Your reply hit the token limit inside this call, so the tool did not run. Send less at once.")
    try:
        arguments = load(call.arguments or "{}") if isinstance(call.arguments, str) else call.arguments or {}
    except ValueError as error:
        raise ToolError(f"The arguments are not valid JSON, so the tool did not run: {error}") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object, so the tool did not run.")
    return arguments


async def _bounded(stretch: Stretch, tool: Tool, action: Action) -> Result | Parked:
    # A task of its own, which can be left behind: a tool may ignore its cancellation.
    task = asyncio.create_task(_caught(action))
    seconds = tool.timeout(stretch.agent.tool_timeout)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        timed_out = task.cancel()
    if timed_out:
        return Result(f"The tool timed out after {seconds:g} s. {'' if tool.idempotent else _UNKNOWN}".strip(), True)
    return Result("The tool failed: CancelledError", True) if task.cancelled() else task.result()


async def _caught(action: Action) -> Result | Parked:
    try:
        return await action()
    except (Fenced, asyncio.CancelledError):
        raise
    except ToolError as error:
        return refusal(error)
    except BaseException as error:  # Even `sys.exit()` in a tool ends only its call.
        return Result(f"The tool failed: {describe(error)}", is_error=True)
