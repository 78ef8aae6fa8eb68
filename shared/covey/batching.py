"""Serves concurrent requests together, with no timer: whatever arrived while the last batch ran is the next."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """`serve` returns one result or exception per item. Items are served in order, even if their caller has left."""

    def __init__(self, serve: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]], limit: int = 500):
        self._serve = serve
        self._limit = limit
        self._pending: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Result] = loop.create_future()
        self._pending.append((item, future))
        if self._task is None:
            # It works for everyone, so it must not inherit this caller's span and run id.
            self._task = loop.create_task(self._drain(), context=contextvars.Context())
        return future

    async def close(self, grace: float = 2) -> None:
        if task := self._task:
            await asyncio.wait([task], timeout=grace)
            task.cancel()

    async def _drain(self) -> None:
        try:
            while self._pending:
                batch = [self._pending.popleft() for _ in range(min(len(self._pending), self._limit))]
                try:
                    results = await self._serve([item for item, _ in batch])
                except Exception as error:
                    results = [error] * len(batch)
                for (_, future), result in zip(batch, results, strict=True):
                    if future.done():
                        continue
                    if isinstance(result, Exception):
                        future.set_exception(result)
                    else:
                        future.set_result(result)
                # Let the callers that were just answered join the next batch.
                await asyncio.sleep(0)
        finally:
            self._task = None
