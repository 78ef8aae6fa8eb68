import json
import os
import signal
from contextlib import suppress

import psutil
import pytest

from covey.testing import Call
from tests.harness.project import steps
from tests.harness.waiting import until
from tests.mcp_servers.conftest import results_of, stdio


def facts(deployment, model, server="s", **options):
    model.script = steps(Call(f"{server}__process"))
    return json.loads(results_of(deployment.client.run("go", **options))[0])


def alive(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return found


def test_a_server_gets_only_the_environment_that_it_was_given(launch, model):
    deployment = launch({"s": f'{stdio()}\nenv = {{ COLOUR = "${{FAVOURITE}}" }}'}, FAVOURITE="blue", USER="someone")
    seen = facts(deployment, model)
    assert seen["env"].keys() - {"LC_CTYPE"} == {"COLOUR", "PATH", "HOME"}  # Python sets LC_CTYPE for itself.
    assert (seen["env"]["COLOUR"], seen["cwd"]) == ("blue", str(deployment.folder))


def test_each_user_has_a_process_unless_the_server_is_shared(launch, model):
    deployment = launch({"own": stdio(), "common": f"{stdio()}\nshared = true"})
    pids = {
        name: [facts(deployment, model, name, user=user)["pids"][0] for user in "aba"] for name in ("own", "common")
    }
    assert (len(set(pids["own"])), len(set(pids["common"]))) == (2, 1)


@pytest.mark.parametrize("ending", ["idle", "sigterm", "sigkill", "clean exit"])
def test_the_whole_process_tree_ends_with_the_connection(launch, model, ending):
    command = stdio("--children") if ending == "clean exit" else stdio("--children", "--stubborn")
    deployment = launch({"s": f"{command}\nidle_timeout = {300 if ending.startswith('sig') else 3}"})
    pids = facts(deployment, model)["pids"]
    assert len(alive(pids)) == 3
    if ending.startswith("sig"):
        deployment.api.end(getattr(signal, ending.upper()))
    until(lambda: not alive(pids), "the server and its children to end", 20)


def test_a_server_that_dies_in_a_call_is_not_asked_again_and_one_that_dies_idle_is_restarted(launch, model, marks):
    deployment, effects = launch({"s": stdio()}), marks()
    model.script = steps(effects.call("s__die"), Call("s__write"))
    died, after = results_of(deployment.client.run("go"))
    assert ("outcome is unknown" in died, after, len(effects.pids)) == (True, "called write", 1)
    [pid] = facts(deployment, model)["pids"]
    keeper = psutil.Process(pid).ppid()
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive([keeper]))
    assert facts(deployment, model)["pids"] != [pid]


def test_a_changed_list_reaches_the_next_turn(launch, model):
    deployment = launch({"s": stdio()})
    model.script = steps(Call("s__grow"), Call("s__grown"))
    assert results_of(deployment.client.run("go")) == ["called grow", "called grown"]


def test_a_server_that_hangs_is_replaced(launch, model):
    deployment = launch({"s": f"{stdio()}\nconnect_timeout = 4"}, {"default": ("mcp:s", "tool_timeout = 2")})
    [pid] = facts(deployment, model)["pids"]
    os.kill(pid, signal.SIGSTOP)
    model.script = steps(Call("s__write"), Call("s__write"))
    hung, after = results_of(deployment.client.run("go"))
    assert ("timed out" in hung, after) == (True, "called write")
    until(lambda: not alive([pid]))
