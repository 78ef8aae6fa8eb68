"""Makes the run of one firing."""

import re
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from sqlalchemy import bindparam, func, select

from covey.admission import admit
from covey.config import Config
from covey.money import to_nanos
from covey.offers import require_offered
from covey.store import budgets, pins
from covey.store.schedules.state import ScheduleState
from covey.store.sessions.line import SESSIONS
from covey.store.sessions.messages import join_line
from covey.store.sessions.records import new_session
from covey.store.sql import Query, word
from covey.store.state import Place, RunState
from covey.store.submissions import NewRun
from covey.store.tables import firings
from covey.store.transaction import Transaction
from covey.text import digest_of
from covey.types import RunRequest, RunSettings
from covey.types.schedules import FiringStatus, ScheduleSpec, Trigger
from covey.types.sessions import Source

_SUCCESS_BEFORE = Query(
    select(func.max(firings.c.scheduled_at)).where(
        firings.c.schedule_id == bindparam("schedule"),
        firings.c.scheduled_at < bindparam("at"),
        firings.c.status == word(FiringStatus.SUCCEEDED),
    )
)


def request_of(rules: ScheduleSpec) -> RunRequest:
    return RunRequest.model_validate({name: getattr(rules, name) for name in (*RunSettings.model_fields, "input")})


def month_of(schedule: ScheduleState, now: float) -> tuple[str, float]:
    """The id of its budget for this month in its time zone, and when the month began."""
    today = datetime.fromtimestamp(now, ZoneInfo(schedule.rules.timezone))
    start = (today - timedelta(today.day - 1)).replace(hour=0, minute=0, second=0, microsecond=0)
    return f"budget_{digest_of(f'{schedule.id} {start:%Y-%m}')}", start.timestamp()


async def launch(tx: Transaction, config: Config, schedule: ScheduleState, at: float, trigger: Trigger) -> RunState:
    """Raises `ApiError`, before any change, if today's config does not admit the run."""
    request = request_of(rules := schedule.rules)
    if not schedule.by_operator:
        require_offered(config, schedule.tenant, request)
    new = admit(config, schedule.tenant, request, budgeted=rules.monthly_budget_usd is not None)
    new = replace(new, input=await _filled(tx, schedule, at))
    if rules.monthly_budget_usd is not None:
        budget_id, _ = month_of(schedule, tx.now)
        budgets.create(tx, budget_id, schedule.tenant, to_nanos(rules.monthly_budget_usd))
        new = replace(new, shared_budget=budget_id)
    run = await _in_session(tx, schedule, new, Place(schedule_id=schedule.id, scheduled_at=at))
    pins.pin(tx, new.definition, run.job_id)
    if rules.start_within and trigger in (Trigger.CRON, Trigger.CATCH_UP):
        run.deadline = at + schedule.delay + rules.start_within
    return run


async def _in_session(tx: Transaction, schedule: ScheduleState, new: NewRun, place: Place) -> RunState:
    rules = schedule.rules
    session = await SESSIONS.lock_one(tx, schedule.session_id) if schedule.session_id else None
    if session is None or session.tenant != schedule.tenant:
        fields = {"agent": rules.agent, "model": rules.model, "project": rules.project, "schedule_id": schedule.id}
        session = new_session(tx, schedule.tenant, rules.user, Source.CRON, fields)
        schedule.session_id = session.id if rules.session == "continue" else None
    return join_line(tx, session, new, place)


async def _filled(tx: Transaction, schedule: ScheduleState, at: float) -> str:
    success, zone = schedule.last_success_at, ZoneInfo(schedule.rules.timezone)
    if success and success >= at:
        [(success,)] = await tx.fetch(_SUCCESS_BEFORE, schedule=schedule.id, at=at)

    def value(match: re.Match[str]) -> str:
        instant = at if match[1] == "scheduled_at" else success
        return "never" if instant is None else datetime.fromtimestamp(instant, zone).isoformat(timespec="seconds")

    return re.sub(r"\{(scheduled_at|last_success_at)\}", value, schedule.rules.input)
