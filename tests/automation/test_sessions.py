from concurrent.futures import ThreadPoolExecutor

import pytest

from covey.testing import Call, Failure
from tests.automation.conftest import one_kind, refusal, said
from tests.harness.project import Hold, bill, fan_out, steps
from tests.harness.waiting import until


@pytest.fixture
def hold(model):
    """The model echoes, and keeps its reply to "slow" back."""
    held = Hold()
    model.script = lambda request: held.then("re slow") if request.prompt == "slow" else f"re {request.prompt}"
    yield held
    held.release()


def busy(covey, model, **options):
    session = covey.client.create_session(**options)
    run = covey.client.submit("slow", session_id=session.id)
    until(lambda: model.requests)
    return session, run


def test_a_run_continues_the_conversation_with_the_sessions_settings(covey, model):
    session = covey.client.create_session(user="ana", agent="reader", project="p", metadata={"k": 1})
    model.script = steps(Call("add", {"a": 1, "b": 2}))
    first, second = (covey.client.run(text, session_id=session.id) for text in ("one\0", "two"))
    assert said(model.requests[2]) == ["one\0", None, "3", '["3"]', "two"]
    assert (second.user, second.agent, second.session_id) == ("ana", "reader", session.id)
    assert first.cost_usd + second.cost_usd == bill(model)
    after = covey.client.session(session.id)
    assert (after.turns, after.active_run_id, after.source, after.metadata) == (2, None, "manual", {"k": 1})
    latest = covey.client.session_messages(session.id, limit=1)
    earlier = covey.client.session_messages(session.id, limit=1, cursor=latest.next_cursor)
    assert (earlier.data, earlier.next_cursor) == (covey.client.messages(first.id), None)
    assert latest.data == covey.client.messages(second.id)


def test_simultaneous_messages_are_answered_one_at_a_time(covey, model, hold):
    session = covey.client.create_session()
    with ThreadPoolExecutor(10) as pool:
        runs = list(pool.map(lambda n: covey.client.run(f"m{n}", session_id=session.id), range(30)))
    assert [run.output for run in runs] == [f"re m{n}" for n in range(30)]
    whole = [message.content for message in covey.client.session_messages(session.id).data]
    assert [said(request) for request in model.requests] == [whole[:end] for end in range(1, 60, 2)]


def test_a_message_cancelled_in_line_was_never_said(covey, model, hold):
    session, first = busy(covey, model)
    second, third = (covey.client.submit(text, session_id=session.id) for text in ("two", "three"))
    assert (third.status, covey.client.session(session.id).active_run_id) == ("queued", first.id)
    covey.client.cancel(second.id)
    assert covey.client.get(third.id).started_at is None
    hold.release()
    covey.client.wait(third.id)
    assert said(model.requests[-1]) == ["slow", "re slow", "three"]


def test_a_busy_session_rejects_or_fills_up(covey, model, hold):
    session, first = busy(covey, model, on_busy="reject")
    error = refusal(covey.client.submit, "two", session_id=session.id)
    assert (error.status, error.code, first.id in error.detail) == (409, "session_busy", True)
    body = {"input": "more", "session_id": session.id, "on_busy": "enqueue"}
    assert {covey.http.post("/v1/runs", json=body).status_code for _ in range(99)} == {201}
    full = covey.http.post("/v1/runs", json=body)
    assert (full.status_code, full.json()["code"]) == (429, "session_full")
    assert covey.client.run("last", session_id=session.id, on_busy="interrupt").output == "re last"
    assert covey.client.session(session.id).turns == 101


def test_an_interrupted_runs_late_result_and_events_are_dropped(covey, model, marks):
    session, slow = covey.client.create_session(agent="late", on_busy="interrupt"), marks()
    model.script = lambda request: slow.call("latecomer") if request.prompt == "old" else "fresh"
    old = covey.client.submit("old", session_id=session.id)
    until(lambda: slow.pids)
    new = covey.client.run("new", session_id=session.id)
    old, events = covey.client.get(old.id), list(covey.client.events(old.id))
    assert (new.output, old.status, old.error.code) == ("fresh", "cancelled", "interrupted")
    assert "may or may not have taken effect" in said(model.requests[-1])[2]
    slow.open_gate()
    until(lambda: len(slow.pids) == 2)
    covey.client.run("again", session_id=session.id)
    assert said(model.requests[-1]) == [*said(model.requests[-2]), "fresh", "again"]
    assert list(covey.client.events(old.id)) == events
    assert refusal(covey.client.retry, old.id).code == "not_retryable"


def test_a_repeated_request_does_not_interrupt_its_own_run(covey, model, hold):
    session = covey.client.create_session(on_busy="interrupt", idempotency_key=f"s{id(hold)}")
    assert covey.client.create_session(on_busy="interrupt", idempotency_key=f"s{id(hold)}").id == session.id
    [run_id] = {covey.client.submit("slow", session_id=session.id, idempotency_key=session.id).id for _ in range(3)}
    hold.release()
    assert (covey.client.wait(run_id).output, covey.client.session(session.id).turns) == ("re slow", 1)


def test_cancelled_between_a_fast_and_a_slow_tool_every_call_has_a_result(covey, model, marks):
    session, slow = covey.client.create_session(), marks()
    model.script = steps([Call("add", {"a": 1, "b": 2}), slow.call("gated")])
    run = covey.client.submit("go", session_id=session.id)
    until(lambda: slow.pids and any(message.role == "tool" for message in covey.client.messages(run.id)))
    covey.client.cancel(run.id)
    model.script = lambda request: "accepted"
    assert covey.client.run("next", session_id=session.id).output == "accepted"
    _, _, fast, cut_short, last = said(model.requests[-1])
    assert (fast, "may or may not" in cut_short, last, len(slow.pids)) == ("3", True, "next", 1)


@pytest.mark.parametrize(("on_busy", "in_subagent"), [("enqueue", False), ("reject", True)])
def test_a_new_message_closes_the_wait_on_a_person_for_good(covey, model, marks, on_busy, in_subagent):
    session, effect = covey.client.create_session(agent="careful", on_busy=on_busy), marks()
    moves = {"delegate": fan_out("act"), "act": effect.call("effect"), "never mind": "dropped"}
    model.script = lambda request: moves[request.prompt]
    old = covey.client.run("delegate" if in_subagent else "act", session_id=session.id)
    [wait] = [wait for wait in old.waits if wait.kind == "approval"]
    assert covey.client.run("never mind", session_id=session.id).output == "dropped"
    assert len(said(model.requests[-1])) == 4
    assert refusal(covey.client.approve, wait.id).code == "wait_closed"
    assert refusal(covey.client.retry, old.id).code == "not_retryable"
    assert (covey.client.get(old.id).error.code, covey.client.waits().data, effect.pids) == ("interrupted", [], [])


def test_the_latest_run_can_be_retried_in_its_place(covey, model):
    session = covey.client.create_session()
    covey.client.run("one", session_id=session.id)
    model.script = lambda request: Failure(400)
    failed = covey.client.run("two", session_id=session.id)
    model.script = lambda request: "mended"
    assert covey.client.wait(covey.client.retry(failed.id).id).output == "mended"
    covey.client.run("three", session_id=session.id)
    assert said(model.requests[-1]) == ["one", "ok", "two", "mended", "three"]


def test_a_forked_subagent_sees_the_whole_session(covey, model):
    session = covey.client.create_session()
    model.script = lambda request: fan_out("task") if (request.prompt, request.turn) == ("two", 0) else "ok"
    for text in ("one", "two"):
        covey.client.run(text, session_id=session.id)
    [seen] = [said(request) for request in model.requests if request.prompt == "task"]
    assert (seen[:3], covey.client.session(session.id).turns) == (["one", "ok", "two"], 2)


def test_a_fork_goes_its_own_way_and_outlives_its_origin(covey, model, hold):
    origin = covey.client.create_session(user="ana", project="p", agent="reader", pinned=True)
    first, _ = (covey.client.run(text, session_id=origin.id) for text in ("one", "two"))
    unfinished = covey.client.submit("slow", session_id=origin.id)
    assert "has ended" in refusal(covey.client.fork_session, origin.id, from_run=unfinished.id).detail
    assert "stays with its user" in refusal(covey.client.fork_session, origin.id, user="bo").detail
    whole, early = covey.client.fork_session(origin.id), covey.client.fork_session(origin.id, from_run=first.id)
    assert (whole.user, whole.project, whole.agent, whole.pinned, whole.turns) == ("ana", "p", "reader", False, 2)
    covey.client.delete_session(origin.id)

    def seen(session, text):
        covey.client.run(text, session_id=session.id)
        return next(said(request)[::2] for request in model.requests if request.prompt == text)

    assert (seen(whole, "w"), seen(early, "e")) == (["one", "two", "w"], ["one", "e"])
    assert seen(covey.client.fork_session(early.id), "again") == ["one", "e", "again"]


def test_a_lone_run_or_a_batch_row_can_become_a_session(covey, model, hold):
    batch = covey.client.wait_batch(covey.client.submit_batch(["row"]).id)
    [row] = covey.client.results(batch.id)
    for run_id, source, text in [(covey.client.run("lone").id, "manual", "lone"), (row.run_id, "batch", "row")]:
        session = covey.client.create_session(from_run=run_id)
        covey.client.run("why?", session_id=session.id)
        assert (session.source, said(model.requests[-1])) == (source, [text, f"re {text}", "why?"])


def test_deleting_a_session_ends_and_removes_its_runs_but_keeps_their_cost(covey, model, hold):
    session = covey.client.create_session(user="leaver")
    runs = [covey.client.run("one", session_id=session.id)]
    runs += [covey.client.submit(text, session_id=session.id) for text in ("slow", "never")]
    until(lambda: len(model.requests) == 2)
    covey.client.delete_session(session.id)
    assert {refusal(covey.client.get, run.id).status for run in runs} == {404}
    assert refusal(covey.client.session, session.id).status == 404
    assert refusal(covey.client.submit, "hello?", session_id=session.id).status == 404
    [cost] = [cost for cost in covey.client.costs(group_by="user") if cost.group["user"] == "leaver"]
    assert (cost.cost_usd, cost.cost_complete, len(model.requests)) == (runs[0].cost_usd, False, 2)


def test_sessions_are_changed_filtered_and_paged(covey):
    made = [covey.client.create_session(project="list", source=source) for source in ("manual", "ext", "ext")]
    changed = covey.client.update_session(made[1].id, pinned=True, goal="g", on_busy="reject")
    assert (changed.pinned, changed.project, changed.goal, changed.on_busy) == (True, "list", "g", "reject")
    assert covey.client.update_session(made[1].id, goal=None) == changed.model_copy(update={"goal": None})

    def listed(**filters):
        return [session.id for session in covey.client.sessions(project="list", **filters).data]

    assert (listed(source="ext"), listed(pinned=True)) == ([made[2].id, made[1].id], [made[1].id])
    assert listed(cursor=covey.client.sessions(project="list", limit=2).next_cursor) == [made[0].id]


@one_kind
def test_a_bad_request_is_refused_with_its_cause(covey):
    session = covey.client.create_session(user="ana")
    for path, body, cause in [
        ("sessions", {"source": "cron"}, "source"),
        ("sessions", {"source": "batch"}, "source"),
        ("sessions", {"agent": "foreign"}, "no agent"),
        ("sessions", {"model": "nope"}, "model"),
        ("sessions", {"project": "a\0"}, "control characters"),
        ("sessions", {"metadata": {"big": "x" * 70_000}}, "metadata"),
        ("runs", {"input": "x", "on_busy": "reject"}, "session_id"),
        ("runs", {"input": "x", "session_id": session.id, "user": "bo"}, "its own user"),
        ("runs", {"input": "x", "session_id": session.id, "start_at": "2030-01-01T00:00:00Z"}, "start_at"),
    ]:
        response = covey.http.post(f"/v1/{path}", json=body)
        assert (response.status_code, cause in response.text) == (422, True), body
    assert refusal(covey.client.update_session, session.id, agent="nobody").code == "unknown_agent"
    assert {covey.http.get(f"/v1/sessions/{key}").status_code for key in ("%00", "session_0")} == {404}
