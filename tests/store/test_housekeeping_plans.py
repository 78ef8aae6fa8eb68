"""With nothing to do, a duty reads next to nothing, however long the history is and however many runs are parked."""

import inspect
import re
import time
from contextlib import aclosing

import aiosqlite

from covey.config import Config
from covey.config.automation import RetentionConfig
from covey.store import (
    Store,
    audits,
    authorizations,
    backlog,
    budget_waits,
    budgets,
    connections,
    deferrals,
    deliveries,
    health,
    leases,
    prefixes,
    retention,
    rollups,
    secrets,
    sweeps,
    trash,
)
from covey.store.batches import controls
from covey.store.economy import calls, jobs
from covey.store.schedules import firing
from covey.store.shares import Shares
from covey.types.sessions import Source
from covey_workers import housekeeping
from tests.store.history import MONTHLY, fill

SIZE = 5000
"""No table of the history has fewer than 250 rows for each tenant."""
MOST_ROWS, MOST_STEPS = 200, 2000


async def first_call_of_a_user(store):
    """No duty, but it holds up a worker's every write."""
    period = budgets.Period("each", "t1", f"u{time.time()}", *MONTHLY["monthly"].span(time.time()), 1)
    await store.write(lambda tx: tx.complete(), budgets=[budgets.Ref(period.user_id, period)])


DUTIES = {
    audits.audit_budgets: [],
    authorizations.take_due: [0.0],
    backlog.release: [Shares({}), ["default"], None],
    backlog.republish: ["default", "normal", 1e12, None],
    calls.any_calls: [],
    calls.drop_untaken: [],
    connections.finish_waking: [],
    controls.tend: [],
    deferrals.read_lines: [],
    deliveries.claim_due: ["ops", 10, 60],
    deliveries.purge_old_deliveries: [],
    firing.fire_due: [Config()],
    first_call_of_a_user: [],
    health.take_probes: [["mail"]],
    jobs.forget_old_jobs: [],
    jobs.read_lanes: [],
    jobs.take_due: ["me", 8],
    leases.forget_old_workers: [],
    leases.live_workers: [],
    prefixes.forget_cold_prefixes: [],
    retention.apply_retention: [dict.fromkeys(Source, RetentionConfig(max_age="30d"))],
    rollups.roll_up: [],
    secrets.purge_expired_secrets: [],
    sweeps.end_overdue_runs: [],
    sweeps.fire_due_waits: [],
    sweeps.owned_epochs: ["me"],
    sweeps.recover_orphans: ["me"],
    budget_waits.wake_awaited: [MONTHLY],
    budget_waits.wake_contended: [MONTHLY],
    trash.empty_trash: [],
}


def test_every_duty_is_listed():
    called = set(re.findall(r"\.(\w+)\((?:[\w.]+\.)?store\b", inspect.getsource(housekeeping)))
    assert called and called <= {duty.__name__ for duty in DUTIES}


async def test_no_duty_reads_the_history_or_the_parked_runs(request, location, store, monkeypatch):
    await fill(store, SIZE)
    monkeypatch.setattr(deferrals, "_COUNTED_A_SECOND", 1)
    await deferrals.read_lines(store)
    if isinstance(location, str):
        meter, limits = rows_read(request.getfixturevalue("postgres"), location), {None: MOST_ROWS}
    else:
        meter, limits = steps_taken(monkeypatch), {None: MOST_STEPS, rollups.roll_up: 10 * MOST_STEPS}
    async with aclosing(Store(location)) as measured:
        await calls.any_calls(measured)
        await measured.write(lambda tx: tx.complete())
        work = {}
        for duty, arguments in DUTIES.items():
            meter()
            await duty(measured, *arguments)
            work[duty] = meter()
    assert work[rollups.roll_up] > 100
    assert {duty.__name__: n for duty, n in work.items() if n > limits.get(duty, limits[None])} == {}


def rows_read(postgres, url):
    """Returns a function that gives the most rows that one node of a plan has read since its last call."""
    for setting in (
        "session_preload_libraries = auto_explain",
        "auto_explain.log_min_duration = 0",
        "auto_explain.log_analyze = on",
    ):
        postgres.sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")
    postgres.sql(url, "ANALYZE")
    offset = 0

    def meter():
        nonlocal offset
        with (postgres.folder / "log").open() as log:
            log.seek(offset)
            plans, offset = log.read().split("LOG:"), log.tell()
        nodes = [node for plan in plans if "pg_catalog" not in plan for node in plan.split("->")]
        return max((_rows_of(node) for node in nodes if "actual" in node and "Bitmap Index" not in node), default=0)

    return meter


def _rows_of(node):
    rows, loops = re.search(r"rows=([\d.]+) loops=(\d+)", node).groups()
    return (float(rows) + sum(map(int, re.findall(r"Rows Removed by [\w ]+: (\d+)", node)))) * int(loops)


def steps_taken(monkeypatch):
    """Returns a function that gives the most steps that SQLite has taken for one statement since its last call."""
    steps, execute = [0], aiosqlite.Connection.execute_fetchall

    def count():
        steps[-1] += 10

    async def counted(connection, *arguments):
        await connection.set_progress_handler(count, 10)
        steps.append(0)
        return await execute(connection, *arguments)

    def meter():
        most, steps[:] = max(steps), [0]
        return most

    monkeypatch.setattr(aiosqlite.Connection, "execute_fetchall", counted)
    return meter
