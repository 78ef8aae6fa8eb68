"""Runs the tool calls of one turn side by side. The policy here holds for every kind of tool."""

import asyncio

from pydantic import ValidationError

from covey.errors import ConfigError, ToolError
from covey.journal import ToolParked, ToolStarted
from covey.redaction import describe
from covey.store.claims import Fenced
from covey_workers import hooks, observing
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked, combined
from covey_workers.stretch import Stretch
from covey_workers.tools.paging import record_result
from covey_workers.tools.protocol import Action, Result, refusal, timed_out
from covey_workers.tools.review import Cleared, review
from covey_workers.tools.toolbox import Toolbox
from covey_workers.usercode import within


async def run_calls(stretch: Stretch, toolbox: Toolbox) -> Parked | Failed | None:
    """None once every call has its result."""
    ready: list[Cleared] = []
    unfinished: list[Parked | Failed] = []
    pending = [call for call in stretch.history.calls.values() if call.result is None]
    for call in pending:
        match verdict := await _reviewed(stretch, toolbox, call):
            case Cleared():
                ready.append(verdict)
            case Result():
                record_result(stretch, call, verdict)
            case Parked() | Failed():
                unfinished.append(verdict)
    if not ready:
        return combined(unfinished)
    for each in ready:
        stretch.record(ToolStarted(each.call.id, each.call.name))
    await stretch.recorder.commit()

    running = {asyncio.create_task(_make(stretch, each)): each.call for each in ready}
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


async def run_call(stretch: Stretch, toolbox: Toolbox, call: Call) -> Result | Parked | Failed:
    """One call on its own. The caller keeps its result."""
    if not isinstance(verdict := await _reviewed(stretch, toolbox, call), Cleared):
        return verdict
    stretch.record(ToolStarted(call.id, call.name))
    await stretch.recorder.commit()
    return await _make(stretch, verdict)


async def _reviewed(stretch: Stretch, toolbox: Toolbox, call: Call) -> Cleared | Result | Parked | Failed:
    try:
        return await review(stretch, toolbox, call)
    except (ToolError, ValidationError) as error:
        return refusal(error)
    except (Fenced, ConfigError):
        raise
    except Exception as error:  # From a validator in the user's own argument types.
        return Result(describe(error), is_error=True)


@observing.tool_call
async def _make(stretch: Stretch, cleared: Cleared) -> Result | Parked | Failed:
    call, tool, arguments, action = cleared
    task = await within(seconds := tool.timeout(stretch.agent.tool_timeout), _caught(action))
    if task is None:
        result: Result | Parked | Failed = timed_out(seconds or 0, tool.idempotent)
    else:
        result = Result("The tool failed: CancelledError", True) if task.cancelled() else task.result()
    return await hooks.after_tool(stretch, call, arguments, result) if isinstance(result, Result) else result


async def _caught(action: Action) -> Result | Parked | Failed:
    try:
        return await action()
    except (Fenced, asyncio.CancelledError):
        raise
    except ToolError as error:
        return refusal(error)
    except BaseException as error:  # Even `sys.exit()` in a tool ends only its call.
        return Result(f"The tool failed: {describe(error)}", is_error=True)
