"""One trial: start the fleet, put it under load and faults, let it settle, and gather the evidence."""

import asyncio
import time
from contextlib import AsyncExitStack
from functools import partial

from covey import AsyncClient
from covey.broker import celery_queue, create_app
from tests.chaos import evidence, faults, jobs
from tests.chaos.evidence import Evidence, Lull
from tests.chaos.fleet import WORKERS, Fleet, own_queue
from tests.chaos.load import Users
from tests.chaos.outside import Bank, Office, Provider
from tests.chaos.pace import Pace

_UNFINISHED = """
SELECT (SELECT count(*) FROM runs WHERE finished_at IS NULL) + (SELECT count(*) FROM batches WHERE finished_at IS NULL),
       (SELECT max(finished_at) FROM runs)"""


class Trial:
    def __init__(self, stack, network, folder, options, say):
        self._options, self._say = options, say
        host = network.address("outside")
        transcript = stack.enter_context((folder / "model.dump").open("w", buffering=1))
        self._provider = stack.enter_context(Provider(host, options.seed, transcript))
        self._bank, self._office = stack.enter_context(Bank(host)), stack.enter_context(Office(host))
        config = jobs.config(self._provider.url, self._office.url, options.runs, fenced=not options.unfenced)
        environment = {"BANK_URL": self._bank.origin, "COVEY_LEASE_SECONDS": str(options.lease), "no_proxy": "*"}
        self._fleet = Fleet(stack, network, folder, config, **environment)

    async def run(self, plan):
        fleet, options = self._fleet, self._options
        connect = partial(AsyncClient, fleet.url, retry_for=120)
        for each in fleet.everyone:
            each.process.ready()
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as group:
            lasting = [group.create_task(each.supervise()) for each in fleet.everyone]
            lasting.append(group.create_task(fleet.keep_redis_signals()))
            clients = {jobs.HOME: await stack.enter_async_context(connect(fleet.deployment.api_key))}
            guest_key = (await clients[jobs.HOME].create_key(jobs.GUEST)).key
            clients[jobs.GUEST] = await stack.enter_async_context(connect(guest_key))
            await clients[jobs.GUEST].me()  # A client waits out an outage only if the API has answered it before.
            pace, seconds = Pace(), (options.faults + 1) * options.interval
            users = Users(clients, self._office, pace, options.seed, options.runs, seconds, poison=options.poison)
            await users.open_accounts()
            watch = pace.watch(fleet.database_url, options.patience)
            lasting += map(group.create_task, [pace.tick(), watch, users.answer_waits()])
            injected, _ = await asyncio.gather(faults.inject(fleet, plan, pace, self._say), users.submit_load())
            lull = await self._settle(users)
            found = await evidence.records(clients, fleet.database_url, users.diary.batch_id)
            for task in lasting:
                task.cancel()
        links = [url.rpartition("/")[2] for url in users.diary.links]
        secrets = {*fleet.credentials, guest_key, *self._office.issued, *links}
        found |= evidence.search_for_secrets(fleet, secrets, found["runs"])
        return Evidence(
            **found,
            diary=users.diary,
            billed=list(self._provider.books),
            effects=self._bank.books + self._office.books,
            faults=injected,
            exits=[exit for each in fleet.everyone for exit in each.exits],
            lull=lull,
        )

    async def _settle(self, users):
        """First everything but the runs of the user who has stayed away, and then those."""
        self._say("The faults are over.")
        await users.pause_schedules()
        for worker in range(WORKERS):  # Each must still be taking messages.
            await users.submit(f"probe {worker}", queue=own_queue(worker))
        await self._until_unfinished(sum(jobs.kind_of(p) == "parked" for p in users.diary.accepted))
        deadline = time.monotonic() + self._options.patience
        # A duplicate message, or a worker that has yet to learn that it lost a run, may linger for a moment.
        while not (lull := await asyncio.to_thread(self._look)).quiet and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        users.absent.clear()
        await self._until_unfinished(0)
        return lull

    async def _until_unfinished(self, count):
        """Or until no run has ended for a long time. The checker then finds those that are stuck."""
        fleet, seen, changed = self._fleet, None, time.monotonic()
        while time.monotonic() - changed < self._options.patience:
            left, latest = (await asyncio.to_thread(fleet.postgres.sql, fleet.database_url, _UNFINISHED)).split("|")
            if int(left) <= count:
                return
            if latest != seen:
                seen, changed = latest, time.monotonic()
            await asyncio.sleep(0.5)

    def _look(self):
        redis = self._fleet.redis
        with create_app(redis.url) as app:
            active = app.control.inspect(timeout=3, limit=WORKERS).active() or {}
        messages = sum(redis.client.llen(key) for key in redis.client.keys(celery_queue("*")))
        return Lull(messages, {name: len(tasks) for name, tasks in active.items()})
