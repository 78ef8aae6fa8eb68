"""Kombu's memory transport, with the priorities that Redis has and with no polling."""

import threading
from collections import defaultdict, deque
from queue import Empty
from typing import Any

from kombu.transport import memory

_lanes: defaultdict[tuple[str, int], deque[Any]] = defaultdict(deque)
_changed = threading.Event()


def peek(queue: str, priority: int) -> Any:
    try:
        return _lanes[queue, priority][0]
    except IndexError:
        return None


def wake() -> None:
    _changed.set()


class Channel(memory.Channel):  # type: ignore[misc]
    def _put(self, queue: str, message: Any, **_: Any) -> None:
        _lanes[queue, self._get_message_priority(message)].append(message)
        wake()

    def basic_ack(self, delivery_tag: str, multiple: bool = False) -> None:
        super().basic_ack(delivery_tag, multiple)
        wake()

    def _get_many(self, queues: list[str], timeout: float | None = None) -> None:
        for queue, priority in sorted(_lanes.copy(), key=lambda lane: lane[1]):
            if queue in queues and _lanes[queue, priority]:
                return self.connection._deliver(_lanes[queue, priority].popleft(), queue)  # type: ignore[no-any-return]
        raise Empty


class Transport(memory.Transport):  # type: ignore[misc]
    Channel = Channel

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        _changed.clear()
        try:
            self.cycle.get(self._deliver, timeout=timeout)
        except Empty:
            _changed.wait(timeout)
