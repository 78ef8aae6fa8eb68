"""Covey's users: they submit the load through the API, and answer what waits on them."""

import asyncio
import math
import random
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import httpx2

from covey import ApiError
from covey.errors import Unreachable
from tests.chaos import jobs
from tests.harness.mcp_remote import consent

_PARKED = 5
_TOP_UPS = 10


@dataclass
class Diary:
    """What the users were told, and what they did."""

    accepted: dict[str, str] = field(default_factory=dict)
    """Run ids by prompt."""
    tenants: dict[str, str] = field(default_factory=dict)
    """Who submitted each, by run id."""
    rows: list[str] = field(default_factory=list)
    monthly_usd: Decimal = Decimal(0)
    batch_id: str | None = None
    caps: list[tuple[float, Decimal]] = field(default_factory=list)
    """The batch's, each with a time just before it was set."""
    schedules: dict[str, str] = field(default_factory=dict)
    scheduled_until: float = 0
    approved: dict[str, float] = field(default_factory=dict)
    """When each run's approval was first sent."""
    links: set[str] = field(default_factory=set)


class Users:
    def __init__(self, clients, office, pace, seed, runs, seconds, *, poison):
        self.diary = Diary(rows=[f"row {n}" for n in range(runs // 5)], monthly_usd=jobs.monthly_usd(runs))
        self.absent = {jobs.ABSENT}
        self._clients, self._home = clients, clients[jobs.HOME]
        self._office, self._pace, self._seconds, self._poison = office, pace, seconds, poison
        self._step = math.ceil(2 * len(self.diary.rows) / _TOP_UPS) * jobs.CALL_USD
        self._jobs = _deal(random.Random(seed), runs - len(self.diary.rows) - _PARKED)

    async def open_accounts(self):
        """What lasts through all the faults."""
        client, diary = self._home, self.diary
        for name, (seconds, kind, options) in jobs.SCHEDULES.items():
            cron, prompt = f"*/{seconds} * * * * *", f"{kind} {name}@{{scheduled_at}}"
            diary.schedules[name] = (await client.set_schedule(name, cron, prompt, overlap=name, **options)).id
        diary.caps.append((time.time(), self._step))
        batch = await client.submit_batch(diary.rows, model="limited", budget_usd=self._step, max_concurrency=30)
        diary.batch_id = batch.id
        for number in range(_PARKED):
            await self.submit(f"parked {number}")

    async def submit_load(self):
        """At an even pace. The client tries again through an outage, with the same idempotency key."""
        at_once = asyncio.Semaphore(100)
        async with asyncio.TaskGroup() as group:
            for number, (prompt, options) in enumerate(self._jobs):
                await self._pace.until(self._seconds * number / len(self._jobs))
                await at_once.acquire()
                group.create_task(self.submit(prompt, **options)).add_done_callback(lambda _: at_once.release())
                if self._poison and number == len(self._jobs) // 20:
                    group.create_task(self.submit(jobs.POISON))

    async def submit(self, prompt, *, after=0, tenant=jobs.HOME, **options):
        kind, client = jobs.kind_of(prompt), self._clients[tenant]
        if kind == "delayed":
            options["start_at"] = datetime.now(UTC) + timedelta(seconds=after)
        run = await client.submit(prompt, **jobs.KINDS[kind].options, **options)
        self.diary.accepted[prompt], self.diary.tenants[run.id] = run.id, tenant
        if kind == "cancelled":
            await asyncio.sleep(after)
            await client.cancel(run.id)

    async def pause_schedules(self):
        self.diary.scheduled_until = time.time()
        for name in jobs.SCHEDULES:
            await self._home.pause_schedule(name)

    async def answer_waits(self):
        """Whatever fails in an outage is still there the next time they look."""
        while True:
            for tenant, client in self._clients.items():
                with suppress(ApiError, Unreachable):
                    await self._answer(tenant, client, (await client.waits(limit=1000)).data)
            await asyncio.sleep(0.5)

    async def _answer(self, tenant, client, waits):
        self.diary.links |= {wait.url for wait in waits if wait.url}
        for wait in waits:
            if wait.kind == "approval":
                self.diary.approved.setdefault(wait.run_id, time.time())
                await client.approve(wait.id)
        for user, url in {wait.user: wait.url for wait in waits if wait.kind == "connection"}.items():
            if user not in self.absent:
                self._office.account = jobs.account_of(tenant, user)
                with suppress(httpx2.TransportError, AssertionError):  # An error page, in an outage.
                    await asyncio.to_thread(consent, url)
        if any(wait.kind == "budget" for wait in waits):
            await self._top_up()

    async def _top_up(self):
        """In steps, which spread the batch over the faults and bring it to its cap many times."""
        caps = self.diary.caps
        if self._pace.now >= self._seconds * min(1, len(caps) / _TOP_UPS):
            caps.append((time.time(), caps[-1][1] + self._step))
            await self._home.set_batch_budget(self.diary.batch_id, caps[-1][1])


def _deal(chance, runs):
    """Prompts and options that make at least this many runs."""
    cards, deck, dealt = [name for name, kind in jobs.KINDS.items() for _ in range(kind.weight)], [], []
    while runs > 0 or deck:
        deck = deck or chance.sample(cards, len(cards))
        kind, number = deck.pop(), len(dealt)
        options = {"after": chance.uniform(0, 2), "priority": chance.choice(["high", "normal", "normal", "low"])}
        if kind != "thrifty" and chance.random() < 0.3:
            options["tenant"] = jobs.GUEST
        if kind == "connected":  # New users keep coming, so that there are consents under way at any time.
            options["user"] = f"user{number // 300 + chance.randrange(2)}"
        dealt.append((f"{kind} {number}", options | {"stream": chance.random() < 0.1}))
        runs -= jobs.KINDS[kind].runs
    return dealt
