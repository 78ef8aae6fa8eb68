"""Wake-ups between processes. They are hints: each may be lost, and whoever listens also polls SQL, slowly."""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import Any

log = logging.getLogger(__name__)


Script = Callable[..., Awaitable[Any]]


class Topic(StrEnum):
    PROGRESS = "progress"
    """To the API: new journal entries, runs that settled, and transient events, in the order that they happened."""
    FENCED = "fenced"
    """To workers: runs to drop."""
    BUDGET = "budget"
    """To workers: there is new room in a budget that runs wait for."""
    PROBE = "probe"
    """To workers: someone has asked for an MCP server's health."""
    WEBHOOK = "webhook"
    SCHEDULE = "schedule"
    TRASH = "trash"
    """These three to workers: there is something to deliver, to fire or to remove."""
    COOLING = "cooling"
    """To workers: a model that must not be called before a time."""


class Signals:
    """Within one process, as in embedded mode."""

    def __init__(self) -> None:
        self._listeners: defaultdict[Topic, list[Callable[[Any], None]]] = defaultdict(list)

    def listen(self, topic: Topic, listener: Callable[[Any], None]) -> None:
        """Call before `start`."""
        self._listeners[topic].append(listener)

    def send(self, topic: Topic, message: Any, *, keep_until: float | None = None) -> None:
        """With `keep_until`, processes that start before that time get the message too."""
        self._deliver(topic, message)

    def _deliver(self, topic: Topic, message: Any) -> None:
        for listener in self._listeners.get(topic, ()):
            try:
                listener(message)
            except Exception:
                log.exception("Could not handle a %s signal", topic)

    def script(self, source: str, key: str) -> Script | None:
        """A Lua script on one key of Redis, if there is a Redis, as a function of its arguments. Raises `OSError`."""
        return None

    async def start(self) -> None:
        pass

    async def trouble(self) -> str | None:
        """Why Redis does not answer now."""
        return None

    async def close(self) -> None:
        pass
