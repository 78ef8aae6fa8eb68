"""Imports an agent's `entry`."""

import inspect
from functools import cache
from pkgutil import resolve_name
from typing import Any

from pydantic_ai.agent import AbstractAgent

from covey.errors import ConfigError
from covey.redaction import describe


@cache
def load_entry(path: str) -> Any:
    try:
        entry = resolve_name(path)
        if not isinstance(entry, AbstractAgent):
            if not inspect.iscoroutinefunction(entry):
                raise TypeError("it must be an `async def` function or a pydantic-ai Agent")
            try:
                inspect.signature(entry).bind("ctx", "input")
            except TypeError:
                raise TypeError("it must take a context and the input") from None
    except (Exception, SystemExit) as error:
        raise ConfigError(f"The entry {path!r} cannot be loaded: {describe(error)}") from None
    return entry
