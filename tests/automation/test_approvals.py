import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from covey.testing import Call
from tests.automation.conftest import one_kind, refusal
from tests.harness.project import fan_out, steps
from tests.harness.waiting import until


def test_ten_simultaneous_approvals_have_one_effect(covey, model, marks):
    model.script = steps((effect := marks()).call("effect"))
    run = covey.client.run("go", agent="careful", user="ana")
    [wait] = run.waits
    assert (run.status, wait.kind, wait.tool, wait.user) == ("waiting", "approval", "effect", "ana")
    assert (wait.arguments, effect.pids, covey.client.waits().data) == ({"path": str(effect.path)}, [], [wait])
    with ThreadPoolExecutor(10) as pool:
        approve = lambda _: covey.http.post(f"/v1/waits/{wait.id}/resolve", json={"action": "approve"})  # noqa: E731
        assert Counter(response.status_code for response in pool.map(approve, range(10))) == {200: 1, 409: 9}
    assert (covey.client.wait(run.id).output, len(effect.pids), len(model.requests)) == ('["done"]', 1, 2)


def test_an_approval_is_for_one_call_even_among_identical_ones(covey, model, marks):
    call = (effect := marks()).call("effect")
    model.script = steps([call, Call("add", {"a": 1, "b": 2}), call], call)
    run = covey.client.run("go", agent="careful")
    first, second = run.waits
    covey.client.approve(second.id)
    until(lambda: effect.pids)
    assert covey.reaches(run, "waiting").waits == [first]
    covey.client.deny(first.id, "Once is \0 enough.")
    [third] = covey.client.wait(run.id).waits
    assert (third.call_id not in (first.call_id, second.call_id), len(effect.pids)) == (True, 1)
    assert refusal(covey.client.approve, first.id).code == "wait_closed"
    covey.client.approve(third.id)
    denied, *rest = json.loads(covey.client.wait(run.id).output)
    assert ("A person denied" in denied, "enough." in denied, rest) == (True, True, ["3", "done", "done"])


def test_many_approvals_of_one_turn_may_come_at_once(covey, model, marks):
    model.script = steps([(effect := marks()).call("effect")] * 12)
    run = covey.client.run("go", agent="careful")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(covey.client.approve, [wait.id for wait in run.waits]))
    covey.reaches(run, "succeeded")
    assert (len(effect.pids), len(covey.events(run, "wait.opened"))) == (12, 12)


def test_the_exact_arguments_are_shown_and_used(covey, model):
    arguments = {"text": "\0\x1b[2J\u202e<b>" + "é" * 20_000, "times": 1}
    model.script = steps(Call("repeat", arguments))
    run = covey.client.run("go", agent="careful")
    assert run.waits[0].arguments == arguments
    covey.client.approve(run.waits[0].id)
    assert json.loads(covey.client.wait(run.id).output) == [arguments["text"]]


@one_kind
def test_nobody_is_asked_about_a_call_that_could_not_be_made(covey, model):
    model.script = steps(Call("repeat", {"text": "x", "times": "many"}))
    assert "times" in covey.client.run("go", agent="careful").output


@one_kind
def test_a_subagent_of_another_agent_needs_the_same_yes(covey, model, marks):
    moves = {"go": steps(fan_out("act", agent="reader")), "act": steps((effect := marks()).call("effect"))}
    model.script = lambda request: moves[request.prompt](request)
    run = covey.client.run("go", agent="careful")
    [wait] = [wait for wait in run.waits if wait.kind == "approval"]
    assert (wait.run_id != run.id, effect.pids) == (True, [])
    assert "approve or deny" in refusal(covey.client.skip, wait.id).detail
    covey.client.approve(wait.id)
    assert (covey.client.wait(run.id).status, len(effect.pids)) == ("succeeded", 1)


def test_an_expired_approval_cannot_be_given_and_a_retry_asks_again(covey, model, marks):
    model.script = steps((effect := marks()).call("effect"))
    run = covey.client.submit("go", agent="hasty")
    assert covey.reaches(run, "failed").error.code == "wait_expired"
    [opened] = covey.events(run, "wait.opened")
    assert refusal(covey.client.approve, opened.data["wait_id"]).code == "wait_closed"
    covey.client.retry(run.id)
    assert (len(covey.events(run, "wait.opened")), effect.pids) == (2, [])
