"""Covey as its users run it: real processes, started by the command's own entry point."""

import asyncio
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import aclosing
from functools import cached_property
from pathlib import Path

import httpx2

from covey import Client
from covey.keys import new_api_key, new_secret_key
from covey.store import Store, schema
from tests.harness.launch import run_command, run_covey
from tests.harness.waiting import until

COVEY = [sys.executable, "-m", "covey_cli"]


def clean_environment():
    """Without the developer's own Covey settings and provider keys."""
    return {k: v for k, v in os.environ.items() if not re.match(r"COVEY_|OTEL_|OPENAI_|ANTHROPIC_|CELERY_", k)}


_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.harness.preload"])


class Process:
    """`covey ARGUMENTS`, forked from a process that has done the imports, which would take most of the suite's time."""

    def __init__(self, arguments, folder, environment, number, run=run_covey):
        self.args, self.log_path = arguments, folder / f"{arguments[0]}-{number}.log"
        self.log_path.touch()
        self._process = _FORKS.Process(target=run, args=(arguments, folder, environment, self.log_path))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=60):
        self._process.join(timeout)
        assert self.returncode is not None, f"{self.args} is still running"
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    @property
    def log(self):
        return self.log_path.read_text()

    def ready(self):
        until(lambda: "is ready" in self.log or self.poll() is not None, f"{self.args} to start")
        assert "is ready" in self.log, self.log
        return self

    @property
    def url(self):
        return re.search(r"ready at (\S+)", self.ready().log)[1]

    def end(self, number=signal.SIGKILL):
        self.send_signal(number)
        return self.wait(60)


class Deployment:
    """Embedded, unless it is given a database and a Redis."""

    def __init__(self, folder, config, database_url=None, redis_url=None, **environment):
        self.folder = folder
        self.database_url = database_url
        self.api_key = new_api_key()
        self.processes = []
        self.environment = {**clean_environment(), "COVEY_API_KEY": self.api_key, **environment}
        (folder / "covey.toml").write_text(config)
        if database_url:
            cluster = {"COVEY_DATABASE_URL": database_url, "COVEY_REDIS_URL": redis_url}
            self.environment |= {**cluster, "COVEY_SECRET_KEY": new_secret_key()}
            asyncio.run(self._migrate())

    async def _migrate(self):
        async with aclosing(Store(self.database_url)) as store:
            await schema.migrate(store)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.end()

    def spawn(self, *arguments, **environment):
        arguments = [str(argument) for argument in arguments]
        self.processes.append(Process(arguments, self.folder, self.environment | environment, len(self.processes)))
        return self.processes[-1]

    def start(self, *worker_options, workers=1):
        """Start the API and the workers, and return the workers."""
        if self.database_url:
            self.api = self.spawn("api", "--port", 0)
            self.workers = [self.spawn("worker", *worker_options) for _ in range(workers)]
        else:
            self.api = self.spawn("serve", "--port", 0, *worker_options)
            self.workers = [self.api]
        self.url = self.api.url
        if self.database_url:
            self.environment["COVEY_URL"] = self.url
        return [worker.ready() for worker in self.workers]

    def start_worker(self, *options, **environment):
        """Another worker; in embedded mode, the server again."""
        command = ["worker"] if self.database_url else ["serve", "--port", httpx2.URL(self.url).port]
        return self.spawn(*command, *options, **environment).ready()

    def start_api(self):
        self.api = self.spawn("api", "--port", httpx2.URL(self.url).port).ready()

    def command(self, *arguments, input=None, **environment):
        """Forked, like the servers."""
        arguments = [str(argument) for argument in arguments]
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
            for path, text in zip(paths, (input or "", "", ""), strict=True):
                path.write_text(text)
            process = _FORKS.Process(
                target=run_command, args=(arguments, self.folder, self.environment | environment, paths)
            )
            process.start()
            process.join(100)
            process.kill()
            return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in paths[1:]))

    def fresh_command(self, *arguments, input=None, **environment):
        """In an interpreter of its own."""
        options = {"cwd": self.folder, "env": self.environment | environment, "input": input, "timeout": 100}
        return subprocess.run([*COVEY, *map(str, arguments)], capture_output=True, text=True, **options)

    @cached_property
    def client(self):
        return Client(self.url, self.api_key)

    @cached_property
    def http(self):
        return httpx2.Client(base_url=self.url, headers={"Authorization": f"Bearer {self.api_key}"}, timeout=70)

    @property
    def logs(self):
        return "\n".join(process.log for process in self.processes)

    def reaches(self, run, status):
        until(lambda: self.client.get(run.id).status == status, f"{run.id} to be {status}")
        return self.client.get(run.id)

    def events(self, run, kind):
        """The events of a kind, once the run has ended."""
        return [event for event in self.client.events(run.id) if event.type == kind]
