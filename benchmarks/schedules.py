"""`python -m benchmarks.schedules`: how soon due schedules are enqueued. Fails if a target is missed."""

import argparse
import asyncio
import statistics
import time
from contextlib import aclosing
from datetime import UTC, datetime

import redis
from sqlalchemy import func, select

from benchmarks.batches import deployed
from benchmarks.measuring import conclude, report
from covey import AsyncClient
from covey.config.tenants import TenantConfig
from covey.store import Store
from covey.store.sql import Query
from covey.store.tables import runs
from covey.testing import Reply

_FIRED = Query(select(func.count()).where(runs.c.schedule_id.is_not(None)))
_UNFINISHED = Query(select(func.count()).where(runs.c.schedule_id.is_not(None), runs.c.finished_at.is_(None)))
_DISTINCT = Query(select(func.count(runs.c.schedule_id.distinct())).where(runs.c.status == "succeeded"))


def cron_at(instant):
    return f"{datetime.fromtimestamp(instant, UTC):%-S %-M %-H %-d %-m} *"


async def set_all(client, count, cron):
    numbers, began = iter(range(count)), time.time()

    async def sender():
        for n in numbers:
            await client.set_schedule(f"digest-{n}", cron, "Digest since {last_success_at}", user=f"user{n}")

    await asyncio.gather(*(sender() for _ in range(20)))
    return time.time() - began


async def seconds_until(condition, since, every, patience=30):
    await asyncio.sleep(since - time.time())
    while not await condition():
        assert time.time() < since + patience, "Gave up"
        await asyncio.sleep(every)
    return time.time() - since


async def measure(covey, count, samples):
    broker = redis.from_url(covey.redis_url) if covey.database_url else None
    async with (
        aclosing(Store(covey.database_url or covey.folder / ".covey/covey.db")) as store,
        AsyncClient(covey.url, covey.api_key) as client,
    ):

        async def counted(query):
            return (await store.fetch(query))[0][0]

        def pushes():
            return broker.info("commandstats").get("cmdstat_lpush", {"calls": 0})["calls"] if broker else 0

        def enqueued(total, more):
            """Committed, and in a cluster also published, as far as the tenant's share of the broker goes."""
            published = pushes() + min(more, TenantConfig().max_published) * bool(broker)

            async def condition():
                return pushes() >= published and await counted(_FIRED) >= total

            return condition

        async def idle():
            return not await counted(_UNFINISHED)

        taken = await set_all(client, count, cron_at(time.time() - 86_400))
        report(f"Creating {count:,} schedules through the API", taken, "s")
        delays = []
        for n in range(1, samples + 1):
            await client.set_schedule(f"lone-{n}", cron_at(due := int(time.time() + 1.2)), "Alone")
            delays.append(await seconds_until(enqueued(n, 1), due, 0.01))
        report(f"From a lone one's instant until it is enqueued, median of {samples}", statistics.median(delays), "s")
        report("  at worst", max(delays), "s", ("<=", 1))
        await set_all(client, count, cron_at(due := int(time.time() + 1.5 * taken + 3)))
        assert time.time() < due, "Setting the schedules took too long. Is the machine busy?"
        delay = await seconds_until(enqueued(samples + count, count), due, 0.1)
        report(f"From the instant of {count:,} until all are enqueued", delay, "s", ("<=", 5))
        report("  until all have run, with one model call of 1 s each", await seconds_until(idle, due, 0.5, 300), "s")
        assert await counted(_FIRED) == await counted(_DISTINCT) == samples + count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=10_000)
    parser.add_argument("--samples", type=int, default=10, help="of a lone schedule")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--concurrency", type=int, default=500)
    parser.add_argument("--embedded", action="store_true")
    options = parser.parse_args()
    plan = {name: getattr(options, name) for name in ("embedded", "workers", "concurrency")}
    with deployed(lambda _: Reply("ok", delay=1), **plan) as deployment:
        asyncio.run(measure(deployment, options.schedules, options.samples))
    conclude()
