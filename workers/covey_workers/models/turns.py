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
    await stretch.recorder.commit_notes()
    flow, likely = run.batch_id or f"{run.tenant} {run.priority}", size().likely_tokens if gate.limits.tpm else 0
    ask = Ask(flow, run.tenant, _WEIGHTS[run.priority], likely, max_output)
    async with gate.line(run.id):  # Concurrent calls of one run have one place in the line, and take it in turn.
        if (turn := history.deferred.get(model, 0)) > time.time() + 0.005:
            return await _wait_for_turn(stretch, model, ask, turn)
        # A run that has waited out a failure has had its place in the line.
        verdict = await gate.enter(ask, due=bool(turn or history.failures))
        if isinstance(verdict, Later):
            step = ModelDeferred(model, time.time() + verdict.delay)
            (stretch.record if verdict.delay > LONGEST_SLEEP else history.apply)(step)
            return await _wait_for_turn(stretch, model, ask, step.until)
        history.deferred.pop(model, None)
    permit, delay = verdict
    try:
        await asyncio.sleep(delay)
    except asyncio.CancelledError:
        permit(Report())
        raise
    if gates.cooling.get(model, 0) > time.time():
        permit(Report())
        history.deferred.setdefault(model, time.time())  # It has had its place.
        return None
    return permit


async def _wait_for_turn(stretch: Stretch, model: str, ask: Ask, turn: float) -> Parked | None:
    if turn - time.time() > LONGEST_SLEEP:
        return Parked([Want(WaitKind.RATE_LIMIT, line_of(model, ask), turn - TIME_TO_WAKE)])
    return await wait_until(stretch, turn)
