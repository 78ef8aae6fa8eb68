"""The sessions of one server, by tenant and user."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, NamedTuple

from covey_workers.mcp.session import Session
from covey_workers.remote.source import Catalogue

_MAX_IDLE = 50


class Owner(NamedTuple):
    tenant: str
    user: str | None
    account: str | None = None
    """None for the default one, while any would do."""


class Pool:
    def __init__(
        self,
        transport: Callable[[Owner, Session], AbstractAsyncContextManager[Any]],
        idle_timeout: float,
        elicits: bool,
    ) -> None:
        self._transport = transport
        self._idle_timeout = idle_timeout
        self._elicits = elicits
        self._sessions: dict[Owner, Session] = {}
        self._idle: dict[Session, asyncio.TimerHandle] = {}
        self._alive: set[Session] = set()

    @asynccontextmanager
    async def use(self, owner: Owner, generation: int) -> AsyncIterator[Session]:
        """Those who come while a session is opening share it, and its failure."""
        session = self._sessions.get(owner)
        if session is None or not session.usable or session.generation < generation:
            if session:
                self.retire(owner, session)
            session = self._open(owner, generation)
        if timer := self._idle.pop(session, None):
            timer.cancel()
        session.users += 1
        try:
            yield session
        finally:
            session.users -= 1
            if not session.users:
                self._rest(owner, session)

    def cached_catalogue(self, owner: Owner, generation: int) -> Catalogue | None:
        session = self._sessions.get(owner)
        return session.catalogue if session and session.usable and session.generation >= generation else None

    def retire(self, owner: Owner, session: Session) -> None:
        """Give it to nobody else, and close it once its calls in flight have ended."""
        if self._sessions.get(owner) is session:
            del self._sessions[owner]
        if not session.users:
            self._close(session)

    async def close(self) -> None:
        for session in self._alive:
            session.close()
        if self._alive:
            await asyncio.wait([session.task for session in self._alive], timeout=5)

    def _open(self, owner: Owner, generation: int) -> Session:
        session = self._sessions[owner] = Session(
            lambda opening: self._transport(owner, opening), generation, self._elicits
        )
        self._alive.add(session)

        def ended(_: object) -> None:
            self._alive.discard(session)
            self.retire(owner, session)

        session.task.add_done_callback(ended)
        return session

    def _rest(self, owner: Owner, session: Session) -> None:
        if self._sessions.get(owner) is not session or not session.usable:
            return self.retire(owner, session)
        self._idle[session] = asyncio.get_running_loop().call_later(self._idle_timeout, self._close, session)
        if len(self._idle) > _MAX_IDLE:  # Or a morning's users would each leave a process behind for minutes.
            self._close(next(iter(self._idle)))
        return None

    def _close(self, session: Session) -> None:
        if timer := self._idle.pop(session, None):
            timer.cancel()
        session.close()
