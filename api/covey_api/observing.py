"""A count, a span and a log line for each request. They name its route and not its path, which may hold a token."""

import logging
import re
import time
from http import HTTPMethod

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from covey import logs, metrics, tracing

_PROBES = ("/healthz", "/readyz", "/metrics")
_NEW_RUN = re.compile(rb'\{"id":"(run_[0-9a-f]+)"')


class Observed:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A request that has its caller already is a part of one to the dashboard or /mcp.
        if scope["type"] != "http" or scope["path"] in _PROBES or "covey.caller" in scope:
            return await self._app(scope, receive, send)
        began, status, body = time.monotonic(), 500, b""
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "HTTP"

        async def watched(message: Message) -> None:
            nonlocal status, body
            status, body = message.get("status", status), message.get("body", b"")
            await send(message)

        parent = Headers(scope=scope).get("traceparent") if tracing.tracer else None
        with tracing.continuing(parent), tracing.span(method, "SERVER", {}):
            try:
                return await self._app(scope, receive, watched)
            finally:
                metrics.RESPONSES.add(str(status))
                if tracing.tracer or logs.activity.isEnabledFor(logging.INFO):
                    _report(scope, method, status, body, time.monotonic() - began)


def _report(scope: Scope, method: str, status: int, body: bytes, seconds: float) -> None:
    route, tenant = getattr(scope.get("route"), "path", None), getattr(scope.get("covey.caller"), "tenant", None)
    # Only a request that was granted has ids in its path. Any other may have any text there.
    run_id = scope.get("path_params", {}).get("run_id") if status < 300 else None
    if status == 201 and (created := _NEW_RUN.match(body)):
        run_id = created[1].decode()
    name = f"{method} {route}" if route else method
    http = {"http.request.method": method, "http.route": route, "http.response.status_code": status}
    ours = {"covey.tenant": tenant, "covey.run.id": run_id}
    tracing.annotate({**http, **ours}, error=str(status) if status >= 500 else None, name=name)
    fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 3)}
    subject = {"tenant": tenant, "run_id": run_id, "trace_id": tracing.trace_id()}
    logs.activity.info("%s: %d", name, status, extra={"covey": {**fields, **subject}})
