"""A unit of work: lock rows once, change them in memory, and write each table with one statement."""

import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, select

from covey.journal import Note
from covey.store.database import Connection, Record
from covey.store.shares import Shares
from covey.store.sql import Params, Query, among, insert_into, update_by_key
from covey.store.state import COLUMNS, MUTABLE, RunState
from covey.store.tables import journal, runs
from covey.text import dump


class Dispatch(NamedTuple):
    """A run to publish to the broker."""

    run_id: str
    job_id: str
    """Its batch or session, or else its root."""
    queue: str
    lane: str
    published_at: float


@dataclass
class Effects:
    """What other processes are told once the transaction has committed. Losing any of it only costs time."""

    dispatches: list[Dispatch] = field(default_factory=list)
    appended: dict[str, int] = field(default_factory=dict)
    """The last journal entry of each run that got one."""
    settled: list[str] = field(default_factory=list)
    fenced: dict[str, int] = field(default_factory=dict)
    """Runs taken from their worker, with the epoch that ended."""
    budget_freed: bool = False
    deliveries: bool = False
    schedule_due: bool = False
    trashed: bool = False


Receivers = Callable[[str, str], Sequence[str]]
"""The webhooks that want an event, by tenant and type."""


def locking(*conditions: ColumnElement[bool], limit: Any = None) -> Query:
    # Ids grow with time, so this order locks ancestors before descendants, in every transaction.
    statement = select(*(runs.c[name] for name in COLUMNS)).where(*conditions).order_by(runs.c.id)
    return Query(statement.limit(limit).with_for_update())


_BY_ID = locking(among(runs.c.id, "ids"))
_INSERT_RUN = insert_into(runs)
_UPDATE_RUN = update_by_key(runs, MUTABLE)
_APPEND = insert_into(journal)
_mutable = attrgetter(*MUTABLE)


class Transaction:
    """A run's lock also guards its journal, ledger rows, waits and groups."""

    def __init__(self, connection: Connection, receivers: Receivers, shares: Shares | None) -> None:
        self._connection = connection
        self._runs: dict[str, RunState] = {}
        self._created: list[tuple[RunState, Params]] = []
        self._inserts: dict[Query, list[Params]] = {}
        self._updates: dict[Query, list[Params]] = {}
        self._deferred: dict[Callable[[Transaction, list[Any]], Awaitable[None]], list[Any]] = {}
        self.budgets: dict[str, Any] = {}
        """The locked ones, which `budgets.py` looks after."""
        self.held: dict[Any, Any] = {}
        """Other locked rows, which `locks.py` looks after."""
        self.pinned: set[str] = set()
        self.receivers = receivers
        self.shares = shares or Shares()
        self._remembered: dict[tuple[Any, ...], Sequence[Record]] = {}
        self.effects = Effects()
        self.now = time.time()

    async def lock(self, ids: Iterable[str]) -> None:
        if missing := [run_id for run_id in set(ids) if run_id not in self._runs]:
            self._adopt(await self._connection.fetch(_BY_ID, {"ids": missing}))
            self.now = time.time()

    async def run(self, run_id: str) -> RunState | None:
        if run_id not in self._runs:
            await self.lock([run_id])
        return self._runs.get(run_id)

    async def existing(self, run_id: str) -> RunState:
        run = await self.run(run_id)
        if run is None:
            raise LookupError(run_id)
        return run

    async def lock_matching(self, query: Query, **params: Any) -> list[RunState]:
        return self._adopt(await self.fetch(query, **params))

    def _adopt(self, records: Sequence[Record]) -> list[RunState]:
        for record in records:
            if record[0] not in self._runs:
                run = self._runs[record[0]] = RunState(*record)
                run.stored = _mutable(run)
        return [self._runs[record[0]] for record in records]

    async def fetch(self, query: Query, **params: Any) -> Sequence[Record]:
        """Sees everything that this transaction has done so far."""
        if query.mentions(runs):  # Finding the changed runs takes a look at every locked one.
            self._queue_changed_runs()
        await self._flush()
        return await self._connection.fetch(query, params)

    async def fetch_once(self, query: Query, **params: Any) -> Sequence[Record]:
        """For what many operations ask, and may learn a moment late."""
        if (key := (query, *params.values())) not in self._remembered:
            self._remembered[key] = await self._connection.fetch(query, params)
        return self._remembered[key]

    def create(self, run: RunState, **other_columns: Any) -> None:
        self._runs[run.id] = run
        self._created.append((run, other_columns))

    def insert(self, query: Query, row: Params) -> None:
        self._inserts.setdefault(query, []).append(row)

    def update(self, query: Query, row: Params) -> None:
        """Runs after the inserts. Updates of different queries must not depend on each other's order."""
        self._updates.setdefault(query, []).append(row)

    def append(self, run: RunState, note: Note) -> None:
        run.seq += 1
        self.insert(_APPEND, {"run_id": run.id, "seq": run.seq, "kind": note.kind, "data": note.data, "at": self.now})
        self.effects.appended[run.id] = run.seq

    def announce(self, run: RunState, kind: str, /, **data: Any) -> None:
        self.append(run, Note(kind, dump(data)))

    def defer(self, handler: Callable[["Transaction", list[Any]], Awaitable[None]], item: Any) -> None:
        """Have `handler` called once, before the commit, with every item that was deferred to it."""
        self._deferred.setdefault(handler, []).append(item)

    async def complete(self) -> None:
        while self._deferred:
            handler = next(iter(self._deferred))
            await handler(self, self._deferred.pop(handler))
        for rows in self.held.values():
            rows.write_back(self)
        self._queue_changed_runs()
        await self._flush()

    def _queue_changed_runs(self) -> None:
        for run, other_columns in self._created:
            self.insert(_INSERT_RUN, {**{name: getattr(run, name) for name in COLUMNS}, **other_columns})
            run.stored = _mutable(run)
        self._created.clear()
        for run in self._runs.values():
            if (values := _mutable(run)) != run.stored:
                run.stored = values
                self.update(_UPDATE_RUN, dict(zip(MUTABLE, values, strict=True), key_id=run.id))

    async def _flush(self) -> None:
        for pending in (self._inserts, self._updates):
            for query, rows in pending.items():
                await self._connection.execute_many(query, rows)
            pending.clear()
