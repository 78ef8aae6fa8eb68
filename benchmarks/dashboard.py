"""`python -m benchmarks.dashboard`: pages, lists and reports over a million runs. Fails if a page takes 200 ms.

Covey makes one of each thing. SQL then multiplies the runs and their ledger rows, but not their journals, which pages
only read by key. The first request for a page compiles its template and fills caches: it is shown, and not judged.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from contextlib import ExitStack, aclosing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import text
from sqlalchemy.schema import CreateIndex, DropIndex

from benchmarks.measuring import conclude, report, seconds
from covey.store import Store, rollups, schema, tables
from covey.testing import Call, ScriptedModel
from tests.dashboard.site import Visitor
from tests.harness import project
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres, Redis
from tests.harness.waiting import until

TARGET_MS = 200
DAYS, USERS, AGENTS, CALLS_PER_RUN = 30, 1000, 5, 3
SHARE_IN_BATCH, ONE_FAILS_IN, ONE_CALL_IS_CUT_OFF_IN = 0.3, 50, 1000
API = [
    *(f"/v1/runs?{query}" for query in ("limit=1000", "status=failed", "status=timed_out&include_subagents=true")),
    *(f"/v1/runs?{query}" for query in ("user=user7&agent=agent3", "agent=nobody", "queue=nowhere")),
    *(
        f"/v1/runs?{name}={datetime.now(UTC).date() - timedelta(days)}"
        for name, days in (("until", DAYS - 2), ("since", -1))
    ),
    *(f"/v1/costs?group_by={by}" for by in ("model", "user", "agent,model,day", "user,day", "user,day&format=csv")),
]
COMMANDS = ["runs list", "runs list --status failed --user user7", "costs --group-by user"]
AGENT = """
[agents.wide]
model = "main"
tools = ["fan_out", "tests.harness.tools:add"]
approve = ["add"]
max_subagents = 100_000
"""


def script(request):
    verb, _, count = request.prompt.partition(" ")
    if verb in ("ended", "live") and not request.turn:
        tasks = [f"ask about company number {n}" for n in range(int(count))]
        return project.fan_out(
            *tasks, **{"max_concurrency": 1, "timeout": 1} if verb == "ended" else {"max_concurrency": 50}
        )
    return Call("add", {"a": 1, "b": 2}) if request.turn < (2 if verb == "ask" else 0) else "An answer. " * 20


def multiply(connection, size, run_id, batch_id, schedule_id, tree_id):
    """Single runs over 30 days, one batch in the last of them, and answers for the tree's children."""
    postgres, now = connection.dialect.name == "postgresql", time.time()
    indexes = [index for table in (tables.runs, tables.ledger, tables.batch_rows) for index in table.indexes]
    in_batch = int(size * SHARE_IN_BATCH)

    def run(sql):
        connection.execute(text(sql))

    def clone(table, where, count, **changes):
        """`count` copies of a row, in which `n` is the number of the copy."""
        series = f"WITH RECURSIVE series(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM series WHERE n < {count})"
        values = ", ".join(str(changes.get(name, f"original.{name}")) for name in table.c.keys())  # noqa: SIM118
        original = f"(SELECT * FROM {table.name} WHERE {where} LIMIT 1) AS original"
        run(f"INSERT INTO {table.name} ({', '.join(table.c.keys())}) {series} SELECT {values} FROM {original}, series")

    def spread(count, seconds):
        at = f"({now - seconds - 100} + n * {seconds / count})"
        micro = f"CAST({at} * 1000000 AS BIGINT)"
        key = f"'run_' || lpad(to_hex({micro}), 14, '0')" if postgres else f"'run_' || printf('%014x', {micro})"
        times = {"created_at": at, "started_at": at, "finished_at": f"{at} + 5", "idempotency_key": "NULL"}
        return {"id": f"{key} || '{count:012}'", "path": f"{key} || '{count:012}'", **times, **ending("n")}

    def ending(number):
        failed = f"CASE WHEN {number} % {ONE_FAILS_IN} = 0"
        error = f"""'{{"code"\\:"cause_' || ({number} % 3) || '","message"\\:"Request ' || {number} || ' failed."}}'"""
        return {"status": f"{failed} THEN 'failed' ELSE 'succeeded' END", "error": f"{failed} THEN {error} END"}

    for index in indexes:
        connection.execute(DropIndex(index))
    singles = spread(size - in_batch, DAYS * 86_400) | {"user_id": f"'user' || (n % {USERS})"}
    singles |= {
        "agent": f"'agent' || (n % 7 % {AGENTS})",
        "schedule_id": f"CASE WHEN n % 100 = 0 THEN '{schedule_id}' END",
    }
    clone(tables.runs, f"id = '{run_id}'", size - in_batch, **singles)
    rows = spread(in_batch, 86_400)
    clone(tables.runs, f"batch_id = '{batch_id}'", in_batch, **rows, batch_row="n")
    clone(tables.batch_rows, f"batch_id = '{batch_id}'", in_batch, position="n", number="n + 1", run_id=rows["id"])
    failed, total = in_batch // ONE_FAILS_IN, in_batch + 1
    connection.execute(tables.batches.update().values(size=total, total=total, failed=failed, succeeded=total - failed))
    firing = {"scheduled_at": f"{now} - n * 360"}
    clone(tables.firings, f"schedule_id = '{schedule_id}'", (size - in_batch) // 100, **firing)
    run(
        "UPDATE runs SET status = 'succeeded', error = NULL, started_at = created_at, cost = 3000000"
        f" WHERE parent_id = '{tree_id}' AND id NOT LIKE '%00'"
    )
    cut_off = f"CASE WHEN CAST(runs.created_at * 7 AS BIGINT) % {ONE_CALL_IS_CUT_OFF_IN} = calls.number"
    ledger = {name: f"runs.{name}" for name in ("user_id", "agent", "batch_id", "schedule_id")}
    ledger |= {"run_id": "runs.id", "epoch": 99, "number": "calls.number", "at": "runs.created_at + calls.number"}
    ledger |= {
        "status": f"{cut_off} THEN 'cut_off' ELSE 'answered' END",
        "cost": f"{cut_off} THEN NULL ELSE 1000000 END",
    }
    ledger |= {"model": "'model' || (calls.number % 2)", "saved_by_caching": 200_000}
    values = ", ".join(str(ledger.get(c.name, f"original.{c.name}")) for c in tables.ledger.c)
    calls = " UNION ALL ".join(f"SELECT {number} AS number" for number in range(CALLS_PER_RUN))
    run(
        f"INSERT INTO ledger ({', '.join(tables.ledger.c.keys())}) SELECT {values}"
        f" FROM (SELECT * FROM ledger LIMIT 1) AS original CROSS JOIN runs CROSS JOIN ({calls}) AS calls"
    )
    for index in sorted(indexes, key=lambda index: index.name):  # As the migration does. SQLite's plans depend on it.
        connection.execute(CreateIndex(index))
    for table in (rollups.marks, rollups.spend, rollups.stragglers, rollups.endings):
        connection.execute(table.delete())
    if postgres:  # As autovacuum would. Nothing analyses SQLite.
        run("ANALYZE")
    return [connection.scalar(text(f"SELECT count(*) FROM {name}")) for name in ("runs", "ledger")]


async def fill(location, *arguments):
    began = time.perf_counter()
    runs, calls = await schema.with_connection(location, lambda connection: multiply(connection, *arguments))
    print(f"{runs:,} runs and {calls:,} ledger rows, made in {time.perf_counter() - began:.0f} s", flush=True)
    began, cpu = time.perf_counter(), time.process_time()
    async with aclosing(Store(location)) as store:
        while await rollups.roll_up(store):
            pass
    cpu = (time.process_time() - cpu) / runs * 1000
    print(
        f"Rolled up in {time.perf_counter() - began:.0f} s, with {cpu:.3f} ms of this process's CPU a run", flush=True
    )


def populate(covey, size, children):
    """Returns the pages to time."""
    client = covey.client
    run, batch = client.run("plain"), client.wait_batch(client.submit_batch(["plain"]).id)
    schedule = client.set_schedule("digest", "0 0 1 1 *", "plain")
    client.wait(client.run_schedule(schedule.id).run_id)
    tree = client.submit(f"ended {children}", agent="wide")
    until(lambda: client.wait(tree.id, 1).status.final, "the tree to end", 300)
    live = client.submit(f"live {children}", agent="wide")
    until(lambda: len(client.waits().data) == 50, "the live tree to wait for approvals", 300)
    middle = client.children(tree.id)[children // 2]
    for process in covey.processes:
        process.end()
    asyncio.run(
        fill(covey.database_url or covey.folder / ".covey/covey.db", size, run.id, batch.id, schedule.id, tree.id)
    )
    if covey.database_url:
        covey.start_api()
    covey.start_worker()
    return [
        *("/?window=1h", "/?window=24h", "/?window=30d", "/runs", "/runs?rows=1", "/runs/new"),
        *(f"/runs?status={status}" for status in ("queued", "running", "waiting", "succeeded", "failed", "cancelled")),
        *("/runs?agent=agent3", "/runs?agent=reader", "/runs?user=user7", "/runs?user=nobody"),
        *("/runs?session_id=session_0", "/runs?schedule_id=schedule_0"),
        *("/runs?status=failed&agent=agent3&user=user7", "/runs?status=cancelled&agent=agent3"),
        *(f"/runs/{run.id}", f"/runs/{middle.id}/transcript", f"/runs/{live.id}", f"/runs/{tree.id}"),
        *(f"/runs/{tree.id}?cursor={middle.id}", f"/runs/{tree.id}?status=timed_out", f"/runs/{tree.id}/events/2"),
        *("/batches", "/batches/new", f"/batches/{batch.id}", f"/batches/{batch.id}?cursor={size // 5}"),
        *(
            f"/batches/{batch.id}?{only}"
            for only in ("only=active", "only=succeeded", "only=failed", "error_code=cause_1")
        ),
        *("/inbox", "/schedules", f"/schedules/{schedule.id}", "/connections", "/tenant", "/sign-in"),
        *(f"/costs?by={by}" for by in ("agent", "model", "user", "day", "batch", "schedule")),
    ]


def measure(covey, paths, repeats):
    visitor, client = Visitor(covey.url, covey.api_key), covey.client

    def timed(name, action, target=None):
        first, *rest = (1000 * seconds(action) for _ in range(repeats + 1))
        report(f"{name[:50]:50} {first:5.0f} {statistics.median(rest):5.0f}", max(rest), "ms", target)

    print("Each line has the first time, the median of the others, and the worst of those.")
    for path in paths:
        timed(path, lambda path=path: visitor.get(path, follow_redirects=False).raise_for_status(), ("<=", TARGET_MS))
    for path in API:
        timed(path, lambda path=path: covey.http.get(path).raise_for_status())
    timed("SDK: 1,000 runs", lambda: client.runs(limit=1000))
    timed("SDK: costs by user and day", lambda: client.costs(group_by=["user", "day"]))
    for command in COMMANDS:
        timed(f"covey {command}", lambda command=command: covey.fresh_command(*command.split()).check_returncode())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("databases", nargs="*", default=["postgresql", "sqlite"], help="postgresql, sqlite or both")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--children", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    for database in options.databases:
        print(f"\n{database}")
        with ExitStack() as stack:
            model, urls = stack.enter_context(ScriptedModel(script, record=False)), []
            if database == "postgresql":
                urls = [stack.enter_context(Postgres()).new_database(), stack.enter_context(Redis()).url]
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            covey = stack.enter_context(
                Deployment(folder, project.config(model.url) + AGENT, *urls, **project.ENVIRONMENT)
            )
            covey.start()
            measure(covey, populate(covey, options.runs, options.children), options.repeats)
    conclude()


if __name__ == "__main__":
    main()
