"""A worker's toolkits, and its watch on the consents that runs wait for."""

import asyncio
import math
import time
from functools import cached_property

from pydantic_core import from_json

from covey.backend import Backend
from covey.connections.arcade import Arcade, ArcadeError
from covey.errors import ConfigError
from covey.store import authorizations, connection_waits, connections
from covey.store.database import Record
from covey_workers.arcade.toolkit import Toolkit
from covey_workers.remote.fairness import FairLimit


class Toolkits:
    def __init__(self, backend: Backend) -> None:
        self._config = config = backend.config.arcade
        self._store = backend.store
        self._limit = FairLimit((config and config.max_concurrency) or math.inf)
        self._toolkits: dict[str, Toolkit] = {}

    @cached_property
    def _api(self) -> Arcade:
        if self._config is None:
            raise ConfigError("This worker's covey.toml has no [arcade] table.")
        return Arcade(self._config)

    def source(self, name: str) -> Toolkit:
        if name not in self._toolkits:
            self._toolkits[name] = Toolkit(name, self._api, self._store, self._limit)
        return self._toolkits[name]

    async def close(self) -> None:
        if "_api" in vars(self):
            await self._api.aclose()

    async def watch_consents(self) -> bool:
        """Ask Arcade about those that are due. True if there may be more."""
        try:
            api = self._api
        except ConfigError:  # Another worker has the key.
            return False
        due = await authorizations.take_due(self._store, time.time())
        for outcome in await asyncio.gather(*(self._check(api, row) for row in due), return_exceptions=True):
            if outcome:
                raise outcome
        return len(due) == authorizations.AT_ONCE

    async def _check(self, api: Arcade, row: Record) -> None:
        connection, generation = row["connection"], row["generation"]
        if await connection_waits.is_awaited(self._store, connection, generation):
            statuses = [await _status_of(api, flow) for flow in from_json(row["flows"])]
            if not (connected := "completed" in statuses) and statuses[0] != "failed":
                return
            await connections.advance_connection(self._store, connection, connected=connected, only_from=generation)
        await authorizations.drop(self._store, row)


async def _status_of(api: Arcade, flow: str) -> str | None:
    try:
        return await api.status(flow)
    except ArcadeError as error:
        if error.status in (404, 410):  # It has forgotten the flow. The wait's link starts a new one.
            return None
        raise ArcadeError(f"Arcade cannot say whether a user has consented: {error}") from None
