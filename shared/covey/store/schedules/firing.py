"""Fires schedules. Any number of workers may do so side by side."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence

from sqlalchemy import bindparam, func, select

from covey.config import Config
from covey.errors import ApiError
from covey.store import endings
from covey.store.schedules.launch import launch
from covey.store.schedules.policy import Active, Agenda
from covey.store.schedules.state import SCHEDULES, ScheduleState
from covey.store.sessions.line import SESSIONS
from covey.store.sql import DatabaseTime, Query, among, word
from covey.store.state import HELD, root_of
from covey.store.store import Store
from covey.store.tables import firings, runs, schedules, waits, workers
from covey.store.transaction import Transaction
from covey.text import dump
from covey.types import RunError, RunStatus, WaitKind
from covey.types.schedules import FiringStatus, Trigger

_CHUNK = 1000
# After an outage, each schedule may have a hundred instants to record. Other writes must not wait for all of them.
_SECONDS_PER_COMMIT = 0.5

_is_due = schedules.c.due_at <= bindparam("now")
_ANY_DUE = Query(select(schedules.c.id).where(_is_due).limit(1))
_DUE = Query(
    SCHEDULES.select.where(_is_due).order_by(schedules.c.due_at).limit(_CHUNK).with_for_update(skip_locked=True)
)
_AWAKE_SINCE = Query(select(func.min(workers.c.started_at)).where(workers.c.expires_at > DatabaseTime()))
_UNFINISHED = Query(
    select(runs.c.schedule_id, runs.c.path, runs.c.status, firings.c.trigger, waits.c.kind)
    .select_from(
        runs.outerjoin(waits, (waits.c.run_id == runs.c.id) & waits.c.outcome.is_(None)).outerjoin(
            firings, (firings.c.schedule_id == runs.c.schedule_id) & (firings.c.scheduled_at == runs.c.scheduled_at)
        )
    )
    .where(among(runs.c.schedule_id, "ids"), runs.c.schedule_id.is_not(None), runs.c.finished_at.is_(None))
)
_QUEUED = Query(
    select(firings).where(among(firings.c.schedule_id, "ids"), firings.c.status == word(FiringStatus.QUEUED))
)
_RECORD = Query(
    lambda insert: (
        (new := insert(firings))
        .inline()
        .on_conflict_do_update(
            index_elements=["schedule_id", "scheduled_at"],
            set_={c: new.excluded[c] for c in ("trigger", "status", "reason", "run_id")},
        )
    )
)


async def fire_due(store: Store, config: Config) -> bool:
    """True if there may be more."""
    if not await store.fetch(_ANY_DUE, now=time.time()):
        return False

    async def apply(tx: Transaction) -> tuple[int, list[Active]]:
        due = await SCHEDULES.lock_matching(tx, _DUE, now=tx.now)
        return len(due), await advance(tx, config, due)

    count, replaced = await store.write(apply)
    await replace_runs(store, replaced)
    return count > 0


async def advance(
    tx: Transaction, config: Config, due: Sequence[ScheduleState], request: Callable[[Agenda], None] | None = None
) -> list[Active]:
    """Take their due instants, or else a person's request, and start what may start. Returns the runs to replace."""
    active, replaced = await _active(tx, due), []
    queued: defaultdict[str, dict[float, Trigger]] = defaultdict(dict)
    if behind := [schedule.id for schedule in due if schedule.queued]:
        for row in await tx.fetch(_QUEUED, ids=behind):
            queued[row["schedule_id"]][row["scheduled_at"]] = Trigger(row["trigger"])
    await SESSIONS.lock(tx, filter(None, (schedule.session_id for schedule in due)))
    began = time.monotonic()
    for schedule in due:
        if not schedule.is_readable(tx):
            continue
        agenda = Agenda(schedule.rules, tx.now - schedule.delay, active[schedule.id], dict(queued[schedule.id]))
        if request:
            request(agenda)
        elif schedule.next_at is not None and schedule.next_at <= agenda.now:
            [(awake_since,)] = await tx.fetch_once(_AWAKE_SINCE)
            schedule.next_at = agenda.take_due(schedule.next_at, (awake_since or 0) - schedule.delay)
            schedule.taken_until = agenda.now
        refused = await _carry_out(tx, config, schedule, agenda, queued[schedule.id])
        replaced += (stale := agenda.to_replace())
        # The end of a run brings the schedule up again. If this process dies before it has ended those, nothing would.
        schedule.look_again(tx.now + 2 if stale else tx.now if refused and agenda.queued else None)
        if time.monotonic() - began > _SECONDS_PER_COMMIT:
            break
    return replaced


async def _carry_out(
    tx: Transaction, config: Config, schedule: ScheduleState, agenda: Agenda, stored: dict[float, Trigger]
) -> bool:
    """True if a run was not admitted."""
    refused = False

    def record(
        at: float, trigger: Trigger, status: FiringStatus, reason: RunError | None = None, run_id: str | None = None
    ) -> None:
        outcome = {"status": status, "reason": reason and dump(reason), "run_id": run_id}
        tx.insert(_RECORD, {"schedule_id": schedule.id, "scheduled_at": at, "trigger": trigger, **outcome})

    for at, trigger in agenda.take_ready(paused=schedule.paused):
        try:
            record(at, trigger, FiringStatus.STARTED, run_id=(await launch(tx, config, schedule, at, trigger)).id)
        except ApiError as refusal:
            record(at, trigger, FiringStatus.FAILED, error := RunError(code=refusal.code, message=refusal.detail))
            schedule.count_failure(tx, at, error)
            refused = True
    for at in agenda.queued.keys() - stored.keys():
        record(at, agenda.queued[at], FiringStatus.QUEUED)
    for at, (trigger, reason) in agenda.skipped.items():
        record(at, trigger, FiringStatus.SKIPPED, reason)
    if agenda.skipped:
        schedule.report(tx, "skipped", latest := max(agenda.skipped), agenda.skipped[latest][1])
    schedule.queued = len(agenda.queued)
    return refused


async def _active(tx: Transaction, due: Sequence[ScheduleState]) -> defaultdict[str, list[Active]]:
    roots, on_person, moving = {}, set(), set()
    for schedule_id, path, status, trigger, kind in await tx.fetch(_UNFINISHED, ids=[each.id for each in due]):
        root_id = root_of(path)
        if root_id == path:
            roots[root_id] = (schedule_id, Trigger(trigger or Trigger.CRON))
        if kind and WaitKind(kind).on_person:
            on_person.add(root_id)
        if status not in (RunStatus.WAITING, HELD) or (
            kind and not WaitKind(kind).on_person and kind != WaitKind.CHILDREN
        ):
            moving.add(root_id)
    active = defaultdict(list)
    for root_id, (schedule_id, trigger) in roots.items():
        active[schedule_id].append(Active(root_id, trigger, root_id in on_person and root_id not in moving))
    return active


async def replace_runs(store: Store, stale: Sequence[Active]) -> None:
    """In a write of its own, since runs are locked before schedules."""

    async def apply(tx: Transaction) -> None:
        for each in stale:
            run = await tx.run(each.run_id)
            if run and (run.status == RunStatus.WAITING or not each.only_waits_on_person):
                await endings.cancel(tx, run, "A later firing of its schedule took its place.", "replaced")

    if stale:
        await store.write(apply, [each.run_id for each in stale])
