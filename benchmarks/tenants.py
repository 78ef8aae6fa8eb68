"""One tenant floods a worker while another sends one run at a time: with the broker capped, and with no cap."""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import uvloop

from benchmarks import contenders, with_covey
from benchmarks.measuring import cpu_seconds
from covey import AsyncClient
from tests.harness.deployment import Deployment
from tests.harness.services import ROOT, Postgres, Redis


async def flood(deployment, redis, count):
    loud, quiet = (AsyncClient(deployment.url, deployment.client.create_key(name).key) for name in ("loud", "quiet"))
    numbers, ids, waits = iter(range(count)), [], []

    async def send():
        ids.extend([(await loud.submit("0.05")).id for _ in numbers])

    async with loud, quiet:
        await asyncio.gather(*(send() for _ in range(50)))
        messages = sum(redis.client.llen(key) for key in redis.client.keys("covey.default*"))
        await asyncio.to_thread(deployment.start_worker, "--concurrency", 100)
        began, ending = time.monotonic(), asyncio.ensure_future(loud.wait(max(ids)))
        while not ending.done():
            run = await quiet.run("0.05")
            assert run.status == "succeeded", run.error
            waits.append((run.started_at - run.created_at).total_seconds())
        assert (await ending).status == "succeeded"
    return {
        "messages in Redis": messages,
        "flood, runs/s": count / (time.monotonic() - began),
        "other's runs done": len(waits),
        "its median wait, s": statistics.median(waits),
        "its longest wait, s": max(waits),
    }


def measure(model_url, count, limits):
    config = with_covey.config(model_url).replace("[agents.default]", '[agents.default]\ntenants = ["*"]')
    with Postgres(fsync=True) as postgres, Redis() as redis, tempfile.TemporaryDirectory() as folder:
        urls = postgres.new_database(), redis.url
        with Deployment(Path(folder), f'{config}\n[tenants."*"]\n{limits}', *urls, PYTHONPATH=str(ROOT)) as deployment:
            deployment.start(workers=0)
            before = cpu_seconds([postgres.process, redis.process, *deployment.processes])
            figures = uvloop.run(flood(deployment, redis, count))
            used = cpu_seconds([postgres.process, redis.process, *deployment.processes]) - before
    return {**figures, "CPU ms per run": used * 1000 / (count + figures["other's runs done"])}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5000, help="at most 100,000")
    count = parser.parse_args().runs
    with contenders.model() as model:
        capped, uncapped = (measure(model.first_line, count, limits) for limits in ("", "max_published = 100_000"))
    print(f"{f'{count:,} runs':22}{'default':>10}{'no cap':>10}")
    for name, value in capped.items():
        print(f"{name:22}{value:10.2f}{uncapped[name]:10.2f}")


if __name__ == "__main__":
    main()
