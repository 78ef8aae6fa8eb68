"""Decides whether a call is made: forbidden tools first, then hooks, then a person."""

from typing import Any, NamedTuple

from covey.errors import ToolError
from covey.fields import prefix_of
from covey.journal import ToolReviewed
from covey.redaction import redact
from covey.text import digest_of, dump, load
from covey_workers import hooks
from covey_workers.asking import approval_of
from covey_workers.gateway.execute import require_revision, unwrap
from covey_workers.gateway.tool import EXECUTE, GatewayTool, unknown_tool
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked
from covey_workers.remote.catalogues import Troubled
from covey_workers.remote.tool import RemoteTool, is_named, without_result
from covey_workers.remote.troubles import Unusable
from covey_workers.stretch import Stretch
from covey_workers.tools import paging
from covey_workers.tools.protocol import UNKNOWN_OUTCOME, Action, Result, Tool
from covey_workers.tools.python import PythonTool
from covey_workers.tools.toolbox import Toolbox, missing_notice


class Cleared(NamedTuple):
    call: Call
    tool: Tool
    arguments: dict[str, Any]
    action: Action


async def review(stretch: Stretch, toolbox: Toolbox, call: Call) -> Cleared | Result | Parked | Failed:
    """Raises `ToolError` or `ValidationError` to refuse it. A call of `execute_tool` is reviewed as the call inside."""
    revision = None
    if toolbox.directory and call.name == EXECUTE:
        call, revision = unwrap(call, _arguments(call))
        if call.name in (*toolbox.tools, EXECUTE):
            raise ToolError(f"Call {call.name} directly.")
    found: Tool | Troubled | Unusable | None = toolbox.tools.get(call.name)
    if found is None and toolbox.directory:
        found = await toolbox.directory.find(stretch, call.name)
    tool = None if isinstance(found, Troubled | Unusable) else found
    if call.started and not (tool and tool.idempotent):
        raise ToolError(f"This call was interrupted, and was not run again. {UNKNOWN_OUTCOME}")
    if _covered(stretch.agent.forbidden_tools, toolbox, call, tool):
        raise ToolError(f"The tool {call.name} is forbidden here. Do not call it again.")
    if isinstance(found, Troubled):
        return without_result(stretch, *found)
    if tool is None:
        raise ToolError(f"The tool {call.name} is not available: {found}" if found else _unknown(toolbox, call.name))
    if revision is not None:
        require_revision(tool, revision)
    needs_yes = call.name != paging.NAME and _covered(stretch.agent.approve, toolbox, call, tool)
    return await _clear(stretch, call, tool, _arguments(call), needs_yes)


def _covered(patterns: list[str], toolbox: Toolbox, call: Call, tool: Tool | None) -> bool:
    """A rule means the same with the gateway and without, since a catalogue may cross the threshold at any time."""
    if not patterns or isinstance(tool, GatewayTool):
        return call.name in patterns
    if EXECUTE in patterns and EXECUTE not in toolbox.tools and isinstance(tool, PythonTool | RemoteTool | None):
        return True
    return is_named(patterns, call.name, tool)


def _unknown(toolbox: Toolbox, name: str) -> str:
    if toolbox.directory:
        return unknown_tool(name)
    for source, reason in toolbox.missing.items():
        if name.startswith(prefix_of(source)):
            return missing_notice(source, reason)
    return f"Unknown tool {name[:100]!r}. The tools are: {', '.join(toolbox.tools) or 'none'}."


async def _clear(
    stretch: Stretch, call: Call, tool: Tool, arguments: dict[str, Any], needs_yes: bool
) -> Cleared | Result | Parked:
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
    answer = approval_of(stretch, f"{call.id}:{digest_of(arguments)}", call.id, call.name, load(arguments))
    if isinstance(answer, Parked):
        return answer
    if answer.action != "approve":
        raise ToolError(f"A person denied this call, so the tool did not run. {answer.reason or ''}".strip())
    return None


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
