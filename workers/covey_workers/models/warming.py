"""Lets one call write a cold prefix to the provider's cache before its siblings, which then read it."""

import asyncio
import time
from weakref import WeakValueDictionary

from covey.store import prefixes
from covey.store.store import Store
from covey.store.waits import Want
from covey.types import WaitKind
from covey_workers.limits.traffic import LONGEST_SLEEP
from covey_workers.outcomes import Parked

_TRUSTED_FOR = 60


class Warmer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._warm_until: dict[str, float] = {}
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def goes_first(self, key: str) -> bool | Parked:
        """If so, call `done`. Otherwise the prefix is warm."""
        if self._warm_until.get(key, 0) > time.time():
            return False
        gives_up_at = time.monotonic() + LONGEST_SLEEP
        async with self._lines.setdefault(key, asyncio.Lock()):  # Only the first in line asks.
            while self._warm_until.get(key, 0) <= time.time():
                if time.monotonic() > gives_up_at:
                    return Parked([Want(WaitKind.TIMER, f"cache {key}", time.time() + 1)])
                if (warm_at := await prefixes.claim_prefix(self._store, key)) is None:
                    return True
                if warm_at <= time.time():
                    self._trust(key)
                else:
                    await asyncio.sleep(0.05)
        return False

    def done(self, key: str, *, written: bool) -> None:
        prefixes.report_prefix(self._store, key, written=written)
        if written:
            self._trust(key)

    def _trust(self, key: str) -> None:
        now = time.time()
        self._warm_until = {other: until for other, until in self._warm_until.items() if until > now}
        self._warm_until[key] = now + _TRUSTED_FOR
