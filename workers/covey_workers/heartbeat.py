"""Renews the worker's lease from a thread and a connection of its own, which no tool can block."""

import asyncio
import logging
import os
import threading
import time
from pathlib import Path

from covey.settings import Settings
from covey.store import leases
from covey.store.database import Database, open_database
from covey.store.leases import Registration
from covey_workers.usercode import abandoned_threads

log = logging.getLogger(__name__)

MAX_ABANDONED_THREADS = 1000
STALLED_EXIT = 70


class Heartbeat:
    """Also the watchdog: a worker that cannot work must not keep its lease."""

    def __init__(self, location: str | Path, worker: Registration, settings: Settings) -> None:
        self.clogged = asyncio.Event()
        """Too many tool threads hang. The worker should drain and exit."""
        self._location = location
        self._worker = worker
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._missed_pulses = 0
        self._contact_since = self._last_renewal = float("-inf")
        self._leased_until = time.monotonic() + settings.lease_seconds  # The worker has just taken it.
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._beat()), name="covey-heartbeat", daemon=True)
        self._thread.start()

    def may_judge_others(self) -> bool:
        """Only after a whole lease of unbroken contact. After an outage, every lease looks expired."""
        now, lease = time.monotonic(), self._settings.lease_seconds
        return now - self._last_renewal < lease / 2 and now - self._contact_since >= lease

    @property
    def beating(self) -> bool:
        return self._thread.is_alive() or self._stopping.is_set()

    @property
    def leased(self) -> bool:
        return time.monotonic() < self._leased_until

    async def stop(self) -> None:
        self._stopping.set()
        await asyncio.to_thread(self._thread.join, 3)

    async def _beat(self) -> None:
        database, lease = open_database(self._location), self._settings.lease_seconds
        while not self._stopping.is_set():
            await self._renew(database, lease)
            self._watch(lease / 5)
            self._stopping.wait(lease / 5)
        await self._renew(database, 0)
        await database.close()

    async def _renew(self, database: Database, seconds: float) -> None:
        half_lease = self._settings.lease_seconds / 2
        try:
            async with asyncio.timeout(max(half_lease, 2)):
                await leases.renew_lease(database, self._worker, seconds)
        except Exception as error:
            self._last_renewal = float("-inf")
            log.warning("Could not renew the lease: %s", str(error) or "timed out")
        else:
            now = time.monotonic()
            if now - self._last_renewal >= half_lease:
                self._contact_since = now
            self._last_renewal, self._leased_until = now, now + seconds

    def _watch(self, interval: float) -> None:
        # Counted in beats, not by the clock, so that a process that was suspended as a whole is not taken for stalled.
        if self._missed_pulses * interval >= self._settings.stall_seconds:
            log.critical("The event loop has been blocked for %g s. Exiting.", self._settings.stall_seconds)
            os._exit(STALLED_EXIT)
        self._missed_pulses += 1
        self._loop.call_soon_threadsafe(self._pulse)

    def _pulse(self) -> None:
        self._missed_pulses = 0
        if len(abandoned_threads) >= MAX_ABANDONED_THREADS:
            self.clogged.set()
