"""Runs a user's coroutine whose steps are durable.

A step that must wait never returns. Once nothing else in the code can move, the code is cancelled from outside and the
run parks, so there is no exception for it to swallow. When the run wakes, the code starts again from the top.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

from covey.errors import CoveyError
from covey.journal import StepFinished, StepStarted
from covey.redaction import describe, redact
from covey.store.waits import Want
from covey.text import digest_of, scrub
from covey.types import WaitKind
from covey_workers.entries import values
from covey_workers.entries.replay import Replay, Spacing
from covey_workers.limits.traffic import LONGEST_SLEEP
from covey_workers.outcomes import Failed, HandedBack, Parked
from covey_workers.slots import slot_lent
from covey_workers.stretch import Stretch

T = TypeVar("T")
Stop = Parked | Failed | HandedBack
_SETTLE_SECONDS, _SETTLE_TICKS = 0.005, 30
_PATIENCE = 30
"""How long a replay waits for another task to ask for the step that is next."""
_RAISED_BY = "__covey_step__"
_REFUSALS = 1000
_TIMED = (WaitKind.TIMER, WaitKind.RATE_LIMIT)


@dataclass(eq=False)
class Op:
    """A step under way."""

    flow: "Flow"
    step: StepStarted
    parent: "Op | None"
    can_park: bool
    repeatable: bool
    """If not, steps inside it cannot park, since that would begin it again."""
    is_repeat: bool
    call: str | None = None
    blocked: int = 0
    """Steps that are waiting: itself, and those inside it."""

    @property
    def subject(self) -> str:
        """Its key, but another once it has failed its run and a person has retried that."""
        retries = self.flow.stretch.history.steps.retries[self.step.key]
        return f"{self.step.key}_{retries}" if retries else self.step.key


Action = Callable[[Op], Awaitable[Any]]
"""Returns the step's value, or else `Parked` to be called again later, or `Failed` to end the run."""

current_flow: ContextVar["Flow | None"] = ContextVar("flow", default=None)
_within: ContextVar[Op | None] = ContextVar("within", default=None)
# A step's key follows from the one before it in its task, so concurrent tasks never take each other's results.
_previous: ContextVar[str] = ContextVar("previous")


class Flow:
    def __init__(self, stretch: Stretch, scope: str, *, can_park: bool, draining: asyncio.Event | None = None) -> None:
        self.stretch, self.loop = stretch, asyncio.get_running_loop()
        self._scope, self._can_park, self._draining = scope, can_park, draining
        self._log = stretch.history.steps
        self._replay, self._spacing = Replay(self._log.order_in(scope)), Spacing()
        self._counts: Counter[str] = Counter()
        self._ops: set[Op] = set()
        self._waiting: dict[asyncio.Future[None], Parked | HandedBack] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._main: asyncio.Task[Any] | None = None
        self._alarm: asyncio.Future[None] = self.loop.create_future()
        self._stop: Failed | Exception | None = None
        self._moves = self._abandoned = self._refused = 0
        self._closed = False

    async def run(self, work: Callable[[], Awaitable[Any]]) -> "asyncio.Future[Any] | Stop":
        """A future with what the code returned or raised, unless it must stop first."""
        ended = self.loop.create_future()

        async def main() -> None:
            current_flow.set(self)
            _previous.set(f"{self.stretch.run.id} {self._scope}")
            try:
                ended.set_result(await work())
            except BaseException as error:  # Even `sys.exit()` ends only this code.
                if not self._closed:
                    ended.set_exception(error if isinstance(error, Exception) else RuntimeError(describe(error)))

        self._main = self.loop.create_task(main())
        try:
            if stop := await self._supervise(self._main):
                return stop
            if not ended.exception() and (mismatch := self._replay.mismatch()):
                return Failed("journal_mismatch", mismatch)
            return ended
        finally:
            self._closed = True
            for task in (self._main, *self._tasks):
                task.cancel()

    def key_for(self, identity: Any, after: str | None = None) -> str:
        self._counts[base := f"{after or _previous.get(self._scope)} {values.fingerprint(identity)}"] += 1
        return digest_of(f"{base} {self._counts[base]}")[:24]

    async def perform(
        self, what: str, name: str, identity: Any, action: Action, *, repeatable: bool = True, after: str | None = None
    ) -> Any:
        """Its value, or its exception. `after` stands in for the step before it, where tasks are not ours to follow."""
        if self._closed:  # From a `finally` block, as the run parks.
            await self._refuse()
        parent, task = _within.get(), asyncio.current_task()
        parent = parent if parent and parent.flow is self else None
        key = self.key_for([what, name, identity], after)
        shown = scrub(redact(name)[:200])
        step = StepStarted(key, what, shown, None if parent else self._scope, task is self._main, time.time())
        if task and task not in self._tasks:
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        _previous.set(key)
        self._moves += 1
        if parent is None and not self._replay.is_over:
            self._ring()
            await self._replay.turn_of(step)
            self._moves += 1
        for kept in self._log.kept_of(key, repeatable=repeatable):
            self.stretch.record(kept)
        cause = None
        if key not in self._log.finished:
            parks = parent.can_park and parent.repeatable if parent else self._can_park
            known = self._log.started.get(key)
            cause = await self._carry_out(Op(self, known or step, parent, parks, repeatable, known is not None), action)
            _previous.set(key)
        if parent is None:
            await self._spacing.turn()
            self._moves += 1
        return await self._outcome_of(self._log.finished[key], cause)

    async def _outcome_of(self, done: StepFinished, cause: BaseException | None) -> Any:
        if done.cancelled:  # The code will do so again.
            self._abandoned += 1
            try:
                await self.loop.create_future()
            finally:
                self._abandoned -= 1
        if done.error:
            setattr(error := values.thaw(done.error), _RAISED_BY, done.key)
            raise error from cause
        return done.value

    async def _carry_out(self, op: Op, action: Action) -> BaseException | None:
        stretch, step, cause = self.stretch, op.step, None
        while self._draining and self._draining.is_set() and op.parent is None:
            await self._block(op, HandedBack())
        if not op.is_repeat:
            if len(self._log.started) >= stretch.agent.max_steps:
                await self._halt(Failed("max_steps", f"The run has made {stretch.agent.max_steps} steps (max_steps)."))
            stretch.record(step)
        self._ops.add(op)
        outer = _within.set(op)
        try:
            try:
                done = StepFinished(step.key, step.what, step.name, await self._until_done(op, action))
            except (Exception, SystemExit, asyncio.CancelledError) as error:  # In a task, an exit would end the worker.
                if isinstance(error, asyncio.CancelledError) and (self._closed or _is_cancelling()):
                    if not self._closed and step.key not in self._log.finished:
                        stretch.record(StepFinished(step.key, step.what, step.name, cancelled=True))
                    raise
                done, cause = StepFinished(step.key, step.what, step.name, error=values.freeze(error)), error
            if self._closed:  # It has ignored its cancellation.
                raise asyncio.CancelledError
            if step.key not in self._log.finished:
                stretch.record(replace(done, call=op.call))
            stretch.recorder.progress.cleared = bool(stretch.claim.crashes) and len(self._ops) == 1
            await self.ours(stretch.recorder.commit())
        finally:
            _within.reset(outer)
            self._ops.discard(op)
            self._moves += 1
            if self._waiting:
                self._ring()
        return cause

    async def _until_done(self, op: Op, action: Action) -> Any:
        began = time.monotonic()
        while isinstance(outcome := await action(op), Parked | Failed):
            if isinstance(outcome, Failed):
                await self._halt(outcome)
            elif op.can_park:
                await self._block(op, outcome)
            else:
                await self._wait_in_place(outcome, time.monotonic() - began)
        return outcome

    async def ours(self, work: Awaitable[T]) -> T:
        """Covey's own part of a step. Its failure ends the stretch, and is not the step's result."""
        try:
            return await work
        except Exception as error:
            return await self._halt(error)

    async def _wait_in_place(self, parked: Parked, waited: float) -> None:
        """Inside code that must not run twice, and so cannot be left and begun again."""
        want, advice = parked.wants[0], "inside a hook, or a tool that is not marked idempotent"
        if want.kind is WaitKind.BUDGET:
            await self._halt(Failed("budget_exceeded", f"{want.subject} is spent, and a run cannot park {advice}."))
        if want.kind.on_person:
            raise CoveyError(f"A run cannot wait for a person {advice}.")
        await self.ours(self.stretch.recorder.commit_notes())
        with slot_lent():
            await asyncio.sleep(want.due_at - time.time() if want.due_at else min(1, 0.02 + waited / 10))

    async def _block(self, op: Op, stop: Parked | HandedBack) -> None:
        lineage = [op]
        while lineage[-1].parent:
            lineage.append(lineage[-1].parent)
        self._waiting[again := self.loop.create_future()] = stop
        for each in lineage:
            each.blocked += 1
        self._ring()
        try:
            await again
        finally:
            del self._waiting[again]
            self._moves += 1
            for each in lineage:
                each.blocked -= 1

    async def _halt(self, cause: Failed | Exception) -> NoReturn:
        self._stop = self._stop or cause
        self._ring()
        if not self._closed:
            await self.loop.create_future()
        await self._refuse()

    async def _refuse(self) -> NoReturn:
        """A loop around a bare `except` would go on asking for as long as the worker lives."""
        self._refused += 1
        await asyncio.sleep(0.01 if self._refused < _REFUSALS else math.inf)
        raise asyncio.CancelledError

    def _ring(self) -> None:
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
            self._alarm, moves = self.loop.create_future(), self._moves
            idle = bool(self._waiting) and all(op.blocked for op in self._ops)
            watchful = self._waiting or self._replay.holds_any
            timeout = _SETTLE_SECONDS if idle else 0.5 if watchful else None
            await asyncio.wait([main, self._alarm], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if idle and await self._stays_still(main, moves) and (stop := await self._rest(main)):
                return stop
            now = time.monotonic()
            if moves != self._moves or self._abandoned or not self._replay.holds_any:
                moved_at = now
            elif now - moved_at > _PATIENCE and (mismatch := self._replay.mismatch()):
                return Failed("journal_mismatch", mismatch)
            if not idle and now - retried_at > 1:  # Other steps keep the run awake, so no wait will tell these.
                retried_at = now
                self._retry(lambda want: want.kind not in _TIMED or _is_due(want))

    async def _stays_still(self, main: "asyncio.Task[None]", moves: int) -> bool:
        for _ in range(_SETTLE_TICKS):
            if moves != self._moves or main.done() or self._stop:
                return False
            await asyncio.sleep(0)
        return moves == self._moves

    async def _rest(self, main: "asyncio.Task[None]") -> Stop | None:
        """None after a wait that was too short to park for."""
        stops = [stop for stop in self._waiting.values() if isinstance(stop, Parked)]
        if len(stops) < len(self._waiting):
            return HandedBack()
        wants = [want for stop in stops for want in stop.wants]
        soonest = min(want.due_at or 0 for want in wants)
        if any(want.kind is not WaitKind.TIMER for want in wants) or soonest - time.time() > LONGEST_SLEEP:
            return Parked(wants)
        await self.stretch.recorder.commit_notes()
        await asyncio.wait([main], timeout=soonest - time.time())
        self._retry(_is_due)
        return None

    def _retry(self, may_be_met: Callable[[Want], bool]) -> None:
        for again, stop in self._waiting.items():
            if not again.done() and isinstance(stop, Parked) and any(map(may_be_met, stop.wants)):
                again.set_result(None)


def _is_due(want: Want) -> bool:
    return (want.due_at or 0) <= time.time() + 0.002


def _is_cancelling() -> bool:
    """If not, a `CancelledError` came from something that the step awaited, and no replay would bring it again."""
    return bool((task := asyncio.current_task()) and task.cancelling())


def steps_that_raised(error: BaseException | None) -> list[str]:
    """The outermost first."""
    if error is None:
        return []
    if isinstance(error, BaseExceptionGroup):
        return steps_that_raised(error.exceptions[0])
    if key := getattr(error, _RAISED_BY, None):
        return [key, *steps_that_raised(error.__cause__)]
    return steps_that_raised(error.__cause__ or error.__context__)
