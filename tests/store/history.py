"""A database with a long past and many parked runs, and with nothing to do. SQL makes the rows, for speed."""

import time

from sqlalchemy import text

from covey.config.budgets import BudgetConfig
from covey.store import rollups, schema
from covey.store.tables import Row

MONTHLY = {"monthly": BudgetConfig(usd=1, per="month", tenants=["*"])}
_BLANKS = {str: "''", int: 0, float: 0, bool: "FALSE", bytes: "''"}


def _tables(size, now):
    """Each is a table, a count of rows, and the columns that are not blank. `n` is the number of the row."""
    past, later = f"({now - 100} - (n * 864000.0) / {size})", now + 86_400
    (month, month_end), monthly = MONTHLY["monthly"].span(now), MONTHLY["monthly"].id_of("monthly", "t0", None, now)
    mine, tenth = {"tenant": "'t' || (n % 2)", "user_id": "'u' || (n % 6)"}, size // 10

    def key(kind, number="n"):
        return f"'{kind}_' || ({number} + 10000000)"

    def runs(kind, count, **columns):
        shared = {"id": key(kind), "path": key(kind), "queue": "'default'", "priority": "'normal'", "created_at": past}
        return "runs", count, {**shared, **mine, **columns}

    def parked(kind, subject, **columns):
        own = {"id": key(kind), "run_id": key(kind), "path": key(kind), "kind": f"'{kind}'", "subject": subject}
        yield runs(kind, tenth * 2, status="'waiting'", deadline=later, open_waits=1, **columns.pop("run", {}))
        yield "waits", tenth * 2, {**own, **mine, "due_at": later, **columns}

    ended = {"status": "'succeeded'", "finished_at": past}
    yield runs("run", size, **ended)
    yield runs("row", tenth * 2, **ended, batch_id=key("batch", "n / 2"), batch_row="n % 2")
    yield runs("turn", tenth, **ended, session_id=key("session"), session_position=0, schedule_id=key("schedule", "1"))
    yield runs("child", tenth, **ended, parent_id=key("run"), path=f"{key('run')} || '/' || {key('child')}")
    yield "journal", size, {"run_id": key("run")}
    yield "outputs", tenth, {"call_id": key("call"), "run_id": key("run")}
    yield "run_groups", tenth, {"id": key("call"), "parent_id": key("run")}
    yield "private_definitions", tenth, {"digest": "'d'", "job_id": key("run")}
    yield "ledger", size, {"run_id": key("run"), **mine, "at": past, "status": "'answered'", "cost": 0}
    yield (
        "waits",
        size,
        {"id": key("wait"), "run_id": key("run"), "path": key("run"), "outcome": "'met'", "due_at": past},
    )
    yield "batches", tenth, {"id": key("batch"), **mine, "phase": "'running'", "finished_at": past}
    yield "batches", 5, {"id": key("open"), **mine, "phase": "'running'"}
    yield "batch_rows", tenth * 2, {"batch_id": key("batch", "n / 2"), "position": "n % 2", "run_id": key("row")}
    yield "files", tenth, {"id": key("file"), **mine, "batch_id": key("batch")}
    session = {**mine, "source": "'manual'", "updated_at": past}
    yield "sessions", tenth, {"id": key("session"), **session}
    yield "sessions", tenth, {"id": key("pinned"), **session, "pinned": "TRUE", "updated_at": 1}
    yield "schedules", tenth, {"id": key("schedule"), **mine, "name": key("name"), "due_at": later}
    yield "firings", size, {"schedule_id": key("schedule", "n % 9"), "scheduled_at": past, "status": "'succeeded'"}
    yield "deliveries", size, {"id": key("msg"), "webhook": "'ops'", **mine, "created_at": past}
    yield "notices", tenth, {"key": key("notice"), "until": later}
    yield "secrets", tenth, {"name": key("secret"), "expires_at": later}
    yield "connections", tenth, {"id": key("conn"), "family": key("conn"), **mine}
    yield "authorizations", tenth, {"connection": key("conn"), "check_at": later}
    yield "server_health", tenth, {**mine, "user_id": key("user"), "server": "'mail'"}
    yield "provider_batches", tenth, {"id": key("job"), "created_at": now - 100}
    day = {"id": key("day"), **mine, "name": "'daily'", "starts_at": f"{past} - 86400", "ends_at": past}
    yield "budgets", size, day

    yield from parked("timer", "''")
    yield from parked("approval", key("call"), detail="'{}'", run={"session_id": key("busy"), "session_position": 0})
    yield from parked("pause", "'paused'", due_at="NULL")
    yield from parked("rate_limit", "'limit ' || (n % 3)")
    # Half of these have used up a budget of their own, and half the month's.
    yield from parked("budget", f"CASE WHEN n % 2 = 0 THEN {key('budget')} ELSE '{monthly}' END", amount=2 * 10**9)
    yield "budgets", tenth * 2, {"id": key("budget"), **mine, "cap": 1, "needed": 2 * 10**9}
    period = {"name": "'monthly'", "starts_at": month, "ends_at": month_end, "needed": 2 * 10**9}
    yield "budgets", 1, {"id": f"'{monthly}'", "tenant": "'t0'", **period, "contended": "TRUE"}
    # These are in a provider's batch, or wait for the room that those hold.
    yield from parked("provider_batch", key("call"), due_at="NULL")
    yield from parked("reservations", "'shared'", amount=10)
    batched = {"run_id": key("provider_batch"), "bound": 10, "budgets": "'shared'"}
    yield "batched_calls", tenth * 2, {"id": key("call"), **batched, "job_id": key("job", "1")}
    yield "ledger", tenth * 2, {**batched, "tenant": "'elsewhere'", "at": past, "status": "'open'"}
    yield "budgets", 1, {"id": "'shared'", "cap": tenth * 20, "used": tenth * 20, "contended": "TRUE"}


async def fill(store, size):
    def insert(connection):
        for name, count, given in _tables(size, time.time()):
            columns = [c for c in Row.metadata.tables[name].c if c.name in given or not c.nullable]
            values = ", ".join(str(given.get(c.name, _BLANKS[c.type.python_type])) for c in columns)
            series = f"WITH RECURSIVE series(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < {count})"
            names = ", ".join(f'"{c.name}"' for c in columns)
            connection.execute(text(f"INSERT INTO {name} ({names}) {series} SELECT {values} FROM series"))

    await schema.with_connection(store.location, insert)
    while await rollups.roll_up(store):
        pass
