"""`python -m benchmarks.entries [STEPS]`: what it costs to replay an entry function."""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measuring import report
from tests.harness.deployment import Deployment
from tests.harness.services import ROOT, Postgres, Redis

CONFIG = '[agents.default]\nentry = "benchmarks.entries:counting"\nmax_steps = 1_000_000'


async def double(number):
    return 2 * number


async def counting(ctx, text):
    steps, parks = json.loads(text)
    total = 0
    for number in range(1, steps + 1):
        total += await ctx.step("double", double, number)
        if number % (steps // parks) == 0:
            await ctx.ask(f"Go on after {number}?")
    return total


def measure(client, steps, parks):
    """Seconds in all, and from the last answer to the result, which is one whole replay."""
    began = answered = time.perf_counter()
    run = client.run(json.dumps([steps, parks]))
    while run.waits:
        answered = time.perf_counter()
        client.answer(run.waits[0].id, "yes")
        run = client.wait(run.id)
    assert run.output == steps * (steps + 1), run
    return time.perf_counter() - began, time.perf_counter() - answered


def main(size):
    with Postgres(fsync=True) as postgres, Redis() as redis:
        for mode, urls in {"embedded": (), "cluster": (postgres.new_database(), redis.url)}.items():
            with (
                tempfile.TemporaryDirectory() as folder,
                Deployment(Path(folder), CONFIG, *urls, PYTHONPATH=str(ROOT)) as deployment,
            ):
                deployment.start()
                measure(deployment.client, 10, 2)
                for steps, parks in [(size, 1), (size, size // 10), (10 * size, 1)]:
                    whole, replay = measure(deployment.client, steps, parks)
                    report(f"{mode}: {steps:,} steps and {parks} parks", whole, "s")
                    report(f"{mode}: one replay of them", replay * 1000, "ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
