"""Runs an API, a worker or both in this process."""

import asyncio
import gc
import resource
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import uvloop

from covey import tracing
from covey.address import Address
from covey.admission import admit
from covey.backend import open_backend
from covey.config import Config, load_config
from covey.errors import ApiError, ConfigError
from covey.keys import SHORTEST_API_KEY, parse_secret_keys
from covey.settings import Settings
from covey.store.counters import saving_counts
from covey.store.schedules.controls import sync_with_config
from covey.store.schedules.launch import request_of
from covey_cli import folder


@dataclass(frozen=True)
class WorkerPlan:
    queues: Sequence[str] | None
    """None for every queue that the config names."""
    concurrency: int
    drain_timeout: float
    probes: socket.socket | None = None
    """Where it answers health checks."""


@dataclass
class Process:
    settings: Settings
    listener: socket.socket | None
    worker: WorkerPlan | None
    on_ready: Callable[[Address | None], object]
    temporary: bool = False
    """It lasts for one command, and runs only the work that its clients ask for."""
    on_link: Callable[[str], object] | None = None
    """Gets a one-time link to the dashboard, once the process is ready."""
    stop: asyncio.Event = field(default_factory=asyncio.Event)
    hurry: asyncio.Event = field(default_factory=asyncio.Event)

    def request_stop(self) -> None:
        """The first request drains. The second does not wait for the steps in flight."""
        (self.hurry if self.stop.is_set() else self.stop).set()

    def run_until_signalled(self) -> None:
        async def main() -> None:
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, self.request_stop)
            await self.run()

        uvloop.run(main())

    async def run(self) -> None:
        with tracing.configured(
            "covey" if not self.settings.cluster else "covey-worker" if self.worker else "covey-api"
        ):
            await self._run()

    async def _run(self) -> None:
        settings = self.settings
        check_keys(settings, api=self.listener is not None)
        settings.remember_secrets()
        config = config_of(settings)
        async with open_backend(settings, config) as backend, saving_counts(backend.store):
            worker = app = address = None
            if plan := self.worker:
                from covey_workers.worker import Worker

                if self.temporary:
                    backend.serve_one_command()
                queues = plan.queues or config.queues
                worker = Worker(backend, queues, plan.concurrency, load=not self.temporary)
            if self.listener:
                from covey_api.observing import Observed
                from covey_api.server import create_app, serve

                address = Address(url_of(self.listener), str(settings.api_key), self.temporary)
                app = create_app(backend, address.url)
                app.add_middleware(Observed)
            await backend.signals.start()
            await sync_with_config(backend.store, config)
            link = None
            if self.on_link:
                from covey_api.sign_ins import new_link

                link = await new_link(backend)
            _tune()
            with ExitStack() as stack:
                if worker and plan and plan.probes:
                    from covey_workers.probes import answering

                    probes = {"/healthz": worker.why_not_alive, "/readyz": worker.why_not_ready}
                    stack.enter_context(answering(plan.probes, probes))

                def ready() -> None:
                    if address and not settings.cluster:
                        stack.enter_context(folder.published(settings.data_dir, address))
                    self.on_ready(address)
                    if self.on_link and link:
                        self.on_link(link.url)

                # The API outlives the worker's drain, so that clients see the last steps.
                api_stop = asyncio.Event() if worker else self.stop
                serving = asyncio.create_task(serve(app, self.listener, api_stop)) if app and self.listener else None
                try:
                    if worker and plan:
                        await worker.run(self.stop, self.hurry, plan.drain_timeout, ready)
                        api_stop.set()
                    else:
                        ready()
                except BaseException:
                    api_stop.set()
                    raise
                finally:
                    if serving:
                        await serving


def config_of(settings: Settings) -> Config:
    config = load_config(settings.config_path, required=settings.config is not None)
    for name, schedule in config.schedules.items():
        try:
            admit(config, schedule.tenant, request_of(schedule), budgeted=schedule.monthly_budget_usd is not None)
        except ApiError as refusal:
            raise ConfigError(f"schedules.{name}: {refusal}") from None
    return config


def check_keys(settings: Settings, *, api: bool) -> None:
    needed = {"COVEY_SECRET_KEY": settings.secret_key, **({"COVEY_API_KEY": settings.api_key} if api else {})}
    if missing := [name for name, key in needed.items() if key is None]:
        raise ConfigError(f"Cluster mode needs {' and '.join(missing)}. `covey keygen` makes the keys.")
    parse_secret_keys(str(settings.secret_key))
    if api:
        check_api_key(settings)


def check_api_key(settings: Settings) -> None:
    if len(settings.api_key or "") < SHORTEST_API_KEY:
        raise ConfigError(f"COVEY_API_KEY must have at least {SHORTEST_API_KEY} characters. `covey keygen` makes one.")


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except (OSError, TypeError) as error:
        raise ConfigError(f"Cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _tune() -> None:
    # Every run in flight and every long poll holds a socket.
    with suppress(ValueError, OSError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # What is loaded by now lives for good, so the collector need not walk it again.
    gc.freeze()
