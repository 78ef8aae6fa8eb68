"""Users' own code, as the agents under test name it. Each step leaves a line in the file that the input names."""

import asyncio
import contextlib
import json
import os
import random
import sys
import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from covey import Context, Declined, StepInterrupted, SubagentFailed, tool


def mark(path, name):
    with open(path, "a") as file:
        print(name, file=file)
    return name


async def gate(path, name):
    mark(path, name)
    while not Path(f"{path}.open").exists():
        await asyncio.sleep(0.02)
    return name


@tool
async def pay(path):
    return await gate(path, "pay")


@dataclass
class Invoice:
    due: date
    pdf: bytes


def invoice(path) -> Invoice:
    mark(path, "invoice")
    return Invoice(date(2027, 1, 31), b"\xff")


class Refused(Exception):
    def __init__(self, *, status):
        super().__init__(f"refused with {status}")
        self.status = status


def refuse(path):
    mark(path, "refuse")
    raise Refused(status=402)


async def story(ctx: Context, path):
    first = await ctx.step("invoice", invoice, path)
    try:
        await ctx.step("charge", refuse, path)
    except Refused as error:
        status = error.status
    parts = await ctx.fan_out(["a", "bad", "c"])
    try:
        await ctx.run("bad")
    except SubagentFailed as error:
        code = error.result.error["code"]
    try:
        amount = await ctx.ask("How much?", {"type": "integer"})
    except Exception:
        amount = "swallowed"
    finally:
        await ctx.step("tidy", mark, path, "tidy")
    with contextlib.suppress(BaseException):
        await ctx.sleep(2.5)
    return [first.due.month, first.pdf.hex(), status, [part.output for part in parts], code, amount, await ctx.run("d")]


async def concurrent(ctx, path):
    """The steps of all branches have one name and no arguments, and end in another order each time."""

    async def branch(number):
        seen = []
        for index in range(3):

            async def work(index=index):
                await asyncio.sleep(random.random() / 20)
                return mark(path, f"{number}.{index}")

            seen.append(await ctx.step("work", work))
        return seen

    arrivals = [await each for each in asyncio.as_completed([asyncio.create_task(branch(n)) for n in range(8)])]
    await ctx.step("order", lambda: mark(path, json.dumps(arrivals, separators=(",", ":"))))
    answers = await asyncio.gather(ctx.ask("One?"), ctx.ask("Two?"), ctx.run("child"))
    return [arrivals, answers]


async def race(ctx, _):
    tasks = [asyncio.create_task(ctx.ask("Quick?")), asyncio.create_task(ctx.sleep(0.2))]
    _, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    try:
        return await ctx.ask("Still there?")
    except Declined as error:
        return f"declined: {error}"


async def crashing(ctx, path):
    await ctx.step("before", mark, path, "before")
    answer = await ctx.run("child")

    async def payment():
        try:
            return await ctx.step("pay", pay, path)
        except StepInterrupted:
            return "unknown"

    return [answer, *await asyncio.gather(payment(), ctx.step("fetch", gate, path, "fetch"))]


async def changing(ctx, path):
    """Its code is in effect what the file says."""
    for name, argument in json.loads(Path(path).read_text()):
        await (ctx.ask("Go on?") if name == "ask" else ctx.step(name, str, argument))


async def fragile(ctx, path):
    await ctx.step("first", mark, path, "first")
    try:
        return await ctx.step("read", lambda: Path(f"{path}.data").read_text())
    finally:
        await ctx.step("close", mark, path, "close")


async def misuse(ctx, kind):
    match kind:
        case "object":
            await ctx.step("odd", object)
        case "endless":
            while True:
                await ctx.step("tick", int)
        case "exit":
            raise SystemExit(3)
        case "exit in a task":
            await asyncio.gather(ctx.step("parse", sys.exit, 3))
        case "question":
            await ctx.ask(os.environ["PROVIDER_KEY"])
        case "odd task":
            return await ctx.run("a\0b\ud800")
        case "secret":
            return await ctx.step("key", os.getenv, "PROVIDER_KEY")
        case "stranger":
            await ctx.run("go", agent="story")
        case "hang":
            await ctx.step("hang", time.sleep, 5)
    return object()


@tool
async def survey(ctx: Context, path: str) -> list:
    mark(path, "survey")
    return [each.output for each in await ctx.fan_out(["a", "b"], agent="plain")]


@tool(idempotent=True)
async def consult(ctx: Context, path: str) -> list:
    await ctx.step("note", mark, path, "consult")
    return [await ctx.run("c", agent="plain"), await ctx.ask("Well?")]


async def before_tool_use(ctx, call):
    if call.name == "survey":
        mark(call.arguments["path"], await ctx.run("guard", agent="plain"))


def read(path):
    return Path(f"{path}.data").read_text()


async def mended(ctx, path):
    """It fails until there is data, and parks after that."""

    async def load():
        try:
            return await ctx.step("read", read, path)
        finally:
            await ctx.step("close", mark, path, "close")

    async def failing():
        while "pay" not in Path(path).read_text():
            await asyncio.sleep(0.01)
        return await load()

    async def payment():
        with contextlib.suppress(StepInterrupted):
            return await ctx.step("pay", pay, path)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in (payment(), ctx.step("load", failing))]
    finally:
        await ctx.step("tidy", mark, path, "tidy")
    return [*(task.result() for task in tasks), await ctx.ask("Go on?")]


async def photo_finish(ctx, path):
    """Steps that end within one commit of each other, and results that pass through more or fewer tasks."""

    async def after(seconds):
        await asyncio.sleep(seconds)

    async def note(number, seconds):
        await ctx.step("nap", after, seconds)
        return number

    async def deep():
        seen.append(await asyncio.wait_for(asyncio.gather(note(0, 0)), 9))

    async def shallow():
        seen.append(await note(1, 0.1))

    seen = []
    await asyncio.gather(deep(), shallow())
    for _ in range(5):
        done, pending = await asyncio.wait(
            [asyncio.create_task(note(n, n / 1000)) for n in range(4)], return_when=asyncio.FIRST_COMPLETED
        )
        seen.append(sorted(task.result() for task in done))
        for task in pending:
            task.cancel()
    await ctx.step("seen", lambda: mark(path, json.dumps(seen)))
    await ctx.ask("Go on?")
    return seen


async def pool(ctx, _):
    queue, results = asyncio.Queue(), []

    async def work():
        while True:
            results.append(await ctx.run(await queue.get()))
            queue.task_done()

    for number in range(12):
        queue.put_nowait(f"item {number}")
    workers = [asyncio.create_task(work()) for _ in range(3)]
    await queue.join()
    for worker in workers:
        worker.cancel()
    return sorted(results)
