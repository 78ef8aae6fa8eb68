"""Joins the pieces of a streamed reply that come faster than anyone could see."""

import asyncio
from collections.abc import Callable

_SECONDS = 0.03


class Deltas:
    """A piece that follows a pause is shown at once."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._held: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        self._held.append(text)
        if self._timer is None:
            self._tick()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._held:
            self._show("".join(self._held))
            self._held.clear()

    def _tick(self) -> None:
        busy = bool(self._held)
        self.close()
        self._timer = asyncio.get_running_loop().call_later(_SECONDS, self._tick) if busy else None
