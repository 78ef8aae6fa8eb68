"""Hooks that report each call as an event, and do what the run's metadata tells them."""

import asyncio
import os
import sys

from covey.hooks import Allow, Deny, Handle, Rewrite


def _heard(ctx, name, *facts):
    ctx.emit("ext.test.hook", {"heard": [name, *facts]}, persist=True)
    match ctx.metadata.get(name):
        case "crash":
            raise RuntimeError("the hook's own secret")
        case "exit":
            sys.exit(1)
        case "cycle":
            (cycle := []).append(cycle)
            return Handle(cycle) if name == "before_tool_use" else cycle
        case {"emit": event}:
            ctx.emit(event)
        case {"rewrite": arguments}:
            return Rewrite(arguments)
        case {"inject": variable}:
            return Rewrite({"text": os.environ[variable], "times": 1})
        case {"deny": reason}:
            return Deny(reason)
        case {"handle": result}:
            return Handle(result)
    return ctx.metadata.get(name)


def on_start(ctx, input):
    _heard(ctx, "on_start", input, ctx.agent, ctx.user, ctx.session_id)


async def on_iteration(ctx, turn):
    _heard(ctx, "on_iteration", turn)


async def before_tool_use(ctx, call):
    arguments = dict(call.arguments)
    call.arguments.clear()
    return _heard(ctx, "before_tool_use", call.name, arguments)


def after_tool_use(ctx, call, result):
    return _heard(ctx, "after_tool_use", call.name, result)


def on_tool_error(ctx, call, error):
    return _heard(ctx, "on_tool_error", call.name)


def on_complete(ctx, completion):
    _heard(ctx, "on_complete", completion.status, completion.error and completion.error.code)


def on_rollback(ctx, rollback):
    _heard(ctx, "on_rollback", rollback.reason, rollback.run_id, rollback.turn)


class Second:
    def before_tool_use(self, ctx, call):
        ctx.emit("ext.test.second", call.arguments, persist=True)
        return Allow()


class Stalling:
    @staticmethod
    async def before_tool_use(ctx, call):
        await asyncio.Event().wait()
