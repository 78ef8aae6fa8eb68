"""The places for runs on a worker."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

_held: ContextVar["Slots"] = ContextVar("slots")


class Slots:
    def __init__(self, count: int) -> None:
        self.on_change: Callable[[int], None] = lambda _: None
        """Told when there is one place more, or one fewer."""
        self._free = asyncio.Semaphore(count)
        self._owed = 0

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        await self._free.acquire()
        while self._owed:
            self._owed -= 1
            await self._free.acquire()
        _held.set(self)
        try:
            yield
        finally:
            self._free.release()

    @contextmanager
    def lend(self) -> Iterator[None]:
        self._free.release()
        self.on_change(+1)
        try:
            yield
        finally:
            self._owed += 1  # The run goes on at once, and the next to come waits for it.
            self.on_change(-1)


@contextmanager
def slot_lent() -> Iterator[None]:
    """While a run that cannot park waits for others, which may need its place."""
    with _held.get().lend():
        yield
