"""Sessions. To send one a message, give its id as a run's `session_id`."""

from typing import Any, TypedDict, Unpack

from covey.client.duality import operation
from covey.client.exchange import Exchange, given, key_of, segment
from covey.types import Message, Page
from covey.types.sessions import Session


class SessionSettings(TypedDict, total=False):
    agent: str | None
    model: str | None
    goal: str | None
    on_busy: str | None
    project: str | None
    pinned: bool | None
    metadata: dict[str, Any] | None


class SessionOptions(SessionSettings, total=False):
    user: str | None
    source: str | None
    from_run: str | None
    idempotency_key: str | None


class SessionFilters(TypedDict, total=False):
    user: str | None
    source: str | None
    project: str | None
    pinned: bool | None


def _path(session_id: str, rest: str = "") -> str:
    return f"/v1/sessions/{segment(session_id)}{rest}"


class SessionOperations(Exchange):
    @operation
    async def create_session(self, **options: Unpack[SessionOptions]) -> Session:
        return await self._call(Session, "POST", "/v1/sessions", body := given(options), key_of(body))

    @operation
    async def fork_session(self, session_id: str, **options: Unpack[SessionOptions]) -> Session:
        """A copy of the runs that have ended, or of those up to `from_run`."""
        return await self._call(Session, "POST", _path(session_id, "/fork"), body := given(options), key_of(body))

    @operation
    async def session(self, session_id: str) -> Session:
        return await self._call(Session, "GET", _path(session_id))

    @operation
    async def sessions(
        self, *, limit: int = 50, cursor: str | None = None, **filters: Unpack[SessionFilters]
    ) -> Page[Session]:
        return await self._call(Page[Session], "GET", "/v1/sessions", limit=limit, cursor=cursor, **filters)

    @operation
    async def session_messages(self, session_id: str, *, limit: int = 100, cursor: str | None = None) -> Page[Message]:
        """Those of the latest `limit` runs, oldest first. The cursor leads to earlier runs."""
        return await self._call(Page[Message], "GET", _path(session_id, "/messages"), limit=limit, cursor=cursor)

    @operation
    async def update_session(self, session_id: str, **changes: Unpack[SessionSettings]) -> Session:
        """None clears `model`, `goal` or `project`."""
        return await self._call(Session, "PATCH", _path(session_id), changes)

    @operation
    async def delete_session(self, session_id: str) -> Session:
        return await self._call(Session, "DELETE", _path(session_id))
