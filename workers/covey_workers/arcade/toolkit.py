"""One toolkit: list its tools, and execute one at most once."""

import asyncio
import re
import time
from typing import Any

from covey.connections.arcade import Arcade, ArcadeError, Authorization, user_id
from covey.fields import ARCADE
from covey.store import Store, connections
from covey.store.connection_waits import Ask
from covey.store.database import Record
from covey.store.store import outlasting
from covey.text import dump
from covey_workers.arcade.shapes import Execution, Function, Output, ToolPage
from covey_workers.history import Call
from covey_workers.remote.fairness import FairLimit
from covey_workers.remote.listings import Listings
from covey_workers.remote.notes import recall, remember
from covey_workers.remote.source import CATALOGUE_SECONDS, MAX_TOOLS, Catalogue, Offer
from covey_workers.remote.troubles import NeedsConsent, OutcomeUnknown, ServerDown, Unusable
from covey_workers.stretch import Stretch
from covey_workers.tools.protocol import Result
from covey_workers.usercode import as_text

_PAGE = 100
_FAILED = "Arcade says that the user's authorization failed or was refused."


class Toolkit:
    def __init__(self, name: str, api: Arcade, store: Store, limit: FairLimit) -> None:
        self.name = name
        self.config = api.config
        self.limit = limit
        self._toolkit = name.removeprefix(ARCADE)
        self._api = api
        self._store = store
        self._listings = Listings()
        self._catalogue: Catalogue | None = None
        self._listed_at = 0.0

    async def catalogue(self, stretch: Stretch, *, hurried: bool) -> Catalogue:
        if self._catalogue and time.monotonic() - self._listed_at < CATALOGUE_SECONDS:
            return self._catalogue
        return await self._listings.get(None, self._list, hurried)

    async def _list(self) -> Catalogue:
        offers: dict[str, Offer] = {}
        offset = 0
        while True:
            query = {"toolkit": self._toolkit, "format": "openai", "limit": _PAGE, "offset": offset}
            try:
                page = await self._api.ask(ToolPage, "GET", "/v1/formatted_tools", params=query)
            except ArcadeError as error:
                raise ServerDown(str(error), transient=error.transient) from None
            found = [self._offer(item.function) for item in page.items or ()]
            offers, offset = {offer.name: offer for offer in found} | offers, offset + len(found)
            if not found or (len(found) < _PAGE if page.total_count is None else offset >= page.total_count):
                break
            if offset > MAX_TOOLS:
                raise ServerDown("its list of tools does not end", transient=False)
        self._catalogue, self._listed_at = Catalogue.of(offers.values()), time.monotonic()
        return self._catalogue

    def _offer(self, function: Function) -> Offer:
        toolkit = re.sub("[_-]", "[_-]?", self._toolkit)
        name = re.sub(rf"(?i)^{toolkit}[._](?=.)", "", function.name)
        # Arcade's own pages write `Gmail.SendEmail`, so that is what people put in a pattern.
        dotted = re.sub(rf"(?i)^({toolkit})_", r"\1.", function.name)
        return Offer(name, function.description, function.parameters or {}, full_names=(function.name, dotted))

    async def call(self, stretch: Stretch, call: Call, tool: Offer, arguments: dict[str, Any]) -> Result:
        await self._unless_refused(stretch, call, tool)
        if result := await self._execute(stretch, tool, arguments):
            return result
        await self._authorize(stretch, call, tool)
        # The consent came just now. The first request was refused, so this is still the tool's first run.
        if result := await self._execute(stretch, tool, arguments):
            return result
        raise Unusable("Arcade refuses the call, though it says that the user has authorized it.")

    async def require_consent(self, stretch: Stretch, call: Call, tool: Offer | None) -> None:
        if tool is None:
            raise Unusable("Arcade asks for consent tool by tool. Name the tools that you need in its place.")
        await self._unless_refused(stretch, call, tool)
        await self._authorize(stretch, call, tool)

    async def _execute(self, stretch: Stretch, tool: Offer, arguments: dict[str, Any]) -> Result | None:
        """None if it did not run for want of consent."""
        body = {"tool_name": tool.full_names[0], "input": arguments, "user_id": _user_of(stretch)}
        try:
            async with asyncio.timeout(stretch.agent.tool_timeout):
                execution = await self._api.request(Execution, "POST", "/v1/tools/execute", json=body)
        except ArcadeError as error:
            if not error.never_ran:
                raise OutcomeUnknown(str(error)) from None
            if error.status == 403:
                return None
            if error.transient or error.status == 401:
                raise ServerDown(str(error), transient=error.transient) from None
            raise Unusable(f"Arcade refused it: {error}") from None
        output = execution.output or Output()
        if output.authorization and output.authorization.status != "completed" and output.value is None:
            return None
        if output.error:
            return Result("\n".join(filter(None, [output.error.message, output.error.additional_prompt_content])), True)
        if not execution.success and output.value is None:
            raise OutcomeUnknown("Arcade reported neither a success nor an error")
        return Result(as_text(output.value), is_error=execution.success is False)

    async def _authorize(self, stretch: Stretch, call: Call, tool: Offer) -> None:
        """Returns if the user has consented."""
        if (flow := await self._start_flow(stretch, tool)) is None:
            return
        scopes = sorted(flow.scopes or ())
        key = dump([self.config.base_url, self.name, scopes or tool.name])
        connection = connections.connection_id(stretch.run.tenant, stretch.run.user_id, key)
        row = await self._read(connection)
        # A consent between those two steps would never wake the run, so ask again with the generation in hand.
        if row and row["connected_at"] and (flow := await self._start_flow(stretch, tool)) is None:
            return
        generation = row["generation"] if row else 0
        remember(stretch, call, f"consent {tool.full_names[0]}", [connection, generation])
        ask = Ask(None, self.name, scopes, {"tool": tool.full_names[0], "flow": str(flow.id)})
        raise NeedsConsent(connection, generation, ask)

    async def _start_flow(self, stretch: Stretch, tool: Offer) -> Authorization | None:
        try:
            flow = await self._api.authorize(tool.full_names[0], _user_of(stretch))
        except ArcadeError as error:
            raise ServerDown(str(error), transient=error.transient) from None
        if flow.status != "completed" and (flow.status == "failed" or not flow.id):
            raise Unusable(_FAILED)
        return None if flow.status == "completed" else flow

    async def _unless_refused(self, stretch: Stretch, call: Call, tool: Offer) -> None:
        """Raises if the consent that this call has waited for ended in failure."""
        if awaited := recall(stretch, call, f"consent {tool.full_names[0]}"):
            connection, generation = awaited
            if (row := await self._read(connection)) and row["generation"] > generation and not row["connected_at"]:
                raise Unusable(_FAILED)

    async def _read(self, connection: str) -> Record | None:
        return await outlasting(lambda: connections.read_connection(self._store, connection))


def _user_of(stretch: Stretch) -> str:
    return user_id(stretch.run.tenant, stretch.run.user_id)
