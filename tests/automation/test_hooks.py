import json

import pytest

from covey.testing import Call, Failure
from tests.automation.conftest import config, one_kind
from tests.harness.project import PROVIDER_KEY, Hold, fan_out, steps
from tests.harness.waiting import until

ADD = Call("add", {"a": 1, "b": 2})


def heard(covey, run, *only):
    calls = [event.data["heard"] for event in covey.events(run, "ext.test.hook")]
    return [call for call in calls if not only or call[0] in only]


def result_of(covey, model, call, **orders):
    model.script = steps(call)
    run = covey.client.run("go", agent="hooked", metadata=orders)
    assert run.status == "succeeded", run.error
    return run, json.loads(run.output)[0]


def test_each_hook_is_called_once_in_its_place_even_across_a_park(covey, model):
    model.script = steps(Call("repeat", {"text": "a", "times": 2}), Call("fail", {"how": "tool"}))
    session = covey.client.create_session(agent="hooked", user="ana")
    run = covey.client.run("go", session_id=session.id)
    covey.client.approve(run.waits[0].id)
    assert heard(covey, run) == [
        ["on_start", "go", "hooked", "ana", session.id],
        ["on_iteration", 1],
        ["before_tool_use", "repeat", {"text": "a", "times": 2}],
        ["after_tool_use", "repeat", "aa"],
        ["on_iteration", 2],
        ["before_tool_use", "fail", {"how": "tool"}],
        ["on_tool_error", "fail"],
        ["on_iteration", 3],
        ["on_complete", "succeeded", None],
    ]
    kinds = [e.type for e in covey.client.events(run.id) if e.type in ("model.replied", "ext.test.hook", "wait.opened")]
    assert kinds[2:6] == ["model.replied", "ext.test.hook", "wait.opened", "ext.test.hook"]


@one_kind
@pytest.mark.parametrize(
    ("verdict", "result", "next_hook_saw"),
    [
        (None, "3", [{"a": 1, "b": 2}]),
        ({"rewrite": {"a": 10, "b": 20}}, "30", [{"a": 10, "b": 20}]),
        ({"rewrite": {"a": "ten", "b": 20}}, "valid integer", [{"a": "ten", "b": 20}]),
        ({"deny": "Not on Mondays."}, "did not run: Not on Mondays.", []),
        ({"handle": [42]}, "[42]", []),
    ],
)
def test_a_before_hook_allows_rewrites_denies_or_handles(covey, model, verdict, result, next_hook_saw):
    run, got = result_of(covey, model, ADD, before_tool_use=verdict)
    assert result in got
    assert [event.data for event in covey.events(run, "ext.test.second")] == next_hook_saw


@one_kind
@pytest.mark.parametrize("order", ["crash", "exit", "cycle", False, {"rewrite": [1]}, {"emit": "run.succeeded"}])
def test_a_before_hook_that_goes_wrong_denies_and_is_on_record(covey, model, marks, order):
    run, got = result_of(covey, model, (effect := marks()).call("effect"), before_tool_use=order)
    assert ("denied" in got, "secret" in got, effect.pids) == (True, False, [])
    [failure] = covey.events(run, "hook.failed")
    assert failure.data["hook"] == "before_tool_use of tests.automation.hooks"


@one_kind
def test_a_before_hook_that_hangs_denies(covey, model, marks):
    model.script = steps((effect := marks()).call("effect"))
    run = covey.client.run("go", agent="stalled")
    [failure] = covey.events(run, "hook.failed")
    assert ("denied" in run.output, failure.data["message"], effect.pids) == (True, "no result within 0.1 s", [])


@one_kind
def test_a_forbidden_tool_never_reaches_a_hook(covey, model):
    run, got = result_of(covey, model, Call("crash"), before_tool_use={"handle": "handled"})
    assert ("forbidden" in got, heard(covey, run, "before_tool_use")) == (True, [])


def test_approval_sees_the_final_arguments(covey, model):
    model.script, final = steps(Call("repeat", {"text": "a", "times": 9})), {"text": "b", "times": 2}
    run = covey.client.run("go", agent="hooked", metadata={"before_tool_use": {"rewrite": final}})
    assert run.waits[0].arguments == final
    covey.client.approve(run.waits[0].id)
    assert covey.client.wait(run.id).output == '["bb"]'


@one_kind
def test_a_credential_that_a_hook_adds_is_used_but_never_shown(covey, model):
    model.script = steps(Call("repeat", {"text": "a", "times": 1}))
    orders = {"before_tool_use": {"inject": "PROVIDER_KEY"}}
    run = covey.client.run("go", agent="hooked", metadata=orders)
    covey.client.approve(run.waits[0].id)
    assert covey.client.wait(run.id).status == "succeeded"
    assert PROVIDER_KEY not in str([run.waits, *covey.client.events(run.id), model.requests[-1].messages])


@one_kind
def test_after_hooks_may_replace_a_result_and_withhold_it_if_they_crash(covey, model):
    assert result_of(covey, model, ADD, after_tool_use="masked")[1] == "masked"
    assert "try later" in result_of(covey, model, Call("fail", {"how": "x"}), on_tool_error="try later")[1]
    for order in ("crash", "cycle"):
        assert "withheld" in result_of(covey, model, ADD, after_tool_use=order)[1]


@one_kind
def test_a_crash_before_a_turn_fails_the_run_and_one_at_the_end_does_not(covey, model):
    for name in ("on_start", "on_iteration"):
        run = covey.client.run("go", agent="hooked", metadata={name: "crash"})
        assert (run.error.code, name in run.error.message, model.requests) == ("hook_failed", True, [])
        assert heard(covey, run)[-1] == ["on_complete", "failed", "hook_failed"]
    run, _ = result_of(covey, model, ADD, on_complete="crash")
    assert len(covey.events(run, "hook.failed")) == 1


@one_kind
def test_a_subagent_of_another_agent_cannot_escape_its_parents_hooks(covey, model):
    moves = {"go": steps(fan_out("sum", agent="reader")), "sum": steps(ADD)}
    model.script = lambda request: moves[request.prompt](request)
    [child] = covey.client.children(covey.client.run("go", agent="hooked").id)
    assert heard(covey, child, "before_tool_use") == [["before_tool_use", "add", ADD.arguments]]


def test_on_rollback_hears_of_interrupted_failed_and_retried_turns(covey, model):
    session, hold = covey.client.create_session(agent="hooked", on_busy="interrupt"), Hold()
    replies = iter([lambda: ADD, lambda: hold.then("late"), lambda: Failure(500), lambda: Failure(400), lambda: "ok"])
    model.script = lambda request: next(replies)()
    old = covey.client.submit("old", session_id=session.id)
    until(lambda: len(model.requests) == 2)
    new = covey.client.run("new", session_id=session.id)
    assert covey.client.wait(covey.client.retry(new.id).id).output == "ok"
    assert [call[1:] for call in heard(covey, new, "on_rollback")] == [
        ["interrupted", old.id, 2],
        ["model_failed", new.id, 1],
        ["model_failed", new.id, 1],
        ["retried", new.id, 1],
    ]


def test_a_turn_lost_with_its_worker_is_rolled_back_and_an_approval_outlives_both(deploy, model):
    covey, hold = deploy("sqlite", config(model.url)), Hold()
    [server] = covey.start()
    model.script = lambda request: hold.then("ok") if request.turn else Call("repeat", {"text": "a", "times": 2})
    waiting, lost = (covey.client.run("go", agent="hooked") for _ in range(2))
    covey.client.approve(lost.waits[0].id)
    until(lambda: len(model.requests) == 3)
    server.end()
    hold.release()
    covey.start_worker()
    covey.client.approve(waiting.waits[0].id)
    assert heard(covey, lost, "on_rollback") == [["on_rollback", "worker_lost", lost.id, 2]]
    assert [len(heard(covey, run, "on_start", "before_tool_use", "after_tool_use")) for run in (waiting, lost)] == [
        3,
        3,
    ]


@pytest.mark.parametrize(
    ("path", "cause"), [("no_such_module", "cannot be loaded"), ("json", "no function"), ("bad", "must take")]
)
def test_hooks_that_cannot_work_stop_the_server_at_its_start(deploy, model, path, cause):
    covey = deploy("sqlite", config(model.url, f'[agents.broken]\nmodel = "main"\nhooks = ["{path}"]'))
    (covey.folder / "bad.py").write_text("def on_start(): pass")
    server = covey.spawn("serve", "--port", 0)
    assert (server.wait(), "agents.broken" in server.log, cause in server.log) == (2, True, True)
