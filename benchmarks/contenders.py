"""Starts each contender on fresh servers. Each yields its submitter, and the processes whose CPU counts."""

import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import with_covey
from tests.harness.deployment import Deployment
from tests.harness.services import ROOT, Postgres, Redis


@contextmanager
def module(python, name, *arguments, **options):
    command = [python, "-m", f"benchmarks.{name}", *map(str, arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT, **options
    ) as process:
        try:
            process.first_line = process.stdout.readline().strip()
            assert process.first_line, f"{name} did not start"
            yield process
        finally:
            process.kill()


@contextmanager
def covey(workload, model_url):
    with Postgres(fsync=True) as postgres, Redis() as redis, tempfile.TemporaryDirectory() as folder:
        urls = postgres.new_database(), redis.url
        with Deployment(Path(folder), with_covey.config(model_url), *urls, PYTHONPATH=str(ROOT)) as deployment:
            workers = deployment.start("--concurrency", workload.concurrency, workers=workload.workers)
            with module(sys.executable, "with_covey", env=deployment.environment) as submitter:
                servers = [postgres.process, redis.process]
                yield (
                    submitter,
                    {"submitter": [submitter], "api": [deployment.api], "workers": workers, "servers": servers},
                )


@contextmanager
def dbos(workload, model_url, worker="worker"):
    with Postgres(fsync=True) as postgres, ExitStack() as stack:
        settings = postgres.new_database(), model_url, workload.concurrency, workload.dbos_polling
        *workers, submitter = (
            stack.enter_context(module(ROOT / ".tools/dbos/bin/python", "with_dbos", role, *settings))
            for role in [*[worker] * workload.workers, "submitter"]
        )
        yield submitter, {"submitter": [submitter], "workers": workers, "servers": [postgres.process]}


def dbos_with_pydantic_ai(workload, model_url):
    return dbos(workload, model_url, "pydantic-ai")
