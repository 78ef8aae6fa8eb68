"""What the author of a plugin imports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """What an entry point in the group `covey.plugins` names.

    Code may be given as an import path, `module:name`. Then only workers import it.
    """

    tools: Sequence[str | Callable[..., Any]] = ()
    """Functions at the top level of a module."""
    hooks: str | ModuleType | Callable[..., Any] | None = None
    """A module or a class with functions named as hooks, or one such function."""
    servers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By name, each with the keys of an `[mcp.NAME]` table."""
