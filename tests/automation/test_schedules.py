import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from covey.testing import Failure, Reply, Tokens
from tests.automation.conftest import config, one_kind, refusal, said
from tests.harness.project import Hold, fan_out, steps
from tests.harness.waiting import until

NEVER, EACH_SECOND = "0 0 29 2 *", "* * * * * *"


def fire(covey, name):
    return covey.client.wait(covey.client.run_schedule(name).run_id)


def test_a_schedule_fires_runs_for_its_user_each_in_a_new_session(covey, model):
    options = {"user": "ana", "project": "digest", "metadata": {"k": "v"}, "priority": "low", "overlap": "queue"}
    schedule = covey.client.set_schedule("tick", EACH_SECOND, "It is {scheduled_at}\0", **options)
    until(lambda: len(covey.client.runs(schedule_id=schedule.id, status="succeeded").data) >= 2)
    assert covey.client.pause_schedule("tick").next_at is None
    *_, second, first = covey.client.runs(schedule_id=schedule.id).data
    assert (first.scheduled_at, first.input) == (schedule.next_at, f"It is {schedule.next_at.isoformat()}\0")
    assert (first.user, first.metadata, first.priority) == ("ana", {"k": "v"}, "low")
    assert (first.started_at >= first.scheduled_at, len(said(model.requests[1]))) == (True, 1)
    session = covey.client.session(second.session_id)
    assert (session.source, session.project, session.schedule_id, session.turns) == ("cron", "digest", schedule.id, 1)
    covey.client.delete_schedule("tick")
    assert (refusal(covey.client.schedule, schedule.id).status, covey.client.get(first.id)) == (404, first)
    covey.client.set_schedule("tick", NEVER, "anew")
    assert covey.client.firings("tick").data == []


def test_two_workers_and_ten_ticks_make_ten_runs_though_one_is_killed(deploy, model):
    covey = deploy(config=config(model.url))
    victim, _ = covey.start(workers=2)
    model.script = lambda request: Reply("ok", delay=1)
    first = int(time.time()) + 2
    seconds = ",".join(str((first + n) % 60) for n in range(10))
    schedule = covey.client.set_schedule("ten", f"{seconds} * * * * *", "go", overlap="allow", catch_up="none")
    until(lambda: len(model.requests) >= 3)
    victim.end()
    until(lambda: len(covey.client.runs(status="succeeded").data) >= 10)
    instants = [schedule.next_at + timedelta(seconds=n) for n in range(10)]
    assert sorted(run.scheduled_at for run in covey.client.runs().data) == instants
    assert [(each.scheduled_at, each.status) for each in covey.client.firings("ten").data[::-1]] == [
        (at, "succeeded") for at in instants
    ]


def test_a_continuing_session_remembers_earlier_firings_and_what_its_user_said(covey, model):
    covey.client.set_schedule("diary", NEVER, "entry", session="continue", user="ana", paused=True)
    first = fire(covey, "diary")
    covey.client.run("shorter, please", session_id=first.session_id)
    assert fire(covey, "diary").session_id == covey.client.schedule("diary").session_id == first.session_id
    assert said(model.requests[-1])[::2] == ["entry", "shorter, please", "entry"]
    covey.client.set_schedule("diary", NEVER, "entry", session="continue", user="bo")
    bos = fire(covey, "diary")
    covey.client.delete_session(bos.session_id)
    assert fire(covey, "diary").session_id not in (first.session_id, bos.session_id)
    assert [len(said(request)) for request in model.requests[-2:]] == [1, 1]


def test_run_now_obeys_overlap_and_a_skip_is_in_the_history_and_an_event(covey, model, receiver):
    schedule, hold = covey.client.set_schedule("slow", NEVER, "go"), Hold()
    model.script = lambda request: hold.then("ok")
    started, skipped = (covey.client.run_schedule("slow") for _ in range(2))
    assert (started.status, started.trigger, skipped.status, skipped.run_id) == ("started", "manual", "skipped", None)
    assert started.run_id in receiver.gets("schedule.skipped", schedule_id=schedule.id)["reason"]["message"]
    latest = covey.client.firings("slow", limit=1)
    assert [*latest.data, *covey.client.firings("slow", cursor=latest.next_cursor).data] == [skipped, started]
    covey.client.set_schedule("slow", NEVER, "go", overlap="queue")
    assert covey.client.run_schedule("slow").status == "queued"
    hold.release()
    until(lambda: [each.status for each in covey.client.firings("slow").data] == ["succeeded", "skipped", "succeeded"])


def test_approvals_do_not_pile_up_even_in_subagents(covey, model, marks):
    moves = {"go": steps(fan_out("act", "act")), "act": steps((effect := marks()).call("effect"))}
    model.script = lambda request: moves[request.prompt](request)
    covey.client.set_schedule("ask", NEVER, "go", agent="careful")
    old = fire(covey, "ask")
    until(lambda: len(covey.client.waits().data) == 2)
    stale = covey.client.waits().data
    new = fire(covey, "ask")
    assert (covey.client.get(old.id).error.code, new.status) == ("replaced", "waiting")
    assert {refusal(covey.client.approve, wait.id).code for wait in stale} == {"wait_closed"}
    assert (effect.pids, covey.client.schedule("ask").failures) == ([], 0)


def test_five_failures_pause_the_schedule_and_raise_an_event(covey, model, receiver):
    model.script = lambda request: Failure(400)
    schedule = covey.client.set_schedule("broken", "@daily", "go")
    assert len(covey.client.backfill("broken", "2020-01-01T00:00:00Z", "2020-01-08T00:00:00Z")) == 7
    event = receiver.gets("schedule.paused", schedule_id=schedule.id)
    assert (event["name"], event["reason"]["code"]) == ("broken", "model_rejected")
    until(lambda: len(receiver.events("schedule.failed", schedule_id=schedule.id)) == 5)
    assert [(each.name, each.queued) for each in covey.client.schedules(paused=True).data] == [("broken", 2)]
    model.script = lambda request: "ok"
    covey.client.resume_schedule("broken")
    until(lambda: covey.client.schedule("broken").last_success_at == datetime(2020, 1, 7, tzinfo=UTC))


def test_budgets_bind_each_firing_and_the_month(covey, model, receiver):
    model.script = lambda request: Reply("ok", tokens=Tokens(1, 1000))  # Ten cents.

    def budgeted(**caps):
        return covey.client.set_schedule("dear", NEVER, "go", agent="dear", **caps)

    schedule = budgeted(budget_usd="0.05")
    assert fire(covey, "dear").waits[0].kind == "budget"
    budgeted()
    assert fire(covey, "dear").status == "succeeded"
    budgeted(monthly_budget_usd="0.25")
    assert fire(covey, "dear").status == "succeeded"
    waiting = [fire(covey, "dear") for _ in range(2)][-1]
    budget_id = waiting.waits[0].budget_id
    assert receiver.gets("budget.exhausted", budget_id=budget_id)["schedule_id"] == schedule.id
    assert (
        sum(each.data["budget_id"] == budget_id for each in covey.client.deliveries(type="budget.exhausted").data) == 1
    )
    budgeted(monthly_budget_usd="0.30")
    covey.reaches(waiting, "succeeded")
    costs = {cost.group["schedule"]: cost.cost_usd for cost in covey.client.costs(group_by="schedule")}
    assert costs[schedule.id] == Decimal("0.3")


def test_an_upsert_keeps_the_id_and_lists_go_by_name(covey):
    body = {"name": "ana's digest ☕?#%", "cron": "0 8 * * mon-fri", "timezone": "Europe/Berlin", "input": "a"}
    made, changed = (covey.http.post("/v1/schedules", json=body | more) for more in ({}, {"cron": "@daily"}))
    assert (made.status_code, changed.status_code, made.json()["id"]) == (201, 200, changed.json()["id"])
    assert [covey.client.schedule(body["name"]).next_at] == covey.client.preview("@daily", "Europe/Berlin", count=1)
    other = covey.client.set_schedule("bo", NEVER, "b", user="bo", economy=False, finish_by="6h")
    assert other.finish_by == 6 * 3600
    assert covey.client.schedules(cursor=covey.client.schedules(limit=1).next_cursor).data == [other]
    assert covey.client.schedules(user="bo").data == [other]


@one_kind
def test_a_preview_is_in_the_zone_and_ends_where_dates_do(covey):
    times = covey.client.preview("30 2 * * *", "America/New_York", after="2027-03-13T00:00:00Z", count=3)
    assert [f"{each:%d %H:%M}" for each in times] == ["13 07:30", "14 07:00", "15 06:30"]
    assert len(covey.client.preview("@yearly", after="9000-06-01T00:00:00Z", count=1000)) == 900


@one_kind
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cron": "every day"}, "five fields"),
        ({"cron": "61 * * * * *"}, "Bad second"),
        ({"cron": "* * * * * * *"}, "five fields"),
        ({"cron": "0 0 30 2 *"}, "day-of-month"),
        ({"cron": "*/0 ² * * *"}, "Bad minute"),
        ({"timezone": "../../etc/passwd"}, "IANA"),
        ({"name": "a/b"}, "name"),
        ({"name": ".."}, "name"),
        ({"agent": "foreign"}, "no agent"),
        ({"overlap": "allow", "session": "continue"}, "one run at a time"),
        ({"finish_by": "2030-01-01T00:00:00Z"}, "not a time"),
        ({"model": "unpriced", "monthly_budget_usd": 1}, "price"),
        ({"start_at": "2030-01-01T00:00:00Z"}, "start_at"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(covey, fields, cause):
    response = covey.http.post("/v1/schedules", json={"name": "bad", "cron": "@daily", "input": "go", **fields})
    assert (response.status_code, cause in response.json()["detail"]) == (422, True), response.text


def test_a_schedule_in_the_config_fires_and_catches_up_after_a_restart(deploy, model):
    table = (
        f'[schedules.beat]\ncron = "{EACH_SECOND}"\ninput = "go"\ncatch_up = "all"\noverlap = "queue"\nmax_backlog = 99'
    )
    covey = deploy("sqlite", config(model.url, table))
    [server] = covey.start()
    assert refusal(covey.client.delete_schedule, "beat").code == "in_config"
    until(lambda: model.requests)
    server.end()
    missed = int(time.time()) + 1
    until(lambda: time.time() > missed)
    covey.start_worker()
    until(lambda: (last := covey.client.schedule("beat").last_success_at) and last.timestamp() >= missed)
    history = {each.scheduled_at.timestamp(): each for each in covey.client.firings("beat", limit=1000).data}
    assert (history[missed].trigger, history[missed].status) == ("catch_up", "succeeded")
    assert max(history) - min(history) + 1 == len(history)
