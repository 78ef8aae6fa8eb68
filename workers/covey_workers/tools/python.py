"""Tools that are Python functions."""

import functools
import inspect
import json
import re
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, cast

import pydantic_ai
from pydantic import TypeAdapter

from covey.errors import ConfigError
from covey.fields import Duration
from covey.redaction import describe
from covey.tools import Context, options_of
from covey_workers.entries.durable import context_for
from covey_workers.entries.flow import Flow
from covey_workers.history import Call
from covey_workers.outcomes import Failed, Parked
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Action, Result
from covey_workers.usercode import as_text, invoke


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
        keywords = self._validator.validate_json(json.dumps(arguments))

        async def action() -> Result | Parked | Failed:
            if not self._takes_context:
                return Result(as_text(await invoke(functools.partial(self._function, **keywords))))
            flow = Flow(stretch, call.id, can_park=self.idempotent)
            bound = functools.partial(self._function, context_for(flow, call.id), **keywords)
            ended = await flow.run(lambda: invoke(bound))
            return ended if isinstance(ended, Parked | Failed) else Result(as_text(cast(Any, ended).result()))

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
