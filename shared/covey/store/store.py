"""Group commit: one writer per process commits whatever is ready in one transaction."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from covey import metrics, tracing
from covey.batching import Batcher
from covey.errors import ApiError
from covey.store.budgets import Ref
from covey.store.budgets import lock as lock_budgets
from covey.store.database import Contended, Record, Unavailable, open_database
from covey.store.shares import Shares
from covey.store.sql import Query
from covey.store.transaction import Effects, Receivers, Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")
Loader = Callable[["Store", list[Any]], Awaitable[Sequence[T]]]

_PATIENCE = 3


class _Write(NamedTuple):
    apply: Callable[[Transaction], Awaitable[Any]]
    lock: Iterable[str | None]
    budgets: Iterable[Ref]
    give_up_at: float


class Store:
    def __init__(
        self,
        location: str | Path,
        on_commit: Callable[[Effects], None] = lambda _: None,
        receivers: Receivers = lambda *_: (),
        shares: Shares | None = None,
    ) -> None:
        self._receivers = receivers
        self._shares = shares
        self.location = location
        self.database = open_database(location)
        self.stored_definitions: set[str] = set()
        self._on_commit = on_commit
        self._writer: Batcher[_Write, Any] = Batcher(self._commit)
        self._loaders: dict[Loader[Any], Batcher[Any, Any]] = {}

    def write(
        self,
        apply: Callable[[Transaction], Awaitable[T]],
        lock: Iterable[str | None] = (),
        *,
        budgets: Iterable[Ref] = (),
        patient: bool = False,
    ) -> asyncio.Future[T]:
        """Apply an operation exactly once, in order of submission, with the runs in `lock` and `budgets` locked.

        `apply` may be called again if its transaction fails, so it must change nothing but the transaction. It may
        refuse with an `ApiError` before its first change. A patient write outlasts any outage of the database.
        """
        return self._writer.submit(
            _Write(tracing.carried(apply), lock, budgets, float("inf") if patient else time.monotonic() + _PATIENCE)
        )

    async def fetch(self, query: Query, **params: Any) -> Sequence[Record]:
        try:
            return await self.database.fetch(query, params)
        except Unavailable:
            # The first use of a pooled connection is how one learns that the server has restarted.
            return await self.database.fetch(query, params)

    def load(self, loader: Loader[T], key: Any) -> asyncio.Future[T]:
        """Read by key, sharing one call of `loader` with whoever else is asking now."""
        if loader not in self._loaders:
            self._loaders[loader] = Batcher(lambda keys: loader(self, keys))
        return self._loaders[loader].submit(key)

    async def aclose(self) -> None:
        for batcher in (self._writer, *self._loaders.values()):
            await batcher.close()
        await self.database.close()

    async def _commit(self, writes: list[_Write]) -> list[Any]:
        results: dict[int, Any] = {}
        pending = dict(enumerate(writes))
        while pending:
            try:
                results.update(zip(pending, await self._attempt(list(pending.values())), strict=True))
                break
            except Contended:
                await asyncio.sleep(random.random() * 0.01)
            except Unavailable as error:
                log.warning("%s", error)
                for index in [index for index, write in pending.items() if write.give_up_at < time.monotonic()]:
                    results[index] = error
                    del pending[index]
                await asyncio.sleep(0.5 if pending else 0)
            except Exception as error:
                results.update(zip(pending, await self._isolate(list(pending.values()), error), strict=True))
                break
        return [results[index] for index in range(len(writes))]

    async def _isolate(self, writes: list[_Write], error: Exception) -> list[Any]:
        """One of these is bad. Halve the batch until it stands alone, so that it fails only its own caller."""
        if len(writes) == 1:
            return [error]
        half = len(writes) // 2
        return await self._commit(writes[:half]) + await self._commit(writes[half:])

    async def _attempt(self, writes: list[_Write]) -> list[Any]:
        results: list[Any] = []
        with metrics.provisionally():
            async with self.database.transaction() as connection:
                tx = Transaction(connection, self._receivers, self._shares)
                await tx.lock(run_id for write in writes for run_id in write.lock if run_id)
                if refs := [ref for write in writes for ref in write.budgets]:
                    await lock_budgets(tx, refs)
                for write in writes:
                    try:
                        results.append(await write.apply(tx))
                    except ApiError as refusal:
                        results.append(refusal)
                await tx.complete()
        try:
            self._on_commit(tx.effects)
        except Exception:
            log.exception("Could not announce a commit")  # Raising would have the writes applied again.
        return results


async def outlasting(read: Callable[[], Awaitable[T]]) -> T:
    """Repeat a read until the database is back."""
    while True:
        try:
            return await read()
        except Unavailable:
            await asyncio.sleep(0.5)
