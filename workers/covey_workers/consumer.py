"""A real Celery worker in a thread, whose pool runs each task on the process's asyncio loop."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from celery import bootsteps
from celery.app.trace import setup_worker_optimizations
from celery.concurrency.base import BasePool, apply_target
from celery.worker import state
from sqlalchemy.util import await_, greenlet_spawn

from covey.broker import TASK, celery_queue, memory


class _KeepMessages(bootsteps.StartStopStep):  # type: ignore[misc]
    """Recovery goes by SQL. When Redis is lost, kombu would try to put back the messages of the runs in flight, fail,
    and dump them to a temporary file."""

    requires = ("celery.worker.consumer.tasks:Tasks",)

    def start(self, consumer: Any) -> None:
        consumer.task_consumer.channel.do_restore = False


class Consumer:
    def __init__(
        self, app: Any, name: str, queues: Sequence[str], concurrency: int, execute: Callable[[str], Awaitable[None]]
    ) -> None:
        loop = asyncio.get_running_loop()
        tasks: set[asyncio.Task[Any]] = set()

        def spawn(*call: Any) -> None:
            # Celery's own code is synchronous. In a greenlet it can wait for a coroutine without blocking the loop.
            tasks.add(task := loop.create_task(greenlet_spawn(apply_target, *call)))
            task.add_done_callback(tasks.discard)

        class Pool(BasePool):  # type: ignore[misc]
            def on_apply(
                self, target: Any, args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_: Any
            ) -> None:
                loop.call_soon_threadsafe(spawn, target, args, kwargs, callback, accept_callback)

            def terminate_job(self, pid: int, signal: int | None = None) -> None:
                """A revoked message changes nothing: runs are cancelled in SQL."""

        def execute_run(run_id: str) -> None:
            await_(execute(run_id))

        app.task(execute_run, name=TASK, shared=False, lazy=False)
        app.steps["consumer"].add(_KeepMessages)
        setup_worker_optimizations(app, name)
        self.ready = asyncio.Event()
        self.ended = asyncio.Event()
        self._controller = app.WorkController(
            hostname=name,
            pool_cls=Pool,
            concurrency=concurrency,
            queues=[celery_queue(queue) for queue in queues],
            without_mingle=True,
            without_gossip=True,
            without_heartbeat=not app.conf.worker_enable_remote_control,
            ready_callback=lambda _: loop.call_soon_threadsafe(self.ready.set),
        )

        def run() -> None:
            try:
                self._controller.start()
            finally:
                if not loop.is_closed():
                    loop.call_soon_threadsafe(self.ended.set)

        threading.Thread(target=run, name="covey-consumer", daemon=True).start()

    def widen(self, places: int) -> None:
        """Take that many more messages at once, or fewer."""
        consumer = self._controller.consumer

        def change() -> None:
            consumer.initial_prefetch_count += places  # It holds after a reconnect.
            if consumer.qos:
                consumer.qos.value = consumer.initial_prefetch_count
                consumer.qos.update()

        self._soon(change)

    def pause(self) -> None:
        """Take no more messages."""
        consumer = self._controller.consumer
        self._soon(lambda: consumer.task_consumer and consumer.task_consumer.cancel())

    async def stop(self) -> None:
        state.should_stop = 0
        deadline = time.monotonic() + 2
        while not self.ended.is_set() and time.monotonic() < deadline:
            self._soon(lambda: None)  # More than once: Celery's loop waits for messages again after it has noticed.
            await asyncio.sleep(0.01)

    def _soon(self, action: Callable[[], Any]) -> None:
        self._controller.consumer.call_soon(action)
        memory.wake()
