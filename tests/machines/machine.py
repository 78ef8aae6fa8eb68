"""What the state machines share: a real store, emptied for each example, and two workers' leases."""

import asyncio
from functools import cache
from types import SimpleNamespace

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine
from sqlalchemy import delete, select

from covey.store import claims, leases, sweeps
from covey.store.sql import Query
from covey.store.tables import Row

WORKERS = st.sampled_from(["w1", "w2"])
TICK = 100
"""The clock moves by this much. Deadlines lie halfway between ticks, so that real time decides nothing."""
SPANS = st.sampled_from([TICK / 2, TICK * 3 / 2])
PICKS = st.integers(0, 11)

_EMPTY = [Query(delete(table)) for table in Row.metadata.tables.values()]


@cache
def _everything(table):
    return Query(select(table).order_by(*table.primary_key))


def pick(items, number):
    """Counts from the newest, so that the simplest choice is mostly one that is still live."""
    items = list(items)
    return items[-1 - number % len(items)]


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, bench):
        super().__init__()
        self.bench, self.store = bench, bench.store

        async def empty(tx):
            for query in _EMPTY:
                await tx.fetch(query)

        async def start():
            await self.store.write(empty)

        self.do(start())
        self.store.stored_definitions.clear()
        bench.commits.clear()
        bench.skipped = 0

    def do(self, operation):
        return self.bench.loop.run_until_complete(operation)

    def at_once(self, operations):
        """They share one group commit. Returns each one's result or exception."""

        async def together():
            return await asyncio.gather(*operations, return_exceptions=True)

        return self.do(together())

    def rows(self, table):
        return [SimpleNamespace(**dict(row)) for row in self.do(self.store.fetch(_everything(table)))]

    def claim(self, run_id, worker="w1"):
        return self.do(claims.claim_run(self.store, run_id, worker))

    def advance_clock(self):
        self.bench.skipped += TICK

    async def lose(self, worker):
        """Its lease ends, another worker takes its runs back, and then it wakes up as if from a pause."""
        registration = leases.Registration(worker, worker, (), 1, 0.0)
        await leases.renew_lease(self.store.database, registration, -1)
        await sweeps.recover_orphans(self.store, "judge")
        await leases.renew_lease(self.store.database, registration, 3600)
