"""The submitting side of a workload, the same for every contender. It runs in the contender's own environment."""

import asyncio
import json
import statistics
import sys
import time
import uuid

ANSWER = "done: 3"


def prompts(count, delay):
    """The model reads its delay from the prompt, so that warming up need not wait."""
    return [f"{delay} s per call. Add 1 and 2, twice. Run {uuid.uuid4().hex}" for _ in range(count)]


async def submit(run_one, fan_out, run_batch=None):
    """Warm up, then do each job that arrives on standard input, and report on standard output."""
    await asyncio.gather(*map(run_one, prompts(20, 0)))
    print("{}", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        mode, count, delay = json.loads(line)
        began, report = time.perf_counter(), {}
        if mode == "batch" and run_batch:
            answers = await run_batch(prompts(count, delay))
        elif mode in ("together", "batch"):
            answers = await asyncio.gather(*map(run_one, prompts(count, delay)))
        elif mode == "fan-out":
            answers = await fan_out(count, delay)
        else:
            answers, times = [], []
            for prompt in prompts(count, delay):
                sent = time.perf_counter()
                answers.append(await run_one(prompt))
                times.append(time.perf_counter() - sent)
            report["p50_ms"] = statistics.median(times) * 1000
        report["wall_s"] = time.perf_counter() - began
        assert answers == [ANSWER] * count, set(answers)
        print(json.dumps(report), flush=True)
