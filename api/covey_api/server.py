"""Builds the application and serves it."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI
from starlette.routing import Route

from covey.backend import Backend
from covey.connections.consent import Consent
from covey.connections.links import Links
from covey.errors import ConfigError
from covey_api import mcp, problems
from covey_api.access import RequireKey
from covey_api.following import Following
from covey_api.pages import dashboard
from covey_api.pages.dashboard.visits import no_such_page
from covey_api.routes import ROUTERS
from covey_api.services import Services


def create_app(backend: Backend, own_url: str) -> FastAPI:
    if not backend.settings.api_key:
        raise ConfigError("The API needs COVEY_API_KEY.")
    # No documentation pages: they load scripts from other hosts.
    app = FastAPI(title="Covey", version=version("covey"), docs_url=None, redoc_url=None)
    public_url = backend.public_url = backend.public_url or own_url
    links, consent = Links(backend.store, backend.vault, public_url), Consent(backend, public_url)
    app.state.services = Services(
        backend, backend.config, backend.store, Following(backend), public_url, links, consent
    )
    app.add_middleware(RequireKey, backend=backend)
    problems.install(app)
    for router in (*ROUTERS, *dashboard.ROUTERS):
        app.include_router(router)
    app.router.routes.append(Route("/mcp", mcp.Endpoint()))
    app.router.default = no_such_page
    if backend.config.takes_consent:
        from covey_api.pages import connect  # It imports the MCP SDK, which is slow to load.

        app.include_router(connect.router)
    return app


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process handles signals: it may have a worker to drain first."""
        yield


async def serve(app: FastAPI, listener: socket.socket, stop: asyncio.Event) -> None:
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=4096,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    stopping = asyncio.create_task(stop.wait())
    await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
    app.state.services.following.close()
    server.should_exit = True
    stopping.cancel()
    await serving
