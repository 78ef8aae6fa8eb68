"""What the three have in common: batches that end when a test says so, at half price, with only successes billed."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field
from decimal import Decimal

from aiohttp import web

from covey.testing import Failure
from covey.testing.hosting import LoopbackServer

PRICE = "price = { input = 3, output = 15, cache_read = 0.3, cache_write = 3.75 }"
OUTPUT_TOKENS = 100
EXPIRED, CANCELLED = "expired", "cancelled"


@dataclass(frozen=True)
class Bill:
    prompt: str
    turn: int
    batched: bool
    input: int
    """Cached tokens included."""
    read: int = 0
    written: int = 0

    @property
    def input_usd(self):
        plain = self.input - self.read - self.written
        return (plain * 3 + self.read * Decimal("0.3") + self.written * Decimal("3.75")) / 10**6

    @property
    def usd(self):
        return (self.input_usd + Decimal(OUTPUT_TOKENS * 15) / 10**6) / (2 if self.batched else 1)

    @property
    def list_usd(self):
        return Decimal(self.input * 3 + OUTPUT_TOKENS * 15) / 10**6


@dataclass
class Job:
    id: str
    requests: dict
    created_at: float = field(default_factory=time.time)
    results: dict = field(default_factory=dict)
    """By id: a reply, a `Failure`, `EXPIRED` or `CANCELLED`."""
    ending: str | None = None
    errors: list = field(default_factory=list)
    polls: list = field(default_factory=list)


class Provider(LoopbackServer):
    """`script(prompt, turn)` gives a text, a `Call` or a `Failure`, and in a batch also `EXPIRED`."""

    def __init__(self, script=None):
        super().__init__()
        self.reset(script)

    def reset(self, script=None):
        self.script = script or (lambda prompt, turn: f"answer to {prompt[-50:]}")
        self.jobs, self.bills, self.files = {}, [], {}
        self.holds = False
        """Batches stay in progress until `finish`."""
        self.delay = 0
        self.intercept = lambda phase: None
        """Called before each phase's answer. It may return a response to give in its place."""
        self._lock = threading.RLock()

    @property
    def usd(self):
        return sum(bill.usd for bill in self.bills)

    @property
    def open_jobs(self):
        return [job for job in list(self.jobs.values()) if not job.ending]

    def answer(self, body, batched):
        prompt, turn = self.read(body)
        if isinstance(answer := self.script(prompt, turn), Failure) or answer == EXPIRED:
            return answer
        self.bills.append(bill := Bill(prompt, turn, batched, *self.count(body, batched)))
        return self.reply(answer, bill, f"{len(self.bills)}")

    def count(self, body, batched):
        return [len(json.dumps(body)) // 4]

    def work(self, job, count=None):
        with self._lock:
            for request_id in [each for each in job.requests if each not in job.results][:count]:
                job.results[request_id] = self.answer(job.requests[request_id], True)

    def finish(self, job, ending="completed"):
        with self._lock:
            if not job.ending:
                self.work(job, None if ending == "completed" else 0)
                job.results = dict.fromkeys(job.requests, ending) | job.results
                job.ending = ending

    def add_job(self, requests):
        job = Job(f"batch{time.time_ns()}", requests)
        self.jobs[job.id] = job
        return job

    async def unless_intercepted(self, phase, respond):
        return await asyncio.to_thread(self.intercept, phase) or respond()

    async def create(self, requests, show):
        if refusal := await asyncio.to_thread(self.intercept, "create"):
            return refusal
        self.validate(job := self.add_job(requests))
        return await self.unless_intercepted("created", lambda: web.json_response(show(job)))

    def validate(self, job):
        pass

    async def poll(self, http):
        (job := self.jobs[http.match_info["id"]]).polls.append(time.time())
        if not self.holds:
            self.finish(job)
        return await self.unless_intercepted("poll", lambda: web.json_response(self.show(job)))

    async def cancel(self, http):
        self.finish(job := self.jobs[http.match_info["id"]], CANCELLED)
        return web.json_response(self.show(job))

    async def listing(self, key):
        shown = [self.show(job) for job in reversed(self.jobs.values())]
        return await self.unless_intercepted("list", lambda: web.json_response({key: shown, "has_more": False}))

    async def lines(self, items):
        return await self.unless_intercepted("results", lambda: web.Response(text="\n".join(map(json.dumps, items))))

    async def live(self, http):
        answer = self.answer(await http.json(), False)
        await asyncio.sleep(self.delay)
        if isinstance(answer, Failure):
            return web.json_response(self.error(answer), status=answer.status)
        return web.json_response(answer)

    def config(self, alias="main", *lines):
        address = f'model = "{self.model}"\nbase_url = "{self.origin}{self.base}"\napi_key = "none"'
        return "\n".join([f"[models.{alias}]", address, *lines, ""])
