"""The durable steps of a user's code: each is carried out once, and read from the journal after that."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from covey.errors import CoveyError
from covey.journal import StepFinished, StepStarted
from covey.redaction import redact
from covey.text import digest_of, scrub
from covey.types import WaitKind
from covey_workers.entries import values
from covey_workers.entries.replay import Replay, Spacing
from covey_workers.entries.supervisor import Stop, Supervisor
from covey_workers.outcomes import Failed, HandedBack, Parked
from covey_workers.slots import slot_lent
from covey_workers.stretch import Stretch
from covey_workers.usercode import first_of

T = TypeVar("T")
_RAISED_BY = "__covey_step__"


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

    @property
    def lineage(self) -> list[str]:
        return [self.step.key, *(self.parent.lineage if self.parent else ())]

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
        self._supervisor = Supervisor(stretch.recorder, self._replay)

    async def run(self, work: Callable[[], Awaitable[Any]]) -> "asyncio.Future[Any] | Stop":
        """A future with what the code returned or raised, unless it must stop first."""

        def begin() -> Awaitable[Any]:
            current_flow.set(self)
            _previous.set(f"{self.stretch.run.id} {self._scope}")
            return work()

        return await self._supervisor.run(begin)

    def key_for(self, identity: Any, after: str | None = None) -> str:
        self._counts[base := f"{after or _previous.get(self._scope)} {values.fingerprint(identity)}"] += 1
        return digest_of(f"{base} {self._counts[base]}")[:24]

    async def perform(
        self, what: str, name: str, identity: Any, action: Action, *, repeatable: bool = True, after: str | None = None
    ) -> Any:
        """Its value, or its exception. `after` stands in for the step before it, where tasks are not ours to follow."""
        supervisor = self._supervisor
        if supervisor.closed:  # From a `finally` block, as the run parks.
            await supervisor.refuse()
        parent, task = _within.get(), asyncio.current_task()
        parent = parent if parent and parent.flow is self else None
        key = self.key_for([what, name, identity], after)
        shown = scrub(redact(name)[:200])
        step = StepStarted(key, what, shown, None if parent else self._scope, task is supervisor.main, time.time())
        supervisor.follow(task)
        _previous.set(key)
        if parent is None and not self._replay.is_over:
            supervisor.ring()
            await self._replay.turn_of(step)
            supervisor.moves += 1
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
            supervisor.moves += 1
        return await self._outcome_of(self._log.finished[key], cause)

    async def _outcome_of(self, done: StepFinished, cause: BaseException | None) -> Any:
        if done.cancelled:  # The code will do so again.
            await self._supervisor.await_cancellation()
        if done.error:
            setattr(error := values.thaw(done.error), _RAISED_BY, done.key)
            raise error from cause
        return done.value

    async def _carry_out(self, op: Op, action: Action) -> BaseException | None:
        stretch, supervisor = self.stretch, self._supervisor
        while self._draining and self._draining.is_set() and op.parent is None:
            await supervisor.block((), HandedBack())
        if not op.is_repeat:
            if len(self._log.started) >= (most := stretch.agent.max_steps):
                await supervisor.halt(Failed("max_steps", f"The run has made {most} steps (max_steps)."))
            stretch.record(op.step)
        with supervisor.under_way(op.step.key):
            done, cause = await self._attempt(op, action)
            if supervisor.closed:  # It has ignored its cancellation.
                raise asyncio.CancelledError
            if done.key not in self._log.finished:
                stretch.record(replace(done, call=op.call))
            stretch.recorder.progress.cleared = bool(stretch.claim.crashes) and len(supervisor.steps) == 1
            await self.ours(stretch.recorder.commit())
        return cause

    async def _attempt(self, op: Op, action: Action) -> tuple[StepFinished, BaseException | None]:
        finished, outer = partial(StepFinished, op.step.key, op.step.what, op.step.name), _within.set(op)
        try:
            return finished(await self._until_done(op, action)), None
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # In a task, an exit would end the worker.
            if isinstance(error, asyncio.CancelledError) and (self._supervisor.closed or _is_cancelling()):
                if not self._supervisor.closed and op.step.key not in self._log.finished:
                    self.stretch.record(finished(cancelled=True))
                raise
            return finished(error=values.freeze(error)), error
        finally:
            _within.reset(outer)

    async def _until_done(self, op: Op, action: Action) -> Any:
        began = time.monotonic()
        while isinstance(outcome := await action(op), Parked | Failed):
            if isinstance(outcome, Failed):
                await self._supervisor.halt(outcome)
            elif op.can_park:
                await self._supervisor.block(op.lineage, outcome)
            else:
                await self._wait_in_place(outcome, time.monotonic() - began)
        return outcome

    async def ours(self, work: Awaitable[T]) -> T:
        """Covey's own part of a step. Its failure ends the stretch, and is not the step's result."""
        try:
            return await work
        except Exception as error:
            return await self._supervisor.halt(error)

    async def _wait_in_place(self, parked: Parked, waited: float) -> None:
        """Inside code that must not run twice, and so cannot be left and begun again."""
        want, advice = parked.wants[0], "inside a hook, or a tool that is not marked idempotent"
        if want.kind is WaitKind.BUDGET:
            await self._supervisor.halt(
                Failed("budget_exceeded", f"{want.subject} is spent, and a run cannot park {advice}.")
            )
        if want.kind.on_person:
            raise CoveyError(f"A run cannot wait for a person {advice}.")
        await self.ours(self.stretch.recorder.commit_notes())
        with slot_lent():
            await asyncio.sleep(want.due_at - time.time() if want.due_at else min(1, 0.02 + waited / 10))


def _is_cancelling() -> bool:
    """If not, a `CancelledError` came from something that the step awaited, and no replay would bring it again."""
    return bool((task := asyncio.current_task()) and task.cancelling())


def steps_that_raised(error: BaseException | None) -> list[str]:
    """The outermost first."""
    if error is None:
        return []
    if key := getattr(error := first_of(error), _RAISED_BY, None):
        return [key, *steps_that_raised(error.__cause__)]
    return steps_that_raised(error.__cause__ or error.__context__)
