"""Lets all who want one catalogue share one listing of it."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

from covey_workers.remote.source import Catalogue
from covey_workers.remote.troubles import ServerDown

_PATIENCE = 10
_FAILURE_KEPT = 15


class Listings:
    def __init__(self) -> None:
        self._latest: dict[Hashable, tuple[asyncio.Task[Catalogue], float]] = {}

    async def get(self, key: Hashable, make: Callable[[], Coroutine[Any, Any, Catalogue]], hurried: bool) -> Catalogue:
        """One who is `hurried` takes a recent failure for an answer, and gives up on a listing that is slow."""
        task, began = self._latest.get(key, (None, 0))
        if task is None or (task.done() and not hurried):
            task, began = self._latest[key] = asyncio.create_task(make()), time.monotonic()
            task.add_done_callback(lambda done: self._ended(key, done))
        if not task.done():
            await asyncio.wait([task], timeout=max(0, began + _PATIENCE - time.monotonic()) if hurried else None)
        if not task.done():
            raise ServerDown("it has not listed its tools yet; try again shortly", transient=True)
        if error := task.exception():
            raise error.with_traceback(None)
        return task.result()

    def _ended(self, key: Hashable, task: asyncio.Task[Catalogue]) -> None:
        def forget() -> None:
            if key in self._latest and self._latest[key][0] is task:
                del self._latest[key]

        if task.cancelled() or task.exception() is None:
            forget()
        else:
            asyncio.get_running_loop().call_later(_FAILURE_KEPT, forget)
