"""A worker process's life: check the config, take a lease, consume, and drain."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from covey.backend import Backend
from covey.errors import CoveyError
from covey.ids import new_id
from covey.signals import Signals, Topic
from covey.store import audits, leases, sweeps
from covey_workers import readiness
from covey_workers.consumer import Consumer
from covey_workers.executor import Executor
from covey_workers.heartbeat import Heartbeat
from covey_workers.housekeeping import NUDGES, Housekeeping
from covey_workers.tools.plugins import plugin_faults

if TYPE_CHECKING:
    from covey_workers.webhooks import Lane

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, backend: Backend, queues: Sequence[str], concurrency: int, *, load: bool = True) -> None:
        """With `load`, a fault in the agents of these queues stops the worker now, before it can fail their runs."""
        name = f"covey-{os.getpid()}@{socket.gethostname()}"
        self._backend = backend
        self._me = leases.Registration(new_id("worker"), name, tuple(queues), concurrency, time.time())
        self._executor = Executor(backend, self._me)
        self._loop = asyncio.get_running_loop()
        self._heartbeat: Heartbeat | None = None
        self._idle_because: str | None = "It is starting."
        readiness.prepare_process(backend.config, backend.settings.config_path)
        for fault in plugin_faults(backend.config):
            log.warning("%s", fault)
        if load:
            agents = readiness.agents_on(backend.config, queues)
            readiness.load_agents(backend.config, self._executor.models.catalog, agents)
            for server in {server for name in agents for server in backend.config.agents[name].definition.servers}:
                self._executor.toolboxes.mcp.server(server)
        self._nudges = {topic: _event_for(backend.signals, topic) for topic in NUDGES}
        self._lanes: list[Lane] = []
        if backend.config.webhooks:
            from covey_workers import webhooks

            self._lanes = [webhooks.Lane(backend, name) for name in backend.config.webhooks]
            backend.signals.listen(Topic.WEBHOOK, self._nudge_lanes)

    def why_not_alive(self) -> str | None:
        """Only what a restart would mend. Called from another thread, as the next is."""
        return "Its heartbeat has ended." if self._heartbeat and not self._heartbeat.beating else None

    def why_not_ready(self) -> str | None:
        if self._idle_because:
            return self._idle_because
        if not (self._heartbeat and self._heartbeat.leased):
            return "Its lease has ended: the database is not available."
        try:
            return asyncio.run_coroutine_threadsafe(self._backend.signals.trouble(), self._loop).result(3)
        except TimeoutError:
            return "Its event loop is blocked."

    def _nudge_lanes(self, _: None) -> None:
        for lane in self._lanes:
            lane.nudge.set()

    async def run(
        self, stop: asyncio.Event, hurry: asyncio.Event, drain_timeout: float, on_ready: Callable[[], None]
    ) -> None:
        """Work until `stop`, then drain. `hurry` cuts the drain short."""
        backend, me, executor = self._backend, self._me, self._executor
        await leases.renew_lease(backend.store.database, me, backend.settings.lease_seconds)
        if not backend.settings.cluster:
            await sweeps.expire_other_workers(backend.store, me.id)
            while await sweeps.recover_orphans(backend.store, me.id):
                pass
        fleet = {worker.id for worker in await leases.live_workers(backend.store)}
        if backend.config.budgets:
            await audits.audit_budgets(backend.store)
        heartbeat = self._heartbeat = Heartbeat(backend.store.location, me, backend.settings)
        consumer = Consumer(backend.broker.app, me.name, me.queues, me.concurrency, executor.execute)
        executor.slots.on_change = consumer.widen
        housekeeping = asyncio.create_task(
            Housekeeping(backend, me, executor, heartbeat, fleet).run(
                self._nudges, [(lane.send_due, lane.nudge) for lane in self._lanes]
            )
        )
        try:
            await _first(consumer.ready, consumer.ended, stop)
            if consumer.ready.is_set():
                self._idle_because = None
                on_ready()
            await _first(consumer.ended, heartbeat.clogged, stop)
            if not stop.is_set():
                cause = "too many tool threads hang" if heartbeat.clogged.is_set() else "its Celery consumer ended"
                raise CoveyError(f"The worker stopped because {cause}.")
        finally:
            self._idle_because = "It is draining."
            log.info("Draining %d runs", len(executor.held))
            housekeeping.cancel()
            consumer.pause()
            await executor.drain(drain_timeout, hurry)
            await asyncio.gather(
                heartbeat.stop(),
                consumer.stop(),
                executor.models.catalog.close(),
                executor.toolboxes.close(),
                *(lane.close() for lane in self._lanes),
            )


def _event_for(signals: Signals, topic: Topic) -> asyncio.Event:
    event = asyncio.Event()
    signals.listen(topic, lambda _: event.set())
    return event


async def _first(*events: asyncio.Event) -> None:
    waiters = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waiters, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for waiter in waiters:
            waiter.cancel()
