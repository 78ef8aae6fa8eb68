"""Metrics and spans for a run's steps. Attribute names follow OpenTelemetry's conventions for generative AI."""

import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from covey import metrics, tracing
from covey.money import from_nanos
from covey.store.ledger import Charge

if TYPE_CHECKING:
    from covey_workers.stretch import Stretch
    from covey_workers.tools.review import Cleared

T = TypeVar("T")


@contextmanager
def model_call(model: str, purpose: str) -> Iterator[None]:
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, "covey.purpose": purpose}
    began = time.monotonic()
    with tracing.span(f"chat {model}", "CLIENT", attributes):
        yield
    metrics.STEP_SECONDS.observe(time.monotonic() - began, "model", model)


def model_charged(charge: Charge) -> None:
    if tracing.tracer:
        tracing.annotate(
            {
                "gen_ai.usage.input_tokens": charge.input_tokens,
                "gen_ai.usage.output_tokens": charge.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": charge.cache_read_tokens,
                "covey.cost_usd": None if charge.cost is None else float(from_nanos(charge.cost)),
            }
        )


def model_failed(model: str, code: str) -> None:
    metrics.MODEL_FAILURES.add(model, code)
    tracing.annotate({}, error=code)


def tool_call(
    make: Callable[["Stretch", "Cleared"], Awaitable[T]],
) -> Callable[["Stretch", "Cleared"], Coroutine[Any, Any, T]]:
    async def observed(stretch: "Stretch", cleared: "Cleared") -> T:
        name, began = cleared.call.name, time.monotonic()
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": cleared.call.id,
        }
        with tracing.span(f"execute_tool {name}", "INTERNAL", attributes):
            result = await make(stretch, cleared)
            if getattr(result, "is_error", False):
                metrics.TOOL_FAILURES.add(name)
                tracing.annotate({}, error="tool_error")
        metrics.STEP_SECONDS.observe(time.monotonic() - began, "tool", name)
        return result

    return observed
