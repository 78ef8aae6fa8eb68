"""A worker's health endpoints. They answer from a thread, so that a tool that blocks the loop is told from a death."""

import json
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

Probe = Callable[[], str | None]
"""Returns what is wrong."""


@contextmanager
def answering(listener: socket.socket, probes: Mapping[str, Probe]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            probe = probes.get(self.path.partition("?")[0])
            trouble = probe() if probe else f"There are only {' and '.join(probes)}."
            body = json.dumps({"detail": trouble} if trouble else {"status": "ok"}).encode()
            self.send_response_only((503 if trouble else 200) if probe else 404)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    server = ThreadingTCPServer(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket, server.daemon_threads = listener, True
    threading.Thread(target=server.serve_forever, name="covey-probes", daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
