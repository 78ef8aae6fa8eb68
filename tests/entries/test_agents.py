"""pydantic-ai agents, unchanged."""

from decimal import Decimal

import pytest

from covey.testing import Call, Failure, Reply, Tokens
from tests.entries.conftest import config
from tests.harness.project import bill
from tests.harness.waiting import until


def researching(*moves):
    def script(request):
        if request.body["model"] != "main":
            return f"helped with {request.prompt}"
        return moves[request.turn] if request.turn < len(moves) else Call("final_result", {"seen": request.results})

    return script


def test_an_agent_and_its_delegate_survive_a_kill_with_nothing_repeated_and_an_exact_ledger(deploy, model, path):
    at = {"path": str(path)}
    first = [Call("note", {**at, "text": "one"}), Call("note", {**at, "text": ""}), Call("delegate", {"task": "x"})]
    model.script = researching(first, Call("hold", at), Call("note", {**at, "text": "two"}))
    deployment = deploy("postgresql", config(model.url), MODEL_URL=model.url)
    [worker] = deployment.start()
    run = deployment.client.submit("go", agent="researcher", budget_usd=10)
    until(lambda: "hold" in path.read_text(), "the tool to begin")
    worker.end()
    deployment.start_worker()
    run = deployment.client.wait(run.id)
    one, retry, helped, interrupted, two = run.output["seen"]
    assert (one, helped, two) == ('{"noted":"one"}', "helped with x", '{"noted":"two"}')
    assert ("Give a text." in retry, "was not run again" in interrupted) == (True, True)
    assert (path.read_text().split(), len(model.requests)) == (["one", "hold", "two"], 5)
    assert (run.cost_usd, run.cost_complete, run.usage.model_calls) == (bill(model), True, 5)
    # What it was sent after the replay begins with what it was sent before, so the prompt cache still serves.
    before, after = (request.messages for request in model.requests[2:4])
    assert after[: len(before)] == before


@pytest.mark.parametrize("tool", ["delegate_in_a_thread", "go_direct"])
def test_a_call_out_of_reach_makes_the_cost_incomplete(covey, model, tool):
    model.script = researching(Call(tool, {"task": "x"}))
    run = covey.client.run("go", agent="researcher")
    assert (run.output, run.cost_complete, run.usage.model_calls) == ({"seen": ["helped with x"]}, False, 2)


def test_its_tools_obey_forbidden_and_approve_and_its_own_approvals_are_waits(covey, model, path):
    at = {"path": str(path)}
    model.script = researching(Call("hold", at), Call("note", {**at, "text": "one"}), Call("publish", at))
    run = covey.client.run("go", agent="guarded")
    for tool, arguments, marks in [("note", {**at, "text": "one"}, []), ("publish", at, ["one"])]:
        [wait] = covey.client.wait(run.id).waits
        assert (wait.kind, wait.tool, wait.arguments, path.read_text().split()) == ("approval", tool, arguments, marks)
        covey.client.approve(wait.id)
    forbidden, *rest = covey.client.wait(run.id).output["seen"]
    assert ("is forbidden" in forbidden, rest, len(model.requests)) == (True, ['{"noted":"one"}', "publish"], 4)


def test_a_budget_parks_it_and_an_unpriced_model_cannot_spend_from_one(covey, model):
    model.script = lambda _: Reply("ok", tokens=Tokens(10, 500))
    run = covey.client.run("go", agent="chat", budget_usd="0.05")
    assert ([wait.kind for wait in run.waits], model.requests) == (["budget"], [])
    covey.client.set_run_budget(run.id, 1)
    run = covey.reaches(run, "succeeded")
    assert (run.cost_usd, model.requests[0].body["max_completion_tokens"]) == (Decimal("0.05"), 1000)
    assert covey.client.run("go", agent="stranger", budget_usd=1).error.code == "unpriced_model"
    assert not covey.client.run("go", agent="stranger").cost_complete
    assert "max_completion_tokens" not in model.requests[-1].body


def test_failures_are_retried_by_covey_alone_and_a_permanent_one_keeps_its_code(covey, model):
    failures = [Failure(401), Failure(429, headers={"Retry-After": "3"})]
    model.script = lambda request: failures.pop() if failures else researching()(request)
    run = covey.client.run("go", agent="researcher")
    assert (run.error.code, len(covey.events(run, "model.failed")), len(model.requests)) == ("model_auth", 2, 2)
    assert model.requests[1].received_at - model.requests[0].received_at >= 3
    assert covey.client.wait(covey.client.retry(run.id).id).output == {"seen": []}


def test_agents_that_an_entry_function_runs_are_replayed_too(covey, model):
    model.script = lambda request: f"{request.body['model']}: {request.prompt}"
    run = covey.client.run("first", agent="streamed")
    covey.client.answer(run.waits[0].id, "yes")
    run = covey.client.wait(run.id)
    assert (run.output, len(model.requests), run.cost_usd) == (["spare: first", "main: second"], 2, bill(model))


def test_it_continues_a_session(covey, model):
    session = covey.client.create_session(agent="chat")
    for text in ("one", "two"):
        covey.client.run(text, session_id=session.id)
    assert [message["content"] for message in model.requests[-1].messages] == ["You chat.", "one", "ok", "two"]


def test_a_retry_makes_the_call_that_failed_it_again(covey, model, path):
    model.script = researching(Call("load", {"path": str(path)}))
    run = covey.client.run("go", agent="researcher")
    assert run.error.code == "entry_failed"
    path.with_suffix(".data").write_text("there")
    assert (covey.client.wait(covey.client.retry(run.id).id).output, len(model.requests)) == ({"seen": ["there"]}, 2)


def test_images_from_its_tools_reach_the_model(covey, model):
    calls = [Call("final_result", {"seen": []}), [Call("draw", {"wrapped": each}) for each in (False, True)]]
    model.script = lambda _: calls.pop()
    assert covey.client.run("go", agent="researcher").error is None
    assert str(model.requests[1].messages).count("data:image/png;base64,iVBOR/8=") == 2


def test_an_idempotent_tool_parks_in_its_delegate_and_pays_once(covey, model):
    script, failures = researching(Call("consult", {"task": "x"})), [Failure(503, headers={"Retry-After": "3"})]
    model.script = lambda request: failures.pop() if failures and request.prompt == "x 1" else script(request)
    run = covey.client.run("go", agent="researcher")
    assert (run.output, len(model.requests)) == ({"seen": ['["helped with x 0","helped with x 1"]']}, 5)
    assert (len(covey.events(run, "run.waiting")), run.cost_usd) == (1, bill(model))


@pytest.mark.parametrize("first", [Failure(503), "No comment."])
def test_each_model_of_a_fallback_model_is_priced_and_only_the_last_is_retried(covey, model, first):
    model.script = lambda request: first if request.body["model"] == "main" else "ok"
    run = covey.client.run("go", agent="wary", budget_usd=10)
    assert (run.error, [request.body["model"] for request in model.requests]) == (None, ["main", "spare"])
    assert (run.cost_usd, run.cost_complete) == (bill(model), True)


@pytest.mark.parametrize(("alias", "count", "most_parks"), [("paced", 40, 0), ("rare", 3, 2)])
def test_concurrent_calls_share_a_place_in_line_and_wake_only_for_a_turn(covey, model, alias, count, most_parks):
    model.script = researching(Call("poll", {"model": alias, "count": count}))
    run = covey.client.run("go", agent="researcher")
    assert (run.output, len(model.requests)) == ({"seen": [str(count)]}, count + 2)
    assert len(covey.events(run, "model.deferred")) <= most_parks
    assert len(covey.events(run, "run.waiting")) <= most_parks
