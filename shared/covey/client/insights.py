"""What the dashboard shows, and the way in to it."""

from collections.abc import Sequence

from covey.client.duality import operation
from covey.client.exchange import Exchange, segment
from covey.types import Event, Page
from covey.types.batches import BatchResult
from covey.types.insights import Cause, Inbox, Overview, SignInLink, Tree


class InsightOperations(Exchange):
    @operation
    async def overview(self, window: str = "24h") -> Overview:
        """Throughput and spend over `1h`, `24h` or `30d`, and the backlog now."""
        return await self._call(Overview, "GET", "/v1/overview", window=window)

    @operation
    async def tree(
        self,
        run_id: str,
        *,
        call_id: str | None = None,
        status: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Tree:
        """A page of all the subagents below a run, each before its own."""
        path = f"/v1/runs/{segment(run_id)}/tree"
        return await self._call(Tree, "GET", path, call_id=call_id, status=status, limit=limit, cursor=cursor)

    @operation
    async def journal(
        self, run_id: str, *, without: Sequence[str] = (), limit: int = 100, cursor: str | None = None
    ) -> Page[Event]:
        """A page of a run's stored events, but for the types in `without`."""
        path = f"/v1/runs/{segment(run_id)}/journal"
        return await self._call(Page[Event], "GET", path, without=list(without) or None, limit=limit, cursor=cursor)

    @operation
    async def batch_rows(
        self,
        batch_id: str,
        *,
        only: str | None = None,
        error_code: str | None = None,
        limit: int = 50,
        cursor: str | None = None,
    ) -> Page[BatchResult]:
        """A page of results: all, or `only` the `active`, `succeeded` or `failed` ones."""
        path = f"/v1/batches/{segment(batch_id)}/rows"
        return await self._call(
            Page[BatchResult], "GET", path, only=only, error_code=error_code, limit=limit, cursor=cursor
        )

    @operation
    async def batch_failures(self, batch_id: str) -> list[Cause]:
        return (await self._call(Page[Cause], "GET", f"/v1/batches/{segment(batch_id)}/failures")).data

    @operation
    async def inbox(self, *, limit: int = 50, cursor: str | None = None) -> Inbox:
        """Like `waits`, but with one item for all that wait for the same connection or budget."""
        return await self._call(Inbox, "GET", "/v1/inbox", limit=limit, cursor=cursor)

    @operation
    async def sign_in_link(self) -> SignInLink:
        """Signs one browser in to the dashboard, with this client's key."""
        return await self._call(SignInLink, "POST", "/v1/sign-in-links")
