"""What is written to a provider's prompt cache, and who writes it."""

from decimal import Decimal

import pytest

from covey.testing import Call, Failure
from tests.economy.conftest import LONG, config

CONTEXT = "The report goes on. " * 4000


@pytest.mark.parametrize("model", [None, "cheap"], ids=["as the parent left it", "cold"])
def test_fifty_forks_pay_under_a_fifth_for_their_shared_context(covey, anthropic, model):
    forks = Call("fan_out", {"tasks": [f"part {n}" for n in range(50)], "max_concurrency": 50, "model": model})
    anthropic.delay, anthropic.script = 0.3, lambda prompt, turn: forks if len(prompt) > 99 and not turn else "ok"
    run = covey.client.run(f"{model} {CONTEXT}")
    bills = [bill for bill in anthropic.bills if bill.prompt.startswith("part")]
    assert (len(bills), min(bill.input for bill in bills) > 20_000, run.cost_usd) == (50, True, anthropic.usd)
    assert sum(bill.written > 10_000 for bill in bills) == bool(model)
    assert sum(bill.input_usd for bill in bills) <= Decimal("0.2") * sum(bill.input for bill in bills) * 3 / 10**6


@pytest.mark.parametrize(("agent", "lead"), [("ruled", ""), ("plain", LONG)], ids=["instructions", "template"])
def test_one_row_writes_what_all_rows_share_and_none_writes_its_own_text(covey, anthropic, agent, lead):
    anthropic.delay = 0.3
    rows = [f"row {n}: " + "its own text " * 500 for n in range(30)]
    batch = covey.client.wait_batch(covey.client.submit_batch(rows, agent=agent, template=lead + "{input}").id)
    assert sorted((bill.written // 1000, bill.read // 1000) for bill in anthropic.bills) == [(0, 6)] * 29 + [(6, 0)]
    assert sorted(bill.prompt for bill in anthropic.bills) == sorted(rows)
    [cost] = [cost for cost in covey.client.costs(group_by="batch") if cost.group["batch"] == batch.id]
    assert (cost.cost_usd, cost.list_usd) == (anthropic.usd, sum(bill.list_usd for bill in anthropic.bills))
    assert (cost.saved_by_caching_usd, cost.saved_by_batching_usd) == (cost.list_usd - cost.cost_usd, 0)


def test_a_failed_first_call_leaves_the_warming_to_another(covey, anthropic):
    failures = [Failure(400)]
    anthropic.delay, anthropic.script = 0.3, lambda *_: failures.pop() if failures else "ok"
    batch = covey.client.submit_batch([f"row {n}" for n in range(10)], agent="plain", template=f"New. {LONG}{{input}}")
    assert covey.client.wait_batch(batch.id).counts["succeeded"] == 9
    assert sum(bill.written > 0 for bill in anthropic.bills) == 1


def test_text_that_nothing_will_read_again_is_not_written(deploy, providers, anthropic):
    deployment = deploy("sqlite", config(providers))
    deployment.start()
    deployment.client.run(CONTEXT, max_turns=1)
    deployment.client.run(CONTEXT, economy=True)
    for _ in range(3):  # A second run so soon shows that the agent is in use.
        deployment.client.run(CONTEXT, agent="ruled")
    assert [(bill.written // 1000, bill.read // 1000) for bill in anthropic.bills] == [*[(0, 0)] * 3, (6, 0), (0, 6)]
