import json

import pytest

from tests.automation.conftest import one_kind, said
from tests.harness.project import bill, fan_out


def judging(*verdicts, agent=lambda request: f"try {len(request.messages) // 2}"):
    left = iter(verdicts)

    def script(request):
        if request.body["model"] != "spare":
            return agent(request)
        verdict = next(left)
        return f"```json\n{json.dumps({'verdict': verdict, 'reason': f'it is {verdict}'})}\n```"

    return script


def test_the_run_goes_on_until_the_judge_is_satisfied_and_pays_for_both(covey, model):
    model.script = judging("unmet", "met")
    session = covey.client.create_session(agent="judged", goal="Be right.")
    run = covey.client.run("go", session_id=session.id)
    first, judge, second, _ = model.requests
    assert (run.status, run.output, run.cost_usd, run.usage.model_calls) == ("succeeded", "try 2", bill(model), 4)
    assert all("Be right." in request.messages[0]["content"] for request in (first, judge))
    assert ("try 1" in judge.prompt, judge.tools, "it is unmet" in said(second)[-1]) == (True, [], True)
    assert [event.data["verdict"] for event in covey.events(run, "goal.judged")] == ["unmet", "met"]


@one_kind
@pytest.mark.parametrize(
    ("verdicts", "options", "code", "output"),
    [
        (["blocked"], {}, "goal_blocked", "try 1"),
        (["unmet"] * 3, {}, "goal_unmet", "try 3"),
        (["unmet"] * 2, {"max_turns": 2}, "goal_unmet", "try 2"),
        (["perhaps"] * 3, {}, "judge_failed", "try 1"),
    ],
)
def test_a_goal_that_is_not_reached_fails_the_run_and_keeps_its_answer(covey, model, verdicts, options, code, output):
    model.script = judging(*verdicts, "met")
    run = covey.client.run("go", agent="judged", goal="Be right.", **options)
    assert (run.status, run.error.code, run.output, run.cost_usd) == ("failed", code, output, bill(model))
    assert covey.client.wait(covey.client.retry(run.id).id).status == "succeeded"


@one_kind
def test_subagents_are_not_judged_by_their_parents_goal(covey, model):
    model.script = judging("met", agent=lambda r: fan_out("a", "b") if (r.prompt, r.turn) == ("go", 0) else "done")
    assert covey.client.run("go", agent="judged", goal="Be right.").status == "succeeded"
    assert [request.body["model"] for request in model.requests] == ["main"] * 4 + ["spare"]


@one_kind
def test_the_judges_reply_is_not_streamed_as_the_agents(covey, model):
    model.script = judging("met")
    covey.client.run("go", agent="judged", goal="Be right.", stream=True)
    assert [bool(request.body.get("stream")) for request in model.requests] == [True, False]
