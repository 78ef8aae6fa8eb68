"""Calls an agent's hooks, in the order listed. One that guards something and crashes has refused it."""

import asyncio
import copy
import inspect
from collections.abc import Callable
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

from covey.config.plugins import hooks_path
from covey.errors import ConfigError, CoveyError
from covey.hooks import Allow, Completion, Deny, Handle, Rewrite, ToolUse
from covey.ids import call_id
from covey.journal import HooksCalled, Note
from covey.redaction import describe
from covey.text import dump, load
from covey.types import RunError, RunStatus
from covey_workers.entries.durable import context_for
from covey_workers.entries.flow import Flow
from covey_workers.entries.values import fingerprint
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Finished
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Result
from covey_workers.usercode import as_text, invoke, within

_ARGUMENTS = {
    "on_start": 1,
    "on_iteration": 1,
    "before_tool_use": 1,
    "after_tool_use": 2,
    "on_tool_error": 2,
    "on_complete": 1,
    "on_rollback": 1,
}


class _Crashed(CoveyError):
    pass


@cache
def load_hooks(path: str) -> dict[str, Callable[..., Any]]:
    """From a module, a class or an object that has functions of these names, or from one such function."""
    try:
        found = resolve_name(hooks_path(path))
        holder = found() if inspect.isclass(found) else found
        named = (
            {holder.__name__: holder}
            if inspect.isfunction(holder)
            else {n: getattr(holder, n, None) for n in _ARGUMENTS}
        )
        hooks = {name: hook for name, hook in named.items() if name in _ARGUMENTS and hook}
        for name, hook in hooks.items():
            try:
                inspect.signature(hook).bind(*range(1 + _ARGUMENTS[name]))
            except TypeError:
                raise TypeError(f"{name} must take the context and {_ARGUMENTS[name]} more") from None
    except (Exception, SystemExit) as error:
        raise ConfigError(f"The hooks {path!r} cannot be loaded: {describe(error)}") from None
    if not hooks:
        raise ConfigError(f"{path!r} has no function with the name of a hook: {', '.join(_ARGUMENTS)}.")
    return hooks


def _named(stretch: Stretch, name: str) -> list[tuple[str, Callable[..., Any]]]:
    return [(f"{name} of {path}", hook) for path in stretch.agent.hooks if (hook := load_hooks(path).get(name))]


async def _call(stretch: Stretch, label: str, hook: Callable[..., Any], of: Call | None, *arguments: Any) -> Any:
    async def caught() -> tuple[Any, str | None]:
        ended = await flow.run(lambda: invoke(partial(hook, context_for(flow, own_id), *arguments)))
        if not isinstance(ended, asyncio.Future):
            return None, getattr(ended, "message", "it was stopped")
        return (None, describe(error)) if (error := ended.exception()) else (ended.result(), None)

    await stretch.recorder.commit_notes()  # What the hook emits then stands after what led to it.
    own_id = of.id if of else f"{call_id(stretch.run.id, stretch.history.turn, 0)}_{label.split()[0]}"
    flow = Flow(stretch, f"{own_id} {label} {fingerprint(arguments)}", can_park=False)
    task = await within(seconds := stretch.agent.tool_timeout, caught())
    value, problem = (None, f"no result within {seconds:g} s") if task is None or task.cancelled() else task.result()
    if problem:
        raise _crashed(stretch, label, problem)
    return value


def _crashed(stretch: Stretch, label: str, problem: str) -> _Crashed:
    stretch.recorder.progress.notes.append(Note("hook.failed", dump({"hook": label, "message": problem})))
    return _Crashed(f"The hook {label} failed: {problem}")


def _checked(stretch: Stretch, label: str, convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except Exception as error:
        raise _crashed(stretch, label, f"what it returned is not JSON: {describe(error)}") from None


async def _notify(stretch: Stretch, name: str, argument: Any) -> None:
    """Of something that has happened already, so a crash is only recorded."""
    for label, hook in _named(stretch, name):
        try:
            await _call(stretch, label, hook, None, argument)
        except _Crashed:
            continue


async def before_step(stretch: Stretch) -> Failed | None:
    history = stretch.history
    turn = history.turn + (history.answer is None and not history.calls)
    if not history.rollbacks and turn == history.hooked_turn:
        return None
    for rollback in history.rollbacks:
        await _notify(stretch, "on_rollback", rollback)
    due = [("on_start", stretch.run.input)] * (not history.hooked_turn) + [("on_iteration", turn)] * (
        turn > history.hooked_turn
    )
    try:
        for name, argument in due:
            for label, hook in _named(stretch, name):
                await _call(stretch, label, hook, None, argument)
    except _Crashed as error:
        return Failed("hook_failed", str(error))
    stretch.record(HooksCalled(turn))
    return None


async def before_tool(stretch: Stretch, call: Call, arguments: dict[str, Any]) -> dict[str, Any] | Result:
    """The arguments to make the call with, or its result."""
    for label, hook in _named(stretch, "before_tool_use"):
        try:
            match verdict := await _call(stretch, label, hook, call, ToolUse(call.name, copy.deepcopy(arguments))):
                case None | Allow():
                    continue
                case Deny(reason):
                    return Result(f"The call was denied, so the tool did not run: {reason}", is_error=True)
                case Handle(result):
                    return Result(_checked(stretch, label, as_text, result))
                case Rewrite(dict() as rewritten):
                    arguments = _checked(stretch, label, lambda value: load(as_text(value)), rewritten)
                case _:
                    raise _crashed(stretch, label, f"it returned a {type(verdict).__name__}, which is no verdict")
        except _Crashed:
            return Result("The call was denied, so the tool did not run: a hook that checks it failed.", is_error=True)
    return arguments


async def after_tool(stretch: Stretch, call: Call, arguments: dict[str, Any], result: Result) -> Result:
    for label, hook in _named(stretch, "on_tool_error" if result.is_error else "after_tool_use"):
        try:
            replacement = await _call(
                stretch, label, hook, call, ToolUse(call.name, copy.deepcopy(arguments)), result.content
            )
            if replacement is not None:
                result = Result(_checked(stretch, label, as_text, replacement), result.is_error)
        except _Crashed:
            return Result("The call was made, but its result is withheld: a hook that checks it failed.", is_error=True)
    return result


async def on_complete(stretch: Stretch, ending: Finished | Failed) -> None:
    error = RunError(code=ending.code, message=ending.message) if isinstance(ending, Failed) else None
    status = RunStatus.FAILED if error else RunStatus.SUCCEEDED
    await _notify(stretch, "on_complete", Completion(status, copy.deepcopy(ending.output), error))
