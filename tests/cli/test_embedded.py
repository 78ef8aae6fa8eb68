import json
import signal
import stat

import pytest

from covey.testing import Call
from tests.harness.project import Hold, fan_out, steps
from tests.harness.waiting import until


def test_the_data_folder_is_private_and_its_keys_are_made_once(deploy):
    deployment = deploy("sqlite", COVEY_API_KEY="")
    [server] = deployment.start()
    data = deployment.folder / ".covey"
    assert deployment.command("run", "go").stdout == "ok\n"
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [data, *data.glob("[a-z]*")]}
    assert (modes.pop(".covey"), set(modes.values())) == (0o700, {0o600})
    assert {"api_key", "secret_key", "server.json", "covey.db"} <= set(modes)
    assert "Another Covey process" in deployment.command("serve", "--port", 0).stderr
    key = (data / "api_key").read_text()
    assert key.strip() not in server.log
    assert server.end(signal.SIGINT) == 0
    assert len(json.loads(deployment.command("runs", "list", "--json").stdout)["data"]) == 1
    assert (data / "api_key").read_text() == key


@pytest.mark.parametrize("owner_ends", ["finished", "killed"])
def test_a_second_command_is_a_client_of_the_first_and_takes_over_from_it(deploy, model, marks, owner_ends):
    deployment, gate, hold = deploy("sqlite"), marks(), Hold()
    moves = steps(gate.call("gated_safely"))
    model.script = lambda request: hold.then("first done") if request.prompt == "first" else moves(request)
    first = deployment.spawn("run", "first")
    until(lambda: model.requests)
    second = deployment.spawn("run", "second")
    assert until(lambda: gate.pids) == [first.pid]
    if owner_ends == "killed":
        first.end()
    hold.release()
    until(lambda: owner_ends == "killed" or "other commands have in flight" in first.log)
    gate.open_gate()
    assert second.wait(60) == 0
    assert '["passed"]' in second.log
    # The killed command's run was nobody's work any more, so the second command did not pay for it.
    assert [request.prompt for request in model.requests] == ["first", "second", "second"]
    assert "Traceback" not in deployment.logs


def test_a_run_left_by_a_killed_command_goes_on_only_when_someone_follows_it(deploy, model):
    deployment = deploy("sqlite")
    model.script = lambda _: Hold().then("never")
    killed = deployment.spawn("run", "left")
    run_id = until(lambda: model.requests and killed.log.split())[0]
    killed.end()
    model.script = lambda _: "ok"
    assert json.loads(deployment.command("runs", "show", run_id, "--json").stdout)["output"] is None
    assert deployment.command("runs", "show", run_id, "--follow").stdout == "ok\n"


def test_ctrl_c_cancels_the_run_and_says_how_to_go_on(deploy, model):
    deployment = deploy("sqlite")
    model.script = lambda _: Hold().then("never")
    command = deployment.spawn("run", "go")
    until(lambda: model.requests and "run_" in command.log)
    assert command.end(signal.SIGINT) == 130
    model.script = lambda _: "ok"
    advice = command.log.splitlines()[-1].partition(": covey ")[2]
    assert deployment.command(*advice.split()).stdout == "ok\n"


def test_a_deploy_does_not_change_a_run_in_flight(deploy, model):
    deployment = deploy("sqlite")
    model.script = lambda _: Hold().then("never")
    [server] = deployment.start()
    run = deployment.client.submit("old")
    until(lambda: model.requests)
    server.end()
    config = deployment.folder / "covey.toml"
    config.write_text(config.read_text().replace("Be brief.", "Be long."))
    model.script = lambda request: request.messages[0]["content"]
    deployment.start_worker()
    assert (deployment.client.wait(run.id).output, deployment.client.run("new").output) == ("Be brief.", "Be long.")


def test_a_tool_can_neither_print_into_the_result_nor_leak_the_key_of_an_unused_model(deploy, model):
    deployment = deploy("sqlite", OTHER="other-provider-credential")
    with (deployment.folder / "covey.toml").open("a") as config:
        config.write('[models.unused]\nmodel = "openai:x"\napi_key = "${OTHER}"')
    model.script = steps(Call("environment", {"name": "OTHER"}))
    result = deployment.command("run", "go", "--json", "--metadata", "a=b=c")
    run = json.loads(result.stdout)
    assert (run["output"], run["metadata"], result.stderr) == ('["[redacted]"]', {"a": "b=c"}, "noise\nmore noise\n")


def test_following_a_subagent_takes_up_its_tree(deploy, model):
    deployment = deploy("sqlite")
    model.script = lambda request: fan_out("child") if request.prompt == "root" else Hold().then("never")
    killed = deployment.spawn("run", "root")
    until(lambda: len(model.requests) == 2)
    killed.end()
    model.script = lambda _: "ok"
    child = json.loads(deployment.command("runs", "list", "--include-subagents", "--json").stdout)["data"][0]
    assert deployment.command("runs", "show", child["id"], "--follow").stdout == "ok\n"
