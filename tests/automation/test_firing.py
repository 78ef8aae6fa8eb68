"""The rules of firing, on a real database with a clock that the test sets."""

import asyncio
import time
from contextlib import aclosing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from covey import ApiError
from covey.config import parse_config
from covey.store import Store, ceilings, claims, endings, leases, parking, sweeps, transaction
from covey.store.schedules import controls, firing, views
from covey.store.sql import Query
from covey.store.tables import budgets, schedules
from covey.store.waits import Want
from covey.types import RunError, WaitKind
from covey.types.schedules import ScheduleSpec
from tests.harness.runs import runs_where, view

NOON = datetime(2040, 1, 31, 12, tzinfo=UTC).timestamp()
AGENT = '[agents.default]\nmodel = "openai:gpt-4o-mini"\n'


def configured(text=AGENT):
    return parse_config(text, Path("covey.toml"))


class Hourly:
    """A schedule that is made at 11:59, so that its instant number 0 is noon."""

    def __init__(self, store):
        self.store, self.config, self.now = store, configured(), NOON - 60

    async def set(self, name="it", by_operator=True, **rules):
        spec = ScheduleSpec(**{"cron": "0 * * * *", "input": "go", **rules})
        self.id, _ = await controls.upsert(self.store, "default", name, spec, by_operator=by_operator)

    async def tick(self, hour=None, late=1):
        self.now = self.now if hour is None else NOON + hour * 3600 + late
        while await firing.fire_due(self.store, self.config):
            pass

    async def firings(self):
        return (await views.list_firings(self.store, self.id, 10**4, None)).data[::-1]

    async def history(self):
        hour = lambda each: round((each.scheduled_at.timestamp() - NOON) / 3600, 2)  # noqa: E731
        return {hour(each): each.reason.code if each.reason else each.status for each in await self.firings()}

    async def claim(self):
        [run] = await runs_where(self.store, status="queued")
        return await claims.claim_run(self.store, run.id, "w")

    async def finish(self, error=None):
        claim, error = await self.claim(), error and RunError(code=error, message="It broke.")
        await claims.finish_run(self.store, claim, claims.Progress(), error=error)
        await self.tick()
        return await view(self.store, claim.run_id)

    async def park(self, kind):
        want = Want(kind, "subject", NOON + 10**6, "{}" if kind.on_person else None)
        await parking.park_run(self.store, await self.claim(), claims.Progress(), [want])

    def view(self):
        return views.get_schedule(self.store, "default", self.id)


@pytest.fixture
def hourly(store, monkeypatch):
    made = Hourly(store)
    for module in (transaction, firing, sweeps, ceilings):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: made.now, monotonic=time.monotonic))
    return made


@pytest.mark.parametrize(
    ("overlap", "history"),
    [
        ("skip", ["started", "overlap", "overlap", "overlap"]),
        ("queue", ["started", "backlog", "queued", "queued"]),
        ("replace", ["replaced", "replaced", "replaced", "started"]),
        ("allow", ["started"] * 4),
    ],
)
async def test_overlap_decides_what_becomes_of_firings_while_a_run_lasts(hourly, overlap, history):
    await hourly.set(overlap=overlap, max_backlog=2)
    for hour in range(4):
        await hourly.tick(hour)
    assert await hourly.history() == dict(enumerate(history))
    assert (await hourly.view()).failures == 0
    if overlap == "queue":
        assert [(await hourly.finish()).scheduled_at.hour for _ in range(3)] == [12, 14, 15]


@pytest.mark.parametrize(
    ("kind", "history"), [(WaitKind.APPROVAL, ["replaced", "started"]), (WaitKind.TIMER, ["started", "overlap"])]
)
async def test_a_run_that_only_waits_on_a_person_is_replaced(hourly, kind, history):
    await hourly.set()
    await hourly.tick(0)
    await hourly.park(kind)
    await hourly.tick(1)
    assert await hourly.history() == dict(enumerate(history))


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("rules", "late", "history"),
    [
        ({}, 600, ["missed", "missed", "missed", "started"]),
        ({"catch_up": "none"}, 600, ["missed"] * 4),
        ({"catch_up": "none"}, 1, ["missed", "missed", "missed", "started"]),
        ({"catch_up": "all", "max_backlog": 3}, 600, ["missed", "started", "queued", "queued"]),
        ({"catch_up": "all", "start_within": "90m"}, 600, ["late", "late", "started", "queued"]),
        ({"start_within": "5m"}, 600, ["missed", "missed", "missed", "late"]),
    ],
)
async def test_catch_up_decides_what_runs_after_an_outage(hourly, rules, late, history):
    await hourly.set(**rules)
    await hourly.tick(3, late)
    assert await hourly.history() == dict(enumerate(history))
    assert (await hourly.view()).next_at.hour == 16


async def test_an_instant_just_before_the_first_worker_started_was_missed(hourly, store):
    await hourly.set(catch_up="none")
    await leases.renew_lease(store.database, leases.Registration("w", "w", ("default",), 1, NOON + 5), 60)
    await hourly.tick(0, 10)
    assert await hourly.history() == {0: "missed"}


async def test_a_year_of_outage_leaves_a_bounded_history(hourly):
    await hourly.set(cron="* * * * * *", catch_up="all", overlap="queue")
    await hourly.tick(365 * 24)
    assert (len(await hourly.firings()), (await hourly.view()).queued) == (111, 19)


async def test_a_run_that_no_worker_takes_within_start_within_times_out(hourly, store):
    await hourly.set(start_within="5m")
    await hourly.tick(0)
    hourly.now += 300
    await sweeps.end_overdue_runs(store)
    await hourly.tick(1)
    claim = await hourly.claim()
    assert (await hourly.history(), claim.deadline) == ({0: "not_started", 1: "started"}, None)


async def test_jitter_spreads_schedules_and_keeps_each_ones_rhythm(hourly, store):
    for number in range(40):
        await hourly.set(str(number), jitter="10m", overlap="allow")
    fired = []
    for hour, late in [(0, 0), (0, 300), (0, 600), (1, 300)]:
        await hourly.tick(hour, late)
        fired.append({run.schedule_id for run in await runs_where(store) if run.scheduled_at.hour == 12 + hour})
    assert (len(fired[0]), 5 < len(fired[1]) < 35, len(fired[2]), fired[3]) == (0, True, 40, fired[1])
    assert {run.scheduled_at.minute for run in await runs_where(store)} == {0}


async def test_the_input_gets_its_instant_and_the_last_success_in_the_schedules_zone(hourly):
    await hourly.set(input="{scheduled_at} {last_success_at} {other} {", timezone="Asia/Tokyo")
    inputs = []
    for hour, error in enumerate([None, "broken", None]):
        await hourly.tick(hour)
        inputs.append((await hourly.finish(error)).input.replace("2040-01-31T", ""))
    assert inputs == [
        "21:00:00+09:00 never {other} {",
        "22:00:00+09:00 21:00:00+09:00 {other} {",
        "23:00:00+09:00 21:00:00+09:00 {other} {",
    ]


async def test_five_failures_in_a_row_pause_it_and_resuming_catches_nothing_up(hourly, store):
    await hourly.set()
    for hour, error in enumerate(["broken"] * 4 + [None] + ["broken"] * 5):
        await hourly.tick(hour)
        assert not (await hourly.view()).paused
        await hourly.finish(error)
    await hourly.tick(20)
    await hourly.set(input="mended")
    paused = await hourly.view()
    assert (paused.paused, paused.pause_reason.code, paused.next_at, paused.failures) == (True, "broken", None, 5)
    await controls.set_paused(store, hourly.id, False)
    await hourly.tick(21)
    assert (list(await hourly.history())[-2:], (await hourly.view()).failures) == ([9, 21], 0)


async def test_a_machine_whose_clock_is_behind_cannot_repeat_an_instant(hourly, store):
    await hourly.set(overlap="allow")
    await hourly.tick(0)
    hourly.now -= 5
    for paused in (True, False):
        await controls.set_paused(store, hourly.id, paused)
    await hourly.set(cron="0,30 * * * *", overlap="allow")
    await hourly.tick(0, 2)
    assert len(await runs_where(store)) == 1


async def test_backfill_runs_each_past_instant_once_in_order(hourly, store):
    await hourly.set(input="{last_success_at}")
    await hourly.tick(0)
    await hourly.finish()
    with pytest.raises(ApiError, match="At most 1000"):
        await controls.backfill(store, hourly.config, hourly.id, NOON - 1001 * 3600, NOON)
    for expected in ([NOON - 7200, NOON - 3600], []):
        assert await controls.backfill(store, hourly.config, hourly.id, NOON - 7200, NOON + 10**5) == expected
    await hourly.tick(1)
    runs = [await hourly.finish() for _ in range(3)]
    assert [(run.scheduled_at.hour, run.input[11:13] or run.input) for run in runs] == [
        (10, "never"),
        (11, "10"),
        (13, "12"),
    ]


async def test_each_month_has_a_budget_of_its_own(hourly, store):
    await hourly.set(monthly_budget_usd=Decimal(1), timezone="Asia/Tokyo", overlap="allow")
    for hour in (1, 2, 3):  # Midnight in Tokyo is 15:00 in UTC.
        await hourly.tick(hour)
    ids = [each.run_id for each in await hourly.firings() if each.run_id]
    january, same, february = [(await store.write(lambda tx, key=key: tx.existing(key))).budgets for key in ids]
    assert january == same != february


async def test_a_schedule_that_cannot_fire_says_why_and_holds_up_no_other(hourly, store):
    hourly.config = configured(AGENT + '[agents.other]\nmodel = "openai:gpt-4o"')
    await hourly.set("unreadable")
    await store.write(lambda tx: tx.fetch(Query(update(schedules).values(spec='{"timezone": "Mars/Olympus"}'))))
    outcomes = {}
    for name, rules in {"gone": {"agent": "x"}, "withdrawn": {"model": "openai:gpt-4o"}, "fine": {}}.items():
        await hourly.set(name, by_operator=False, **rules)
        outcomes[name] = hourly.id
    await hourly.tick(0)
    for name, hourly.id in outcomes.items():
        outcomes[name] = (await hourly.history())[0]
    assert outcomes == {"gone": "unknown_agent", "withdrawn": "unknown_model", "fine": "started"}
    [(reason,)] = await store.fetch(
        Query(schedules.select().with_only_columns(schedules.c.pause_reason).where(schedules.c.paused))
    )
    assert "time zone" in reason


async def test_schedules_in_the_config_follow_it_and_keep_their_history(hourly, store):
    with_it = configured(AGENT + '[schedules.it]\ncron = "0 * * * *"\ninput = "go"')
    await controls.sync_with_config(store, with_it)
    hourly.id = (await views.get_schedule(store, "default", "it")).id
    await hourly.tick(0)
    for change in (hourly.set(), controls.delete(store, hourly.id)):
        with pytest.raises(ApiError, match="Change it there"):
            await change
    states = []
    for config in (hourly.config, with_it, None, with_it):
        await (controls.sync_with_config(store, config) if config else controls.set_paused(store, hourly.id, True))
        states.append(((seen := await hourly.view()).paused, seen.in_config))
    assert states == [(True, False), (False, True), (True, True), (True, True)]
    assert await hourly.history() == {0: "started"}


async def test_a_tenant_gains_nothing_from_a_schedule_that_the_config_caps_or_has_dropped(hourly, store):
    rules = 'cron = "0 * * * *"\ninput = "go"\nmodel = "openai:gpt-4o"\nbudget_usd = 1\nmonthly_budget_usd = 5'
    with_it = configured(f"{AGENT}[schedules.it]\n{rules}")
    await controls.sync_with_config(store, with_it)
    hourly.id = (await views.get_schedule(store, "default", "it")).id
    await hourly.tick(0)
    [run] = await runs_where(store)
    hourly.now += 70 * 86_400
    caps = {row["id"]: row["cap"] for row in await store.fetch(Query(budgets.select()))}
    assert sorted(caps.values()) == [10**9, 5 * 10**9]
    assert {each: await ceilings.ceiling_of(store, with_it, "default", each) for each in caps} == caps

    await endings.cancel_run(store, "default", run.id, None)
    await controls.sync_with_config(store, hourly.config)
    at = await controls.run_now(store, hourly.config, hourly.id)
    assert (await views.list_firings(store, hourly.id, 1, at)).data[0].reason.code == "unknown_model"


@pytest.mark.parametrize("location", ["postgresql"], indirect=True)
async def test_workers_that_race_make_one_run_for_each_schedule(hourly, store, location, monkeypatch):
    monkeypatch.setattr(firing, "_SECONDS_PER_COMMIT", 0.002)
    await asyncio.gather(*(hourly.set(str(number)) for number in range(300)))
    hourly.now = NOON

    async def worker():
        async with aclosing(Store(location)) as own:
            while await firing.fire_due(own, hourly.config):
                pass

    await asyncio.gather(*(worker() for _ in range(4)))
    runs = await runs_where(store, status="queued")
    assert len(runs) == len({run.schedule_id for run in runs}) == 300
