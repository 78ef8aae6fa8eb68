"""`python -m benchmarks.monitoring`: what a scrape costs on a large database, and what logs and traces cost a run."""

import argparse
import asyncio
import signal
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil

from covey import AsyncClient
from covey.testing import Call, ScriptedModel
from tests.harness import project
from tests.harness.deployment import Deployment
from tests.harness.services import Postgres, Redis


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


@contextmanager
def cluster(postgres, model, **environment):
    with tempfile.TemporaryDirectory() as folder, Redis() as redis:
        servers = postgres.new_database(), redis.url
        with Deployment(Path(folder), project.config(model.url), *servers, **project.ENVIRONMENT, **environment) as it:
            it.start()
            it.url = it.url.removesuffix('"}')
            yield it


def multiply(postgres, url, table, where, count):
    """Add copies of one row, each with an id of its own."""
    columns = f"SELECT column_name FROM information_schema.columns WHERE table_name = '{table}'"
    names = postgres.sql(url, columns).split()
    values = [f"{name} || '_' || n" if name in ("id", "path", "run_id", "idempotency_key") else name for name in names]
    copies = f"SELECT {', '.join(values)} FROM {table}, generate_series(2, {count}) n WHERE {where}"
    postgres.sql(url, f"INSERT INTO {table} ({', '.join(names)}) {copies}")


def time_scrapes(postgres, model, finished, backlog):
    with cluster(postgres, model) as deployment:
        client, url = deployment.client, deployment.database_url

        def report(state):
            samples = []
            for _ in range(9):
                began = time.perf_counter()
                deployment.http.get("/metrics").raise_for_status()
                samples.append(time.perf_counter() - began)
            print(f"A scrape with {state}: {statistics.median(samples) * 1000:.1f} ms", flush=True)

        done = client.run("go")
        deployment.workers[0].end(signal.SIGTERM)
        queued, later = client.submit("go"), client.submit("go", start_at=datetime.now(UTC) + timedelta(days=1))
        report("3 runs")
        multiply(postgres, url, "runs", f"id = '{done.id}'", finished)
        postgres.sql(url, "ANALYZE")
        report(f"{finished:,} finished runs")
        multiply(postgres, url, "runs", f"id = '{queued.id}'", backlog)
        multiply(postgres, url, "waits", f"run_id = '{later.id}'", backlog)
        postgres.sql(url, "ANALYZE")
        report(f"{backlog:,} queued runs and {backlog:,} open waits besides")


async def submit(deployment, count):
    async def lane(client):
        for _ in range(count // 50):
            assert (await client.run("go")).status == "succeeded"

    async with AsyncClient(deployment.url, deployment.api_key) as client:
        await asyncio.gather(*(lane(client) for _ in range(50)))


def cpu_per_run(postgres, model, count, environment):
    with cluster(postgres, model, **environment) as deployment:

        def spent():
            return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in deployment.processes)

        asyncio.run(submit(deployment, 100))
        before = spent()
        asyncio.run(submit(deployment, count))
        return (spent() - before) / (count // 50 * 50) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--finished", type=int, default=1_000_000)
    parser.add_argument("--backlog", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=1000, help="for each CPU figure; at least 50")
    options, add = parser.parse_args(), Call("add", {"a": 1, "b": 2})
    with (
        Postgres() as postgres,
        ScriptedModel(project.steps(add, add)) as model,
        ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector,
    ):
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        for name, environment in {
            "metrics alone": {},
            "JSON logs": {"COVEY_LOG_FORMAT": "json"},
            "every run traced": {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}"},
        }.items():
            milliseconds = cpu_per_run(postgres, model, options.runs, environment)
            print(f"CPU of API and worker per run, with {name}: {milliseconds:.2f} ms", flush=True)
        collector.shutdown()
        time_scrapes(postgres, model, options.finished, options.backlog)


if __name__ == "__main__":
    main()
