"""Tools that are Python functions."""

import functools
import inspect
import json
import math
import re
import threading
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import anyio
import pydantic_ai
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from covey.errors import ConfigError
from covey.fields import Duration
from covey.redaction import describe
from covey.text import scrub
from covey.tools import Context, options_of
from covey_workers.history import Call
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Action, Result

abandoned_threads: set[threading.Event] = set()
"""One item per sync call that timed out or was cancelled and is still running. A thread cannot be stopped."""


class PythonTool:
    def __init__(self, path: str) -> None:
        try:
            self._function: Callable[..., Any] = resolve_name(path)
            self._takes_context, visible = _as_the_model_sees(self._function)
            described = pydantic_ai.Tool[None](visible, takes_ctx=False)
            options = options_of(self._function)
            self._timeout: float | None = TypeAdapter(Duration | None).validate_python(options.timeout)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"The tool {path!r} cannot be loaded: {describe(error)}") from None
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", described.name):
            raise ConfigError(f"The tool {path!r} needs a name of at most 64 ASCII letters, digits and underscores.")
        self._validator = described.function_schema.validator
        self.definition = described.tool_def
        self.full_name = described.name
        self.idempotent = options.idempotent

    def timeout(self, default: float) -> float:
        return self._timeout or default

    def prepare(self, stretch: Stretch, call: Call, arguments: dict[str, Any]) -> Action:
        run = stretch.run
        context = Context(run.id, call.id, run.tenant, run.user_id, run.meta, stretch.recorder)
        keywords = self._validator.validate_json(json.dumps(arguments))
        bound = functools.partial(self._function, *[context] * self._takes_context, **keywords)

        async def action() -> Result:
            value = bound() if inspect.iscoroutinefunction(self._function) else await _in_thread(bound)
            return Result(_as_text(await value if inspect.isawaitable(value) else value))

        return action


def _as_the_model_sees(function: Callable[..., Any]) -> tuple[bool, Callable[..., Any]]:
    """Whether the function takes a context, and a stand-in for it without that parameter."""
    parameters = list(inspect.signature(function).parameters.values())
    first = parameters[0].annotation if parameters else None
    takes_context = first is Context or (isinstance(first, str) and first.rpartition(".")[2] == "Context")
    parameters = parameters[takes_context:]
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a tool must return its result, not yield it")
    if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters):
        raise TypeError("a tool's parameters must accept keywords")

    @functools.wraps(function)
    def visible() -> None: ...

    visible.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    visible.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
    return takes_context, visible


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


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return value
    plain = to_jsonable_python(scrub(value), fallback=str, bytes_mode="base64", inf_nan_mode="strings")
    return json.dumps(plain, ensure_ascii=False)
