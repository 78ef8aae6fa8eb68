"""Runs the tool calls of one turn side by side. The policy here holds for every kind of tool."""

import asyncio
from typing import Any

from pydantic import ValidationError

from covey.errors import ToolError
from covey.fields import matches
from covey.journal import ToolParked, ToolStarted
from covey.redaction import describe
from covey.store.claims import Fenced
from covey.text import load
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked, combined
from covey_workers.stretch import Stretch
from covey_workers.tools.paging import record_result
from covey_workers.tools.protocol import UNKNOWN_OUTCOME, Action, Result, Tool, refusal, timed_out
from covey_workers.tools.toolbox import Toolbox, missing_notice


async def run_calls(stretch: Stretch, toolbox: Toolbox) -> Parked | Failed | None:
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

    unfinished: list[Parked | Failed] = []
    running = {asyncio.create_task(_bounded(stretch, tool, action)): call for call, tool, action in ready}
    try:
        while running:
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                call, result = running.pop(task), task.result()
                if isinstance(result, Result):
                    record_result(stretch, call, result)
                else:
                    stretch.record(ToolParked(call.id, call.name))
                    unfinished.append(result)
            if running:
                await stretch.recorder.commit()  # The last result rides on whichever commit comes next.
    finally:
        for task in running:
            task.cancel()
    if stretch.claim.crashes and len(ready) == len(pending):
        stretch.recorder.progress.cleared = True
    return combined(unfinished)


def _permitted(stretch: Stretch, toolbox: Toolbox, call: Call) -> Tool:
    tool = toolbox.tools.get(call.name)
    if call.started and not (tool and tool.idempotent):
        raise ToolError(f"This call was interrupted, and was not run again. {UNKNOWN_OUTCOME}")
    names = {call.name, tool.full_name if tool else call.name}
    if matches(names, stretch.agent.forbidden_tools):
        raise ToolError(f"The tool {call.name} is forbidden here. Do not call it again.")
    if tool is None:
        if (server := call.name.partition("__")[0]) in toolbox.missing:
            raise ToolError(missing_notice(server, toolbox.missing[server]))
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


async def _bounded(stretch: Stretch, tool: Tool, action: Action) -> Result | Parked | Failed:
    # A task of its own, which can be left behind: a tool may ignore its cancellation.
    task = asyncio.create_task(_caught(action))
    seconds = tool.timeout(stretch.agent.tool_timeout)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        overran = task.cancel()
    if overran and seconds:
        return timed_out(seconds, tool.idempotent)
    return Result("The tool failed: CancelledError", True) if task.cancelled() else task.result()


async def _caught(action: Action) -> Result | Parked | Failed:
    try:
        return await action()
    except (Fenced, asyncio.CancelledError):
        raise
    except ToolError as error:
        return refusal(error)
    except BaseException as error:  # Even `sys.exit()` in a tool ends only its call.
        return Result(f"The tool failed: {describe(error)}", is_error=True)
