import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from covey import ApiError
from covey.testing import Call, Failure, Reply
from tests.harness.project import Hold, bill, steps
from tests.harness.waiting import until

ADD = Call("add", {"a": 1, "b": 2})


def test_a_prompt_goes_through_tools_to_an_answer_with_its_cost(covey, model):
    model.script = steps(ADD, Call("add", {"a": 3, "b": 4}))
    run = covey.client.run("Add.", user="ana", metadata={"job": 7})
    assert (run.status, run.output, run.error) == ("succeeded", '["3", "7"]', None)
    assert (run.tenant, run.user, run.metadata, run.input) == ("default", "ana", {"job": 7}, "Add.")
    assert (run.cost_usd, run.own_cost_usd, run.cost_complete) == (bill(model), bill(model), True)
    assert run.usage.model_calls == 3
    assert run.usage.input_tokens == sum(tokens.input for _, tokens in model.billed)
    assert model.requests[0].messages[0] == {"role": "system", "content": "Be brief."}
    assert model.requests[0].body["max_completion_tokens"] == 4096


def test_the_transcript_ties_each_result_to_its_call(covey, model):
    model.script = steps(Reply("Adding.", [ADD]))
    user, asked, result, answer = covey.client.messages(covey.client.run("Add.").id)
    assert (user.role, user.content, answer.content) == ("user", "Add.", '["3"]')
    assert (asked.content, asked.tool_calls[0].name, asked.tool_calls[0].arguments) == ("Adding.", "add", ADD.arguments)
    assert (result.role, result.content, result.tool_call_id) == ("tool", "3", asked.tool_calls[0].id)


def test_simultaneous_requests_with_one_key_make_one_run(covey, model, tmp_path):
    with ThreadPoolExecutor(10) as pool:
        runs = list(pool.map(lambda _: covey.client.run("once", idempotency_key=str(tmp_path)), range(10)))
    assert len({run.id for run in runs}) == len(model.requests) == 1
    with pytest.raises(ApiError) as refused:
        covey.client.submit("something else", idempotency_key=str(tmp_path))
    assert refused.value.code == "idempotency_key_reused"


def test_a_long_poll_returns_the_run_as_it_stands_when_its_time_is_up(covey, model):
    hold = Hold()
    model.script = lambda _: hold.then("late")
    run = covey.client.submit("slow")
    until(lambda: model.requests)
    standing = covey.client.wait(run.id, timeout=0.1)
    assert (standing.status, standing.cost_complete) == ("running", True)
    hold.release()
    assert covey.client.wait(run.id).output == "late"


def test_a_run_does_not_start_before_start_at_and_its_timeout_counts_from_then(covey, model):
    start = datetime.now(UTC) + timedelta(seconds=4)
    run = covey.client.submit("later", start_at=start, timeout=3.5)
    assert (run.status, run.waits[0].kind) == ("queued", "timer")
    assert covey.client.wait(run.id).status == "succeeded"
    assert model.requests[0].received_at >= start.timestamp()


def test_max_turns_stops_the_run_before_tools_whose_results_it_could_not_use(covey, model, marks):
    effects = marks()
    model.script = steps(*[effects.call("effect")] * 3)
    run = covey.client.run("loop", max_turns=2)
    assert (run.status, run.error.code, run.usage.model_calls, len(effects.pids)) == ("failed", "max_turns", 2, 1)
    covey.client.retry(run.id)
    assert covey.client.wait(run.id).output == '["done", "done", "done"]'
    assert (len(model.requests), len(effects.pids)) == (4, 3)


def test_a_timeout_cuts_off_the_model_call_and_its_cost_is_not_called_complete(covey, model):
    model.script = lambda request: Hold().then("never") if request.turn else ADD
    run = covey.client.run("hang", timeout=2)
    assert (run.status, run.error.code) == ("timed_out", "timeout")
    assert (run.cost_usd, run.cost_complete, run.usage.model_calls) == (bill(model), False, 2)


def test_retry_continues_from_the_last_step_and_pays_for_none_again(covey, model, marks):
    effects = marks()
    model.script = steps(effects.call("effect"), Failure(401))
    run = covey.client.run("go")
    assert run.error.code == "model_auth"
    model.script = steps(effects.call("effect"))
    assert covey.client.retry(run.id).error is None
    run = covey.client.wait(run.id)
    assert (run.output, len(effects.pids), run.usage.model_calls, run.cost_usd) == ('["done"]', 1, 2, bill(model))
    with pytest.raises(ApiError) as refused:
        covey.client.retry(run.id)
    assert (refused.value.status, refused.value.code) == (409, "not_retryable")


def test_cancelling_between_a_fast_and_a_slow_tool_keeps_the_one_and_never_repeats_the_other(covey, model, marks):
    fast, slow = marks(), marks()
    model.script = steps([fast.call("effect"), slow.call("gated")])
    run = covey.client.submit("go")
    until(lambda: slow.pids and len(covey.client.messages(run.id)) == 3)
    assert covey.client.cancel(run.id).status == covey.client.cancel(run.id).status == "cancelled"
    covey.client.retry(run.id)
    first, second = json.loads(covey.client.wait(run.id).output)
    assert (first, len(fast.pids), len(slow.pids)) == ("done", 1, 1)
    assert "outcome is unknown" in second


def test_cancelling_a_finished_run_changes_nothing(covey):
    run = covey.client.run("go")
    assert covey.client.cancel(run.id) == run


def test_nul_and_lone_surrogates_end_readably_and_leave_neighbours_untouched(covey, model):
    moves = steps([Call("awkward"), Call("fail", {"how": "value"}), Call("repeat", '{"text":"\\ud800","times":1}')])

    def script(request):
        if request.prompt == "refused":
            return Failure(400, "no \x00 \ud800")
        if request.prompt == "neighbour":
            return "fine"
        return Reply("x\x00\ud800y") if request.turn else moves(request)

    model.script = script
    with ThreadPoolExecutor(12) as pool:
        prompts = ["in\x00put\udc00", "refused", *["neighbour"] * 10]
        run, refused, *neighbours = pool.map(lambda p: covey.client.run(p, metadata={"\x00": "\ud800"}), prompts)
    assert (run.input, run.output, run.metadata) == ("in\x00put\ufffd", "x\x00\ufffdy", {"\x00": "\ufffd"})
    results = [message.content for message in covey.client.messages(run.id) if message.role == "tool"]
    assert sorted(results) == [
        "The tool failed: ValueError: bad \x00\ufffd value",
        '{"nul\\u0000": "a\\u0000b", "lone\ufffd": ["\ufffd"], "day": "2027-01-02", "1,2": 3}',
        "\ufffd",
    ]
    assert (refused.error.code, [neighbour.output for neighbour in neighbours]) == ("model_rejected", ["fine"] * 10)
    assert list(covey.client.events(run.id))[-1].data["output"] == run.output
    assert run.cost_usd > Decimal(0)
