"""Decides whether a call is made: forbidden tools first, then hooks, then a person."""

import time
from typing import Any, NamedTuple

from covey.errors import ToolError
from covey.fields import matches
from covey.journal import ToolReviewed
from covey.redaction import redact
from covey.store.waits import Want
from covey.text import digest_of, dump, load
from covey.types import WaitKind
from covey_workers import hooks
from covey_workers.history import Call
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch
from covey_workers.tools import paging
from covey_workers.tools.protocol import UNKNOWN_OUTCOME, Action, Result, Tool
from covey_workers.tools.toolbox import Toolbox, missing_notice


class Cleared(NamedTuple):
    call: Call
    tool: Tool
    arguments: dict[str, Any]
    action: Action


async def review(stretch: Stretch, toolbox: Toolbox, call: Call) -> Cleared | Result | Parked:
    """Raises `ToolError` or `ValidationError` to refuse it."""
    tool, arguments = _permitted(stretch, toolbox, call), _arguments(call)
    needs_yes = call.name != paging.NAME and matches({call.name, tool.full_name}, stretch.agent.approve)
    if not (needs_yes or stretch.agent.hooks):
        return Cleared(call, tool, arguments, tool.prepare(stretch, call, arguments))
    if call.review and not call.review.masked:
        arguments = call.review.arguments
    elif isinstance(verdict := await hooks.before_tool(stretch, call, arguments), Result):
        return verdict
    else:
        arguments = verdict
    action, shown = tool.prepare(stretch, call, arguments), redact(exact := dump(arguments))
    if call.review is None or dump(call.review.arguments) != shown:
        stretch.record(ToolReviewed(call.id, call.name, load(shown), masked=shown != exact))
    return (_approval(stretch, call, shown) if needs_yes else None) or Cleared(call, tool, arguments, action)


def _approval(stretch: Stretch, call: Call, arguments: str) -> Parked | None:
    """None if a person has approved this call with these very arguments."""
    answer = stretch.history.answers.get(subject := f"{call.id}:{digest_of(arguments)}")
    if answer is None:
        detail = dump({"call_id": call.id, "tool": call.name, "arguments": load(arguments)})
        return Parked([Want(WaitKind.APPROVAL, subject, time.time() + stretch.agent.wait_timeout, detail)])
    if answer.action != "approve":
        raise ToolError(f"A person denied this call, so the tool did not run. {answer.reason or ''}".strip())
    return None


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
