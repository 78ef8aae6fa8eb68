"""Calls the functions that users wrote: tools and hooks."""

import asyncio
import inspect
import json
import math
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import anyio
from pydantic_core import to_jsonable_python

from covey.text import scrub

T = TypeVar("T")

abandoned_threads: set[threading.Event] = set()
"""One item per sync call that timed out or was cancelled and is still running. A thread cannot be stopped."""


async def invoke(function: Callable[[], Any]) -> Any:
    """A sync function gets a thread."""
    value = function() if inspect.iscoroutinefunction(function) else await _in_thread(function)
    return await value if inspect.isawaitable(value) else value


async def within(seconds: float | None, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T] | None":
    """The task once it has ended, or None if it overran. It is then left behind, as it may ignore its cancellation."""
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        overran = task.cancel()
    return None if overran else task


async def _in_thread(function: Callable[[], Any]) -> Any:
    began, ended = threading.Event(), threading.Event()

    def run() -> Any:
        began.set()
        try:
            return function()
        finally:
            ended.set()
            abandoned_threads.discard(ended)

    try:
        # No limit on threads: the worker's slots are the limit, and a wait here would eat into the tool's timeout.
        return await anyio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf))
    finally:
        if began.is_set():
            abandoned_threads.add(ended)
        if ended.is_set():
            abandoned_threads.discard(ended)


def first_of(error: BaseException) -> BaseException:
    """Of a group, however deep."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return value
    plain = to_jsonable_python(scrub(value), fallback=str, bytes_mode="base64", inf_nan_mode="strings")
    return json.dumps(plain, ensure_ascii=False)
