"""Commands that start processes."""

import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from covey.errors import ConfigError
from covey_cli.output import note

if TYPE_CHECKING:
    from covey.settings import Settings

CONCURRENCY = 200
DRAIN_TIMEOUT = 30

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
Concurrency = Annotated[int, typer.Option(min=1, max=60_000, help="Runs in flight at once. Waiting runs do not count.")]
DrainTimeout = Annotated[float, typer.Option(min=0, help="Seconds that steps in flight get to finish on SIGTERM.")]


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8700,
    concurrency: Concurrency = CONCURRENCY,
    drain_timeout: DrainTimeout = DRAIN_TIMEOUT,
) -> None:
    """Run the API and a worker in one process, on SQLite."""
    from covey_cli import folder
    from covey_cli.process import Process, WorkerPlan, listen

    settings = _start(cluster=False)
    lock = folder.try_to_own(settings.data_dir, patience=2)
    if lock is None:
        raise ConfigError(f"Another Covey process is serving {settings.data_dir}.")
    key = "COVEY_API_KEY" if settings.api_key else settings.data_dir / "api_key"
    watched = sys.stderr.isatty()  # Anything else is a log, where a link that signs in must not go.
    hint = "" if watched else ". `covey dashboard` prints a link to its dashboard."
    Process(
        folder.with_keys(settings),
        listen(host, port),
        WorkerPlan(None, concurrency, drain_timeout),
        on_ready=lambda address: _say(f"Covey is ready at {address and address.url} (the API key is in {key}){hint}"),
        on_link=(lambda url: note(f"Open the dashboard with this one-time link: {url}")) if watched else None,
    ).run_until_signalled()
    lock.release()


def api(host: Host = "127.0.0.1", port: Port = 8700) -> None:
    """Run a cluster's API."""
    from covey_cli.process import Process, listen

    Process(
        _start(cluster=True),
        listen(host, port),
        None,
        on_ready=lambda address: _say(f"The API is ready at {address and address.url}"),
    ).run_until_signalled()


def worker(
    concurrency: Concurrency = CONCURRENCY,
    queues: Annotated[str, typer.Option(help="The queues to serve, separated by commas.")] = "default",
    drain_timeout: DrainTimeout = DRAIN_TIMEOUT,
    health_port: Annotated[int | None, typer.Option(min=0, max=65535, help="Answer /healthz and /readyz here.")] = None,
    health_host: Host = "127.0.0.1",
) -> None:
    """Run a cluster's worker."""
    from covey.fields import NAME_PATTERN
    from covey_cli.process import Process, WorkerPlan, listen, url_of

    names = [name.strip() for name in queues.split(",")]
    if not all(re.fullmatch(NAME_PATTERN, name) for name in names):
        raise ConfigError("--queues takes names of letters, digits, `_`, `.` and `-`, separated by commas.")
    settings, probes = _start(cluster=True), None if health_port is None else listen(health_host, health_port)
    where = f" at {url_of(probes)} for health checks" if probes else ""
    Process(
        settings,
        None,
        WorkerPlan(names, concurrency, drain_timeout, probes),
        on_ready=lambda _: _say(f"The worker is ready{where}, with {concurrency} slots for {', '.join(names)}"),
    ).run_until_signalled()


def migrate() -> None:
    """Create or upgrade a cluster's tables."""
    import asyncio
    from contextlib import aclosing

    from covey.store import Store, schema

    async def upgrade(url: str) -> None:
        async with aclosing(Store(url)) as store:
            await schema.migrate(store)

    asyncio.run(upgrade(str(_start(cluster=True).database_url)))
    _say(f"The database is at schema {schema.REVISION}.")


def reencrypt(
    discard: Annotated[
        bool, typer.Option("--discard-unreadable", help="Delete the secrets that no key opens.")
    ] = False,
) -> None:
    """Seal every stored secret with the first key in COVEY_SECRET_KEY. Servers can keep running."""
    import asyncio

    from covey.backend import open_backend
    from covey.config import Config
    from covey.settings import load_settings
    from covey_cli.process import check_keys

    async def reseal(settings: "Settings") -> int:
        async with open_backend(settings, Config()) as backend:
            if discard:
                print(f"Discarded {await backend.vault.discard_unreadable()} secrets. Their users must connect again.")
            return await backend.vault.reencrypt()

    settings = load_settings()
    if settings.secret_key is None:
        raise ConfigError("Set COVEY_SECRET_KEY to the new key, a comma, and the old one.")
    if not settings.cluster and not (settings.data_dir / "covey.db").exists():
        raise ConfigError(f"There is no database in {settings.data_dir}.")
    check_keys(settings, api=False)
    print(f"Re-encrypted {asyncio.run(reseal(settings))} secrets. Only the first key is needed now.")


def flower(host: Host = "127.0.0.1", port: Port = 5555) -> None:
    """Run Flower, read-only. Sign in as `covey`, with COVEY_API_KEY as the password."""
    import secrets

    from flower.app import Flower
    from flower.options import default_options as options
    from flower.urls import settings as site

    from covey.broker import create_app
    from covey_cli.process import check_api_key, listen, url_of

    settings = _start(cluster=True)
    check_api_key(settings)
    with listen(host, port) as probe:
        url, options.port = url_of(probe), probe.getsockname()[1]
    options.address, options.basic_auth, options.read_only = host, [f"covey:{settings.api_key}"], True
    celery = create_app(settings.redis_url)
    # Flower's own client does not read the URL's options.
    celery.conf.broker_use_ssl = celery.connection_for_read().ssl
    monitor = Flower(capp=celery, options=options, **site | {"cookie_secret": secrets.token_hex()})
    monitor.start_http_server()
    _say(f"Flower is ready at {url}")
    monitor.start()


def _start(*, cluster: bool) -> "Settings":
    import logging

    from covey import logs
    from covey.settings import load_settings

    settings = load_settings(export=True)
    if cluster and not settings.cluster:
        raise ConfigError("This command needs COVEY_DATABASE_URL and COVEY_REDIS_URL. Without them, use `covey serve`.")
    if settings.cluster and not cluster:
        raise ConfigError("COVEY_DATABASE_URL is set, so this is a cluster: use `covey api` and `covey worker`.")
    settings.remember_secrets()
    logs.start(logging.getLevelNamesMapping()[settings.log_level.upper()], as_json=settings.log_format == "json")
    return settings


def _say(text: str) -> None:
    from covey import logs

    logs.announce(text)
