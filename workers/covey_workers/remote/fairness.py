"""A limit on concurrent calls, under which runs take turns."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class FairLimit:
    """A run with a hundred calls waiting gets no more turns than a run with one."""

    def __init__(self, size: float) -> None:
        self._free = size
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def slot(self, run_id: str) -> AsyncIterator[None]:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(run_id, deque()).append(turn)
        self._hand_out()
        try:
            await turn
            yield
        finally:
            if not turn.cancelled():
                self._free += 1
                self._hand_out()

    def _hand_out(self) -> None:
        while self._free > 0 and self._waiting:
            run_id = next(iter(self._waiting))
            turns = self._waiting.pop(run_id)
            if not (turn := turns.popleft()).cancelled():
                self._free -= 1
                turn.set_result(None)
            if turns:
                self._waiting[run_id] = turns  # To the back.
