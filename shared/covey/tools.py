"""What the author of a Python tool imports."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from covey.steps import Attachment, Steps, SubagentOptions, SubagentResult

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class ToolOptions:
    idempotent: bool = False
    timeout: float | str | None = None


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, idempotent: bool = False, timeout: float | str | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, idempotent: bool = False, timeout: float | str | None = None) -> Any:
    """Mark a function as a tool. It stays an ordinary function.

    Args:
        idempotent: The call is safe to repeat after a crash.
        timeout: How long a call may take, such as 30 or "10m", in place of the agent's `tool_timeout`.
    """

    def mark(function: Any) -> Any:
        function.__covey_tool__ = ToolOptions(idempotent, timeout)
        return function

    return mark if function is None else mark(function)


def options_of(function: object) -> ToolOptions:
    return getattr(function, "__covey_tool__", ToolOptions())


def may_repeat(function: object) -> bool:
    """As a step. Only marking it as a tool says that it may not."""
    return bool(getattr(function, "__covey_tool__", ToolOptions(idempotent=True)).idempotent)


class Sink(Protocol):
    """Where a context sends what a tool reports. Safe to call from any thread."""

    def emit(self, name: str, data: dict[str, Any], persist: bool) -> None: ...
    def add_cost(self, usd: Decimal) -> None: ...


@dataclass(frozen=True)
class Context:
    """Given to entry functions, to hooks, and to a tool whose first parameter is `ctx: Context`."""

    run_id: str
    call_id: str
    """Unique to this call and the same after a crash: a good idempotency key for other services."""
    tenant: str
    user: str | None
    metadata: Mapping[str, Any]
    agent: str
    session_id: str | None
    files: Sequence[Attachment]
    _sink: Sink
    _steps: Steps

    def emit(self, name: str, data: Mapping[str, Any] | None = None, *, persist: bool = False) -> None:
        """Send an event to whoever follows the run. Only a persisted event is replayed to later readers."""
        if not (name.startswith("ext.") and name.isascii() and name.isprintable() and len(name) <= 100):
            raise ValueError(f"An event's name must start with 'ext.' and be at most 100 ASCII characters: {name!r}")
        self._sink.emit(name, dict(data or {}), persist)

    def add_cost(self, usd: Decimal | str | float) -> None:
        """Add a fee that this call incurred to the run's cost."""
        amount = Decimal(str(usd))
        if not (amount.is_finite() and 0 <= amount <= 1_000_000):
            raise ValueError(f"A cost must be between 0 and 1,000,000 USD: {usd!r}")
        self._sink.add_cost(amount)

    @overload
    async def step(self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def step(self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function and keep its result or its exception, so that a replay does not call it again.

        A call that a crash cuts short is made again, unless the function is a `@tool` that is not idempotent.
        """
        return await self._steps.step(name, function, args, kwargs)

    async def fan_out(self, tasks: Iterable[str], **options: Unpack[SubagentOptions]) -> list[SubagentResult]:
        """Run each task in a subagent, and return how each ended, in the order given."""
        if isinstance(tasks, str):
            raise TypeError("fan_out takes a list of tasks. For one, use `run`.")
        return await self._steps.fan_out(list(tasks), options)

    async def run(self, input: str, **options: Unpack[SubagentOptions]) -> Any:
        """The output of one subagent. Raises `SubagentFailed`."""
        return await self._steps.run(input, options)

    async def sleep(self, duration: float | str) -> None:
        """Seconds, or text such as "2h"."""
        await self._steps.sleep(duration)

    async def ask(self, question: str, schema: dict[str, Any] | None = None) -> Any:
        """A person's answer: text, or a value of this JSON Schema. Raises `Declined`."""
        return await self._steps.ask(question, schema)
