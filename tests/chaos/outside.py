"""The world outside Covey: a model provider, a bank and an MCP server. Each keeps its own books."""

import asyncio
import json
import random
import time
from collections import Counter
from dataclasses import dataclass

from aiohttp import web

from covey.testing import Call, Failure, Reply, ScriptedModel, Tokens
from covey.testing.hosting import LoopbackServer
from tests.chaos import jobs
from tests.chaos.tools import DONE
from tests.harness.mcp_remote import Remote


@dataclass
class Billed:
    """A model call. It is billed as it arrives, whether or not the reply gets back."""

    prompt: str
    turn: int
    serial: str
    """The text of its reply."""
    after: list[str]
    """The serials of the replies in the conversation that it was sent."""
    results: list[str]
    tokens: Tokens
    """The input differs for each call of a run, which ties the call to one ledger row."""
    provider_key: str
    """Each worker process has its own."""
    at: float

    @property
    def cost(self):
        return self.tokens.input * jobs.NANOS_PER_INPUT + self.tokens.output * jobs.NANOS_PER_OUTPUT


@dataclass
class Effect:
    tool: str
    serial: str
    index: int
    """The reply that asked for it, and which of its calls."""
    account: str | None
    at: float

    @classmethod
    def of(cls, tool, key, account=None):
        serial, _, index = key.partition("/")
        return cls(tool, serial, int(index), account, time.time())


class Provider(ScriptedModel):
    def __init__(self, host, seed, transcript):
        super().__init__(self._answer, host=host, record=False)
        self.books = []
        self._seed, self._transcript = seed, transcript
        self._asked = Counter()

    def _answer(self, request):
        prompt, turn, key = request.prompt, request.turn, request.headers["Authorization"].removeprefix("Bearer ")
        print(json.dumps(request.body), file=self._transcript)
        self._asked[prompt] += 1
        kind, chance = jobs.kind_of(prompt), random.Random(f"{self._seed} {prompt} {turn}")
        if kind == "flaky" and self._asked[prompt] == 1:
            return Failure(503, f"Overloaded, for the key {key}", headers={"Retry-After": "3"})
        serial = f"reply-{len(self.books)}"
        tokens = Tokens(self._asked[prompt], chance.randrange(jobs.MAX_OUTPUT * 4 // 5, jobs.MAX_OUTPUT))
        replies = [message["content"] for message in request.messages if message["role"] == "assistant"]
        after = replies[len(replies) - turn :]
        self.books.append(Billed(prompt, turn, serial, after, request.results, tokens, key, request.received_at))
        calls = [
            call if call.name == "fan_out" else Call(call.name, {**call.arguments, "key": f"{serial}/{index}"})
            for index, call in enumerate(jobs.calls_for(prompt, turn))
        ]
        return Reply(serial, calls, tokens, delay=3600 if kind == "hanging" else chance.uniform(0.05, 0.6))


class Bank(LoopbackServer):
    def __init__(self, host):
        super().__init__(host=host)
        self.books = []

    def routes(self):
        return [web.post("/{tool}", self._act)]

    async def _act(self, request):
        self.books.append(Effect.of(request.match_info["tool"], await request.text()))
        await asyncio.sleep(0.2)
        return web.Response(text=DONE)


class Office(Remote):
    """Its tokens expire during the load, and a refresh token that is used twice revokes the grant."""

    def __init__(self, host):
        super().__init__(host)
        self.books = []
        self.lifetime = 40
        self.after_call = self._book

    async def _book(self, tool, request):
        key = (await request.json())["params"]["arguments"]["key"]
        grant = self.access[request.headers["Authorization"].removeprefix("Bearer ")]
        self.books.append(Effect.of(f"office__{tool}", key, grant.account))
        await asyncio.sleep(0.2)
