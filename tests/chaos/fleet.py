"""Covey's processes and servers, with a supervisor that starts again whatever has ended."""

import asyncio
import secrets
import signal
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import redis.asyncio
from redis import RedisError

from tests.chaos.network import run_covey_in
from tests.harness.deployment import Deployment, Process
from tests.harness.services import ROOT, Postgres, Redis, free_port

WORKERS = 3


class Exit(NamedTuple):
    """Of a process that had started up, and that no fault was meant to end."""

    log: str
    code: int
    provider_key: str
    at: float


class Supervised:
    def __init__(self, deployment, namespace, *arguments):
        self._deployment, self._namespace, self._arguments = deployment, namespace, [str(a) for a in arguments]
        self.exits, self.provider_keys = [], []
        self._start()

    def _start(self):
        deployment, self._expected_code = self._deployment, None
        self.provider_keys.append(key := f"sk-{secrets.token_hex(16)}")
        environment = deployment.environment | {"PROVIDER_KEY": key}
        run = partial(run_covey_in, self._namespace)
        self.process = Process(self._arguments, deployment.folder, environment, len(deployment.processes), run)
        deployment.processes.append(self.process)

    async def supervise(self):
        while True:
            await asyncio.sleep(0.1)
            if (code := self.process.poll()) is not None:
                if code != self._expected_code and (code == -signal.SIGKILL or "is ready" in self.process.log):
                    self.exits.append(Exit(self.process.log_path.name, code, self.provider_keys[-1], time.time()))
                await asyncio.sleep(0.3)
                self._start()

    async def ready(self):
        async with asyncio.timeout(120):
            while self.process.poll() is not None or "is ready" not in self.process.log:
                await asyncio.sleep(0.05)

    async def end(self, number):
        process, self._expected_code = self.process, 0 if number == signal.SIGTERM else -number
        process.send_signal(number)
        async with asyncio.timeout(120):
            while process.poll() is None:
                await asyncio.sleep(0.05)


class Fleet:
    def __init__(self, stack, network, folder, config, **environment):
        self.network, self.folder = network, folder
        self._passwords = [secrets.token_hex(12), secrets.token_hex(12)]
        self.postgres = stack.enter_context(Postgres(host=network.address("database")))
        self.redis = stack.enter_context(Redis(self._passwords[0], network.address("redis")))
        self.database_url, port = self.postgres.new_database(self._passwords[1]), free_port()
        self.url = f"http://127.0.0.1:{port}"
        environment |= {"PYTHONPATH": str(ROOT), "COVEY_PUBLIC_URL": self.url}
        self.deployment = deployment = stack.enter_context(
            Deployment(folder, config, self.database_url, self.redis.url, **environment)
        )
        self.api = Supervised(deployment, None, "api", "--port", port)
        self.workers = [
            Supervised(deployment, network.namespace(n), "worker", "--queues", f"default,{own_queue(n)}")
            for n in range(WORKERS)
        ]
        self.everyone = [self.api, *self.workers]
        self.redis_dump = folder / "redis.dump"

    @property
    def credentials(self):
        keys = [self.deployment.environment[name] for name in ("COVEY_API_KEY", "COVEY_SECRET_KEY")]
        return [*keys, *self._passwords, *(key for each in self.everyone for key in each.provider_keys)]

    def keep_redis_files(self):
        """Its append-only file has every write since it was last emptied, not only what is there now."""
        with self.redis_dump.open("ab") as dump:
            for path in (self.redis.folder / "appendonlydir").iterdir():
                dump.write(path.read_bytes())

    async def keep_redis_signals(self):
        """Published messages are in no file."""
        with self.redis_dump.open("ab", buffering=0) as dump:
            while True:
                with suppress(RedisError):
                    async with redis.asyncio.from_url(self.redis.url) as client, client.pubsub() as listener:
                        await listener.psubscribe("*")
                        async for message in listener.listen():
                            if message["type"] == "pmessage":
                                dump.write(message["data"] + b"\n")
                await asyncio.sleep(0.1)


def own_queue(worker):
    return f"only{worker}"
