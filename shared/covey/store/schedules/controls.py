"""What people and `covey.toml` do to schedules."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice, takewhile
from typing import TypeVar

from sqlalchemy import bindparam, select

from covey import cron
from covey.config import Config
from covey.errors import ApiError, invalid, not_found
from covey.ids import new_id, next_microsecond
from covey.money import to_nanos
from covey.store import budgets, topups
from covey.store.database import Duplicate
from covey.store.schedules import firing
from covey.store.schedules.launch import month_of
from covey.store.schedules.policy import Active, Agenda
from covey.store.schedules.state import SCHEDULES, ScheduleState
from covey.store.sql import Query
from covey.store.state import TRASH
from covey.store.store import Store
from covey.store.tables import firings, ledger, schedules
from covey.store.transaction import Transaction
from covey.types import RunError
from covey.types.schedules import FiringStatus, ScheduleSpec, Trigger

T = TypeVar("T")

MAX_BACKFILL = 1000
_REMOVED = RunError(code="removed", message="It is no longer in covey.toml.")

_by_name = SCHEDULES.select.where(schedules.c.tenant == bindparam("tenant"), schedules.c.name == bindparam("name"))
_BY_NAME = Query(_by_name.with_for_update())
_IN_CONFIG = Query(select(schedules.c.id, schedules.c.tenant, schedules.c.name).where(schedules.c.in_config))
_FIRINGS = Query(
    select(firings.c.scheduled_at, firings.c.status, firings.c.run_id).where(
        firings.c.schedule_id == bindparam("schedule"), firings.c.scheduled_at.between(bindparam("a"), bindparam("b"))
    )
)
_SPENT = Query(
    select(budgets.COUNTED).where(ledger.c.schedule_id == bindparam("schedule"), ledger.c.at >= bindparam("since"))
)


async def upsert(
    store: Store,
    tenant: str,
    name: str,
    rules: ScheduleSpec,
    *,
    by_operator: bool,
    paused: bool | None = None,
    in_config: bool = False,
) -> tuple[str, bool]:
    """Its id, and whether it is new."""
    spec = rules.model_dump_json(include=set(ScheduleSpec.model_fields), exclude_none=True)

    async def apply(tx: Transaction) -> tuple[ScheduleState, ScheduleSpec | None]:
        found = await SCHEDULES.lock_matching(tx, _BY_NAME, tenant=tenant, name=name)
        if found and found[0].in_config and not in_config:
            raise _belongs_to_config(name)
        old, returned = (
            (found[0].rules, found[0].pause_reason == _REMOVED.model_dump_json()) if found else (None, False)
        )
        fresh = ScheduleState(new_id("schedule"), tenant, name, rules.user, spec, in_config, tx.now)
        schedule = found[0] if found else SCHEDULES.add(tx, fresh)
        if old and (old.user != rules.user or rules.session == "new"):
            schedule.session_id = None
        schedule.spec, schedule.user_id, schedule.in_config = spec, rules.user, in_config
        schedule.by_operator = by_operator
        if paused:
            schedule.pause()
        elif schedule.paused and (paused is False or returned):
            _resume(schedule, tx.now)
        elif not schedule.paused and (old is None or (old.cron, old.timezone) != (rules.cron, rules.timezone)):
            schedule.start_from(tx.now)
        schedule.look_again(tx.now if schedule.queued else None)
        if old and rules.monthly_budget_usd and not old.monthly_budget_usd:
            budget_id, since = month_of(schedule, tx.now)
            [(spent,)] = await tx.fetch(_SPENT, schedule=schedule.id, since=since)
            budgets.create(tx, budget_id, tenant, to_nanos(rules.monthly_budget_usd), int(spent or 0))
        return schedule, old

    try:
        schedule, old = await store.write(apply)
    except Duplicate:  # Another process made it first.
        schedule, old = await store.write(apply)
    if old and rules.monthly_budget_usd and rules.monthly_budget_usd != old.monthly_budget_usd:
        with suppress(ApiError):  # It has not fired this month.
            await topups.set_cap(store, tenant, month_of(schedule, time.time())[0], to_nanos(rules.monthly_budget_usd))
    return schedule.id, old is None


async def sync_with_config(store: Store, config: Config) -> None:
    """One that has left the config is paused, and keeps its history."""
    for name, rules in config.schedules.items():
        await upsert(store, rules.tenant, name, rules, by_operator=True, in_config=True)

    async def retire(tx: Transaction, schedule: ScheduleState) -> None:
        schedule.in_config = schedule.by_operator = False  # If its tenant resumes it, it gets only what is offered.
        if not schedule.paused:
            schedule.pause(_REMOVED)

    for schedule_id, tenant, name in await store.fetch(_IN_CONFIG):
        if name not in config.schedules or config.schedules[name].tenant != tenant:
            await _with(store, schedule_id, retire)


async def set_paused(store: Store, schedule_id: str, paused: bool) -> None:
    async def alter(tx: Transaction, schedule: ScheduleState) -> None:
        if paused and not schedule.paused:
            schedule.pause()
        elif schedule.paused and not paused:
            _resume(schedule, tx.now)
        schedule.look_again(tx.now if schedule.queued else None)

    await _with(store, schedule_id, alter)


def _resume(schedule: ScheduleState, now: float) -> None:
    """The instants that passed while it was paused are not caught up."""
    schedule.paused, schedule.pause_reason, schedule.failures = False, None, 0
    schedule.start_from(now)


async def delete(store: Store, schedule_id: str) -> None:
    """Its runs and sessions stay."""

    async def alter(tx: Transaction, schedule: ScheduleState) -> None:
        if schedule.in_config:
            raise _belongs_to_config(schedule.name)
        discard(schedule)

    await _with(store, schedule_id, alter)


def discard(schedule: ScheduleState) -> None:
    schedule.pause()
    schedule.tenant, schedule.name, schedule.due_at, schedule.in_config = TRASH, schedule.id, None, False


async def run_now(store: Store, config: Config, schedule_id: str) -> float:
    """Returns the firing's instant."""

    async def fire(tx: Transaction, schedule: ScheduleState) -> tuple[float, list[Active]]:
        at = next_microsecond() / 1e6
        return at, await firing.advance(tx, config, [schedule], lambda agenda: agenda.add(at, Trigger.MANUAL))

    at, stale = await _with(store, schedule_id, fire)
    if stale:
        await firing.replace_runs(store, stale)
        await _with(store, schedule_id, lambda tx, schedule: firing.advance(tx, config, [schedule], lambda _: None))
    return at


async def backfill(store: Store, config: Config, schedule_id: str, since: float, until: float) -> list[float]:
    """Queue the past instants in `[since, until)` that have had no run, and return them."""

    async def fill(tx: Transaction, schedule: ScheduleState) -> list[float]:
        end, rules = min(until, tx.now, schedule.next_at or tx.now), schedule.rules
        ahead = cron.instants(rules.cron, rules.timezone, since - 1e-3)
        instants = list(islice(takewhile(lambda at: at < end, ahead), MAX_BACKFILL + 1))
        if len(instants) + schedule.queued > MAX_BACKFILL:
            raise invalid(f"At most {MAX_BACKFILL} firings may be queued. Backfill a shorter range.")
        known = await tx.fetch(_FIRINGS, schedule=schedule.id, a=since, b=end)
        taken = {at for at, status, run_id in known if run_id or status == FiringStatus.QUEUED}
        instants = [at for at in instants if at not in taken]
        schedule.taken_until = max([schedule.taken_until, *instants])

        def request(agenda: Agenda) -> None:
            agenda.queued |= dict.fromkeys(instants, Trigger.BACKFILL)

        await firing.advance(tx, config, [schedule], request)
        return instants

    return await _with(store, schedule_id, fill)


async def _with(store: Store, schedule_id: str, act: Callable[[Transaction, ScheduleState], Awaitable[T]]) -> T:
    async def apply(tx: Transaction) -> T:
        schedule = await SCHEDULES.lock_one(tx, schedule_id)
        if schedule is None or schedule.tenant == TRASH:
            raise not_found("schedule", schedule_id)
        return await act(tx, schedule)

    return await store.write(apply)


def _belongs_to_config(name: str) -> ApiError:
    return ApiError(409, "in_config", f"The schedule {name!r} comes from covey.toml. Change it there.")
