"""`python -m benchmarks.scale [PART...]`: memory, storage and load at large sizes. Fails if a target is missed."""

import asyncio
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from benchmarks.measuring import conclude, cpu_seconds, median_ms, report
from covey import AsyncClient
from covey.testing import Call, ScriptedModel
from tests.harness.deployment import COVEY, Deployment
from tests.harness.project import Hold
from tests.harness.services import ROOT, Postgres, Redis

CONFIG = """
[models.mock]
model = "openai-chat:mock"
base_url = "{model}"
price = {{ input = 3, output = 15 }}
[agents.default]
model = "mock"
tools = ["benchmarks.with_covey:add"]
max_turns = 1000
[agents.sleeper]
entry = "benchmarks.scale:sleeper"
"""


async def sleeper(ctx, _):
    await ctx.sleep("1d")


class Model:
    """The prompt is a number of tool calls to make, or "hold"."""

    def __init__(self):
        self.hold, self.held = Hold(), 0

    def __call__(self, request):
        if request.prompt.startswith("hold"):
            self.held += 1
            return self.hold.then("ok")
        return Call("add", {"a": 1, "b": 2}) if request.turn < int(request.prompt.split()[0]) else "done"


@contextmanager
def deployed(concurrency=200):
    with ScriptedModel(script := Model(), record=False) as model, Postgres(fsync=True) as postgres, Redis() as redis:
        urls, config = (postgres.new_database(), redis.url), CONFIG.format(model=model.url)
        with (
            tempfile.TemporaryDirectory() as folder,
            Deployment(Path(folder), config, *urls, PYTHONPATH=str(ROOT)) as d,
        ):
            d.start("--concurrency", concurrency)
            d.script, d.postgres, d.redis = script, postgres, redis
            d.number = lambda query: float(postgres.sql(urls[0], query))
            d.client.run("2")
            yield d


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 2**20


def idle_share(deployment):
    parts = [*deployment.workers, deployment.api, deployment.postgres.process]
    before = [cpu_seconds([part]) for part in parts]
    time.sleep(15)
    return [(cpu_seconds([part]) - was) * 100 / 15 for part, was in zip(parts, before, strict=True)]


def in_flight():
    with deployed() as d, ExitStack() as stack:
        d.workers[0].end(signal.SIGTERM)  # A forked one carries every library that the tests use.
        command = [*COVEY, "worker", "--concurrency", "10000"]
        worker = stack.enter_context(
            subprocess.Popen(command, cwd=d.folder, env=d.environment, stderr=subprocess.DEVNULL)
        )
        stack.callback(worker.kill)
        batch = d.client.submit_batch([f"hold {n}" for n in range(10_000)], max_concurrency=10_000)
        while d.script.held < 10_000:
            time.sleep(0.5)
        report("10,000 model calls in flight on one worker", megabytes(worker), "MB", ("<=", 1024))
        d.script.hold.release()
        assert d.client.wait_batch(batch.id).counts["succeeded"] == 10_000


def parked():
    with deployed() as d:
        alone, (worker, api, _) = median_ms(lambda: d.client.run("2"), 60), idle_share(d)
        report("Idle: a worker", worker, "%", ("<=", 1))
        report("Idle: the API", api, "%", ("<=", 1))
        sizes = []
        for number in range(10):
            batch = d.client.submit_batch([str(number)] * 10_000, agent="sleeper", max_concurrency=10_000)
            while d.client.batch(batch.id).counts["waiting"] < 10_000:
                time.sleep(1)
            sizes.append(megabytes(d.workers[0]))
        report("From 10,000 parked runs to 100,000: a worker grows by", sizes[-1] - sizes[0], "MB", ("<=", 20))
        report("A standard run alone, with none parked", alone, "ms")
        report("  with 100,000", median_ms(lambda: d.client.run("2"), 60), "ms", ("<=", 1.25 * alone))
        worker, _, database = idle_share(d)
        report("  idle worker", worker, "%", ("<=", 1))
        report("  idle PostgreSQL", database, "%")


def storage():
    with deployed() as d:
        size = "SELECT sum(length(data)) FROM journal WHERE run_id = '{}'".format
        stored = {turns: d.number(size(d.client.run(str(turns)).id)) / turns for turns in (20, 200)}
        report("Journal bytes per turn, of 20 turns", stored[20])
        report("  of 200 turns", stored[200], "", ("<=", 1.05 * stored[20]))
        counters = {
            "bytes in tables and indexes": "SELECT pg_database_size(current_database())",
            "bytes of WAL": "SELECT pg_current_wal_lsn() - '0/0'",
            "write transactions": "SELECT pg_snapshot_xmax(pg_current_snapshot())",
            "rows written": "SELECT sum(n_tup_ins + n_tup_upd) FROM pg_stat_user_tables",
        }
        before = {name: d.number(query) for name, query in counters.items()}
        parts = {"worker": d.workers[0], "API": d.api, "PostgreSQL": d.postgres.process, "Redis": d.redis.process}
        used = {name: cpu_seconds([part]) for name, part in parts.items()}
        d.client.wait_batch(d.client.submit_batch([f"2 {n}" for n in range(5000)], max_concurrency=200).id)
        for name, part in parts.items():
            report(f"Per standard run of a batch: CPU of {name}", (cpu_seconds([part]) - used[name]) / 5, "ms")
        time.sleep(11)  # PostgreSQL publishes an idle session's counts after ten seconds.
        for name, query in counters.items():
            report(f"  {name}", (d.number(query) - before[name]) / 5000)


def statements():
    with deployed() as d:
        d.postgres.sql(d.database_url, "ALTER SYSTEM SET log_statement = 'all'")
        d.postgres.sql(d.database_url, "SELECT pg_reload_conf()")

        def count():
            return len(re.findall(rb"LOG:  (?:execute|statement)", (d.postgres.folder / "log").read_bytes()))

        def per(name, runs, action):
            before = count()
            action()
            report(f"SQL statements {name}", (count() - before) / runs)

        per("a second, of an idle worker and API", 10, lambda: time.sleep(10))
        per("for a standard run alone", 100, lambda: [d.client.run("2") for _ in range(100)])
        rows = [f"2 {n}" for n in range(2000)]
        per(
            "for one of a batch", 2000, lambda: d.client.wait_batch(d.client.submit_batch(rows, max_concurrency=200).id)
        )


def streams():
    with deployed(1000) as d:

        async def follow_all():
            async with AsyncClient(d.url, d.api_key) as client:
                following = []

                async def follow(number):
                    run = await client.submit(f"hold {number}")
                    async for event in client.events(run.id):
                        following.extend([number] * (event.type == "run.started"))
                    return time.time() - event.created_at.timestamp()

                tasks = [asyncio.create_task(follow(number)) for number in range(1000)]
                while len(following) < 1000:
                    await asyncio.sleep(0.1)
                d.script.hold.release()
                return await asyncio.gather(*tasks)

        delays = sorted(asyncio.run(follow_all()))
        report("1,000 event streams whose runs all end at once: delay, median", 1000 * delays[500], "ms")
        report("  longest", 1000 * delays[-1], "ms")


if __name__ == "__main__":
    for part in (storage, statements, in_flight, streams, parked):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
    conclude()
