"""Keeps a model's timeline where every worker can change it: in Redis, by compare-and-set, or in this process."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import TypeAdapter

from covey.batching import Batcher
from covey.redaction import describe
from covey.signals import Signals
from covey_workers.limits.timeline import HOLD_SECONDS, Timeline

log = logging.getLogger(__name__)

T = TypeVar("T")
Change = Callable[[Timeline, float], T]

_FORM = TypeAdapter(Timeline)
# A missing key takes any writer's copy, which is how the state outlives a Redis that has lost everything.
_SWAP = """
local version, time = redis.call('HGET', KEYS[1], 'version'), redis.call('TIME')
if version and version ~= ARGV[1] then
    return {time[1], time[2], version, redis.call('HGET', KEYS[1], 'state')}
end
redis.call('HSET', KEYS[1], 'version', ARGV[2], 'state', ARGV[3])
redis.call('EXPIRE', KEYS[1], 86400)
return {time[1], time[2], ARGV[2], false}
"""


class Board:
    def __init__(self, signals: Signals, model: str, worker_id: str) -> None:
        self.timeline = Timeline()
        """As last seen."""
        self.own_calls: dict[str, int] = {}
        self.worker_id = worker_id
        self._swap = signals.script(_SWAP, f"timeline:{model}")
        self._version: str | bytes = ""
        self._clock_error = self._alone_until = 0.0
        self._changes: Batcher[Change[Any], Any] = Batcher(self._apply)

    def now(self) -> float:
        """On Redis's clock."""
        return time.time() + self._clock_error

    def change(self, change: Change[T]) -> asyncio.Future[T]:
        """`change` may be called more than once, each time with a newer timeline."""
        return self._changes.submit(change)

    async def _apply(self, changes: list[Change[Any]]) -> list[Any]:
        while True:
            timeline, now = self.timeline, self.now()
            timeline.in_flight[self.worker_id] = (now + HOLD_SECONDS, dict(self.own_calls))
            timeline.tidy(now)
            results = [change(timeline, now) for change in changes]
            if await self._publish():
                self.own_calls = timeline.in_flight.get(self.worker_id, (0, {}))[1]
                return results

    async def _publish(self) -> bool:
        if self._swap is None or time.monotonic() < self._alone_until:
            return True
        try:
            reply = await self._swap(self._version, secrets.token_hex(8), _FORM.dump_json(self.timeline))
        except OSError as error:
            log.warning("Each worker keeps the rate limits on its own until Redis is back: %s", describe(error))
            self._alone_until = time.monotonic() + 5
            return True
        seconds, microseconds, self._version, newer = reply
        self._clock_error = int(seconds) + int(microseconds) / 1e6 - time.time()
        if newer:
            self.timeline = _FORM.validate_json(newer)
        return not newer
