"""Duties that every worker performs, side by side with the others."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence

from covey.backend import Backend
from covey.redaction import describe
from covey.signals import Topic
from covey.store import (
    audits,
    backlog,
    budget_waits,
    connections,
    deliveries,
    health,
    leases,
    prefixes,
    retention,
    rollups,
    secrets,
    sweeps,
    trash,
)
from covey.store.batches import controls
from covey.store.economy import calls as batched
from covey.store.economy import jobs
from covey.store.leases import Registration
from covey.store.schedules import firing
from covey_workers.economy.desk import Desk
from covey_workers.executor import Executor
from covey_workers.heartbeat import Heartbeat

log = logging.getLogger(__name__)

Duty = Callable[[], Awaitable[bool | None]]

NUDGES = (Topic.PROBE, Topic.BUDGET, Topic.SCHEDULE, Topic.TRASH)

# Time for a message to get from its commit to the broker, or from the broker to its claim.
_IN_TRANSIT = 3
_PHASE = random.uniform(0, 3600)


class Housekeeping:
    def __init__(
        self, backend: Backend, worker: Registration, executor: Executor, heartbeat: Heartbeat, fleet: set[str]
    ) -> None:
        self._backend = backend
        self._worker = worker
        self._executor = executor
        self._heartbeat = heartbeat
        self._fleet = fleet

    async def run(self, nudges: Mapping[Topic, asyncio.Event], others: Sequence[tuple[Duty, asyncio.Event]]) -> None:
        store, config = self._backend.store, self._backend.config
        lasting: list[Awaitable[None]] = []
        if self._backend.broker.only_jobs is None:  # A server for one command starts nothing, and expires nothing.
            lasting += [
                _every(0.5, lambda: firing.fire_due(store, config), sooner=nudges[Topic.SCHEDULE]),
                _every(60, lambda: retention.apply_retention(store, config.retention)),
            ]
        if config.arcade:
            lasting.append(_every(1, self._executor.toolboxes.catalogues.arcade.watch_consents))
        desk = Desk(store, self._executor.models.catalog, self._worker.id)
        await asyncio.gather(
            *lasting,
            _at_desk(desk),
            _every(30, lambda: batched.drop_untaken(store)),
            _every(3600, lambda: jobs.forget_old_jobs(store)),
            _every(3600, lambda: prefixes.forget_cold_prefixes(store)),
            *(_every(1, duty, sooner=nudge) for duty, nudge in others),
            _every(60, lambda: trash.empty_trash(store), sooner=nudges[Topic.TRASH]),
            _every(3600, lambda: deliveries.purge_old_deliveries(store)),
            _every(0.5, lambda: sweeps.fire_due_waits(store)),
            _every(0.5, lambda: sweeps.end_overdue_runs(store)),
            _every(1, self._recover_orphans),
            _every(2 if self._backend.settings.cluster else 0.5, self._republish_lost),
            _every(0.25, self._release_held_back),
            _every(2, self._drop_fenced),
            _every(10, lambda: rollups.roll_up(store)),
            _every(3600, lambda: leases.forget_old_workers(store)),
            _every(3600, lambda: secrets.purge_expired_secrets(store)),
            _every(3, lambda: connections.finish_waking(store)),
            _every(3, self._answer_probes, sooner=nudges[Topic.PROBE]),
            _every(2, self._wake_for_budgets, sooner=nudges[Topic.BUDGET]),
            _every(25, lambda: budget_waits.wake_awaited(store, config.budgets)),
            _every(3, self._audit_budgets),
            _every(3, lambda: controls.tend(store)),
            _every(2, self._executor.models.gates.renew),
            _every(2, self._executor.models.gates.close_up_lines),
        )

    async def _recover_orphans(self) -> bool:
        return self._heartbeat.may_judge_others() and await sweeps.recover_orphans(self._backend.store, self._worker.id)

    async def _release_held_back(self) -> bool:
        backend = self._backend
        if not self._executor.held:  # Runs are held back behind others, so an idle worker seldom finds any.
            await asyncio.sleep(0.5)
        return await backlog.release(backend.store, backend.shares, self._worker.queues, backend.broker.only_jobs)

    async def _republish_lost(self) -> bool:
        """The broker is first in, first out, so a run published before the message at its head is not in it.

        A republished run goes to the back, and is not looked at again until the head has passed it.
        """
        backend, more = self._backend, False
        now = time.time()
        for (queue, priority), head in (await asyncio.to_thread(backend.broker.heads, self._worker.queues)).items():
            before = min(head or now, now) - _IN_TRANSIT  # The head may come from a machine whose clock is ahead.
            if not backend.settings.cluster:
                before = max(before, self._worker.started_at)  # The memory transport began empty.
            more |= await backlog.republish(backend.store, queue, priority, before, backend.broker.only_jobs)
        return more

    async def _audit_budgets(self) -> None:
        """Whenever a worker has left, since it may have had another config."""
        if self._backend.config.budgets:
            fleet = {worker.id for worker in await leases.live_workers(self._backend.store)}
            if self._fleet - fleet:
                await audits.audit_budgets(self._backend.store)
            self._fleet = fleet

    async def _wake_for_budgets(self) -> None:
        await budget_waits.wake_contended(self._backend.store, self._backend.config.budgets)
        await asyncio.sleep(0.02)  # Every settled call nudges, and those just woken need a moment to reserve.

    async def _answer_probes(self) -> None:
        if servers := list(self._backend.config.mcp):
            for tenant, user, server, number in await health.take_probes(self._backend.store, servers):
                self._executor.toolboxes.mcp.start_probe(server, tenant, user or None, number)

    async def _drop_fenced(self) -> None:
        """The poll behind the signal that a run was cancelled or taken over."""
        if holds := list(self._executor.held):
            owned = await sweeps.owned_epochs(self._backend.store, self._worker.id)
            self._executor.interrupt([(run_id, epoch) for run_id, epoch in holds if owned.get(run_id) != epoch])


async def _at_desk(desk: Desk) -> None:
    try:
        await _every(2, desk.attend)
    finally:
        desk.stop()


async def _every(seconds: float, duty: Duty, sooner: asyncio.Event | None = None) -> None:
    sooner = sooner or asyncio.Event()
    failing = False
    while True:
        try:
            while await duty():
                pass
            failing = False
        except Exception as error:
            if not failing:
                log.warning("Housekeeping is held up: %s", describe(error))
            failing = True
        timer = asyncio.get_running_loop().call_later(_until_next(seconds), sooner.set)
        await sooner.wait()
        timer.cancel()
        sooner.clear()


def _until_next(period: float) -> float:
    """A worker's duties share their ticks, since waking up costs as much as most of them. Workers do not."""
    slack = 0.005  # A timer may fire a little early.
    return period - (time.monotonic() + _PHASE + slack) % period + slack
