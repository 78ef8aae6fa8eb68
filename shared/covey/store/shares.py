"""Each tenant's share of the broker and of the backlog.

Nothing here is a counter that a crash could leave wrong. A process counts rows, and goes by that count for a moment.
"""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Integer, bindparam, func, literal_column, select

from covey.config.tenants import TenantConfig, limits_by_tenant
from covey.errors import ApiError
from covey.store.database import Record
from covey.store.sql import Query, word
from covey.store.state import TRASH
from covey.store.tables import runs, waits
from covey.types import Priority, RunStatus, WaitKind

Fetch = Callable[..., Awaitable[Sequence[Record]]]

_TRUSTED_FOR, _FULL_FOR = 1, 0.1


class Flow(NamedTuple):
    """The runs that share one cap, and keep their order."""

    queue: str
    tenant: str
    priority: str


class Room(NamedTuple):
    messages: int
    lane: str
    """The priority that they get in the broker."""


@dataclass(slots=True)
class _Credit:
    left: int
    until: float
    empty_until: float
    """Before this time, nobody counts again just because nothing is left."""
    lane: str = ""


HELD_BACK = (runs.c.queued_at.is_not(None), runs.c.published_at.is_(None))
IN_FLOW = tuple(runs.c[name] == bindparam(name) for name in Flow._fields)


def _count(*conditions: ColumnElement[bool]) -> Query:
    found = select(literal_column("1", Integer)).where(*conditions).limit(bindparam("most", type_=Integer))
    return Query(select(func.count()).select_from(found.subquery()))


_QUEUED = _count(runs.c.tenant == bindparam("tenant"), runs.c.status == word(RunStatus.QUEUED))
_LIMITED = _count(
    waits.c.tenant == bindparam("tenant"), waits.c.outcome.is_(None), waits.c.kind == word(WaitKind.RATE_LIMIT)
)
_AHEAD = _count(*IN_FLOW, *HELD_BACK, runs.c.queued_at < bindparam("since"))
_by_flow = select(runs.c.tenant, runs.c.priority, func.count()).group_by(runs.c.tenant, runs.c.priority)
_by_lane = _by_flow.add_columns(runs.c.lane).group_by(runs.c.lane)
_PUBLISHED = Query(_by_lane.where(runs.c.queue == bindparam("queue"), runs.c.published_at.is_not(None)))
# As a range, since SQLite would otherwise read every run in order of tenant.
_RUNNING = Query(_by_flow.where(runs.c.queue == bindparam("queue"), runs.c.owner.between(word(""), word("~"))))


class Shares:
    def __init__(self, tables: Mapping[str, TenantConfig] | None = None) -> None:
        self._limits = limits_by_tenant(tables or {})
        self._publishing: dict[Flow, _Credit] = {}
        self._accepting: dict[str, _Credit] = {}
        self.capped = tables is not None
        """Otherwise every run is published at once."""

    def _limits_of(self, tenant: str) -> TenantConfig:
        return self._limits.get(tenant) or self._limits["*"]

    def take(self, flow: Flow) -> str | None:
        """The lane for one more message, if the last count left room for it."""
        if not self.capped:
            return flow.priority
        if (credit := self._publishing.get(flow)) and credit.left and credit.until > time.monotonic():
            credit.left -= 1
            return credit.lane
        return None

    async def grant(self, fetch: Fetch, flow: Flow, wanted: int, since: float) -> Room:
        """Room for some of the runs that were queued at `since`. Earlier ones that are held back keep theirs."""
        if (credit := self._publishing.get(flow)) and credit.empty_until > time.monotonic():
            return Room(0, flow.priority)
        free, lane = await self.room(fetch, flow)
        if free:
            free -= (await fetch(_AHEAD, **flow._asdict(), since=since, most=free))[0][0]
        # Other processes see the same room, so only a part of it is kept for later.
        left, now = min(max(0, free - wanted), self._limits_of(flow.tenant).max_published // 4), time.monotonic()
        self._publishing[flow] = _Credit(left, now + _TRUSTED_FOR, now + _FULL_FOR * (wanted > free), lane)
        return Room(min(free, wanted), lane)

    async def room(self, fetch: Fetch, flow: Flow) -> Room:
        cap = self._limits_of(flow.tenant).max_published
        if not self.capped:
            return Room(cap, flow.priority)
        published = await fetch(_PUBLISHED, queue=flow.queue)
        own = {lane: n for tenant, priority, n, lane in published if (tenant, priority) == (flow.tenant, flow.priority)}
        free, rivals = max(0, cap - sum(own.values())), {row[0] for row in published} - {flow.tenant, TRASH}
        # Once it has yielded it goes on yielding until it has drained, or its later runs would starve its earlier ones.
        yields = Priority.LOW in (flow.priority, *own) or (
            free and rivals and await _has_its_share(fetch, flow, rivals)
        )
        return Room(free, Priority.LOW if yields else flow.priority)

    async def accept(self, fetch: Fetch, tenant: str) -> None:
        """Count one more run, or refuse it."""
        limit, credit, now = self._limits_of(tenant).max_backlog, self._accepting.get(tenant), time.monotonic()
        if credit is None or now >= (credit.until if credit.left else credit.empty_until):
            backlog = 0
            for query in (_QUEUED, _LIMITED):
                backlog += (await fetch(query, tenant=tenant, most=limit - backlog))[0][0]
            # A long backlog is slow to count, and a flood must not make that the writer's main work.
            pause = min(_TRUSTED_FOR, backlog / 100_000)
            credit = self._accepting[tenant] = _Credit(limit - backlog, now + _TRUSTED_FOR, now + pause)
        if not credit.left:
            detail = f"The tenant has {limit:,} runs that wait for a worker or for a model's rate limit"
            raise ApiError(429, "backlog_full", f"{detail}, which is its max_backlog. Try again later.")
        credit.left -= 1


async def _has_its_share(fetch: Fetch, flow: Flow, rivals: set[str]) -> bool:
    """Whether this priority has already won the tenant an equal part of the busy slots.

    The broker's priorities are strict, so a tenant that never ran out of urgent runs would shut the others out.
    """
    running: Counter[str] = Counter()
    won = 0
    for tenant, priority, count in await fetch(_RUNNING, queue=flow.queue):
        running[tenant] += count
        won += count * (tenant == flow.tenant and priority in (Priority.HIGH, flow.priority))
    return won > 0 and won * len({*running, *rivals}) >= running.total()
