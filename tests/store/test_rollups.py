"""Whatever has been rolled up, and whenever, a report equals the plain sum of the ledger."""

import asyncio
import itertools
import random
import time
from collections import Counter, defaultdict

import pytest

from covey.errors import CoveyError
from covey.money import to_nanos
from covey.store import Store, endings, rollups
from covey.store.audits import audit_budgets
from covey.store.budgets import Period, Ref
from covey.store.costs import sum_costs
from covey.store.insights.overview import read_overview
from covey.store.rollups import roll_up
from covey.store.sql import Query, insert_into, update_by_key
from covey.store.submissions import submit_run
from covey.store.sums import DAY, stragglers
from covey.store.tables import ledger, runs
from covey.types import CostGroup
from covey.types.insights import Window
from tests.harness.runs import NEW

NAMES = {"user": "user_id", "batch": "batch_id", "schedule": "schedule_id"}
GROUPINGS = [(), *((name,) for name in CostGroup), ("day", "agent", "model"), ("user", "model"), tuple(CostGroup)]


class Books:
    def __init__(self, store):
        self.store, self.rows, self.random, self.now = store, [], random.Random(1), time.time()
        self.numbers = itertools.count()

    def outcome(self, status):
        cost = None if status in ("open", "cut_off") else self.random.choice([None, *range(0, 900, 100)])
        return {"status": status, "cost": cost, "saved_by_caching": self.random.randrange(-5, 20) if cost else 0}

    async def add(self, times):
        pick, new = self.random.choice, []
        for at in times:
            row = {c.name: None if c.nullable else 0 if c.type.python_type is int else "" for c in ledger.c}
            row |= {"run_id": f"run_{next(self.numbers)}", "bound": 1000, "at": at, "tenant": pick(["a", "a", "b"])}
            row |= {"user_id": pick([None, "u", "v"]), "agent": pick("xy"), "model": pick([None, "m", "n"])}
            row |= {"batch_id": pick([None, "batch_1"]), "day": time.strftime("%Y-%m-%d", time.gmtime(at))}
            new.append(row | self.outcome(pick(["answered"] * 4 + ["open", "cut_off", "refused", "fee"])))
        self.rows += new
        await self.write(insert_into(ledger), new)

    async def settle(self, count):
        late = [
            r for r in self.rows if r["status"] == "open" or (r["status"] == "cut_off" and r["at"] > self.now - 6 * DAY)
        ]
        for row in (chosen := self.random.sample(late, count)):
            row |= self.outcome(self.random.choice(["answered", "cut_off"]))
        keyed = [{**row, **{f"key_{c.name}": row[c.name] for c in ledger.primary_key}} for row in chosen]
        await self.write(update_by_key(ledger, ["status", "cost", "saved_by_caching"]), keyed)

    async def write(self, query, rows):
        async with self.store.database.transaction() as connection:
            await connection.execute_many(query, rows)

    async def check(self):
        ends = sorted(
            self.random.choice([row["at"], row["at"] // DAY * DAY]) for row in self.random.sample(self.rows, 2)
        )
        spans = [(0.0, 1e12), ends, ends[::-1], (ends[0], ends[0] + 3000)]
        for by, (since, until) in itertools.product(GROUPINGS, spans):
            expected = defaultdict(Counter, {} if by else {(): Counter()})
            for row in self.rows:
                if row["tenant"] == "a" and row["status"] != "open" and since <= row["at"] < until:
                    expected[tuple(row[NAMES.get(name, name)] for name in by)].update(
                        cost=row["cost"] or 0,
                        saved=row["saved_by_caching"],
                        calls=row["status"] in ("answered", "cut_off"),
                        unknown=row["cost"] is None,
                    )
            report = await sum_costs(self.store, ["a"], since, until, tuple(map(CostGroup, by)))
            assert {
                tuple(c.group.values()): (
                    to_nanos(c.cost_usd),
                    to_nanos(c.list_usd),
                    c.usage.model_calls,
                    c.cost_complete,
                )
                for c in report
            } == {key: (n["cost"], n["cost"] + n["saved"], n["calls"], not n["unknown"]) for key, n in expected.items()}
        for window in Window:
            overview = await read_overview(self.store, "a", window)
            for period in overview.periods:
                start = period.starts_at.timestamp()
                mine = [r for r in self.rows if r["tenant"] == "a" and start <= r["at"] < start + overview.step_s]
                assert to_nanos(period.cost_usd) == sum(row["cost"] or 0 for row in mine)


@pytest.fixture
async def books(store):
    books = Books(store)
    await books.add(books.now - 100 - books.random.random() ** 4 * 10 * DAY for _ in range(400))
    await books.add([books.now // DAY * DAY - DAY] * 20)
    return books


async def catch_up(store, **options):
    while await roll_up(store, **options):
        pass


async def test_reports_are_exact_at_every_step_while_calls_settle_late(store, books):
    await books.check()
    for days in (5, 1, 0.01, 0.0007):
        await catch_up(store, lag=days * DAY)
        await books.settle(10)
        await books.add([time.time()] * 5)
        await books.check()


async def test_once_rolled_up_a_report_no_longer_reads_the_settled_rows(store, books):
    await catch_up(store)
    await books.settle(30)
    await catch_up(store)
    before = await sum_costs(store, ["a", "b"], 0.0, 1e12, (CostGroup.TENANT,))
    await store.write(lambda tx: tx.fetch(Query(ledger.delete().where(ledger.c.status == "answered"))))
    assert await sum_costs(store, ["a", "b"], 0.0, 1e12, (CostGroup.TENANT,)) == before


async def test_workers_side_by_side_count_nothing_twice_however_many_rows_share_an_instant(location, store, books):
    await books.add([books.now - 2 * DAY] * (rollups.CHUNK * 2))
    others = [Store(location) for _ in range(2)]
    for _ in range(2):
        await asyncio.gather(*map(catch_up, [store, *others]))
        await books.settle(100)
    for other in others:
        await other.aclose()
    [report] = await sum_costs(store, ["a"], 0.0, 1e12, ())
    assert to_nanos(report.cost_usd) == sum(row["cost"] or 0 for row in books.rows if row["tenant"] == "a")


async def test_a_worker_whose_clock_is_behind_has_its_rows_counted_and_says_so(store, books, monkeypatch):
    await catch_up(store)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: books.now - 5000)
        with pytest.raises(CoveyError, match="behind the database's"):
            await roll_up(store)
    await catch_up(store)
    await books.add([books.now - 4990] * 20)
    await books.check()


async def test_the_dearest_come_first_across_tenants(store, books):
    by = (CostGroup.TENANT, CostGroup.USER)
    costs = sorted((cost.cost_usd for cost in await sum_costs(store, ["a", "b"], 0.0, 1e12, by)), reverse=True)
    assert await rollups.tenants_in_ledger(store) == ["a", "b"]
    assert [cost.cost_usd for cost in await sum_costs(store, ["b", "a"], 0.0, 1e12, by, top=4)] == costs[:4]


async def test_throughput_is_the_same_before_and_after_it_is_rolled_up(store):
    for age in (0, 200, 200, 2 * 3600, 3 * DAY, 40 * DAY):
        await endings.cancel_run(store, "default", run_id := await submit_run(store, NEW), None)
        backdate = Query(runs.update().where(runs.c.id == run_id).values(finished_at=time.time() - age))
        await store.write(lambda tx, query=backdate: tx.fetch(query))
    for _ in range(2):
        found = [await read_overview(store, "default", window) for window in Window]
        assert [sum(period.ended["cancelled"] for period in each.periods) for each in found] == [3, 4, 5]
        await catch_up(store)


async def test_a_new_budget_counts_its_period_however_much_is_rolled_up_and_an_audit_agrees(store, books):
    start = books.now // DAY * DAY - 8 * DAY

    async def used(ref):
        async def read(tx):
            return tx.budgets[ref.id].used

        return await store.write(read, budgets=[ref])

    def expected(user):
        rows = [r for r in books.rows if r["tenant"] == "a" and r["at"] >= start and user in (None, r["user_id"] or "")]
        return sum(row["bound"] if row["cost"] is None else row["cost"] for row in rows)

    made = {}
    for days, user in itertools.product((5, 0.001), (None, "", "u")):
        await catch_up(store, lag=days * DAY)
        await books.settle(3)
        ref = Ref(f"budget_{days}{user}", Period("p", "a", user, start, books.now + DAY, 1))
        assert await used(ref) == expected(made.setdefault(ref, user))
    await books.add([time.time()] * 20)
    await audit_budgets(store)
    assert {ref: await used(ref) for ref in made} == {ref: expected(user) for ref, user in made.items()}


async def test_calls_that_settle_behind_many_that_do_not_are_rolled_up_too(store):
    books = Books(store)
    books.outcome = lambda _: {"status": "open", "cost": None, "saved_by_caching": 0}
    await books.add([books.now - DAY] * 500)
    await catch_up(store)
    last = ledger.c.run_id == max(row["run_id"] for row in books.rows)
    await store.write(lambda tx: tx.fetch(Query(ledger.update().where(last).values(status="answered"))))
    for _ in range(3):
        await roll_up(store)
    assert len(await store.fetch(Query(stragglers.select()))) == 499
