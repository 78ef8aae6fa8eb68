"""OpenTelemetry spans. Until `configured` finds a collector, nothing is imported and nothing is recorded.

A span holds ids, names, counts and error codes, and never text from a user, a model, a tool or an exception.
"""

import os
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Literal, TypeVar

if TYPE_CHECKING:
    from covey.tracing.otlp import Tracer

A = TypeVar("A")
T = TypeVar("T")
Attributes = Mapping[str, str | int | float | None]
Kind = Literal["SERVER", "CONSUMER", "CLIENT", "INTERNAL"]

_NOTHING = nullcontext()

tracer: "Tracer | None" = None


def endpoint() -> str | None:
    """Where spans go, by OpenTelemetry's own variables."""
    if os.getenv("OTEL_SDK_DISABLED", "").lower() == "true" or os.getenv("OTEL_TRACES_EXPORTER") == "none":
        return None
    return os.getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.getenv("OTEL_EXPORTER_OTLP_ENDPOINT") or None


@contextmanager
def configured(service: str) -> Iterator[None]:
    global tracer
    if url := endpoint():
        from covey.tracing.otlp import Tracer

        tracer = Tracer(service, url)
    try:
        yield
    finally:
        if tracer:
            tracer.close()
        tracer = None


def span(name: str, kind: Kind, attributes: Attributes) -> AbstractContextManager[None]:
    """A child of the current span."""
    return tracer.span(name, kind, attributes) if tracer else _NOTHING


def continuing(traceparent: str | None, seed: str | None = None) -> AbstractContextManager[None]:
    """Spans in the block are children of one from another process. Without one, the same `seed` gives one trace."""
    return tracer.continuing(traceparent, seed) if tracer else _NOTHING


def annotate(attributes: Attributes, *, error: str | None = None, name: str | None = None) -> None:
    """Add to the current span. `error` is a code."""
    if tracer:
        tracer.annotate(attributes, error, name)


def current() -> str | None:
    """The current span, as a W3C `traceparent`."""
    return tracer.current() if tracer else None


def trace_id() -> str | None:
    return parent.split("-")[1] if (parent := current()) else None


def carried(function: Callable[[A], Awaitable[T]]) -> Callable[[A], Awaitable[T]]:
    """The function, with the current span as its own in whichever task it is called."""
    return tracer.carried(function) if tracer else function
