"""Covey: durable AI agent runs. This package is the SDK, and what the API and the workers share."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from covey.client import AsyncClient, Client
    from covey.errors import ApiError, CoveyError, ToolError, Unreachable
    from covey.steps import Declined, StepFailed, StepInterrupted, SubagentFailed, SubagentResult
    from covey.tools import Context, tool
    from covey.types import Event, Run, RunStatus
    from covey.types.batches import Batch, BatchResult, BatchStatus

__all__ = [
    "ApiError",
    "AsyncClient",
    "Batch",
    "BatchResult",
    "BatchStatus",
    "Client",
    "Context",
    "CoveyError",
    "Declined",
    "Event",
    "Run",
    "RunStatus",
    "StepFailed",
    "StepInterrupted",
    "SubagentFailed",
    "SubagentResult",
    "ToolError",
    "Unreachable",
    "tool",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `covey --help` and a module of tools do not pay for the HTTP stack.
    if name in __all__:
        for module in ("errors", "steps", "tools", "types", "types.batches", "client"):
            if found := getattr(import_module(f"covey.{module}"), name, None):
                return found
    raise AttributeError(f"module 'covey' has no attribute {name!r}")
