"""Starts each contender on fresh servers. Each yields its submitter, and the processes whose CPU counts."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import with_covey
from tests.harness.deployment import Deployment
from tests.harness.services import ROOT, Postgres, Redis, Server

_PEERS_PYTHON = ROOT / ".tools/peers/bin/python"


@contextmanager
def module(python, name, *arguments, **options):
    command = [python, "-m", name, *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT, **options
    ) as process:
        try:
            process.first_line = process.stdout.readline().strip()
            assert process.first_line, f"{name} did not start"
            yield process
        finally:
            process.kill()


def model():
    return module(sys.executable, "benchmarks.model")


@contextmanager
def covey(workload, model_url):
    with Postgres(fsync=True) as postgres, Redis() as redis, tempfile.TemporaryDirectory() as folder:
        urls = postgres.new_database(), redis.url
        with Deployment(Path(folder), with_covey.config(model_url), *urls, PYTHONPATH=str(ROOT)) as deployment:
            workers = deployment.start("--concurrency", workload.concurrency, workers=workload.workers)
            with module(sys.executable, "benchmarks.with_covey", env=deployment.environment) as submitter:
                servers = [postgres.process, redis.process]
                yield (
                    submitter,
                    {"submitter": [submitter], "api": [deployment.api], "workers": workers, "servers": servers},
                )


@contextmanager
def _peer(name, workload, servers, worker=None, **settings):
    own = f"benchmarks.peers.with_{name}"
    environment = {**os.environ, "PEER": json.dumps(workload._asdict() | settings), "LANGSMITH_TRACING": "false"}
    with ExitStack() as stack:
        *workers, submitter = (
            stack.enter_context(module(_PEERS_PYTHON, *command, env=environment))
            for command in [*[worker or (own, "worker")] * workload.workers, (own, "submitter")]
        )
        yield submitter, {"submitter": [submitter], "workers": workers, "servers": [s.process for s in servers]}


@contextmanager
def dbos(workload, model_url, library=False):
    with Postgres(fsync=True) as postgres:
        settings = {"database_url": postgres.new_database(), "model_url": model_url, "library": library}
        with _peer("dbos", workload, [postgres], **settings) as started:
            yield started


def dbos_with_pydantic_ai(workload, model_url):
    return dbos(workload, model_url, library=True)


@contextmanager
def celery(workload, model_url):
    # Fifty threads did better than a hundred, and thousands of slots need greenlets.
    pool = ("gevent", "-c", workload.concurrency) if workload.concurrency > 100 else ("threads", "-c", 50)
    quiet = ("-l", "WARNING", "--without-gossip", "--without-mingle", "--without-heartbeat")
    worker = ("celery", "-q", "-A", "benchmarks.peers.with_celery", "worker", "-P", *pool, *quiet)
    with Postgres(fsync=True) as postgres, Redis() as redis:
        settings = {"database_url": postgres.new_database(), "redis_url": redis.url, "model_url": model_url}
        with _peer("celery", workload, [postgres, redis], worker, **settings) as started:
            yield started


@contextmanager
def langgraph(workload, model_url):
    with Postgres(fsync=True) as postgres:
        settings = {"database_url": postgres.new_database(), "model_url": model_url}
        with _peer("langgraph", workload._replace(workers=0, concurrency=50), [postgres], **settings) as started:
            yield started


class _Temporal(Server):
    """The development server on SQLite, as durable as the others, and with its polling cut."""

    def start(self):
        command = [ROOT / ".tools/temporal/bin/temporal", "server", "start-dev", "--headless", "--log-level", "error"]
        command += ["--ip", self.host, "--port", str(self.port), "--db-filename", "temporal.db"]
        for pragma in ("journal_mode=WAL", "synchronous=FULL"):
            command += ["--sqlite-pragma", pragma]
        for value in (
            "frontend.enableServerVersionCheck=false",
            "system.enableActivityEagerExecution=true",
            "history.transferProcessorMaxPollRPS=1000",
        ):
            command += ["--dynamic-config-value", value]
        environment = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self._launch(command, lambda: "Temporal Server:" in (self.folder / "log").read_text(), env=environment)


@contextmanager
def temporal(workload, model_url):
    with _Temporal() as server:
        settings = {"address": f"{server.host}:{server.port}", "model_url": model_url}
        with _peer("temporal", workload, [server], **settings) as started:
            yield started
