"""The faults: a plan that follows from the seed, and how each is done."""

import asyncio
import random
import signal
import time
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from tests.chaos.fleet import WORKERS
from tests.chaos.network import PATHS


class Fault(NamedTuple):
    kind: str
    due: float
    """By the pace's clock. It waits for an earlier fault of the same target to end."""
    worker: int | None
    seconds: float
    direction: str


class Injected(NamedTuple):
    kind: str
    provider_key: str | None
    """Of the worker process that it hit."""
    began: float
    ended: float


async def _kill(fleet, fault):
    await fleet.workers[fault.worker].end(signal.SIGKILL)


async def _drain(fleet, fault):
    await fleet.workers[fault.worker].end(signal.SIGTERM)


async def _pause(fleet, fault):
    process = fleet.workers[fault.worker].process
    process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(fault.seconds)
    process.send_signal(signal.SIGCONT)


async def _partition(paths, fleet, fault):
    with fleet.network.cut(fault.worker, paths, fault.direction):
        await asyncio.sleep(fault.seconds)


async def _unplug(fleet, fault):
    """Unlike after a plain kill, the servers do not learn that its connections are dead."""
    with fleet.network.cut(fault.worker, PATHS, "both"):
        await _kill(fleet, fault)
        await asyncio.sleep(fault.seconds)


async def _renumber(fleet, fault):
    """As after a failover, or when a firewall forgets its connections."""
    fleet.network.renumber(fault.worker)


async def _restart_api(fleet, fault):
    await fleet.api.end(signal.SIGKILL)


async def _restart_postgres(fleet, fault):
    await asyncio.to_thread(fleet.postgres.stop)
    await asyncio.sleep(fault.seconds / 3)
    await asyncio.to_thread(fleet.postgres.start)


async def _restart_redis(fleet, fault):
    await asyncio.to_thread(fleet.redis.stop)
    fleet.keep_redis_files()
    await asyncio.sleep(fault.seconds / 3)
    await asyncio.to_thread(fleet.redis.restart, empty=True)


async def _flush_redis(fleet, fault):
    await asyncio.to_thread(fleet.redis.client.flushall)


PARTITIONS = {
    "partition": partial(_partition, PATHS),
    **{f"partition-{path}": partial(_partition, [path]) for path in PATHS},
    "unplug": _unplug,
    "renumber": _renumber,
}
_OF_WORKERS = {"kill": _kill, "pause": _pause, "drain": _drain, **PARTITIONS}
KINDS = {
    **_OF_WORKERS,
    "restart-api": _restart_api,
    "restart-postgres": _restart_postgres,
    "restart-redis-empty": _restart_redis,
    "flush-redis": _flush_redis,
}
USUAL = [kind for kind in KINDS if kind != "renumber"]  # That one puts a worker out for up to two minutes.


def plan(seed, count, kinds, interval, lease):
    """Deals the kinds like cards, so that even a short plan has each. Most faults outlast the lease."""
    chance, deck, faults = random.Random(seed), [], []
    for number in range(count):
        deck = deck or chance.sample(kinds, len(kinds))
        kind, due = deck.pop(), (number + chance.uniform(0.5, 1)) * interval
        last = next((fault.worker for fault in reversed(faults) if fault.worker is not None), None)
        worker = chance.choice([n for n in range(WORKERS) if n != last]) if kind in _OF_WORKERS else None
        seconds = lease * (chance.uniform(0.3, 1) if number % 4 == 3 else chance.uniform(1.6, 2.2))
        faults.append(Fault(kind, due, worker, seconds, chance.choice(["both", "both", "in", "out"])))
    return faults


async def inject(fleet, faults, pace, say):
    started, done, turns = time.monotonic(), [], defaultdict(asyncio.Lock)

    async def one(fault):
        await pace.until(fault.due)
        worker = None if fault.worker is None else fleet.workers[fault.worker]
        async with turns[worker or fault.kind.split("-")[1]]:
            if target := worker or (fault.kind == "restart-api" and fleet.api):
                await target.ready()
            key, began = worker and worker.provider_keys[-1], time.time()
            say(f"{time.monotonic() - started:6.1f} s  {fault.kind} {worker.process.log_path.stem if worker else ''}")
            await KINDS[fault.kind](fleet, fault)
            done.append(Injected(fault.kind, key, began, time.time()))

    async with asyncio.TaskGroup() as group:
        for fault in faults:
            group.create_task(one(fault))
    return done
