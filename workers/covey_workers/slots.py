"""The places for runs on a worker."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_held: ContextVar["_Place"] = ContextVar("place")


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
        _held.set(_Place(self))
        try:
            yield
        finally:
            self._free.release()

    def widen(self) -> None:
        self._free.release()
        self.on_change(+1)

    def narrow(self) -> None:
        self._owed += 1  # The run goes on at once, and the next to come waits for it.
        self.on_change(-1)


@dataclass
class _Place:
    slots: Slots
    lenders: int = 0


@contextmanager
def slot_lent() -> Iterator[None]:
    """While a run that cannot park waits for others, which may need its place. It has only one to lend."""
    place = _held.get()
    place.lenders += 1
    if place.lenders == 1:
        place.slots.widen()
    try:
        yield
    finally:
        place.lenders -= 1
        if not place.lenders:
            place.slots.narrow()
