from covey.testing import Call
from tests.harness.project import steps
from tests.interop.node import main_of, stdio_table
from tests.mcp_servers.conftest import results_of


def test_server_everything_has_its_form_declined_and_its_demand_for_a_visit_resumed(launch, model):
    deployment = launch({"e": stdio_table(main_of("@modelcontextprotocol/server-everything"), "stdio")})
    visit = Call("e__trigger-url-elicitation", {"url": "https://example.com/pay", "errorPath": True})
    model.script = steps(Call("e__trigger-elicitation-request"), visit)
    run = deployment.client.run("go")
    [wait] = run.waits
    assert (wait.kind, wait.tool, wait.url.startswith("https://")) == ("input", visit.name, True)
    deployment.client.answer(wait.id)
    form, page = results_of(deployment.client.wait(run.id))
    # Called again, this tool asks once more, now on the live connection.
    assert [('"action": "decline"' in each, "that was declined" in each) for each in (form, page)] == [(True, True)] * 2
