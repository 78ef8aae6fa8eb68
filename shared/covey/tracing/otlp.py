"""Spans through OpenTelemetry's SDK, sent as OTLP over HTTP."""

import hashlib
import os
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from urllib.parse import unquote

from opentelemetry import context, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from covey import redaction
from covey.errors import ConfigError
from covey.fields import is_url
from covey.tracing import A, Attributes, Kind, T

_W3C = TraceContextTextMapPropagator()
_SEED = context.create_key("covey.seed")
_LAST_EXPORT_SECONDS = 3


class _SeededIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        if seed := context.get_value(_SEED):
            return int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:16])
        return super().generate_trace_id()


def _option(name: str) -> str:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}", "")


class Tracer:
    def __init__(self, service: str, url: str) -> None:
        if not is_url(url, "http", "https"):
            raise ConfigError("OTEL_EXPORTER_OTLP_ENDPOINT: expected a URL such as http://collector:4318.")
        if _option("PROTOCOL") not in ("", "http/protobuf"):
            raise ConfigError(
                "OTEL_EXPORTER_OTLP_PROTOCOL: Covey sends only http/protobuf, usually to port 4318. "
                "OTEL_SDK_DISABLED=true turns tracing off."
            )
        redaction.remember(*(unquote(pair.partition("=")[2]).strip() for pair in _option("HEADERS").split(",")))
        resource = Resource.create({"service.name": service, "service.version": version("covey")})
        # Not the global provider. Libraries would add spans to that one, with URLs and error messages in them.
        try:
            self._provider = TracerProvider(
                resource=resource.merge(OTELResourceDetector().detect()),
                id_generator=_SeededIds(),
                shutdown_on_exit=False,
            )
            self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        except (ValueError, OSError) as error:
            raise ConfigError(f"An OTEL_ variable cannot be used: {redaction.describe(error)}") from None
        self._tracer = self._provider.get_tracer("covey")

    def close(self) -> None:
        """Send what is left, but do not wait long for a collector that is down."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_LAST_EXPORT_SECONDS)

    @contextmanager
    def span(self, name: str, kind: Kind, attributes: Attributes) -> Iterator[None]:
        with self._tracer.start_as_current_span(
            name, kind=trace.SpanKind[kind], record_exception=False, set_status_on_exception=False
        ):
            self.annotate(attributes)
            try:
                yield
            except BaseException as error:
                self.annotate({}, type(error).__name__)
                raise

    @contextmanager
    def continuing(self, traceparent: str | None, seed: str | None) -> Iterator[None]:
        remote = _W3C.extract({"traceparent": traceparent or ""}, context.Context())
        token = context.attach(context.set_value(_SEED, seed, remote))
        try:
            yield
        finally:
            context.detach(token)

    def annotate(self, attributes: Attributes, error: str | None = None, name: str | None = None) -> None:
        span = trace.get_current_span()
        if not span.is_recording():
            return
        span.set_attributes({key: value for key, value in attributes.items() if value is not None})
        if name:
            span.update_name(name)
        if error:
            span.set_attribute("error.type", error)
            span.set_status(trace.StatusCode.ERROR)

    def current(self) -> str | None:
        _W3C.inject(headers := dict[str, str]())
        return headers.get("traceparent")

    def carried(self, function: Callable[[A], Awaitable[T]]) -> Callable[[A], Awaitable[T]]:
        captured = context.get_current()

        async def call(argument: A) -> T:
            token = context.attach(captured)
            try:
                return await function(argument)
            finally:
                context.detach(token)

        return call
