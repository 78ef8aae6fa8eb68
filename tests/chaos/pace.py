"""The clock of the load and the faults."""

import asyncio
import time
from contextlib import suppress

import asyncpg

_BACKLOG = "SELECT count(*) FROM runs WHERE status IN ('queued', 'running')"
_FAR_BEHIND = 400


class Pace:
    """It stands still while the fleet is far behind. On a slow machine the faults would otherwise be over before most
    runs had started."""

    def __init__(self):
        self.now = 0.0
        self._stopped = False

    async def until(self, seconds):
        while self.now < seconds:
            await asyncio.sleep(max(0.02, seconds - self.now))

    async def tick(self):
        while True:
            began = time.monotonic()
            await asyncio.sleep(0.02)
            self.now += 0 if self._stopped else time.monotonic() - began

    async def watch(self, database_url, patience):
        """It stops waiting for a fleet that makes no headway, so that the trial ends and the checker can say so."""
        lowest, since = float("inf"), time.monotonic()
        while time.monotonic() - since < patience:
            await asyncio.sleep(1)
            with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError):
                connection = await asyncpg.connect(database_url)
                backlog = await connection.fetchval(_BACKLOG)
                await connection.close()
                self._stopped = backlog > _FAR_BEHIND
                if backlog < lowest or not self._stopped:
                    lowest, since = backlog if self._stopped else float("inf"), time.monotonic()
        self._stopped = False
