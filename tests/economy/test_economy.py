"""Whole agents through providers' batch APIs."""

import json
import time
from collections import Counter
from decimal import Decimal

import pytest
from aiohttp import web

from covey import ApiError, Client
from covey.errors import ConfigError
from covey.testing import Call, Failure
from covey_workers.economy.job import Job
from tests.economy.conftest import config
from tests.harness.billing.provider import EXPIRED
from tests.harness.waiting import until

ADD = Call("add", {"a": 1, "b": 2})


def run_batch(covey, inputs, **options):
    batch = covey.client.submit_batch(inputs, economy=True, **options)
    return covey.client.wait_batch(batch.id)


def results(covey, batch):
    return list(covey.client.results(batch.id))


def test_every_provider_takes_whole_agents_at_half_price_and_only_a_bad_request_fails(covey, providers):
    def scripted():
        tries = Counter()

        def script(prompt, turn):
            tries[prompt, turn] += 1
            first = {"expires": EXPIRED, "overloaded": Failure(529)}.get(prompt)
            if prompt == "bad" or (first and tries[prompt, turn] == 1 and turn == 0):
                return first or Failure(400, "No such thing.")
            return ADD if turn == 0 else f"answer to {prompt}"

        return script

    inputs, batches = ["expires", "overloaded", "bad", *(f"row {n}" for n in range(20))], {}
    for name, provider in providers.items():
        provider.script = scripted()
        batches[name] = covey.client.submit_batch(inputs, model=name, economy=True)
    for name, provider in providers.items():
        batch = covey.client.wait_batch(batches[name].id)
        rows = results(covey, batch)
        assert [row.output for row in rows] == [None if text == "bad" else f"answer to {text}" for text in inputs], name
        assert (rows[2].error.code, "No such thing." in rows[2].error.message) == ("model_rejected", True)
        assert (batch.cost_usd, batch.cost_complete, batch.usage.model_calls) == (provider.usd, True, 44)
        assert all(bill.batched for bill in provider.bills)
        assert len(provider.jobs) <= 6
        [cost] = [cost for cost in covey.client.costs(group_by="batch") if cost.group["batch"] == batch.id]
        assert cost.list_usd == sum(bill.list_usd for bill in provider.bills) == 2 * cost.cost_usd
        assert (cost.saved_by_batching_usd, cost.saved_by_caching_usd) == (cost.cost_usd, 0)


def test_subagents_inherit_the_mode_tenants_never_share_a_batch_and_list_prices_are_halved(covey, anthropic):
    anthropic.script = lambda prompt, turn: (
        Call("fan_out", {"tasks": ["a", "b"]}) if (prompt, turn) == ("go", 0) else "ok"
    )
    other = Client(covey.url, covey.client.create_key("acme").key)
    ours, theirs = covey.client.submit("go", model="listed", economy=True), other.submit("theirs", economy=True)
    twin = covey.client.submit("twin", economy=True)
    run = covey.client.wait(ours.id)
    assert [run.status, other.wait(theirs.id).status, covey.client.wait(twin.id).status] == ["succeeded"] * 3
    assert all(bill.batched for bill in anthropic.bills)
    assert run.cost_usd == sum(bill.list_usd for bill in anthropic.bills if bill.prompt in ("go", "a", "b")) / 2
    together = [sorted(anthropic.read(body)[0] for body in job.requests.values()) for job in anthropic.jobs.values()]
    assert ["theirs"] in together
    assert ["a", "b"] in together


def test_a_schedule_keeps_its_session_in_the_mode_and_a_hook_gets_its_subagent_live(covey, anthropic):
    anthropic.script = lambda prompt, turn: prompt
    options = {"agent": "guarded", "economy": True, "finish_by": "1h", "session": "continue"}
    covey.client.set_schedule("thrifty", "0 0 1 1 *", "report", **options)
    run = covey.client.wait(covey.client.run_schedule("thrifty").run_id)
    assert (run.output, run.cost_usd, bool(run.session_id)) == ("report", anthropic.usd, True)
    assert [(bill.prompt, bill.batched) for bill in anthropic.bills] == [("may I?", False), ("report", True)]


def test_an_unchanged_pydantic_ai_agent_goes_through_the_batch_api_too(covey, anthropic):
    anthropic.script = lambda prompt, turn: "three" if turn else ADD
    run = covey.client.run("go", agent="own", economy=True)
    assert (run.output, run.cost_usd, [bill.batched for bill in anthropic.bills]) == (
        "three",
        anthropic.usd,
        [True] * 2,
    )


def test_a_model_with_no_batch_api_is_refused_at_submit(covey):
    for options in ({"model": "chat"}, {"agent": "mixed"}):
        for submit in (covey.client.submit, lambda text, **rest: covey.client.submit_batch([text], **rest)):
            with pytest.raises(ApiError, match="'chat' has no batch API") as refused:
                submit("go", economy=True, **options)
            assert refused.value.code == "no_batch_api"


def test_cancelling_cancels_at_the_provider_and_what_had_run_is_in_the_ledger(covey, providers):
    batches = {}
    for name, provider in providers.items():
        provider.holds = True
        batches[name] = covey.client.submit_batch([f"row {n}" for n in range(10)], model=name, economy=True)
    for name, provider in providers.items():
        until(lambda p=provider: sum(len(job.requests) for job in p.open_jobs) == 10, "the submission")
        provider.work(provider.open_jobs[0], 1)
        assert not covey.client.cancel_batch(batches[name].id).cost_complete
    for name, provider in providers.items():
        until(lambda n=name: covey.client.batch(batches[n].id).cost_complete, "the results")
        batch = covey.client.batch(batches[name].id)
        assert {job.ending for job in provider.jobs.values()} == {"cancelled"}
        assert (batch.cost_usd, batch.usage.model_calls, len(provider.bills)) == (provider.usd, 1, 1)


def test_a_call_that_is_cancelled_before_it_is_sent_is_never_sent(covey, anthropic):
    run = covey.reaches(covey.client.submit("go", economy=True, budget_usd=1), "waiting")
    assert [wait.kind for wait in run.waits] == ["provider_batch"]
    anthropic.holds = True
    covey.client.cancel(run.id)
    until(lambda: covey.client.get(run.id).cost_complete, "the call to be withdrawn")
    assert (covey.client.get(run.id).usage.model_calls, anthropic.bills, anthropic.open_jobs) == (0, [], [])
    anthropic.holds = False
    assert covey.client.wait(covey.client.retry(run.id).id).cost_usd == anthropic.usd > 0


def test_finish_by_keeps_what_the_batch_has_done_and_goes_live_for_the_rest(covey, anthropic):
    anthropic.holds, anthropic.script = True, lambda prompt, turn: ADD if turn == 0 else "ok"
    batch = covey.client.submit_batch(["a", "b", "c"], economy=True, finish_by=40)
    until(lambda: anthropic.open_jobs, "the submission")
    anthropic.work(anthropic.open_jobs[0], 1)
    batch = covey.client.wait_batch(batch.id)
    assert (batch.counts["succeeded"], batch.cost_usd, batch.cost_complete) == (3, anthropic.usd, True)
    assert sorted(bill.batched for bill in anthropic.bills) == [False] * 5 + [True]


def test_finish_by_allows_for_the_time_that_the_rate_limit_would_take(covey, anthropic):
    assert run_batch(covey, ["a"], model="slow", finish_by="3m").counts["succeeded"] == 1
    assert [bill.batched for bill in anthropic.bills] == [False]


def test_a_budget_reserves_at_the_batch_price(covey, anthropic):
    """A call is bound by $0.10 live and $0.05 in a batch, and then costs $0.005."""
    anthropic.holds = True
    batch = covey.client.submit_batch([f"row {n}" for n in range(6)], agent="dear", budget_usd="0.2")
    until(lambda: covey.client.batch(batch.id).counts["waiting"] == 6, "every row to wait")
    until(lambda: sum(len(job.requests) for job in anthropic.open_jobs) == 4, "four calls to be sent")
    anthropic.holds = False
    batch = covey.client.wait_batch(batch.id)
    assert (batch.counts["succeeded"], batch.cost_usd) == (6, Decimal("0.03"))


def test_openai_failing_a_whole_file_fails_only_the_bad_line(covey, providers):
    openai = providers["openai"]
    openai.queue_limit = 4
    batch = run_batch(covey, ["a", "malformed", "b", "c", "d", "e"], model="openai")
    assert [row.status for row in results(covey, batch)] == ["succeeded", "failed", *["succeeded"] * 4]
    assert (sorted(bill.prompt for bill in openai.bills), batch.cost_usd) == (list("abcde"), openai.usd)


def test_a_lost_answer_to_a_submission_finds_its_batch_among_others(covey, providers):
    batches = {}
    for name, provider in providers.items():

        def intercept(phase, provider=provider):
            if phase == "created":
                provider.finish(provider.add_job({"x": {}, "y": {}}), EXPIRED)  # Another program's, of the same size.
                return web.Response(status=502)
            return None

        provider.intercept = intercept
        batches[name] = covey.client.submit_batch(["a", "b"], model=name, economy=True)
    for name, provider in providers.items():
        batch = covey.client.wait_batch(batches[name].id)
        assert (batch.counts["succeeded"], batch.cost_usd, len(provider.bills)) == (2, provider.usd, 2), name


def test_a_google_batch_with_no_results_goes_again_and_one_whose_download_failed_does_not(covey, providers):
    google, answers, faults = providers["google"], ["ok", EXPIRED], {"results": web.Response(status=400)}
    google.script, google.intercept = lambda *_: answers.pop(), lambda phase: faults.pop(phase, None)
    run = covey.client.run("go", model="google", economy=True)
    assert (run.output, faults, len(google.jobs), run.cost_usd) == ("ok", {}, 2, google.usd)


def test_refused_submissions_go_again_or_say_why(covey, providers):
    def once(**answers):
        return lambda phase: answers.pop(phase, None)

    # One 404 for a batch that exists must not have it paid for again.
    providers["anthropic"].intercept = once(create=web.Response(status=429), poll=web.Response(status=404))
    providers["google"].intercept = once(create=web.json_response({"error": {"code": 403}}, status=403))
    providers["openai"].intercept = once(created=web.Response(status=500), list=web.Response(status=404))
    runs = {name: covey.client.submit("go", model=name, economy=True) for name in providers}
    runs = {name: covey.client.wait(run.id) for name, run in runs.items()}
    assert (runs["anthropic"].status, runs["anthropic"].cost_complete) == ("succeeded", True)
    assert (runs["google"].error.code, runs["google"].cost_usd, runs["google"].cost_complete) == ("model_auth", 0, True)
    # With no list, the first batch cannot be found again, and the ledger says that a cost is unknown.
    lost = runs["openai"]
    assert (lost.status, lost.cost_complete, lost.usage.model_calls) == ("succeeded", False, 2)


async def test_a_worker_that_lacks_the_model_does_not_put_off_the_next_poll():
    def endpoint():
        raise ConfigError("There is no such model here.")

    now = time.time()
    row = {"id": "job", "model": "main", "handle": None, "cancelled": False, "created_at": now, "poll_at": now}
    await Job(None, endpoint, row).look()
    assert row["poll_at"] == now


@pytest.mark.parametrize("phase", ["create", "created", "results"])
def test_a_kill_in_any_phase_loses_nothing_and_pays_for_nothing_twice(deploy, providers, anthropic, phase):
    deployment, killed = deploy("sqlite" if phase == "created" else "postgresql", config(providers)), []
    [worker] = deployment.start()

    def intercept(reached):
        if reached == phase and not killed:
            killed.append(worker.end())
            return web.Response(status=500)
        return None

    anthropic.intercept = intercept
    batch = deployment.client.submit_batch([f"row {n}" for n in range(30)], economy=True)
    until(lambda: killed, "the kill")
    deployment.start_worker()
    batch = deployment.client.wait_batch(batch.id)
    assert (batch.counts["succeeded"], batch.cost_usd, batch.cost_complete) == (30, anthropic.usd, True)
    assert len(anthropic.bills) == 30


def test_a_sample_projects_both_prices(covey, anthropic, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("name\n" + "".join(f"row {n}\n" for n in range(10, 100)))
    arguments = ["batch", "run", rows, "--template", "Say {name}", "--agent", "plain"]
    said = covey.command(*arguments, "--limit", 2)
    sample = covey.client.batches().data[0]
    assert (sample.projection.live_usd, sample.projection.economy_usd) == (45 * anthropic.usd, 45 * anthropic.usd / 2)
    assert "with --economy, about $0.07" in said.stdout + said.stderr
    # The rest goes on in the same batch, in the other mode.
    done = covey.command(*arguments, "--economy", "--json")
    assert done.returncode == 0, done.stderr
    rest = json.loads(done.stdout)
    assert (rest["id"], rest["counts"]["succeeded"], rest["max_concurrency"]) == (sample.id, 90, 10_000)
    assert Counter(bill.batched for bill in anthropic.bills) == {False: 2, True: 88}
