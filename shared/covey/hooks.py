"""What the author of a hook imports."""

from dataclasses import dataclass
from typing import Any, Literal

from covey.types import RunError, RunStatus


@dataclass(frozen=True)
class ToolUse:
    name: str
    arguments: dict[str, Any]
    """A copy. To change them, return `Rewrite`."""


@dataclass(frozen=True)
class Allow:
    """Leave the call to the next hook, as returning None does."""


@dataclass(frozen=True)
class Rewrite:
    """Make the call with these arguments."""

    arguments: dict[str, Any]


@dataclass(frozen=True)
class Deny:
    """Do not make the call, and tell the model why."""

    reason: str


@dataclass(frozen=True)
class Handle:
    """Do not make the call, and give the model this as its result."""

    result: Any


@dataclass(frozen=True)
class Completion:
    status: RunStatus
    output: Any
    error: RunError | None


@dataclass(frozen=True)
class Rollback:
    """A turn was begun and will not be finished as it stood."""

    reason: Literal["interrupted", "model_failed", "worker_lost", "retried"]
    run_id: str
    """For `interrupted`, the session's previous run."""
    turn: int
