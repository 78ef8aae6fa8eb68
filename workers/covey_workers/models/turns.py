"""A run's wait for its turn at a model: in its slot if that is short, and otherwise parked."""

import asyncio
import time
from collections.abc import Callable

from covey.journal import ModelDeferred
from covey.store.waits import Want
from covey.types import Priority, WaitKind
from covey_workers.limits.gate import Gates, Permit
from covey_workers.limits.traffic import LONGEST_SLEEP, Ask, Later, Report
from covey_workers.models.bounds import Size
from covey_workers.models.catalog import Endpoint
from covey_workers.models.request import output_cap
from covey_workers.outcomes import Parked
from covey_workers.stretch import Stretch

_WEIGHTS: dict[str, int] = {Priority.HIGH: 16, Priority.NORMAL: 4, Priority.LOW: 1}
_TIME_TO_WAKE = 0.75


async def wait_until(stretch: Stretch, until: float, kind: WaitKind) -> Parked | None:
    if until - time.time() > LONGEST_SLEEP:
        return Parked([Want(kind, str(until), until - _TIME_TO_WAKE * (kind is WaitKind.RATE_LIMIT))])
    await stretch.recorder.commit_notes()
    await asyncio.sleep(until - time.time())
    return None


async def take_turn(
    stretch: Stretch, gates: Gates, endpoint: Endpoint, size: Callable[[], Size]
) -> Permit | Parked | None:
    """None if the run has waited, and should choose its model again."""
    gate, run, history = gates.of(endpoint.name), stretch.run, stretch.history
    if gate.open:
        return gate.passage()
    told = history.deferred if history.deferred and history.deferred.model == endpoint.name else None
    if told and told.until > time.time() + 0.005:
        return await wait_until(stretch, told.until, WaitKind.RATE_LIMIT)
    await stretch.recorder.commit_notes()
    flow, likely = run.batch_id or f"{run.tenant} {run.priority}", size().likely_tokens if gate.limits.tpm else 0
    ask = Ask(flow, run.tenant, _WEIGHTS[run.priority], likely, output_cap(stretch.agent, endpoint))
    # A run that has waited out a failure has had its place in the line.
    verdict = await gate.enter(ask, due=told is not None or bool(history.failures))
    if isinstance(verdict, Later):
        step = ModelDeferred(endpoint.name, time.time() + verdict.delay)
        (stretch.record if verdict.delay > LONGEST_SLEEP else history.apply)(step)
        return await wait_until(stretch, step.until, WaitKind.RATE_LIMIT)
    permit, delay = verdict
    try:
        await asyncio.sleep(delay)
    except asyncio.CancelledError:
        permit(Report())
        raise
    if gates.cooling.get(endpoint.name, 0) > time.time():
        permit(Report())
        return None
    return permit
