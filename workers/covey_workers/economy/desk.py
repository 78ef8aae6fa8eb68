"""The housekeeping duty that gathers waiting calls into providers' batches, and looks after those."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from itertools import accumulate
from typing import Any

from covey.errors import ConfigError
from covey.redaction import describe
from covey.store.database import Record
from covey.store.economy import calls, jobs
from covey.store.store import Store
from covey_workers.economy.job import UNSERVED_FOR, Job
from covey_workers.economy.results import ASK_AGAIN
from covey_workers.models.catalog import Catalog

log = logging.getLogger(__name__)

_QUIET, _LONGEST_WAIT = 2, 6
_WAVE, _LONGEST_WAIT_IN_WAVE = 50, 120
_MOST_BYTES = 100_000_000
"""Below every provider's limit, since a worker holds a batch in memory several times over."""
_AT_ONCE = 8


class Desk:
    def __init__(self, store: Store, catalog: Catalog, worker_id: str) -> None:
        self._store, self._catalog, self._me = store, catalog, worker_id
        self._tasks: set[asyncio.Task[None]] = set()

    async def attend(self) -> bool:
        """True while there are calls, so that an idle fleet asks seldom."""
        if not await calls.any_calls(self._store):
            return False
        for lane in await jobs.read_lanes(self._store):
            if len(self._tasks) < _AT_ONCE and _is_ready(lane):
                await self._gather(lane)
        if (room := _AT_ONCE - len(self._tasks)) > 0:
            for row in await jobs.take_due(self._store, self._me, room):
                self._start(row, Job.look)
        await asyncio.sleep(0.5)
        return True

    def stop(self) -> None:
        """Other workers take the jobs over when this one's lease ends."""
        for task in self._tasks:
            task.cancel()

    async def _gather(self, lane: Record) -> None:
        try:
            room = min(_MOST_BYTES, self._catalog.get(lane["model"]).model.batch_max_bytes or _MOST_BYTES)
        except ConfigError:  # It is for the workers that have this model. If none has, its runs should say so.
            room = 0
            if time.time() < lane["oldest"] + UNSERVED_FOR:
                return
        waiting = await jobs.read_lane(self._store, lane)
        withdrawn = [(call, ASK_AGAIN) for call in waiting if call["unwanted"] or not room]
        for start in range(0, len(withdrawn), calls.CHUNK):
            await calls.settle_calls(self._store, withdrawn[start : start + calls.CHUNK])
        wanted = [call for call in waiting if room and not call["unwanted"]]
        fitting = sum(size <= room for size in accumulate(call["size"] for call in wanted))
        if wanted and (row := await jobs.open_job(self._store, self._me, wanted[: max(1, fitting)])):
            self._start(row, Job.submit)

    def _start(self, row: dict[str, Any], work: Callable[[Job], Awaitable[None]]) -> None:
        async def run() -> None:
            job = Job(self._store, lambda: self._catalog.get(row["model"]), row)
            try:
                await work(job)
            except Exception as error:
                log.warning("A batch of the model %s is held up: %s", row["model"], describe(error))
            await jobs.let_go(self._store, self._me, row | {"due_at": job.due_at()})

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)


def _is_ready(lane: Record) -> bool:
    """A wave is left to finish arriving. A trickle is not."""
    now, patience = time.time(), _LONGEST_WAIT_IN_WAVE if lane["count"] >= _WAVE else _LONGEST_WAIT
    return bool(lane["count"] >= lane["most"] or now - lane["newest"] >= _QUIET or now - lane["oldest"] >= patience)
