"""Receives webhooks on loopback, and checks their signatures with the reference library."""

from collections import defaultdict

from aiohttp import web
from standardwebhooks import Webhook

from covey.testing.hosting import LoopbackServer
from tests.harness.waiting import until

SECRET = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="


class Receiver(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.received = defaultdict(list)
        self.answers = {}
        """By webhook, an async function that makes the response."""

    def routes(self):
        return [web.post("/{name}", self._receive)]

    async def _receive(self, request):
        name, event = request.match_info["name"], Webhook(SECRET).verify(await request.read(), dict(request.headers))
        self.received[name].append({**event, "id": request.headers["webhook-id"]})
        return await self.answers[name]() if name in self.answers else web.Response(status=204)

    def events(self, kind, name="ops", **data):
        return [e for e in self.received[name] if e["type"] == kind and data.items() <= e["data"].items()]

    def gets(self, kind, name="ops", **data):
        """The data of the first such event, once it has come."""
        return until(lambda: self.events(kind, name, **data), f"{kind} with {data}")[0]["data"]
