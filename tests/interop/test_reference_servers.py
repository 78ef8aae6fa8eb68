"""The MCP project's reference servers, which are built on its TypeScript SDK."""

import base64
import json
import re
from contextlib import ExitStack

import psutil
import pytest

from covey.testing import Call
from tests.harness.project import steps
from tests.harness.waiting import until
from tests.interop.node import NodeServer, main_of, stdio_table
from tests.mcp_servers.conftest import results_of

EVERYTHING = main_of("@modelcontextprotocol/server-everything")
FILESYSTEM = main_of("@modelcontextprotocol/server-filesystem")
# It is not idempotent, and its answer names the session and shows whether it has run there before.
TOGGLE = Call("e__toggle-simulated-logging")


@pytest.fixture(params=["stdio", "http", "sse"])
def everything(request, launch):
    """A deployment with server-everything as `e`, and a function that kills the server and lets it come back."""

    def kill_child():
        children = psutil.Process(deployment.api.pid).children(recursive=True)
        [child] = [each for each in children if each.exe().endswith("/node")]
        keeper = child.parent()
        child.kill()
        until(lambda: not keeper.is_running(), "the worker to see that its server ended")

    with ExitStack() as stack:
        if request.param == "stdio":
            table, restart = stdio_table(EVERYTHING, "stdio"), kill_child
        else:
            mode, path = {"http": ("streamableHttp", "mcp"), "sse": ("sse", "sse")}[request.param]
            server = stack.enter_context(NodeServer(EVERYTHING, mode))
            table, restart = f'url = "{server.origin}/{path}"\ntransport = "{request.param}"', server.restart
        deployment = launch({"e": table})
        yield deployment, restart
        assert "Traceback" not in deployment.logs


def tool_messages(request):
    return [message["content"] for message in request.messages if message["role"] == "tool"]


def test_text_structured_error_and_image_results_reach_the_model(everything, model):
    deployment, _ = everything
    calls = [
        Call("e__echo", {"message": "grüß 🐦"}),
        Call("e__get-structured-content", {"location": "Chicago"}),
        Call("e__get-sum", {"a": "two", "b": 3}),
        Call("e__get-resource-links", {"count": 1}),
        Call("e__get-resource-reference"),
        Call("e__trigger-long-running-operation", {"duration": 0.2, "steps": 2}),
        Call("e__get-tiny-image"),
    ]
    model.script = lambda request: "ok" if tool_messages(request) else calls
    assert deployment.client.run("go").output == "ok"
    echo, weather, error, link, resource, slow, image = tool_messages(model.requests[1])
    assert echo == "Echo: grüß 🐦"
    assert json.loads(weather) == {"temperature": 36, "conditions": "Light rain / drizzle", "humidity": 82}
    assert "expected number" in json.loads(error)["error"]
    assert re.search(r"\[A link to .+: demo://resource/", link)
    assert "This is a plaintext resource" in resource
    assert "operation completed" in slow
    assert "[Image 1, attached]" in image
    source = (EVERYTHING.parent / "tools/get-tiny-image.js").read_text()
    [shown] = re.findall(r"data:image/png;base64,([^\"]+)", json.dumps(model.requests[1].messages))
    assert f'"{shown}"' in source
    [server] = deployment.client.servers()
    idempotent = {tool.server_name: tool.idempotent for tool in server.tools}
    assert (server.status, idempotent["echo"], idempotent["toggle-simulated-logging"]) == ("ready", True, False)


def test_runs_share_a_session_and_get_a_new_one_after_the_server_restarts(everything, model):
    deployment, restart = everything

    def toggle():
        [result] = results_of(deployment.client.run("go"))
        found = re.match(r"(Started|Stopped) .* for session (\S+)", result)
        assert found, result
        return found.groups()

    model.script = steps(TOGGLE)
    before = [toggle() for _ in range(3)]
    restart()
    after = [toggle() for _ in range(2)]
    assert [verb for verb, _ in before + after] == ["Started", "Stopped", "Started", "Started", "Stopped"]
    assert [len({session for _, session in each}) for each in (before, after)] == [1, 1]


def test_a_stdio_server_sees_only_the_environment_that_it_was_given(launch, model):
    deployment = launch({"e": stdio_table(EVERYTHING, "stdio") + '\nenv = { COLOUR = "teal" }'})
    model.script = steps(Call("e__get-env"))
    [result] = results_of(deployment.client.run("go"))
    seen = json.loads(result)
    assert (seen.pop("COLOUR"), seen.keys() - {"PATH", "HOME"}) == ("teal", set())


def test_an_agent_edits_files_in_the_folder_that_the_filesystem_server_was_given(launch, model, tmp_path):
    (folder := tmp_path / "files").mkdir()
    (private := tmp_path / "private.txt").write_text("Not for agents")
    note = str(folder / "note.txt")
    deployment = launch({"f": stdio_table(FILESYSTEM, folder)})
    model.script = steps(
        Call("f__write_file", {"path": note, "content": "one partridge\n"}),
        Call("f__edit_file", {"path": note, "edits": [{"oldText": "one partridge", "newText": "two quail"}]}),
        [Call("f__read_text_file", {"path": note}), Call("f__list_directory", {"path": str(folder)})],
        Call("f__read_text_file", {"path": str(private)}),
    )
    _, diff, read, listing, refused = results_of(deployment.client.run("go"))
    assert (folder / "note.txt").read_text() == "two quail\n"
    assert ("+two quail" in diff, read, listing) == (True, "two quail\n", "[FILE] note.txt")
    assert "Access denied" in json.loads(refused)["error"]


def test_an_image_file_reaches_the_model_once_and_as_an_image(launch, model, tmp_path):
    (folder := tmp_path / "files").mkdir()
    png = re.search(r'"(iVBOR[^"]+)"', (EVERYTHING.parent / "tools/get-tiny-image.js").read_text())[1]
    (folder / "logo.png").write_bytes(base64.b64decode(png))
    deployment = launch({"f": stdio_table(FILESYSTEM, folder)})
    call = Call("f__read_media_file", {"path": str(folder / "logo.png")})
    model.script = lambda request: "ok" if tool_messages(request) else call
    assert deployment.client.run("go").output == "ok"
    sent = json.dumps(model.requests[1].messages)
    assert (f"data:image/png;base64,{png}" in sent, sent.count(png)) == (True, 1)


def test_an_allow_list_keeps_an_agent_from_the_filesystem_servers_writing_tools(launch, model, tmp_path):
    (folder := tmp_path / "files").mkdir()
    deployment = launch({"f": stdio_table(FILESYSTEM, folder)}, {"default": ("mcp:f/read_*",)})
    model.script = steps(Call("f__write_file", {"path": str(folder / "note.txt"), "content": "hello"}))
    [refused] = results_of(deployment.client.run("go"))
    offered = {name for name in model.requests[0].tools if name.startswith("f__")}
    assert offered == {"f__read_file", "f__read_text_file", "f__read_media_file", "f__read_multiple_files"}
    assert ("error" in json.loads(refused), list(folder.iterdir())) == (True, [])
