"""The store, the broker and the signals of one process, wired together."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from covey.broker import Broker
from covey.config import Config
from covey.keys import parse_secret_keys
from covey.settings import Settings
from covey.signals import Signals, Topic
from covey.store import Store, schema
from covey.store.shares import Shares
from covey.store.transaction import Effects
from covey.vault import Vault

_PROGRESS_DELAY = 0.02
"""News of journal entries waits this long for more of it. Most runs have no event stream to tell."""


def database_location(settings: Settings) -> str | Path:
    return settings.database_url or settings.data_dir / "covey.db"


def _signals(redis_url: str | None) -> Signals:
    if not redis_url:
        return Signals()
    from covey.redis_signals import RedisSignals  # Embedded mode need not wait for this import.

    return RedisSignals(redis_url)


class Backend:
    def __init__(self, settings: Settings, config: Config) -> None:
        self.settings = settings
        self.config = config
        self.shares = Shares(config.tenants)
        self.store = Store(database_location(settings), self._announce, config.receivers, self.shares)
        self.public_url = settings.public_url and settings.public_url.rstrip("/")
        """The API sets it if it runs in this process."""
        self.vault = Vault(self.store, parse_secret_keys(settings.secret_key or ""))
        self.broker = Broker(settings.redis_url)
        self.signals = _signals(settings.redis_url)
        self._appended: dict[str, int] = {}
        self._telling: asyncio.TimerHandle | None = None

    def _announce(self, effects: Effects) -> None:
        self.broker.publish(effects.dispatches)
        self._appended |= effects.appended
        if effects.settled:
            self._tell_progress(effects.settled)
        elif self._appended and not self._telling:
            self._telling = asyncio.get_running_loop().call_later(_PROGRESS_DELAY, self._tell_progress)
        nudges = {Topic.BUDGET: effects.budget_freed, Topic.WEBHOOK: effects.deliveries}
        for topic, wanted in (nudges | {Topic.SCHEDULE: effects.schedule_due, Topic.TRASH: effects.trashed}).items():
            if wanted:
                self.signals.send(topic, None)
        if effects.fenced:
            self.signals.send(Topic.FENCED, effects.fenced)

    def _tell_progress(self, settled: Sequence[str] = ()) -> None:
        if self._telling:
            self._telling.cancel()
        appended, self._appended, self._telling = self._appended, {}, None
        self.signals.send(Topic.PROGRESS, {"appended": appended, "settled": settled})

    def serve_one_command(self) -> None:
        """Runs that no client attends to stay where they are, so they must take no room from those that one does."""
        self.broker.only_jobs, self.shares.capped = set(), False

    def attend_to(self, job_id: str) -> None:
        """A client cares about this tree, session or batch, so a server for one command takes it on."""
        if self.broker.only_jobs is not None:
            self.broker.only_jobs.add(job_id)


@asynccontextmanager
async def open_backend(settings: Settings, config: Config) -> AsyncIterator[Backend]:
    """Embedded mode migrates its own database. A cluster's must have been migrated."""
    backend = Backend(settings, config)
    try:
        await (schema.require_schema if settings.cluster else schema.migrate)(backend.store)
        yield backend
    finally:
        await backend.store.aclose()
        await asyncio.to_thread(backend.broker.close)
        await backend.signals.close()
