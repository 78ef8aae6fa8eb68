"""`python -m benchmarks.economy [AGENTS]`: the bill, against a simulated provider. Fails if a target is missed."""

import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measuring import conclude, report
from covey.testing import Call
from tests.harness.billing.anthropic import Anthropic
from tests.harness.billing.provider import PRICE
from tests.harness.deployment import Deployment
from tests.harness.services import ROOT, Postgres, Redis

AGENT = '[agents.default]\nmodel = "main"\nmodels = ["other"]\ntools = ["tests.harness.tools:add", "fan_out"]'


@contextmanager
def deployed(script):
    with Anthropic(script) as provider, Postgres(fsync=True) as postgres, Redis() as redis:
        config = provider.config("main", PRICE) + provider.config("other", PRICE).replace("sonnet", "haiku") + AGENT
        urls = postgres.new_database(), redis.url
        with (
            tempfile.TemporaryDirectory() as folder,
            Deployment(Path(folder), config, *urls, PYTHONPATH=str(ROOT)) as d,
        ):
            yield provider, d


def three_turn_agents(count):
    """There is one worker at a time, so each kill hits the one that is in that phase."""
    with deployed(lambda prompt, turn: Call("add", {"a": 1, "b": 2}) if turn < 2 else "3") as (provider, deployment):
        workers, kills, dead = deployment.start(), [], threading.Event()
        phases = iter(["create", "created", "poll", "results", "created", None])
        next_phase = [next(phases)]

        def kill(phase):
            workers[-1].end()
            kills.append(phase)
            dead.set()

        def intercept(phase):
            if phase == next_phase[0] and not dead.is_set():
                next_phase[0] = next(phases)
                kill(phase)

        def states():
            return deployment.client.batch(batch.id)

        provider.intercept, began = intercept, time.time()
        batch = deployment.client.submit_batch([f"row {n}" for n in range(count)], economy=True)
        others = {
            "encoding": lambda b: b.counts["waiting"] > count // 5,
            "waking": lambda b: b.usage.input_tokens and b.counts["queued"],
            "finishing": lambda b: b.done > count // 5,
        }
        while not (batch := states()).settled:
            for phase in [phase for phase, reached in others.items() if reached(batch)][:1] * (not dead.is_set()):
                del others[phase]
                kill(phase)
            if dead.wait(0.2):
                workers.append(deployment.start_worker())
                dead.clear()
        [cost] = deployment.client.costs()
        assert (batch.counts["succeeded"], batch.cost_complete) == (count, True), batch
        assert (cost.cost_usd, cost.list_usd) == (provider.usd, sum(bill.list_usd for bill in provider.bills))
        print("Workers killed at:", ", ".join(kills))
        report(
            f"{count:,} three-turn agents: paid, of list price",
            float(100 * cost.cost_usd / cost.list_usd),
            "%",
            ("<=", 50),
        )
        report("  calls billed twice", len(provider.bills) - 3 * count, "", ("<=", 0))
        report("  provider batches", len(provider.jobs), "", ("<=", 20))
        report("  time, with the kills", time.time() - began, "s")
        provider.reset()
        began = time.time()
        deployment.client.run("alone", economy=True)
        [job] = provider.jobs.values()
        report("A lone run is submitted after", job.created_at - began, "s", ("<=", 10))
        report("  and first polled after another", job.polls[0] - job.created_at, "s", ("<=", 10))


def forks():
    with deployed(None) as (provider, deployment):
        deployment.start(workers=3)
        for label, model in [("the parent's model", "main"), ("another model", "other")]:
            call = Call("fan_out", {"tasks": [f"part {n}" for n in range(50)], "max_concurrency": 50, "model": model})
            provider.reset(lambda prompt, turn, call=call: call if len(prompt) > 99 and not turn else "ok")
            provider.delay = 1
            assert deployment.client.run("The report goes on. " * 4000).subagents == 50
            bills = [bill for bill in provider.bills if bill.prompt.startswith("part")]
            share = sum(bill.input_usd for bill in bills) * 10**8 / (3 * sum(bill.input for bill in bills))
            report(f"50 forks of 20,000 tokens, on {label}: of the input price", float(share), "%", ("<=", 20))


if __name__ == "__main__":
    three_turn_agents(int(sys.argv[1]) if sys.argv[1:] else 5000)
    forks()
    conclude()
