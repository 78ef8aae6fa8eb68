"""Celery as Covey uses it: one task, which carries a run's id. SQL is the truth, so a lost message only costs time."""

import json
import logging
import queue
import threading
import uuid
from collections.abc import Iterable
from typing import Any

from celery import Celery

from covey.broker import memory
from covey.redaction import describe
from covey.store.transaction import Dispatch
from covey.types import Priority

log = logging.getLogger(__name__)

TASK = "covey.execute"

_LEVELS: dict[str, int] = {Priority.HIGH: 0, Priority.NORMAL: 1, Priority.LOW: 2}
_SEPARATOR = ":"


def celery_queue(name: str) -> str:
    return f"covey.{name}"


def create_app(redis_url: str | None) -> Any:
    app = Celery("covey", set_as_current=False, fixups=[])
    app.conf.update(
        # The read and write URLs, because CELERY_BROKER_URL in the environment would override `broker_url`.
        broker_read_url=redis_url or "memory://localhost",
        broker_write_url=redis_url or "memory://localhost",
        broker_transport=None if redis_url else f"{memory.__name__}:Transport",
        broker_transport_options={
            "priority_steps": list(_LEVELS.values()),
            "sep": _SEPARATOR,
            # Recovery goes by leases in SQL. Kombu's own would deliver a long task again after a visibility timeout.
            "ack_emulation": False,
            "socket_timeout": 10,
            "socket_connect_timeout": 3,
            "socket_keepalive": True,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_default_queue=celery_queue("default"),
        task_ignore_result=True,
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_disable_rate_limits=True,
        worker_enable_remote_control=redis_url is not None,
        control_exchange="covey",
    )
    return app


class Broker:
    """Publishes from a thread of its own, so that a slow Redis holds up no request and no run."""

    def __init__(self, redis_url: str | None) -> None:
        self.app = create_app(redis_url)
        self.only_jobs: set[str] | None = None
        """If set, runs of other trees and batches stay in SQL, unpublished."""
        self._embedded = redis_url is None
        self._outbox: queue.SimpleQueue[list[Dispatch] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._publish_until_closed, name="covey-publisher", daemon=True)
        self._thread.start()

    def publish(self, dispatches: Iterable[Dispatch]) -> None:
        if wanted := [d for d in dispatches if self.only_jobs is None or d.job_id in self.only_jobs]:
            self._outbox.put(wanted)

    def close(self) -> None:
        self._outbox.put(None)
        self._thread.join(2)

    def heads(self, queues: Iterable[str]) -> dict[tuple[str, str], float | None]:
        """When the next message of each queue and priority was published; None where there is none. Blocks."""
        lanes = [(name, priority) for name in queues for priority in _LEVELS]
        if self._embedded:
            messages = [memory.peek(celery_queue(name), _LEVELS[priority]) for name, priority in lanes]
        else:
            with self.app.pool.acquire(block=True) as connection:
                connection.ensure_connection(max_retries=0)
                pipeline = connection.default_channel.client.pipeline(transaction=False)
                for name, priority in lanes:
                    pipeline.lindex(f"{celery_queue(name)}{_SEPARATOR}{_LEVELS[priority]}".removesuffix(":0"), -1)
                messages = [raw and json.loads(raw) for raw in pipeline.execute()]
        return {lane: m["headers"].get("published_at") if m else None for lane, m in zip(lanes, messages, strict=True)}

    def _publish_until_closed(self) -> None:
        producer = None
        while (dispatches := self._outbox.get()) is not None:
            for last_try in (False, True):  # The first failure may only show that Redis has restarted.
                try:
                    producer = producer or self._connect()
                    self._send(producer, dispatches)
                    break
                except Exception as error:
                    if producer:
                        producer.connection.collect()
                    producer = None
                    if last_try:
                        log.warning("Could not publish; the runs will be published again: %s", describe(error))

    def _connect(self) -> Any:
        connection = self.app.connection_for_write()
        connection.ensure_connection(max_retries=0)
        return connection.Producer(connection.default_channel)

    def _send(self, producer: Any, dispatches: list[Dispatch]) -> None:
        with producer.batch():
            for dispatch in dispatches:
                # Celery's message protocol, version 2, without the optional headers.
                task_id = str(uuid.uuid4())
                headers = {"lang": "py", "task": TASK, "id": task_id, "argsrepr": f"('{dispatch.run_id}',)"}
                producer.publish(
                    json.dumps([[dispatch.run_id], {}, {}]),
                    content_type="application/json",
                    content_encoding="utf-8",
                    exchange="",
                    routing_key=celery_queue(dispatch.queue),
                    priority=_LEVELS[dispatch.lane],
                    headers={**headers, "published_at": dispatch.published_at},
                    correlation_id=task_id,
                )
