"""The tools of the agents under test. They leave marks in files, which outlive any worker."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import time
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from covey import Context, ToolError, tool


def _mark(path):
    with open(path, "a") as file:
        print(os.getpid(), file=file)


def _open(path):
    return Path(f"{path}.open").exists()


@tool(idempotent=True)
async def add(a: int, b: int) -> int:
    """Add two integers.

    Args:
        a: The first.
    """
    return a + b


@tool
def effect(path: str) -> str:
    _mark(path)
    return "done"


@tool
def gated(path: str) -> str:
    """Has its effect, then blocks its thread until the test opens the gate."""
    _mark(path)
    while not _open(path):
        time.sleep(0.02)
    return "passed"


@tool(idempotent=True)
async def gated_safely(path: str) -> str:
    _mark(path)
    while not _open(path):
        await asyncio.sleep(0.02)
    return "passed"


@tool
async def block_loop(path: str) -> str:
    return gated(path)


@tool(timeout="200ms")
async def stubborn(path: str) -> None:
    while not _open(path):
        try:
            await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            continue


@tool(idempotent=True)
def crash() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


@tool
async def fail(how: str) -> None:
    if how == "exit":
        sys.exit(3)
    raise {"tool": ToolError, "cancel": asyncio.CancelledError}.get(how, ValueError)(f"bad \x00\ud800 {how}")


@tool(idempotent=True)
def repeat(text: str, times: int) -> str:
    return text * times


@tool
def awkward() -> dict:
    return {"nul\x00": "a\x00b", "lone\ud800": ["\udfff"], "day": date(2027, 1, 2), (1, 2): 3}


@tool
def environment(name: str, fail: bool = False) -> str:
    print("noise")
    os.system("echo more noise")
    if fail:
        raise RuntimeError(os.environ[name])
    return os.environ[name]


class Place(BaseModel):
    city: str


@tool
def contextual(ctx: Context, place: Place, day: date) -> dict:
    ctx.emit("ext.test.kept", {"city": place.city}, persist=True)
    ctx.emit("ext.test.passing")
    ctx.add_cost("0.25")
    return {"run": ctx.run_id, "call": ctx.call_id, "who": [ctx.tenant, ctx.user], "meta": ctx.metadata, "day": day.day}
