"""A run's wait for its turn at a model: in its slot if that is short, and otherwise parked."""

import asyncio
import time
from collections.abc import Callable

from covey.journal import ModelDeferred
from covey.store.deferrals import TIME_TO_WAKE
from covey.store.waits import Want
from covey.types import Priority, WaitKind
from covey_workers.limits.gate import Gates, Permit, line_of
from covey_workers.limits.traffic import LONGEST_SLEEP, Ask, Later, Report
from covey_workers.models.bounds import Size
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch

_WEIGHTS: dict[str, int] = {Priority.HIGH: 16, Priority.NORMAL: 4, Priority.LOW: 1}


async def wait_until(stretch: Stretch, until: float) -> Parked | None:
    if until - time.time() > LONGEST_SLEEP:
        return Parked([Want(WaitKind.TIMER, str(until), until)])
    await stretch.recorder.commit_notes()
    await asyncio.sleep(until - time.time())
    return None


async def take_turn(
    stretch: Stretch, gates: Gates, model: str, size: Callable[[], Size], max_output: int
) -> Permit | Parked | None:
    """None if the run has waited, and should choose its model again."""
    gate, run, history = gates.of(model), stretch.run, stretch.history
    if gate.open:
        return gate.passage()
    told = history.deferred if history.deferred and history.deferred.model == model else None
    if told and 0.005 < told.until - time.time() < LONGEST_SLEEP:
        return await wait_until(stretch, told.until)
    await stretch.recorder.commit_notes()
    flow, likely = run.batch_id or f"{run.tenant} {run.priority}", size().likely_tokens if gate.limits.tpm else 0
    ask = Ask(flow, run.tenant, _WEIGHTS[run.priority], likely, max_output)
    # A run that has waited out a failure has had its place in the line.
    verdict = await gate.enter(ask, due=told is not None or bool(history.failures))
    if isinstance(verdict, Later):
        step = ModelDeferred(model, time.time() + verdict.delay)
        if verdict.delay > LONGEST_SLEEP:
            stretch.record(step)
            return Parked([Want(WaitKind.RATE_LIMIT, line_of(model, ask), step.until - TIME_TO_WAKE)])
        history.apply(step)
        return await wait_until(stretch, step.until)
    permit, delay = verdict
    try:
        await asyncio.sleep(delay)
    except asyncio.CancelledError:
        permit(Report())
        raise
    if gates.cooling.get(model, 0) > time.time():
        permit(Report())
        return None
    return permit
