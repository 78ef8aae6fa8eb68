"""What durable steps take, return and raise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol, TypedDict

from covey.errors import CoveyError


class StepFailed(CoveyError):
    """A step raised an exception that cannot be rebuilt from the journal as its own class."""


class StepInterrupted(CoveyError):
    """A crash hid the outcome of a step that must not run twice."""


class Declined(CoveyError):
    """From `ctx.ask`. The message is the person's reason."""


class SubagentFailed(CoveyError):
    """From `ctx.run`."""

    def __init__(self, result: "SubagentResult") -> None:
        super().__init__(f"{result.run_id} ended as {result.status}: {(result.error or {}).get('message')}")
        self.result = result


class SubagentOptions(TypedDict, total=False):
    agent: str | None
    model: str | None
    forbidden_tools: list[str] | None
    max_concurrency: int | None
    timeout: float | str | None


@dataclass(frozen=True)
class SubagentResult:
    index: int
    run_id: str
    status: str
    output: Any
    error: dict[str, str] | None
    duration_s: float | None
    cost_usd: Decimal
    cost_complete: bool = True


@dataclass(frozen=True)
class Attachment:
    id: str
    name: str
    media_type: str
    content: bytes


class Steps(Protocol):
    """What a worker puts behind a context's durable methods."""

    async def step(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any: ...

    async def fan_out(self, tasks: Sequence[str], options: SubagentOptions) -> list[SubagentResult]: ...

    async def run(self, task: str, options: SubagentOptions) -> Any: ...

    async def sleep(self, duration: float | str) -> None: ...

    async def ask(self, question: str, schema: dict[str, Any] | None) -> Any: ...
