"""Runs a user's coroutine, and decides when it must stop.

A step that must wait never returns. Once nothing else in the code can move, the code is cancelled from outside and the
run parks, so there is no exception for it to swallow. When the run wakes, the code starts again from the top.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from covey.redaction import describe
from covey.store.waits import Want
from covey.types import WaitKind
from covey_workers.entries.replay import Replay
from covey_workers.limits.traffic import LONGEST_SLEEP
from covey_workers.outcomes import Failed, HandedBack, Parked
from covey_workers.recorder import Recorder

Stop = Parked | Failed | HandedBack
_SETTLE_SECONDS, _SETTLE_TICKS = 0.005, 30
_PATIENCE = 30
"""How long a replay waits for another task to ask for the step that is next."""
_REFUSALS = 1000
_TIMED = (WaitKind.TIMER, WaitKind.RATE_LIMIT)


class Supervisor:
    def __init__(self, recorder: Recorder, replay: Replay) -> None:
        self.main: asyncio.Task[None] | None = None
        self.closed = False
        self.moves = 0
        """Goes up whenever the code may have got further."""
        self.steps: dict[str, int] = {}
        """Those under way, each with how many are waiting: itself, and those inside it."""
        self._recorder, self._replay, self._loop = recorder, replay, asyncio.get_running_loop()
        self._waiting: dict[asyncio.Future[None], Parked | HandedBack] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._alarm: asyncio.Future[None] = self._loop.create_future()
        self._stop: Failed | Exception | None = None
        self._abandoned = self._refused = 0

    async def run(self, work: Callable[[], Awaitable[Any]]) -> "asyncio.Future[Any] | Stop":
        """A future with what the code returned or raised, unless it must stop first."""
        ended = self._loop.create_future()

        async def main() -> None:
            try:
                ended.set_result(await work())
            except BaseException as error:  # Even `sys.exit()` ends only this code.
                if not self.closed:
                    ended.set_exception(error if isinstance(error, Exception) else RuntimeError(describe(error)))

        self.main = self._loop.create_task(main())
        try:
            if stop := await self._supervise(self.main):
                return stop
            if not ended.exception() and (mismatch := self._replay.mismatch()):
                return Failed("journal_mismatch", mismatch)
            return ended
        finally:
            self.closed = True
            for task in (self.main, *self._tasks):
                task.cancel()

    def follow(self, task: "asyncio.Task[Any] | None") -> None:
        """It has asked for a step, so it ends when the code does."""
        if task and task not in self._tasks:
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self.moves += 1

    @contextmanager
    def under_way(self, key: str) -> Iterator[None]:
        self.steps[key] = 0
        try:
            yield
        finally:
            del self.steps[key]
            self.moves += 1
            if self._waiting:
                self.ring()

    async def await_cancellation(self) -> None:
        self._abandoned += 1
        try:
            await self._loop.create_future()
        finally:
            self._abandoned -= 1

    async def block(self, lineage: Sequence[str], stop: Parked | HandedBack) -> None:
        """Until the step should be tried again. `lineage` has its key, and those of the steps that it is inside."""
        self._waiting[again := self._loop.create_future()] = stop
        self._count_blocked(lineage, +1)
        self.ring()
        try:
            await again
        finally:
            del self._waiting[again]
            self.moves += 1
            self._count_blocked(lineage, -1)

    def _count_blocked(self, lineage: Sequence[str], change: int) -> None:
        for key in self.steps.keys() & lineage:
            self.steps[key] += change

    async def halt(self, cause: Failed | Exception) -> NoReturn:
        self._stop = self._stop or cause
        self.ring()
        if not self.closed:
            await self._loop.create_future()
        await self.refuse()

    async def refuse(self) -> NoReturn:
        """A loop around a bare `except` would go on asking for as long as the worker lives."""
        self._refused += 1
        await asyncio.sleep(0.01 if self._refused < _REFUSALS else math.inf)
        raise asyncio.CancelledError

    def ring(self) -> None:
        if not self._alarm.done():
            self._alarm.set_result(None)

    async def _supervise(self, main: "asyncio.Task[None]") -> Stop | None:
        retried_at = moved_at = time.monotonic()
        while True:
            if isinstance(self._stop, Exception):
                raise self._stop
            if self._stop or main.done():
                return self._stop
            if self._replay.has_diverged():
                return Failed("journal_mismatch", str(self._replay.mismatch()))
            self._alarm, moves = self._loop.create_future(), self.moves
            idle = bool(self._waiting) and all(self.steps.values())
            watchful = self._waiting or self._replay.holds_any
            timeout = _SETTLE_SECONDS if idle else 0.5 if watchful else None
            await asyncio.wait([main, self._alarm], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if idle and await self._stays_still(main, moves) and (stop := await self._rest(main)):
                return stop
            now = time.monotonic()
            if moves != self.moves or self._abandoned or not self._replay.holds_any:
                moved_at = now
            elif now - moved_at > _PATIENCE and (mismatch := self._replay.mismatch()):
                return Failed("journal_mismatch", mismatch)
            if not idle and now - retried_at > 1:  # Other steps keep the run awake, so no wait will tell these.
                retried_at = now
                self._retry(lambda want: want.kind not in _TIMED or _is_due(want))

    async def _stays_still(self, main: "asyncio.Task[None]", moves: int) -> bool:
        for _ in range(_SETTLE_TICKS):
            if moves != self.moves or main.done() or self._stop:
                return False
            await asyncio.sleep(0)
        return moves == self.moves

    async def _rest(self, main: "asyncio.Task[None]") -> Stop | None:
        """None after a wait that was too short to park for."""
        stops = [stop for stop in self._waiting.values() if isinstance(stop, Parked)]
        if len(stops) < len(self._waiting):
            return HandedBack()
        wants = [want for stop in stops for want in stop.wants]
        soonest = min(want.due_at or 0 for want in wants)
        if any(want.kind is not WaitKind.TIMER for want in wants) or soonest - time.time() > LONGEST_SLEEP:
            return Parked(wants)
        await self._recorder.commit_notes()
        await asyncio.wait([main], timeout=soonest - time.time())
        self._retry(_is_due)
        return None

    def _retry(self, may_be_met: Callable[[Want], bool]) -> None:
        for again, stop in self._waiting.items():
            if not again.done() and isinstance(stop, Parked) and any(map(may_be_met, stop.wants)):
                again.set_result(None)


def _is_due(want: Want) -> bool:
    return (want.due_at or 0) <= time.time() + 0.002
