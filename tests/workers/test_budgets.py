import json
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from covey import ApiError
from covey.config import ModelConfig
from covey.config.budgets import BudgetConfig
from covey.prices import dearest
from covey.testing import Call, Failure, Reply, Tokens
from tests.conftest import BOTH
from tests.harness.project import Hold, bill, fan_out, steps
from tests.harness.waiting import until

ADD = Call("add", {"a": 1, "b": 2})
TEN_CENTS = Tokens(1, 1000)


def dear_config(model, extra=""):
    """Input is free and a reply of the most tokens costs ten cents, so every bound is exactly that."""
    return f"""
[models.dear]
model = "openai-chat:dear"
base_url = "{model.url}"
price = {{ input = 0, output = 100 }}
[agents.default]
model = "dear"
max_output_tokens = 1000
tools = ["fan_out", "tests.harness.tools:add", "tests.harness.tools:contextual"]
subagents = ["capped"]
[agents.capped]
model = "dear"
max_output_tokens = 1000
tools = ["tests.harness.tools:add"]
budget_usd = 0.25
on_budget = "fail"
{extra}"""


def root_with(call, child):
    """The root's own calls are free."""

    def script(request):
        if request.prompt != "root":
            return child(request)
        return (
            Reply(request.results[0], tokens=Tokens(1, 0)) if request.turn else Reply(calls=[call], tokens=Tokens(1, 0))
        )

    return script


def on_person(deployment, count):
    return until(lambda: len(waits := deployment.client.waits().data) == count and waits, f"{count} waits")


@pytest.mark.parametrize("kind", BOTH)
def test_fifty_concurrent_ten_cent_calls_never_pass_a_dollar_and_a_top_up_continues_them(deploy, kind, model):
    deployment = deploy(kind, dear_config(model))
    deployment.start("--concurrency", 25, workers=2)
    model.script = root_with(
        fan_out(*["x"] * 50, max_concurrency=50), lambda _: Reply("ok", tokens=TEN_CENTS, delay=0.2)
    )
    run = deployment.client.run("root", budget_usd=1)
    wait = on_person(deployment, 40)[0]
    assert (deployment.client.get(run.id).cost_usd, len(model.requests)) == (1, 11)
    assert (wait.kind, wait.needed_usd, run.budget_usd) == ("budget", Decimal("0.1"), 1)
    assert deployment.client.set_run_budget(run.id, "2.05").budget_usd == Decimal("2.05")
    on_person(deployment, 30)
    until(lambda: deployment.client.get(run.id).cost_usd == 2)
    assert deployment.client.set_budget(wait.budget_id, 6).used_usd == 2
    run = deployment.reaches(run, "succeeded")
    assert (run.cost_usd, run.budget_usd, len(model.requests)) == (5, 6, 52)
    assert "Traceback" not in deployment.logs


@pytest.mark.parametrize("kind", BOTH)
def test_a_run_blocked_only_by_reservations_waits_for_them_and_a_large_cap_is_nearly_all_used(deploy, kind, model):
    deployment = deploy(kind, dear_config(model))
    deployment.start()
    hold = Hold()
    cent = Reply("ok", tokens=Tokens(1, 100))
    model.script = root_with(fan_out(*["x"] * 100, max_concurrency=100), lambda _: hold.then(cent))
    run = deployment.client.submit("root", budget_usd="0.5")
    until(lambda: sum(child.status == "waiting" for child in deployment.client.children(run.id)) == 95)
    assert (len(model.requests), deployment.client.waits().data) == (6, [])
    hold.release()
    on_person(deployment, 59)
    assert deployment.client.get(run.id).cost_usd == Decimal("0.41")  # All but less than one bound.


def test_a_subagents_own_budget_and_its_ancestors_both_bind_and_a_retry_follows_a_top_up(deploy, model):
    deployment = deploy("sqlite", dear_config(model))
    deployment.start()
    model.script = root_with(fan_out("x", "y", agent="capped"), lambda _: Reply(calls=[ADD], tokens=TEN_CENTS))
    for budget, spent in (None, "0.4"), ("0.35", "0.3"):
        run = deployment.client.submit("root", budget_usd=budget)
        children = until(
            lambda run=run: (
                [c for c in deployment.client.children(run.id) if c.error][1:] and deployment.client.children(run.id)
            )
        )
        assert ({c.error.code for c in children}, sum(c.cost_usd for c in children)) == (
            {"budget_exceeded"},
            Decimal(spent),
        )
    model.script = lambda request: Reply("ok" if request.turn == 2 else None, [ADD] * (request.turn < 2), TEN_CENTS)
    failed = deployment.client.run("x", agent="capped")
    deployment.client.set_run_budget(failed.id, "0.3")
    deployment.client.retry(failed.id)
    assert deployment.client.wait(failed.id).cost_usd == Decimal("0.3")


def test_a_call_of_unknown_cost_keeps_its_reservation_and_a_refused_one_gives_it_back(deploy, model):
    deployment = deploy("sqlite", dear_config(model))
    [server] = deployment.start()
    answers = [Failure(503), Reply(calls=[ADD], report_usage=False), Hold().then("cut off by the kill")]
    model.script = lambda _: answers[len(model.requests) - 1]
    run = deployment.client.submit("go", budget_usd="0.25")
    until(lambda: len(model.requests) == 3)
    server.end()
    deployment.start_worker()
    [wait] = deployment.client.wait(run.id).waits
    assert (len(model.requests), deployment.client.set_budget(wait.budget_id, "0.25").used_usd) == (3, Decimal("0.2"))


def test_a_tools_fee_counts(deploy, model):
    deployment = deploy("sqlite", dear_config(model))
    deployment.start()
    model.script = steps(
        Reply(calls=[Call("contextual", {"place": {"city": "x"}, "day": "2027-01-01"})], tokens=Tokens(1, 0))
    )
    run = deployment.client.run("go", budget_usd="0.3")
    assert (run.cost_usd, [wait.kind for wait in run.waits], len(model.requests)) == (Decimal("0.25"), ["budget"], 1)


PERIODS = """
[budgets.everyone]
usd = 0.5
per = "month"
[budgets.each]
usd = 0.2
per = "day"
scope = "user"
"""


@pytest.mark.parametrize("kind", BOTH)
def test_tenant_and_user_budgets_count_earlier_spend_and_are_raised_or_lifted(deploy, kind, model):
    deployment = deploy(kind, dear_config(model))
    deployment.start()
    model.script = lambda _: Reply("ok", tokens=TEN_CENTS)
    deployment.client.run("before there was a budget", user="ana")

    def restart_with(extra):
        (deployment.folder / "covey.toml").write_text(dear_config(model, extra))
        for process in deployment.processes:
            process.end(signal.SIGTERM)
        if deployment.database_url:
            deployment.start_api()
        deployment.start_worker()

    restart_with(PERIODS)
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda user: deployment.client.run("go", user=user), ["ana"] * 3 + ["bo"] * 3))
    waits = on_person(deployment, 3)
    assert sorted(wait.user for wait in waits) == ["ana", "ana", "bo"]
    used = {(budget.name, budget.user): str(budget.used_usd) for budget in deployment.client.budgets().data}
    assert used == {("everyone", None): "0.4", ("each", "ana"): "0.2", ("each", "bo"): "0.2"}

    anas = next(wait.budget_id for wait in waits if wait.user == "ana")
    assert deployment.command("budgets", "set", anas, 5).stdout == f"The cap of {anas} is $5.\n"
    until(lambda: deployment.client.costs()[0].cost_usd == Decimal("0.5"))
    assert anas not in [wait.budget_id for wait in on_person(deployment, 2)]  # Now the tenant's is in the way.
    assert "everyone  -     $0.5  $0.5" in deployment.command("budgets").stdout
    restart_with("")
    assert [deployment.reaches(run, "succeeded").output for run in runs] == ["ok"] * 6
    restart_with(PERIODS)
    assert sorted(str(budget.used_usd) for budget in deployment.client.budgets().data) == ["0.3", "0.4", "0.7"]


def test_a_waiting_run_tries_again_when_its_period_ends_or_its_budget_binds_it_no_more(deploy, postgres, model):
    deployment = deploy("postgresql", dear_config(model, PERIODS.replace("0.2", "0.05")))
    [worker] = deployment.start()
    run = deployment.client.run("go")
    worker.end(signal.SIGTERM)
    # As if the day had ended: the wait's budget is yesterday's.
    yesterday = f"id = 'budget_old', ends_at = 1 WHERE id = '{run.waits[0].budget_id}'"
    postgres.sql(deployment.database_url, f"UPDATE budgets SET {yesterday}; UPDATE waits SET subject = 'budget_old'")
    deployment.start_worker()
    [again] = until(lambda: [wait for wait in deployment.client.waits().data if wait.id != run.waits[0].id])
    assert again.expires_at == run.waits[0].expires_at  # It can never fit, and must not wait for ever.
    (deployment.folder / "covey.toml").write_text(dear_config(model, PERIODS + 'users = ["someone else"]'))
    deployment.processes[-1].end(signal.SIGTERM)
    deployment.start_worker()
    assert deployment.reaches(run, "succeeded").output == "ok"


def test_what_a_worker_with_an_older_config_spends_is_counted_once_it_has_left(deploy, model):
    deployment = deploy("postgresql", dear_config(model))
    [old], hold = deployment.start("--concurrency", 3), Hold()
    reply = Reply("ok", tokens=TEN_CENTS)
    model.script = lambda request: hold.then(reply) if request.prompt == "old" else reply
    for _ in range(3):
        deployment.client.submit("old", user="ana")
    until(lambda: len(model.requests) == 3)
    (deployment.folder / "covey.toml").write_text(dear_config(model, PERIODS))
    deployment.api.end()
    deployment.start_api()
    deployment.start_worker()
    deployment.client.run("new", user="ana")
    hold.release()
    old.end(signal.SIGTERM)
    until(lambda: [str(budget.used_usd) for budget in deployment.client.budgets().data] == ["0.4", "0.4"])


def test_many_users_parking_under_one_tenant_budget_do_not_deadlock(deploy, postgres, model):
    deployment = deploy("postgresql", dear_config(model, PERIODS.replace("0.5", "100").replace("0.2", "0.35")))
    deployment.start("--concurrency", 50, workers=2)
    model.script = lambda _: Reply("ok", tokens=Tokens(1, 10), delay=0.05)
    with ThreadPoolExecutor(60) as pool:
        runs = list(pool.map(lambda n: deployment.client.run("go", user=f"user{n % 6}"), range(240)))
    assert {run.output for run in runs} == {"ok"}
    assert sorted(str(budget.used_usd) for budget in deployment.client.budgets().data) == ["0.04"] * 6 + ["0.24"]
    for worker in deployment.workers:
        worker.end(signal.SIGTERM)  # A connection reports its statistics when it ends.
    count = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
    assert int(postgres.sql(deployment.database_url, count)) <= 2


@pytest.mark.parametrize(
    ("per", "start", "end"), [("day", (2027, 12, 31), (2028, 1, 1)), ("month", (2027, 12, 1), (2028, 1, 1))]
)
def test_periods_are_calendar_days_and_months_in_utc(per, start, end):
    budget, now = BudgetConfig(usd=1, per=per), datetime(2027, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
    assert budget.span(now) == tuple(datetime(*day, tzinfo=UTC).timestamp() for day in (start, end))
    assert budget.id_of("b", "t", None, now) != budget.id_of("b", "t", None, now + 1)


def test_a_budget_on_an_unpriced_model_is_refused_at_submit_and_other_misuse_is_named(covey):
    unbudgeted, waiting = covey.client.run("go"), covey.client.run("go", budget_usd="0.01")
    for attempt, code, named in [
        (lambda: covey.client.submit("go", model="unpriced", budget_usd=1), "unpriced_model", "`price`"),
        (lambda: covey.client.submit("go", budget_usd=0), "invalid_request", "budget_usd"),
        (lambda: covey.client.set_run_budget(unbudgeted.id, 1), "no_budget", unbudgeted.id),
        (lambda: covey.client.set_run_budget(waiting.id, "NaN"), "invalid_request", "budget_usd"),
        (lambda: covey.client.set_budget("budget_\x00", 1), "not_found", "budget"),
        (lambda: covey.client.skip(waiting.waits[0].id), "invalid_request", "a higher cap"),
    ]:
        with pytest.raises(ApiError) as refused:
            attempt()
        assert (refused.value.code, named in refused.value.detail) == (code, True)
    assert covey.client.run("go", model="listed", budget_usd=1).output == "ok"


@pytest.mark.parametrize(
    ("model", "settings", "usd"),
    [
        ("openai:gpt-4o-mini", {}, "0.0156"),
        ("openai-chat:gpt-4o-mini", {}, "0.0156"),
        ("anthropic:claude-haiku-4-5", {}, "0.13"),
        ("anthropic:claude-haiku-4-5", {"cache": "1h"}, "0.205"),
    ],
)
def test_a_list_price_is_bounded_at_its_dearest_input_rate(model, settings, usd):
    assert dearest(model, ModelConfig(model=model, settings=settings), 100_000, 1000) == Decimal(usd)


@settings(derandomize=True, database=None, deadline=None, max_examples=15, suppress_health_check=list(HealthCheck))
@given(st.text(min_size=1), st.integers(0, 3000), st.decimals("0.1", "0.6", places=2))
def test_spend_stays_within_the_cap_even_if_every_byte_is_a_token(covey, model, text, times, cap):
    def dearest_reply(request):
        sent = len(json.dumps([request.messages, request.body["tools"]], ensure_ascii=False, separators=",:").encode())
        return Reply(calls=[Call("repeat", {"text": text, "times": times})], tokens=Tokens(sent, 4096))

    model.script = dearest_reply
    model.billed.clear()
    run = covey.client.run(text, budget_usd=cap)
    assert [wait.kind for wait in run.waits] == ["budget"]
    assert 0 < run.cost_usd == bill(model) <= cap


def test_run_says_how_to_raise_its_budget_and_keeps_waiting(deploy):
    deployment = deploy("sqlite")
    command = deployment.spawn("run", "go", "--budget", "0.01")
    advice = until(lambda: command.log.partition("set a higher cap: covey ")[2].split()[:3])
    assert advice[2] in deployment.command("waits").stdout
    assert deployment.command(*advice, "1").returncode == command.wait(60) == 0
