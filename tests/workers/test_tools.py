import json
import re
from decimal import Decimal

import pytest

from covey.testing import Call, Reply
from tests.harness.project import bill, steps
from tests.harness.waiting import until


def results_of(covey, model, *moves, **options):
    model.script = steps(*moves)
    run = covey.client.run("go", **options)
    assert run.status == "succeeded", run.error
    return json.loads(run.output)


def test_a_schema_comes_from_the_signature_and_the_docstring(covey, model):
    covey.client.run("go")
    tools = {tool["function"]["name"]: tool["function"] for tool in model.requests[0].body["tools"]}
    assert tools["add"]["description"] == "Add two integers."
    assert tools["add"]["parameters"]["properties"] == {
        "a": {"type": "integer", "description": "The first."},
        "b": {"type": "integer"},
    }
    assert list(tools["contextual"]["parameters"]["properties"]) == ["place", "day"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ('{"path": "/tm', "not valid JSON"),
        ("null", "must be a JSON object"),
        ("[]", "must be a JSON object"),
        ("[" * 5000 + "]" * 5000, "nested more than"),
        ("{}", "path: Field required"),
        ('{"path": 3}', "path: Input should be a valid string"),
        ('{"path": "x", "more": 1}', "more: unknown key"),
    ],
    ids=["cut off", "null", "list", "deep", "missing", "type", "extra"],
)
def test_bad_arguments_run_nothing_and_leave_the_history_valid(covey, model, arguments, complaint):
    [result] = results_of(covey, model, Call("effect", arguments))
    assert complaint in result
    *_, asked, answered = model.requests[-1].messages
    assert isinstance(json.loads(asked["tool_calls"][0]["function"]["arguments"]), dict)
    assert answered["tool_call_id"] == asked["tool_calls"][0]["id"]
    assert not (covey.folder / "x").exists()


def test_the_call_in_which_the_token_cap_fell_does_not_run_even_if_it_parses(covey, model, marks):
    whole, cut = marks(), marks()
    first, last = results_of(
        covey, model, Reply(calls=[whole.call("effect"), cut.call("effect")], finish_reason="length")
    )
    assert (first, len(whole.pids), cut.pids) == ("done", 1, [])
    assert "token limit" in last


def test_an_unknown_or_forbidden_tool_is_an_error_for_the_model(covey, model, marks):
    effects = marks()
    unknown, forbidden = results_of(covey, model, [Call("nope"), effects.call("effect")], agent="strict")
    assert "Unknown tool 'nope'" in unknown
    assert "forbidden" in forbidden
    assert effects.pids == []


def test_the_calls_of_a_turn_run_together_and_their_results_keep_their_order(covey, model, marks):
    gates = [marks() for _ in range(60)]  # More than any default pool of threads.
    model.script = steps([*(gate.call("gated") for gate in gates), Call("add", {"a": 1, "b": 1})])
    run = covey.client.submit("go")
    until(lambda: all(gate.pids for gate in gates))
    for gate in gates:
        gate.open_gate()
    assert json.loads(covey.client.wait(run.id).output) == ["passed"] * 60 + ["2"]


def test_a_tool_that_hangs_times_out_and_only_an_unsafe_one_has_an_unknown_outcome(covey, model, marks):
    gate = marks()
    calls = [gate.call("gated"), gate.call("gated_safely"), gate.call("stubborn")]
    thread, safe, stubborn = results_of(covey, model, calls, agent="strict")
    assert "timed out after 0.3 s. Its outcome is unknown" in thread
    assert "timed out after 0.3 s" in safe
    assert "unknown" not in safe
    assert "timed out after 0.2 s" in stubborn


def test_whatever_a_tool_raises_ends_only_its_call(covey, model):
    results = results_of(covey, model, [Call("fail", {"how": how}) for how in ("tool", "exit", "cancel")])
    assert [json.loads(result)["error"] for result in results] == [
        "bad \x00\ufffd tool",
        "The tool failed: SystemExit: 3",
        "The tool failed: CancelledError",
    ]


def test_large_output_is_capped_by_bytes_and_paging_gives_all_of_it_back(covey, model):
    notice = re.compile(
        r'\n\n\[The whole output has 9000 bytes\. To read on: read_output\(id="(\w+)", offset=(\d+)\)\]$'
    )

    def script(request):
        if not request.results:
            return Call("repeat", {"text": "é€😀", "times": 1000})
        more = notice.search(request.results[-1])
        return Call("read_output", {"id": more[1], "offset": int(more[2])}) if more else "read"

    model.script = script
    run = covey.client.run("go", agent="strict")
    pages = model.requests[-1].results
    assert all(len(page.encode()) <= 2000 for page in pages)
    assert "".join(notice.sub("", page) for page in pages) == "é€😀" * 1000
    call_id = notice.search(pages[0])[1]
    assert covey.client.output(run.id, call_id) == "é€😀" * 1000
    [other_run] = results_of(covey, model, Call("read_output", {"id": call_id, "offset": 0}))
    assert "no kept output" in other_run


def test_a_context_identifies_the_call_sends_events_and_adds_fees(covey, model):
    model.script = steps(Call("contextual", {"place": {"city": "Oslo"}, "day": "2027-03-04"}))
    run = covey.client.run("go", user="ana", metadata={"k": 1})
    call = covey.client.messages(run.id)[1].tool_calls[0]
    seen = {"run": run.id, "call": call.id, "who": ["default", "ana"], "meta": {"k": 1}, "day": 4}
    assert json.loads(json.loads(run.output)[0]) == seen
    assert (run.cost_usd, run.usage.model_calls) == (bill(model) + Decimal("0.25"), 2)
    custom = [(event.type, event.data) for event in covey.client.events(run.id) if event.type.startswith("ext.")]
    assert custom == [("ext.test.kept", {"city": "Oslo"})]
