"""Waits for runs and batches to move: on signals, with a slow poll of SQL behind them."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from covey.backend import Backend
from covey.signals import Topic
from covey.store import replay, views
from covey.store.database import Unavailable
from covey.types import Event, Run
from covey.types.batches import Batch
from covey_api.transcript import event_of

Job = TypeVar("Job", Run, Batch)

_POLL_SECONDS = 3
_FIRST_LOOK = 0.05
_PAGE = 200


class _Inbox:
    """Journal positions and transient events. A reader that falls far behind loses the oldest, and no stored event."""

    def __init__(self) -> None:
        self.items: deque[int | dict[str, Any]] = deque(maxlen=10_000)
        self._rung = asyncio.Event()

    def ring(self, item: int | dict[str, Any] | None = None) -> None:
        if item is not None:
            self.items.append(item)
        self._rung.set()

    async def wait(self, seconds: float) -> None:
        timer = asyncio.get_running_loop().call_later(seconds, self._rung.set)
        await self._rung.wait()
        timer.cancel()
        self._rung.clear()


class Following:
    def __init__(self, backend: Backend) -> None:
        self._store = backend.store
        self._polls: dict[str, set[_Inbox]] = {}
        self._streams: dict[str, set[_Inbox]] = {}
        self._closing = False
        backend.signals.listen(Topic.PROGRESS, self._hear)

    def _hear(self, message: dict[str, Any]) -> None:
        for run_id in message.get("settled", ()):
            for inbox in self._polls.get(run_id, ()):
                inbox.ring()
        news = {event["run_id"]: event} if (event := message.get("transient")) else message["appended"]
        for run_id in self._streams.keys() & news.keys():
            for inbox in self._streams[run_id]:
                inbox.ring(news[run_id])

    def close(self) -> None:
        """Answer every long poll and end every stream, so that the server can stop."""
        self._closing = True
        for inboxes in (*self._polls.values(), *self._streams.values()):
            for inbox in inboxes:
                inbox.ring()

    async def settled(
        self, job_id: str, read: Callable[[], Awaitable[Job]], seconds: float, known: Callable[[], Job] | None = None
    ) -> Job:
        """The run or batch once it is settled, or as it stands after `seconds`.

        If the database goes away, it as it was last seen or `known`. An error would hide that it was accepted.
        """
        deadline, job = time.monotonic() + seconds, None
        with _inbox(self._polls, job_id) as inbox:
            if known and seconds and not self._closing:  # It has just been submitted, so there is nothing to see yet.
                await inbox.wait(min(seconds, _FIRST_LOOK))
            while True:
                try:
                    job = await read()
                except Unavailable:
                    if last := job or (known and known()):
                        return last
                    raise
                left = deadline - time.monotonic()
                if job.settled or left <= 0.001 or self._closing:
                    return job
                await inbox.wait(min(left, _POLL_SECONDS))

    async def events(self, tenant: str, run_id: str, after: int) -> AsyncIterator[Event]:
        """Stored events past `after`, with transient ones in their places, until the run has ended."""
        with _inbox(self._streams, run_id) as inbox:
            while not self._closing:
                item = inbox.items.popleft() if inbox.items else None
                ended = False
                if item is None:
                    until, ended = await views.journal_position(self._store, run_id)
                else:
                    # No further than announced: the deltas that come before later entries may still be on their way.
                    until = item if isinstance(item, int) else item["after"]
                may_have_ended = False
                while after < until:
                    if not (
                        entries := await replay.read_entries(self._store, run_id, after, min(until, after + _PAGE))
                    ):
                        return  # It has been deleted.
                    for entry in entries:
                        event, after = event_of(run_id, entry), entry.seq
                        if event.type == "run.succeeded":
                            event.data["output"] = (await views.get_run(self._store, tenant, run_id)).output
                        may_have_ended = event.ends_run
                        yield event
                if ended:
                    return
                if isinstance(item, dict) and (item["type"] != "model.delta" or item["after"] == after):
                    yield Event.model_validate({**item, "id": None, "created_at": item["at"]})
                if not inbox.items and not may_have_ended:
                    await inbox.wait(_POLL_SECONDS)


@contextmanager
def _inbox(registry: dict[str, set[_Inbox]], run_id: str) -> Iterator[_Inbox]:
    registry.setdefault(run_id, set()).add(inbox := _Inbox())
    try:
        yield inbox
    finally:
        registry[run_id].remove(inbox)
        if not registry[run_id]:
            del registry[run_id]
