import json

import pytest

from covey.testing import Call, Failure, Reply
from tests.automation.conftest import one_kind, said
from tests.harness.project import bill

WINDOW = 4000
TOO_LONG = Failure(400, "This model's maximum context length is 4000 tokens.", "context_length_exceeded")


def is_summary(request):
    return "Write the notes" in request.messages[0]["content"]


def within_window(answer):
    def script(request):
        return "NOTES" if is_summary(request) else TOO_LONG if len(json.dumps(request.body)) > 4 * WINDOW else answer()

    return script


def twelve_turns():
    moves = iter([[Call("repeat", {"text": f"r{n:02} ", "times": 300})] * 2 for n in range(12)])
    return within_window(lambda: next(moves, "done"))


def test_a_long_run_is_summarised_with_tool_pairs_intact_and_the_journal_whole(covey, model):
    model.script = twelve_turns()
    run = covey.client.run("the task", agent="forgetful")
    summaries = [request for request in model.requests if is_summary(request)]
    assert (run.output, covey.events(run, "model.failed")) == ("done", [])
    assert 2 <= len(summaries) == len(covey.events(run, "history.compacted")) <= 6
    assert {request.body["model"] for request in summaries} == {"spare"}
    *_, last = [said(request) for request in model.requests]
    assert (last[0].endswith("NOTES"), last[1], last[-1][:3]) == (True, "the task", "r11")
    read = "".join(request.prompt for request in summaries) + str(last)
    assert all(f"r{n:02} " * 300 in read for n in range(12))
    assert sum(message.role == "tool" for message in covey.client.messages(run.id)) == 24
    assert (run.cost_usd, run.usage.model_calls) == (bill(model), len(model.requests))


def test_a_sessions_summary_is_paid_for_once_and_serves_later_runs_and_forks(covey, model):
    model.script = within_window(lambda: "ok")
    session = covey.client.create_session(agent="forgetful")
    prompts = [f"m{n:02} " * 200 for n in range(40)]
    assert {covey.client.run(prompt, session_id=session.id).status for prompt in prompts} == {"succeeded"}
    assert 2 <= sum(map(is_summary, model.requests)) <= 6
    for earlier, later in zip(model.requests, model.requests[1:], strict=False):
        if not (is_summary(earlier) or is_summary(later)):
            assert said(later) == [*said(earlier), "ok", later.prompt]
    for each in (covey.client.fork_session(session.id), session):
        covey.client.run("and now?", session_id=each.id)
    in_fork, in_origin = [said(r) for r in model.requests if r.prompt == "and now?"]
    assert (in_fork, in_origin[0].endswith("NOTES")) == (in_origin, True)
    assert [m.content for m in covey.client.session_messages(session.id).data[:80:2]] == prompts


@one_kind
def test_a_model_of_unknown_size_gets_a_summary_once_it_refuses(covey, model):
    model.script = twelve_turns()
    run = covey.client.run("the task", agent="forgetful", model="main")
    assert (run.output, run.error) == ("done", None)
    assert {event.data["code"] for event in covey.events(run, "model.failed")} == {"context_window"}


@one_kind
@pytest.mark.parametrize("earlier", [0, 2])
def test_a_prompt_that_no_summary_can_make_fit_fails_and_leaves_the_session_usable(covey, model, earlier):
    model.script = within_window(lambda: "ok")
    session = covey.client.create_session(agent="forgetful")
    for _ in range(earlier):
        covey.client.run("hello " * 100, session_id=session.id)
    assert covey.client.run("huge " * 10_000, session_id=session.id).error.code == "context_window"
    assert len(model.requests) <= earlier + 4
    assert covey.client.run("shorter", session_id=session.id).output == "ok"


@one_kind
def test_no_history_is_given_up_for_a_refused_summary(covey, model):
    turns = twelve_turns()
    model.script = lambda request: (
        Reply("I cannot", finish_reason="content_filter") if is_summary(request) else turns(request)
    )
    run = covey.client.run("the task", agent="forgetful")
    assert (run.error.code, covey.events(run, "history.compacted")) == ("compaction_failed", [])
    model.script = turns
    assert covey.client.wait(covey.client.retry(run.id).id).output == "done"


@one_kind
def test_compaction_can_be_turned_off(covey, model):
    model.script = twelve_turns()
    assert covey.client.run("the task", agent="exact").error.code == "context_window"
    assert not any(map(is_summary, model.requests))
