import json
from decimal import Decimal

import pytest

from covey.testing import Call, Failure, Reply
from tests.conftest import BOTH
from tests.harness.project import Hold, bill, fan_out, steps
from tests.harness.waiting import until


def parent_of(*moves, child=lambda request: f"did {request.prompt}"):
    """A script in which the prompt "root" makes these moves and answers with its last result."""

    def script(request):
        if request.prompt != "root":
            return child(request)
        return moves[request.turn] if request.turn < len(moves) else request.results[-1]

    return script


def rows_of(run):
    assert run.status == "succeeded", run.error
    return json.loads(run.output)


def test_results_keep_input_order_and_children_are_tied_to_their_call(covey, model):
    first = Hold()
    model.script = parent_of(fan_out("a", "b", "b"), child=lambda r: first.then("A") if r.prompt == "a" else "B")
    run = covey.client.submit("root", user="ana", priority="high", metadata={"k": 1})
    until(lambda: [c.status for c in covey.client.children(run.id)] == ["running", "succeeded", "succeeded"])
    assert [wait.kind for wait in covey.reaches(run, "waiting").waits] == ["children"]
    first.release()
    run = covey.client.wait(run.id)
    children, call = covey.client.children(run.id), covey.client.messages(run.id)[1].tool_calls[0]
    assert rows_of(run) == [
        {
            "index": index,
            "run_id": child.id,
            "status": "succeeded",
            "output": output,
            "error": None,
            "duration_s": child.duration_s,
            "cost_usd": str(child.cost_usd),
        }
        for index, (child, output) in enumerate(zip(children, "ABB", strict=True))
    ]
    inherited = {(c.parent_id, c.parent_call_id, c.user, c.priority, c.metadata["k"]) for c in children}
    assert inherited == {(run.id, call.id, "ana", "high", 1)}
    assert (run.subagents, run.waits, len(covey.events(run, "run.resumed"))) == (3, [], 1)


def test_no_tasks_give_an_empty_list(covey, model):
    model.script = parent_of(fan_out())
    assert rows_of(covey.client.run("root")) == []
    assert len(model.requests) == 2


def test_a_parent_resumes_once_when_its_children_end_before_it_has_parked(covey, model, marks):
    slow = marks()
    model.script = parent_of([slow.call("gated"), fan_out("a", "b")])
    run = covey.client.submit("root")
    until(lambda: [child.status for child in covey.client.children(run.id)] == ["succeeded"] * 2)
    slow.open_gate()
    assert [row["output"] for row in rows_of(covey.client.wait(run.id))] == ["did a", "did b"]
    assert (len(model.requests), len(slow.pids), len(covey.events(run, "run.resumed"))) == (4, 1, 1)


def test_two_fan_outs_in_one_turn_each_get_their_own_results(covey, model):
    moves = steps([fan_out("a"), fan_out("b", "c")])
    model.script = lambda request: moves(request) if request.prompt == "root" else request.prompt
    results = rows_of(covey.client.run("root"))
    assert [[row["output"] for row in json.loads(result)] for result in results] == [["a"], ["b", "c"]]


def mixed_children(hang):
    def child(request):
        if request.turn == 0:
            return Call("add", {"a": 1, "b": 2})
        return {"fails": Failure(400), "hangs": hang}.get(request.prompt, f"did {request.prompt}")

    return child


def check_mixed_outcomes(deployment, model, marks):
    tasks = fan_out("a", "fails", "b", "c", "hangs", timeout=5)
    model.script = parent_of(tasks, child=mixed_children(marks().call("gated")))
    run = deployment.client.run("root")
    assert [(row["status"], row["output"], row["error"] and row["error"]["code"]) for row in rows_of(run)] == [
        ("succeeded", "did a", None),
        ("failed", None, "model_rejected"),
        ("succeeded", "did b", None),
        ("succeeded", "did c", None),
        ("timed_out", None, "timeout"),
    ]
    assert (run.cost_usd, run.cost_complete) == (bill(model), True)
    assert sum(Decimal(row["cost_usd"]) for row in rows_of(run)) + run.own_cost_usd == run.cost_usd


def test_at_the_deadline_there_are_three_answers_five_outcomes_and_all_costs(covey, model, marks):
    check_mixed_outcomes(covey, model, marks)


def three_levels(request):
    depth = request.prompt.count(".")
    if request.prompt.endswith(".1") and request.turn == 1:
        return Failure(400)
    if request.turn == 0:
        return fan_out(*(f"{request.prompt}.{n}" for n in range(3))) if depth < 2 else Call("add", {"a": 1, "b": 2})
    return f"did {request.prompt}"


@pytest.mark.parametrize("kind", BOTH)
def test_one_slot_serves_a_three_level_tree_and_a_deadline(deploy, kind, model, marks):
    deployment = deploy(kind)
    deployment.start("--concurrency", 1)
    check_mixed_outcomes(deployment, model, marks)
    model.script = three_levels
    run = deployment.client.run("root")
    assert (run.output, run.subagents) == ("did root", 12)


def test_the_total_of_three_levels_with_failed_children_is_the_providers_bill(covey, model):
    model.script = three_levels
    run = covey.client.run("root")
    assert (run.cost_usd, run.cost_complete, run.usage.model_calls) == (bill(model), True, len(model.billed))
    children = covey.client.children(run.id)
    assert [(child.status, child.subagents) for child in children] == [
        ("succeeded", 3),
        ("failed", 3),
        ("succeeded", 3),
    ]
    assert sum(child.cost_usd for child in children) == run.cost_usd - run.own_cost_usd


def test_the_window_holds_and_a_child_that_never_started_is_told_apart(covey, model):
    model.script = parent_of(fan_out(*"abcd", max_concurrency=2, timeout=2), child=lambda _: Hold().then("never"))
    run = covey.client.run("root")
    outcomes = [(row["status"], row["error"]["code"], row["duration_s"] is None) for row in rows_of(run)]
    assert outcomes == [("timed_out", "timeout", False)] * 2 + [("timed_out", "not_started", True)] * 2
    assert [row.get("cost_complete", True) for row in rows_of(run)] == [False, False, True, True]
    assert {request.prompt for request in model.requests} == {"root", "a", "b"}
    assert not run.cost_complete


def test_a_fork_sends_its_parents_prefix_byte_for_byte_and_is_denied_what_stays_listed(covey, model, marks):
    effects, schema = marks(), {"type": "array"}
    child = steps(Reply("my private notes", [effects.call("effect")]), "free text")
    moves = Reply("Adding.", [Call("add", '{"b":2,  "a":1}')]), fan_out("task", forbidden_tools=["effect"])
    model.script = parent_of(*moves, child=child)
    [row] = covey.client.run("root", output_schema=schema).output
    _, parent, fork, denied, last = model.requests
    assert json.dumps(fork.body["tools"]) == json.dumps(parent.body["tools"])
    assert json.dumps(fork.messages[: len(parent.messages)]) == json.dumps(parent.messages)
    assert [message["role"] for message in fork.messages[len(parent.messages) :]] == ["user", "user"]
    assert (fork.prompt, row["output"], effects.pids) == ("task", "free text", [])
    assert "forbidden" in denied.results[0]
    assert "my private notes" not in json.dumps(last.body)
    assert covey.client.messages(row["run_id"])[1].content == "my private notes"


def test_a_fresh_child_or_another_agent_sees_only_its_task(covey, model):
    model.script = parent_of(fan_out("x", context="fresh", model="spare"), fan_out("y", agent="reader"))
    covey.client.run("root")
    sent = {r.prompt: (r.body["model"], [m["content"] for m in r.messages]) for r in model.requests}
    assert (sent["x"], sent["y"]) == (("spare", ["Be brief.", "x"]), ("spare", ["You read.", "y"]))


def test_another_agent_gains_neither_a_tool_nor_depth_that_its_parent_lacks(covey, model, marks):
    effects = marks()
    scripts = {
        "child": steps(effects.call("effect"), fan_out("grandchild")),
        "grandchild": steps(effects.call("effect"), fan_out("too deep")),
    }
    model.script = parent_of(fan_out("child", agent="reader"), child=lambda request: scripts[request.prompt](request))
    assert covey.client.run("root", agent="strict").subagents == 2
    forbidden, too_deep = [request for request in model.requests if request.prompt == "grandchild"][-1].results
    assert effects.pids == []
    assert "forbidden" in forbidden
    assert "max_depth" in too_deep


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (fan_out("x", agent="strict"), "not available"),
        (fan_out("x", agent="foreign"), "not available"),
        (fan_out("x", model="unpriced"), "not available"),
        (fan_out("x", model="openai:gpt-5"), "not available"),
        (fan_out(*["x"] * 101), "max_subagents"),
        (fan_out("x", max_concurrency=0), "max_concurrency"),
    ],
)
def test_a_fan_out_beyond_the_config_creates_nothing(covey, model, call, complaint):
    model.script = parent_of(call)
    run = covey.client.run("root")
    assert complaint in run.output
    assert run.subagents == 0


def test_max_subagents_counts_the_whole_tree(covey, model):
    leaves = steps(fan_out(*["leaf"] * 15))
    model.script = parent_of(fan_out(*"abc"), child=lambda r: "ok" if r.prompt == "leaf" or r.turn else leaves(r))
    assert covey.client.run("root", agent="strict").subagents == 3 + 15 + 15


def test_results_past_the_cap_become_counts_and_previews(covey, model):
    tasks = [f"task {n}" for n in range(40)]
    model.script = parent_of(fan_out(*tasks), child=lambda r: Failure(400) if r.prompt == "task 39" else "é" * 500)
    run = covey.client.run("root", agent="strict")
    digest, notice = run.output.split("\n\n")
    assert len(run.output.encode()) <= 2000
    assert json.loads(digest)["counts"] == {"succeeded": 39, "failed": 1}
    assert [preview["status"] for preview in json.loads(digest)["previews"]][-2:] == ["succeeded", "failed"]
    whole = json.loads(covey.client.output(run.id, notice.split('"')[1]))
    assert [row["output"] for row in whole] == ["é" * 500] * 39 + [None]


@pytest.mark.parametrize("ending", ["cancelled", "timed_out"])
def test_a_stopped_tree_stops_whole_and_a_retry_repeats_no_finished_child(covey, model, ending):
    hold = Hold()
    scripts = {"quick": steps("Q"), "middle": steps(fan_out("leaf", "next", max_concurrency=1), "M")}
    model.script = parent_of(
        fan_out("quick", "middle"), child=lambda r: scripts[r.prompt](r) if r.prompt in scripts else hold.then("L")
    )
    run = covey.client.submit("root", timeout=4 if ending == "timed_out" else None)
    until(lambda: "leaf" in [request.prompt for request in model.requests])
    quick, middle = covey.client.children(run.id)
    covey.client.wait(quick.id)
    if ending == "cancelled":
        covey.client.cancel(run.id)
    covey.client.wait(run.id)
    tree = [covey.client.get(run.id), covey.client.get(middle.id), *covey.client.children(middle.id)]
    assert [(member.status, member.waits) for member in tree] == [(ending, [])] * 4
    hold.release()
    covey.client.retry(run.id)
    assert [row["output"] for row in rows_of(covey.client.wait(run.id))] == ["Q", "M"]
    assert [child.output for child in covey.client.children(middle.id)] == ["L", "L"]
    assert sorted(r.prompt for r in model.requests) == [
        "leaf",
        "leaf",
        "middle",
        "middle",
        "next",
        "quick",
        "root",
        "root",
    ]


def test_cancelling_one_child_fills_only_its_slot(covey, model):
    model.script = parent_of(fan_out("slow", "b"), child=lambda r: Hold().then("") if r.prompt == "slow" else "B")
    run = covey.client.submit("root")
    covey.client.cancel(until(lambda: covey.client.children(run.id))[0].id)
    assert [row["status"] for row in rows_of(covey.client.wait(run.id))] == ["cancelled", "succeeded"]
