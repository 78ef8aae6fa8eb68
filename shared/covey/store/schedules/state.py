"""A schedule's row while a transaction holds its lock, and what the end of one of its runs does to it."""

import zlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from pydantic import ValidationError
from sqlalchemy import bindparam, update

from covey import cron
from covey.errors import describe_problems
from covey.store.locks import Locker
from covey.store.outbox import raise_event
from covey.store.sql import Query
from covey.store.state import TRASH, RunState, earliest
from covey.store.tables import firings, schedules
from covey.store.transaction import Transaction
from covey.text import dump
from covey.types import RunError, RunStatus
from covey.types.schedules import ScheduleSpec

FAILURES_TO_PAUSE = 5

_parse = lru_cache(200)(ScheduleSpec.model_validate_json)


@dataclass
class ScheduleState:
    id: str
    tenant: str
    name: str
    user_id: str | None
    spec: str
    in_config: bool
    created_at: float
    by_operator: bool = False
    paused: bool = False
    pause_reason: str | None = None
    next_at: float | None = None
    due_at: float | None = None
    taken_until: float = 0
    queued: int = 0
    failures: int = 0
    last_success_at: float | None = None
    session_id: str | None = None

    @property
    def rules(self) -> ScheduleSpec:
        return _parse(self.spec)

    @property
    def delay(self) -> float:
        """Its share of the jitter. It is the same every time, so that its firings stay evenly apart."""
        return (self.rules.jitter or 0) * zlib.crc32(self.id.encode()) / 2**32

    def is_readable(self, tx: Transaction) -> bool:
        """Pauses one that this process cannot read, as when it lacks the time zone, so that it holds up no other."""
        try:
            _parse(self.spec)
        except ValidationError as error:
            self.pause(reason := RunError(code="unreadable", message=describe_problems(error.errors())))
            self.due_at = None
            self.report(tx, "paused", tx.now, reason)
            return False
        return True

    def look_again(self, at: float | None = None) -> None:
        self.due_at = earliest(at, None if self.next_at is None else self.next_at + self.delay)

    def start_from(self, now: float) -> None:
        self.next_at = cron.following(self.rules.cron, self.rules.timezone, max(now, self.taken_until) // 1)

    def pause(self, reason: RunError | None = None) -> None:
        self.paused, self.pause_reason, self.next_at = True, dump(reason) if reason else None, None

    def report(self, tx: Transaction, event: str, at: float, reason: RunError) -> None:
        facts = {"schedule_id": self.id, "name": self.name, "scheduled_at": datetime.fromtimestamp(at, UTC)}
        raise_event(tx, self.tenant, self.user_id, f"schedule.{event}", {**facts, "reason": reason})

    def count_failure(self, tx: Transaction, at: float, error: RunError) -> None:
        self.failures += 1
        self.report(tx, "failed", at, error)
        if self.failures >= FAILURES_TO_PAUSE and not self.paused:
            message = f"{self.failures} firings in a row failed. The last: {error.message}"
            self.pause(reason := RunError(code=error.code, message=message))
            self.report(tx, "paused", at, reason)


SCHEDULES = Locker(schedules, ScheduleState)

_ENDED = Query(
    update(firings)
    .where(firings.c.schedule_id == bindparam("schedule"), firings.c.scheduled_at == bindparam("at"))
    .values(status=bindparam("status"), reason=bindparam("reason"))
)


def firing_ended(tx: Transaction, run: RunState, error: RunError | None) -> None:
    tx.defer(_count, (run.schedule_id, run.scheduled_at, run.status, error))


async def _count(tx: Transaction, endings: list[tuple[Any, ...]]) -> None:
    locked = await SCHEDULES.lock(tx, (ending[0] for ending in endings))
    for schedule_id, at, status, error in endings:
        if (schedule := locked.get(schedule_id)) is None or schedule.tenant == TRASH:
            continue
        tx.update(_ENDED, {"schedule": schedule_id, "at": at, "status": status, "reason": error and dump(error)})
        if status == RunStatus.SUCCEEDED:
            schedule.failures, schedule.last_success_at = 0, max(at, schedule.last_success_at or 0)
        elif status != RunStatus.CANCELLED:
            schedule.count_failure(tx, at, error)
        schedule.look_again(tx.now if schedule.queued else None)
        tx.effects.schedule_due |= bool(schedule.queued)
