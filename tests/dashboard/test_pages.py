"""What the pages say, and what their forms do, with no script."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from html import unescape

import pytest
from starlette.datastructures import FormData

from covey.errors import ApiError
from covey.testing import Call, Failure, Reply, Tokens
from covey_api.pages.dashboard import answers, wording
from tests.dashboard.conftest import on_both
from tests.dashboard.site import Visitor, text_of
from tests.harness.mcp_remote import consent
from tests.harness.project import fan_out, steps
from tests.harness.waiting import until


def link(response, label):
    return unescape(re.search(rf'href="([^"]*)"[^>]*>{label}', response.text)[1])


def test_a_new_tenant_is_told_what_to_do_on_each_empty_page(site, new_key):
    visitor = Visitor(site.url, new_key("newcomer")["key"])
    for path, words in {
        "/": "start a run or upload a batch",
        "/runs": "No runs yet.",
        "/runs?status=failed": "No run matches.",
        "/batches": "No batches yet.",
        "/inbox": "Nothing is waiting for you.",
        "/schedules": "No schedules yet.",
        "/connections": "No MCP server is set up",
        "/costs": "No model was called in this period.",
    }.items():
        assert words in text_of(visitor.get(path)), path


@on_both
def test_bad_addresses_get_a_page_that_names_the_cause(visitor):
    for path, (status, words) in {
        "/nowhere": (404, "no such page"),
        "/runs/run_0": (404, "There is no run 'run_0'"),
        "/runs/%00": (404, "There is no run"),
        "/batches/%2E%2E": (404, "There is no batch '..'"),
        "/runs?status=lost": (422, "status:"),
        "/runs?user=%00": (422, "user:"),
        "/inbox?cursor=%ff": (422, "cursor:"),
        "/?window=1y": (422, "window:"),
        "/costs?first=9999-12-31": (422, "first:"),
        "/costs?first=2020-01-01&last=2019-01-01": (422, "first day before its last"),
        "/costs?by=colour": (422, "by:"),
    }.items():
        response = visitor.get(path)
        assert (response.status_code, response.headers["content-type"][:9]) == (status, "text/html"), path
        assert words in text_of(response), path


@on_both
def test_the_overview_counts_what_ended_and_warns_of_a_queue_without_a_worker(site, kind, model, new_key):
    model.script = lambda r: Failure(400, "too odd") if r.prompt == "bad" else Reply("ok", tokens=Tokens(100_000, 0))
    headers, visitor = {"Authorization": f"Bearer {new_key('acme')['key']}"}, Visitor(site.url, site.api_key)
    for prompt in ("good", "good", "good", "bad"):
        site.http.post("/v1/runs?wait=60", json={"input": prompt, "agent": "foreign"}, headers=headers)
    later = {"input": "later", "agent": "foreign", "start_at": (datetime.now(UTC) + timedelta(1)).isoformat()}
    site.http.post("/v1/runs", json=later, headers=headers).raise_for_status()
    visitor.send_form("/tenant", tenant="acme")
    for window in ("1h", "24h", "30d"):
        text = text_of(visitor.get(f"/?window={window}"))
        assert re.search(r"Runs ended 4 .* Failed 1 25.0% .* Spent \$0.90 Running 0 Backlog 1 ", text), text
        assert re.search(r"bad model_rejected .*too odd.* Workers .* 0 of 200", text), text
    if kind == "postgresql":
        site.client.submit("stranded", queue="nobody")
        assert "No worker serves the queue nobody , which holds 1 run." in text_of(
            Visitor(site.url, site.api_key).get("/")
        )


@on_both
def test_a_tree_is_walked_in_pages_with_the_cost_of_each_branch(site, visitor, model):
    tasks = {"root": ["a", "b", "c"], "a": ["a1", "a2"], "c": ["c1"]}

    def script(request):
        if request.prompt in tasks and not request.turn:
            return fan_out(*tasks[request.prompt])
        return Failure(400) if request.prompt == "a2" else "ok"

    model.script = script
    run = site.client.run("root")
    path, nodes, cursor = f"/v1/runs/{run.id}/tree", [], {}
    while cursor is not None:
        nodes += (page := site.http.get(path, params={"limit": 4, **cursor}).json())["data"]
        cursor = page["next_cursor"] and {"cursor": page["next_cursor"]}
        assert {name: n for name, n in page["counts"].items() if n} == {"succeeded": 5, "failed": 1}
    assert [(n["task"], n["depth"]) for n in nodes] == [("a", 1), ("a1", 2), ("a2", 2), ("b", 1), ("c", 1), ("c1", 2)]
    for node in nodes:
        whole = site.client.get(node["id"])
        assert (Decimal(node["cost_usd"]), node["subagents"]) == (whole.cost_usd, whole.subagents)
    for query, found in (({"status": "failed"}, ["a2"]), ({"call_id": nodes[0]["parent_call_id"]}, ["a", "b", "c"])):
        assert [node["task"] for node in site.http.get(path, params=query).json()["data"]] == found
    assert re.findall(r'id="node-(\w+)', visitor.get(f"/runs/{run.id}?status=failed").text) == [run.id, nodes[2]["id"]]


@on_both
def test_a_task_is_previewed_wherever_the_cut_falls(site, model):
    tasks = [f'{"x" * length}\0"\\😀 and so on' for length in range(290, 301)]
    model.script = lambda request: fan_out(*tasks) if request.prompt == "go" and not request.turn else "ok"
    nodes = site.http.get(f"/v1/runs/{site.client.run('go').id}/tree").json()["data"]
    assert all(
        task.startswith(node["task"]) and len(node["task"]) >= 290 for task, node in zip(tasks, nodes, strict=True)
    )


def test_long_text_is_cut_with_a_link_to_all_of_it_and_unknown_events_are_shown(site, visitor, model):
    place = {"place": {"city": "Oslo"}, "day": "2027-01-02"}
    model.script = steps(
        [Call("repeat", {"text": "ab", "times": 200_000}), Call("contextual", place)], "z" * 5000 + "END"
    )
    response = visitor.get(f"/runs/{site.client.run('go').id}")
    assert "Ext test kept: city Oslo" in text_of(response)
    whole = visitor.get(link(response, "The whole output"))
    assert (whole.text, whole.headers["content-type"]) == ("ab" * 200_000, "text/plain; charset=utf-8")
    assert "z" * 5000 + "END" in visitor.get(link(response, "All 5,003 characters")).text


def test_subagents_are_under_their_own_call(site, visitor, model):
    moves = [fan_out(*["early"] * 12), fan_out("late")]
    model.script = lambda request: moves[request.turn] if request.prompt == "go" and request.turn < 2 else "ok"
    response = visitor.get(f"/runs/{site.client.run('go').id}")
    _, first, second = response.text.split('<div class="call"')
    shown = [re.findall(r'<bdi class="line">(\w+)', call) for call in (first, second)]
    assert shown == [["early"] * 10, ["late"]]
    of_first = visitor.get(link(response, "All 12 subagents of this call"))
    assert len(re.findall('id="node-', of_first.text)) == 1 + 12


def test_a_call_whose_result_is_on_the_next_page_of_a_transcript_is_shown_there(site, visitor, model):
    model.script = steps(*[[Call("add", {"a": 1000 * turn, "b": n}) for n in range(29)] for turn in range(1, 8)], "end")
    first = visitor.get(f"/runs/{site.client.run('go').id}")
    second = visitor.get(link(first, "Next page"))
    results = re.findall(r'class="gist line"><bdi>(\d+)', first.text + second.text)
    assert sorted(map(int, results)) == [1000 * turn + n for turn in range(1, 8) for n in range(29)]
    assert "Next page" not in second.text


@on_both
def test_rows_are_paged_by_state_and_only_a_rows_latest_try_counts_as_a_failure(site, model):
    causes = {1: Failure(400), 2: Failure(400), 7: Failure(400, "x\0y", "context_length_exceeded")}
    model.script = lambda request: causes.get(int(request.prompt), "ok")
    batch = site.client.wait_batch(site.client.submit_batch([str(n) for n in range(9)]).id)

    def indexes(**query):
        page = site.http.get(f"/v1/batches/{batch.id}/rows", params={"limit": 2, **query}).json()
        rest = indexes(**query | {"cursor": page["next_cursor"]}) if page["next_cursor"] else []
        return [row["index"] for row in page["data"]] + rest

    def failures():
        return [(c["code"], c["rows"]) for c in site.http.get(f"/v1/batches/{batch.id}/failures").json()["data"]]

    assert (indexes(), indexes(only="active"), indexes(only="failed")) == (list(range(9)), [], [1, 2, 7])
    assert (indexes(only="succeeded"), indexes(error_code="context_window")) == ([0, 3, 4, 5, 6, 8], [7])
    assert failures() == [("model_rejected", 2), ("context_window", 1)]
    del causes[1]
    site.client.wait_batch(site.client.retry_batch(batch.id, fresh=True).id)
    assert (failures(), indexes(only="failed")) == ([("context_window", 1), ("model_rejected", 1)], [2, 7])


def test_every_option_of_the_upload_form_reaches_the_api(site, visitor):
    form = {
        "template": "Hi {name}",
        "agent": "reader",
        "user": "ana",
        "name": "Mine",
        "budget_usd": "2.5",
        "limit": "1",
    }
    form |= {"max_concurrency": "3", "id_column": "code", "files": {"file": ("a.csv", b"code,name\nx,A\ny,B\n")}}
    batch = site.client.batch(visitor.send_form("/batches", **form).url.path.rpartition("/")[2])
    assert (batch.template, batch.agent, batch.user, batch.name) == ("Hi {name}", "reader", "ana", "Mine")
    assert (batch.budget_usd, batch.total, batch.max_concurrency) == (2.5, 1, 3)
    assert [row.id for row in site.client.results(batch.id)] == ["x"]
    assert "batch API" in text_of(visitor.send_form("/batches", economy="true", **form))  # This model has none.
    with pytest.raises(ApiError, match="nowhere"):
        site.client.submit_batch([{"input": "x"}], accounts={"nowhere": "work"})


def test_the_upload_form_shows_a_guessed_encoding_until_it_is_accepted_or_another_is_given(site, visitor, model):
    files = {"file": ("a.csv", "input\nKöln\n".encode("cp1252"))}
    assert ("it has 'Köln'" in text_of(visitor.send_form("/batches", files=files)), model.requests) == (True, [])
    for choice, cell in (({"guess_encoding": "true"}, "Köln"), ({"encoding": "cp1251"}, b"K\xf6ln".decode("cp1251"))):
        assert cell in text_of(visitor.send_form("/batches", files=files, **choice))


def test_a_form_sent_twice_starts_one_batch_and_a_sample_can_be_run_in_full(site, visitor):
    form = {"nonce": "once", "limit": "1", "template": "", "files": {"file": ("two.csv", b"input\na\nb\n")}}
    [path] = {visitor.send_form("/batches", **form).url.path for _ in range(2)}
    site.client.wait_batch(batch_id := path.rpartition("/")[2])
    assert "a sample of 1 of 2 rows. For all of them, expect a cost of $0." in text_of(visitor.get(path))
    assert "Running all rows." in text_of(visitor.send_form(f"{path}/extend", back=path))
    assert site.client.wait_batch(batch_id).counts["succeeded"] == 2


@on_both
def test_rows_that_wait_for_one_budget_are_one_item_and_the_cap_it_suggests_is_enough(site, visitor, model):
    batch = site.client.submit_batch(["a", "b", "c"], agent="dear", budget_usd="0.05")
    until(lambda: len(site.client.waits().data) == 3)
    response = visitor.get("/inbox")
    assert re.search(r"Inbox 1 .* A batch's budget needs a top-up .* 3 runs, such as", text_of(response))
    action, least = re.search(r'action="(/budgets/\w+)".*placeholder="≥ ([\d.]+)', response.text, re.S).groups()
    assert least == "0.10"
    visitor.send_form(action, budget_usd=least)
    until(lambda: site.client.batch(batch.id).done, "a row to end")


def test_a_batch_that_paused_itself_is_in_the_inbox(site, visitor, model):
    model.script = lambda _: Failure(401, "bad provider key")
    site.client.wait_batch(site.client.submit_batch(list("abcdefgh"), max_concurrency=1, name="Stuck").id)
    assert re.search("Inbox 1 .* The batch Stuck paused itself.*bad provider key", text_of(visitor.get("/inbox")))


def test_an_answer_that_comes_second_is_refused_with_the_reason(site, visitor, model):
    model.script = steps(Call("repeat", {"text": "pay \u202e001\u200b", "times": 1}))
    [wait] = site.client.run("go", agent="careful").waits
    assert r"pay \u202e001\u200b" in text_of(visitor.get("/inbox"))
    site.client.deny(wait.id)
    assert "closed already: denied" in text_of(visitor.send_form(f"/waits/{wait.id}", action="approve"))


def test_a_server_is_connected_from_the_inbox_checked_and_disconnected(site, visitor):
    run = site.client.run("go", agent="linked", user="ana")
    consent(link(visitor.get("/inbox"), "Connect<"))
    site.reaches(run, "succeeded")
    for name in ("tracker", "broken"):
        response = visitor.send_form(f"/servers/{name}/check", user="ana", back="/connections?user=ana")
    assert re.search(r"tracker Ready .* broken Error .*no-such-program.* Connected tracker ana", text_of(response))
    visitor.send_form(re.search(r'action="(/connections/\w+/disconnect)"', response.text)[1])
    assert [each for each in site.client.connections(user="ana").data if each.status == "connected"] == []
    assert "no MCP server 'plugin/a/b'" in text_of(visitor.send_form("/servers/plugin%2Fa%2Fb/check"))
    used, spare = (link(visitor.send_form("/connections", server="tracker", user="ben"), "Open it now") for _ in "12")
    assert (consent(used).status_code, visitor.get(spare).status_code) == (200, 410)
    assert site.client.connections(user="ben").data[0].status == "connected"


@on_both
def test_a_schedule_shows_its_next_firings_in_its_own_zone_and_its_history(site, visitor):
    path = f"/schedules/{site.client.set_schedule('digest', '30 8 1 1 *', 'Sum up', timezone='Asia/Tokyo').id}"
    assert len(re.findall(r"-01-01 08:30:00", text_of(visitor.get(path)))) == 5
    visitor.send_form(f"{path}/run")
    until(lambda: re.search(r"History .* Succeeded .* Manual run_", text_of(visitor.get(path))), "the firing")
    assert "None while it is paused." in text_of(visitor.send_form(f"{path}/pause", back=path))
    assert "Paused digest" in text_of(visitor.get("/schedules"))


def test_an_entry_functions_steps_read_as_calls_and_its_question_is_answered_from_the_inbox(site, visitor):
    run = site.client.run("four", agent="pipeline")
    assert re.search(r'Publish it\?.*name="json".*value="false">No<', visitor.get("/inbox").text, re.S)
    visitor.send_form(f"/waits/{run.waits[-1].id}", action="answer", json="false")
    assert site.client.wait(run.id).output == "4 ok False"
    transcript = text_of(visitor.get(f"/runs/{run.id}")).partition("Transcript")[2]
    assert "A person chose to answer: false" in transcript
    assert re.search(
        r"measure Done Result 4 .* fan_out: reader Done .* Succeeded a part .* ask: Publish it", transcript
    )


def test_a_pydantic_ai_agents_turns_read_like_any_others(site, visitor, model):
    model.script = steps(Call("double", {"number": 21}), "That is all.")
    transcript = text_of(visitor.get(f"/runs/{site.client.run('go', agent='adopted').id}")).partition("Transcript")[2]
    assert re.search(r'adopted main · \$0.0.* double {"number": 21} Done .* { "twice": 42 }.* That is all.', transcript)
    assert transcript.count("double") == 1


@pytest.mark.parametrize(
    ("schema", "sent", "value"),
    [
        (None, [("text", "1")], "1"),
        ({"type": "boolean"}, [("json", "false")], False),
        ({"enum": ["a", 2]}, [("json", "2")], 2),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, [], []),
        ({"type": "array", "items": {"enum": ["a", "b"]}}, [("list", '"a"'), ("list", '"b"')], ["a", "b"]),
        ({"type": "object", "properties": {"a": {"type": "string"}}}, [], {}),
        ({"type": "object", "properties": {"a:b": {"type": "integer"}, "c": True}}, [("json:a:b", "3")], {"a:b": 3}),
        (
            {"type": "object", "properties": {"a": {"type": "array", "items": {"enum": [1]}}}, "required": ["a"]},
            [],
            {"a": []},
        ),
        ({"type": "object"}, [("json", '{"a": [1]}')], {"a": [1]}),
        ({"enum": 5}, [("json", "5")], 5),
    ],
)
def test_the_form_for_a_schema_sends_a_value_of_its_type(schema, sent, value):
    fields, blank = answers.form_of(schema)
    assert {name for name, _ in sent} <= {field.name for field in fields}
    assert answers.value_of(FormData([("blank", blank), ("reason", "x"), *sent])) == value


def test_amounts_are_never_rounded_to_nothing_and_an_unknown_cost_is_never_zero():
    amounts = ["0", "0.000000004", "0.0421", "0.01", "1234.5", "-0.25"]
    assert list(map(wording.usd, amounts)) == ["$0.00", "$0.0000000040", "$0.042", "$0.01", "$1,234.50", "-$0.25"]
    assert [wording.usd(None), wording.usd("0", False), wording.usd("2", False)] == ["unknown", "unknown", "≥ $2.00"]
    seconds = [-1, 0.9996, 59.97, 3599.6, 3725, 90_000]
    assert list(map(wording.duration, seconds)) == ["0 ms", "1.0 s", "1 min", "1 h", "1 h 2 min", "1 d 1 h"]
