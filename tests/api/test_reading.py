import csv
import io
import re
from datetime import UTC, datetime, timedelta

from covey import AsyncClient
from covey.testing import Call, Failure, Reply, Tokens
from tests.harness.project import Hold, bill, fan_out, steps


def test_lists_filter_and_page_newest_first(covey, model, tmp_path):
    user = str(tmp_path)
    model.script = lambda r: {"bad": Failure(400), "tree": "ok" if r.turn else fan_out("leaf")}.get(r.prompt, "ok")
    a, b, c = (covey.client.run(prompt, user=user) for prompt in ("good", "bad", "tree"))
    d = covey.client.submit("later", user=user, agent="reader", start_at=datetime.now(UTC) + timedelta(1))

    def ids(**filters):
        return [run.id for run in covey.client.runs(user=user, **filters).data]

    assert ids() == [d.id, c.id, b.id, a.id]
    assert (ids(status="failed"), ids(status="queued"), ids(agent="reader"), ids(queue="q")) == (
        [b.id],
        [d.id],
        [d.id],
        [],
    )
    assert ids(since=b.created_at - timedelta(microseconds=1), until=d.created_at - timedelta(microseconds=1)) == [
        c.id,
        b.id,
    ]
    assert (len(ids(include_subagents=True)), ids(until="1970-01-01")) == (5, [])
    page = covey.client.runs(user=user, limit=2)
    assert ids(limit=2, cursor=page.next_cursor) == [b.id, a.id]
    assert covey.client.runs(user=user, limit=2, cursor=page.next_cursor).next_cursor is None
    assert page.data[1] == c


def test_the_wire_form_has_utc_times_and_money_as_a_plain_decimal_string(covey, model):
    model.script = lambda _: Reply("ok", tokens=Tokens(1, 0, cache_read=1))
    run = covey.http.post("/v1/runs?wait=30", json={"input": "go"}).json()
    assert run["cost_usd"] == run["own_cost_usd"] == "0.0000003"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", run["finished_at"])


def test_events_count_from_one_and_resume_from_any_id(covey, model):
    model.script = steps(Call("add", {"a": 1, "b": 2}))
    run = covey.client.submit("go")
    events = list(covey.client.events(run.id))
    kinds = ["run.started", "model.replied", "tool.started", "tool.finished", "model.replied", "run.succeeded"]
    assert [(event.id, event.type) for event in events] == list(enumerate(kinds, 1))
    for after in range(8):
        assert list(covey.client.events(run.id, after)) == events[after:]
    resumed = covey.http.get(f"/v1/runs/{run.id}/events", headers={"Last-Event-ID": "4"})
    assert re.findall(r"^id: (\d+)", resumed.text, re.MULTILINE) == ["5", "6"]


def test_token_deltas_come_live_and_in_their_place_and_are_not_replayed(covey, model):
    hold, text = Hold(), "one two\nthree\n\nevent: four"
    model.script = lambda r: text if r.turn else hold.then(Reply("first words", [Call("add", {"a": 1, "b": 2})]))
    run, turns = covey.client.submit("go", stream=True), [""]
    for event in covey.client.events(run.id):
        hold.release()
        if event.type == "model.delta":
            turns[-1] += event.data["text"]
        elif event.type == "model.replied":
            turns.append("")
    assert turns == ["first words", text, ""]
    assert covey.events(run, "model.delta") == []


def test_costs_add_up_by_any_grouping_and_period(covey, model):
    began = datetime.now(UTC)
    model.script = lambda r: fan_out("leaf", agent="reader") if r.prompt == "tree" and not r.turn else "ok"
    tree, other = covey.client.run("tree", user="=1+1"), covey.client.run("go")
    [total] = covey.client.costs(since=began)
    assert (total.cost_usd, total.cost_complete, total.usage.model_calls) == (bill(model), True, 4)
    rows = covey.client.costs(since=began, group_by=["user", "agent", "model"])
    assert [(*row.group.values(), row.cost_usd) for row in rows] == [
        (None, "default", "openai-chat:main", other.cost_usd),
        ("=1+1", "default", "openai-chat:main", tree.own_cost_usd),
        ("=1+1", "reader", "openai-chat:spare", tree.cost_usd - tree.own_cost_usd),
    ]
    assert covey.client.costs(since=began, group_by="day,tenant")[0].group == {
        "day": f"{began:%F}",
        "tenant": "default",
    }
    assert covey.client.costs(since=began, until=began)[0].cost_usd == 0
    table = covey.http.get("/v1/costs", params={"from": began.isoformat(), "group_by": "user", "format": "csv"}).text
    assert [(row["user"], row["cost_usd"]) for row in csv.DictReader(io.StringIO(table))] == [
        ("", str(other.cost_usd)),
        ("'=1+1", str(tree.cost_usd)),
    ]
    covey.client.run("go", model="unpriced")
    assert not covey.client.costs(since=began)[0].cost_complete


def test_agents_are_listed_only_to_their_tenants(covey):
    agents = covey.client.agents()
    assert [(agent.name, agent.description) for agent in agents] == [
        ("default", None),
        ("reader", "Reads"),
        ("strict", None),
        ("dear", None),
    ]


async def test_the_async_client_does_what_the_blocking_one_does(covey):
    async with AsyncClient(covey.url, covey.api_key) as client:
        run = await client.run("go")
        assert run == covey.client.get(run.id)
        assert [event async for event in client.events(run.id)] == list(covey.client.events(run.id))
