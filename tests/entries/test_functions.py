"""Async functions as agents, and durable steps in tools and hooks."""

import json
import signal

import pytest

from covey import ApiError
from covey.testing import Call, Failure
from tests.conftest import BOTH
from tests.entries.conftest import config
from tests.harness.project import PROVIDER_KEY, bill, steps
from tests.harness.waiting import until


def echo(request):
    return Failure(400) if request.prompt == "bad" else request.prompt.upper()


def questions(covey, run, *expected):
    def asked():
        found = covey.client.get(run.id)
        assert not found.status.final, found
        return {wait.question: wait for wait in found.waits if wait.question}

    until(lambda: sorted(asked()) == sorted(expected), f"the questions {expected}")
    return asked()


def test_a_function_replays_through_every_kind_of_park_and_repeats_nothing(covey, model, path):
    model.script = echo
    run = covey.client.run(str(path), agent="story")
    [wait] = run.waits
    assert (wait.kind, wait.question, path.read_text().split()) == ("input", "How much?", ["invoice", "refuse"])
    with pytest.raises(ApiError, match="not of type 'integer'"):
        covey.client.answer(wait.id, "many")
    covey.client.answer(wait.id, 7)
    run = covey.client.wait(run.id)
    assert run.output == [1, "ff", 402, ["A", None, "C"], "model_rejected", 7, "D"]
    assert path.read_text().split() == ["invoice", "refuse", "tidy"]
    assert (len(model.requests), run.cost_usd, run.subagents) == (5, bill(model), 5)


def test_concurrent_steps_get_their_own_results_in_their_first_order(covey, model, path):
    run = covey.client.submit(str(path), agent="concurrent")
    covey.client.answer(questions(covey, run, "One?", "Two?")["Two?"].id, "two")
    covey.client.answer(questions(covey, run, "One?")["One?"].id, "one")
    arrivals, answers = covey.client.wait(run.id).output
    *marks, order = path.read_text().split()
    assert (arrivals, answers) == (json.loads(order), ["one", "two", "ok"])
    assert sorted(arrivals) == [[f"{number}.{index}" for index in range(3)] for number in range(8)]
    assert len(marks) == 24


def test_a_question_that_lost_a_race_with_a_timer_is_closed(covey):
    run = covey.client.submit("go", agent="race")
    covey.client.deny(questions(covey, run, "Still there?")["Still there?"].id, "No.")
    assert covey.client.wait(run.id).output == "declined: No."


@pytest.mark.parametrize("kind", BOTH)
def test_after_a_kill_finished_steps_are_kept_and_a_tool_is_not_run_twice(deploy, model, path, kind):
    deployment = deploy(kind, config(model.url), MODEL_URL=model.url)
    [worker] = deployment.start()
    run = deployment.client.submit(str(path), agent="crashing")
    until(lambda: len(path.read_text().split()) == 3, "both steps to begin")
    worker.end()
    path.with_suffix(".open").touch()
    worker = deployment.start_worker()
    run = deployment.client.wait(run.id)
    assert (run.output, run.cost_usd, run.cost_complete) == (["ok", "unknown", "fetch"], bill(model), True)
    assert (sorted(path.read_text().split()), len(model.requests)) == (["before", "fetch", "fetch", "pay"], 1)
    if kind == "postgresql":  # A drain lets both finish.
        (other := path.with_name("other")).touch()
        run = deployment.client.submit(str(other), agent="crashing")
        until(lambda: len(other.read_text().split()) == 3, "both steps to begin")
        worker.send_signal(signal.SIGTERM)
        until(lambda: "Draining" in worker.log, "the drain")
        other.with_suffix(".open").touch()
        assert deployment.client.wait(run.id).output == ["ok", "pay", "fetch"]


@pytest.mark.parametrize(
    ("later", "named"),
    [
        ([["load", 1], ["other", 2], ["ask", 0]], "The step 'save' is next, but it asked for the step 'other'"),
        ([["load", 1], ["save", 3], ["ask", 0]], "The step 'save' is next, but it asked for that with other arguments"),
        ([["load", 1]], "The step 'save' is next, but it never asked for that"),
        ([["load", 1], ["save", 2], ["ask", 0], ["more", 0]], None),
    ],
)
def test_code_that_no_longer_matches_its_journal_fails_and_names_the_step(covey, path, later, named):
    path.write_text(json.dumps(first := [["load", 1], ["save", 2], ["ask", 0]]))
    run = covey.client.run(str(path), agent="changing")
    path.write_text(json.dumps(later))
    covey.client.answer(run.waits[0].id, "yes")
    run = covey.client.wait(run.id)
    if named:
        assert (run.error.code, named in run.error.message) == ("journal_mismatch", True), run.error
        path.write_text(json.dumps(first))
        run = covey.client.wait(covey.client.retry(run.id).id)
    assert run.status == "succeeded"


def test_a_retry_runs_the_failed_step_again_and_no_other(covey, path):
    run = covey.client.run(str(path), agent="fragile")
    assert (run.error.code, run.error.message[:17]) == ("entry_failed", "FileNotFoundError")
    assert "marks.data' (flows.py, line" in run.error.message
    path.with_suffix(".data").write_text("there")
    assert covey.client.wait(covey.client.retry(run.id).id).output == "there"
    assert path.read_text().split() == ["first", "close"]


def test_a_retried_run_still_replays_and_a_tool_that_was_cut_short_is_not_run_twice(covey, path):
    run = covey.client.run(str(path), agent="mended")
    assert run.error.message.startswith("FileNotFoundError")
    path.with_suffix(".data").write_text("there")
    path.with_suffix(".open").touch()
    covey.client.retry(run.id)
    covey.client.answer(questions(covey, run, "Go on?")["Go on?"].id, "yes")
    run = covey.client.wait(run.id)
    assert (run.output, path.read_text().split()) == ([None, "there", "yes"], ["pay", "close", "tidy"]), run.error


def test_a_retry_retries_the_subagent_that_failed_it(covey, model):
    model.script = lambda _: Failure(401)
    run = covey.client.run("odd task", agent="misuse")
    assert run.error.message.startswith("SubagentFailed")
    model.script = lambda _: "mended"
    run = covey.client.wait(covey.client.retry(run.id).id)
    assert (run.output, run.subagents) == ("mended", 1)


def test_a_retry_asks_a_declined_question_again(covey, path):
    path.write_text(json.dumps([["ask", 0]]))
    run = covey.client.run(str(path), agent="changing")
    covey.client.deny(run.waits[0].id, "Not yet.")
    assert "Not yet." in covey.client.wait(run.id).error.message
    questions(covey, covey.client.retry(run.id), "Go on?")


def test_close_races_are_decided_the_same_way_at_a_replay(covey, path):
    run = covey.client.run(str(path), agent="photo_finish")
    covey.client.answer(run.waits[0].id, "yes")
    assert covey.client.wait(run.id).output == json.loads(path.read_text())


def test_a_pool_of_workers_runs_each_item_once(covey, model):
    model.script = echo
    run = covey.client.run("go", agent="pool")
    assert (run.output, len(model.requests)) == (sorted(f"ITEM {number}" for number in range(12)), 12)


def test_a_question_shows_no_credential_and_a_task_may_be_any_text(covey, model):
    run = covey.client.cancel(covey.client.run("question", agent="misuse").id)
    assert PROVIDER_KEY not in str(list(covey.client.events(run.id)))
    run = covey.client.run("odd task", agent="misuse")
    assert (run.error, model.requests[0].prompt) == (None, "a\0b\ufffd")


def test_misuse_is_named_and_ends_only_its_run(covey):
    for kind, code, named in [
        ("object", "entry_failed", "The result of the step 'odd' is not JSON"),
        ("nothing", "entry_failed", "What the entry returned is not JSON"),
        ("endless", "max_steps", "50 steps"),
        ("exit", "entry_failed", "SystemExit"),
        ("exit in a task", "entry_failed", "SystemExit"),
        ("stranger", "entry_failed", "'story' is not available"),
    ]:
        error = covey.client.run(kind, agent="misuse").error
        assert (error.code, named in error.message) == (code, True), error
    assert covey.client.run("hang", agent="misuse", timeout=0.3).status == "timed_out"
    assert covey.client.run("secret", agent="misuse", output_schema={"type": "integer"}).error.code == "invalid_output"
    run = covey.client.run("secret", agent="misuse")
    assert (run.output, PROVIDER_KEY in str(list(covey.client.events(run.id)))) == ("[redacted]", False)
    with pytest.raises(ApiError, match="runs its own code"):
        covey.client.submit("go", agent="misuse", goal="Win.")


def test_tools_and_hooks_fan_out_and_only_an_idempotent_tool_is_begun_again(covey, model, path):
    moves = steps(Call("survey", {"path": str(path)}), Call("consult", {"path": str(path)}))
    model.script = lambda request: moves(request) if request.prompt == "go" else echo(request)
    run = covey.client.submit("go", agent="tooled")
    covey.client.answer(questions(covey, run, "Well?")["Well?"].id, "yes")
    run = covey.client.wait(run.id)
    assert [json.loads(result) for result in json.loads(run.output)] == [["A", "B"], ["C", "yes"]]
    assert (path.read_text().split(), run.subagents, run.cost_usd) == (["GUARD", "survey", "consult"], 4, bill(model))


def test_an_entry_that_cannot_be_one_stops_the_worker_at_its_start(deploy):
    done = deploy("sqlite", '[agents.default]\nentry = "json:dumps"').command("check")
    assert (done.returncode, "must be an `async def` function" in done.stdout + done.stderr) == (2, True)
