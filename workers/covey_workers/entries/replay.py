"""Gives replayed code its results in the order in which they first came, and notices when it has changed."""

import asyncio
from collections import deque

from covey.journal import StepFinished, StepStarted

_REACTION_TICKS = 10
"""Rounds of the event loop. Each task, `gather` or `wait` that a result passes through takes one or two."""


class Replay:
    def __init__(self, order: list[StepStarted | StepFinished]) -> None:
        self._left = deque(order)
        self._asked: set[str] = set()
        self._held: dict[str, tuple[StepStarted, asyncio.Future[None]]] = {}
        self._known = {step.key for step in order}

    @property
    def is_over(self) -> bool:
        return not self._left

    @property
    def holds_any(self) -> bool:
        return any(not turn.done() for _, turn in self._held.values())

    async def turn_of(self, step: StepStarted) -> None:
        """When its result is due. For a step with none, when the replay is over."""
        if self._left:
            loop = asyncio.get_running_loop()
            self._asked.add(step.key)
            self._held[step.key] = step, (turn := loop.create_future())
            loop.call_soon(self._advance)  # Not at once, or this task would run ahead of those that are due first.
            await turn

    def has_diverged(self) -> bool:
        """For certain: the task that should ask for the next step is waiting for another."""
        waiting = (step for step, turn in self._held.values() if not turn.done())
        return bool((expected := self._expected()) and expected.in_main_task and any(s.in_main_task for s in waiting))

    def mismatch(self) -> str | None:
        if (expected := self._expected()) is None:
            return None
        asked = next((step for step, _ in self._held.values() if step.key not in self._known), None)
        if asked is None:
            instead = "it never asked for that"
        elif (asked.what, asked.name) == (expected.what, expected.name):
            instead = "it asked for that with other arguments. Get the time, random values and outside data in a step"
        else:
            instead = f"it asked for the {asked.what} {asked.name!r}"
        recorded = f"The {expected.what} {expected.name!r} is next"
        return f"The code no longer matches the run's journal. {recorded}, but {instead}."

    def _expected(self) -> StepStarted | None:
        return next((s for s in self._left if isinstance(s, StepStarted) and s.key not in self._asked), None)

    def _advance(self) -> None:
        while self._left and self._left[0].key in self._asked:
            if isinstance(step := self._left.popleft(), StepFinished):
                self._release(step.key)
        for key in list(self._held) if not self._left else ():
            self._release(key)

    def _release(self, key: str) -> None:
        if not (turn := self._held.pop(key)[1]).done():
            turn.set_result(None)


class Spacing:
    """Lets the code react to one result before it gets the next, so that it matters only in which order they came, and
    not how far apart. A replay has them all at once."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._line: deque[asyncio.Future[None]] = deque()
        self._ticks = 0
        self._last: object = None

    async def turn(self) -> None:
        task = asyncio.current_task()
        if self._line or (self._ticks and task is not self._last):
            self._line.append(turn := self._loop.create_future())
            await turn
        else:
            self._pause()
        self._last = task

    def _pause(self) -> None:
        if not self._ticks:
            self._loop.call_soon(self._tick)
        self._ticks, self._last = _REACTION_TICKS, None

    def _tick(self) -> None:
        self._ticks -= 1
        if self._ticks:
            self._loop.call_soon(self._tick)
        while self._line and not self._ticks:
            if not (turn := self._line.popleft()).done():
                turn.set_result(None)
                self._pause()
