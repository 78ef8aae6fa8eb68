"""Real signals to real workers."""

import json
import signal
import time
from collections import Counter

import pytest

from covey.testing import Call, Failure
from tests.conftest import BOTH
from tests.harness.project import Hold, bill, fan_out, steps
from tests.harness.waiting import until


def test_after_a_kill_another_worker_takes_over_within_15_seconds_and_repeats_no_step(deploy, model, marks):
    deployment = deploy(COVEY_LEASE_SECONDS="")
    [victim] = deployment.start()
    done, unsafe, safe, hold = marks(), marks(), marks(), Hold()
    scripts = {
        "in a model call": lambda r: hold.then("answer") if r.turn else done.call("effect"),
        "in tools": steps([done.call("effect"), unsafe.call("gated"), safe.call("gated_safely")]),
    }
    model.script = lambda request: scripts[request.prompt](request)
    thinking, working = (deployment.client.submit(prompt) for prompt in scripts)
    until(
        lambda: (
            len(model.requests) == 3 and unsafe.pids and safe.pids and len(deployment.client.messages(working.id)) == 3
        )
    )
    survivor = deployment.start_worker()
    assert sorted(worker.running for worker in deployment.client.workers()) == [0, 2]

    victim.end()
    killed = time.time()
    hold.release()
    safe.open_gate()
    thinking, working = deployment.client.wait(thinking.id), deployment.client.wait(working.id)

    assert deployment.events(working, "run.resumed")[0].created_at.timestamp() - killed < 15
    assert (thinking.output, thinking.usage.model_calls, thinking.cost_complete) == ("answer", 3, False)
    first, hidden, repeated = json.loads(working.output)
    assert (first, repeated, working.cost_complete) == ("done", "passed", True)
    assert "outcome is unknown" in hidden
    assert (len(done.pids), unsafe.pids, safe.pids) == (2, [victim.pid], [victim.pid, survivor.pid])
    assert [call for call, n in Counter((r.prompt, r.turn) for r in model.requests).items() if n > 1] == [
        ("in a model call", 1)
    ]
    assert len(deployment.client.workers()) == 1


def test_an_embedded_server_recovers_a_killed_ones_runs_without_waiting_for_a_lease(deploy, model, marks):
    deployment = deploy("sqlite", COVEY_LEASE_SECONDS="3600")
    [server] = deployment.start("--concurrency", 1)
    unsafe = marks()
    model.script = lambda request: steps(unsafe.call("gated"))(request) if request.prompt == "first" else "ok"
    first, queued = deployment.client.submit("first"), deployment.client.submit("queued")
    until(lambda: unsafe.pids)
    server.end()
    deployment.start_worker()
    assert "outcome is unknown" in deployment.client.wait(first.id).output
    assert (deployment.client.wait(queued.id).output, len(unsafe.pids)) == ("ok", 1)


def test_a_worker_frozen_past_its_lease_has_its_late_writes_refused(deploy, model):
    deployment = deploy()
    [frozen] = deployment.start()
    hold = Hold()
    model.script = lambda _: hold.then("stale") if len(model.requests) == 1 else "fresh"
    run = deployment.client.submit("go")
    until(lambda: model.requests)
    frozen.send_signal(signal.SIGSTOP)
    hold.release()
    other = deployment.start_worker()
    assert deployment.client.wait(run.id).output == "fresh"
    frozen.send_signal(signal.SIGCONT)
    other.end(signal.SIGTERM)
    assert deployment.client.run("the thawed worker works on").output == "fresh"

    run = deployment.client.get(run.id)
    assert [message.content for message in deployment.client.messages(run.id)] == ["go", "fresh"]
    assert (run.output, run.usage.model_calls, len(deployment.events(run, "run.succeeded"))) == ("fresh", 2, 1)
    # On waking, the worker either reads the reply first and settles it, or learns first that the run is gone.
    total = deployment.client.costs()[0]
    assert (total.cost_usd == bill(model)) == total.cost_complete == run.cost_complete


@pytest.mark.parametrize("tool", ["gated", "block_loop"])
def test_a_tool_that_blocks_for_three_leases_runs_once(deploy, model, marks, tool):
    deployment = deploy()
    deployment.start(workers=2)
    gate = marks()
    model.script = steps(gate.call(tool))
    run = deployment.client.submit("go")
    until(lambda: gate.pids)
    assert deployment.client.wait(run.id, timeout=9.5).status == "running"
    gate.open_gate()
    run = deployment.client.wait(run.id)
    assert (run.output, len(gate.pids), len(model.requests), run.cost_usd) == ('["passed"]', 1, 2, bill(model))


@pytest.mark.parametrize("kind", BOTH)
def test_sigterm_lets_the_steps_in_flight_finish_and_starts_no_more(deploy, kind, model, marks):
    deployment = deploy(kind)
    [worker] = deployment.start()
    gate, effects, hold = marks(), marks(), Hold()
    scripts = {
        "tool": steps(gate.call("gated")),
        "model": lambda r: "ok" if r.turn else hold.then(effects.call("effect")),
    }
    model.script = lambda request: scripts[request.prompt](request)
    runs = [deployment.client.submit(prompt) for prompt in scripts]
    until(lambda: gate.pids and len(model.requests) == 2)
    worker.send_signal(signal.SIGTERM)
    until(lambda: "Draining" in worker.log)
    gate.open_gate()
    hold.release()
    assert (worker.wait(30), len(model.requests), effects.pids) == (0, 2, [])
    successor = deployment.start_worker()
    runs = [deployment.client.wait(run.id) for run in runs]
    assert [(run.output, run.cost_complete) for run in runs] == [('["passed"]', True), ("ok", True)]
    assert (len(model.requests), gate.pids, effects.pids) == (4, [worker.pid], [successor.pid])
    assert len(deployment.client.workers()) == 1
    assert "Traceback" not in deployment.logs


def test_a_step_that_outlasts_the_drain_timeout_is_handed_on_at_once(deploy, model, marks):
    deployment = deploy(COVEY_LEASE_SECONDS="3600")
    [worker] = deployment.start("--drain-timeout", 0.2)
    gate = marks()
    model.script = steps(gate.call("gated"))
    run = deployment.client.submit("go")
    until(lambda: gate.pids)
    deployment.start_worker()
    assert worker.end(signal.SIGTERM) == 0
    assert "outcome is unknown" in deployment.client.wait(run.id).output
    assert len(gate.pids) == 1


def test_a_run_that_kills_its_workers_fails_and_its_neighbours_do_not(deploy, model):
    deployment = deploy("sqlite")
    [server] = deployment.start()
    hold, fuse = Hold(), Hold()
    model.script = lambda request: fuse.then(Call("crash")) if request.prompt == "poison" else hold.then("fine")
    neighbours = [deployment.client.submit("innocent") for _ in range(4)]
    until(lambda: len(model.requests) == 4)
    poison = deployment.client.submit("poison")
    fuse.release()
    port = deployment.url.rpartition(":")[2]
    for crashes in range(1, 6):
        assert server.wait(60) == -signal.SIGKILL
        if crashes == 3:  # They have been in flight at every crash. From here on they run apart.
            hold.release()
        server = deployment.spawn("serve", "--port", port)
    server.ready()
    assert deployment.client.wait(poison.id).error.code == "worker_crashed"
    assert [deployment.client.wait(run.id).output for run in neighbours] == ["fine"] * 4


def test_a_worker_whose_loop_has_stalled_ends_itself(deploy, model, marks):
    deployment = deploy(COVEY_STALL_SECONDS="3")
    [worker] = deployment.start()
    model.script = steps(marks().call("block_loop"))
    run = deployment.client.submit("go")
    assert worker.wait(60) == 70
    deployment.start_worker()
    assert "outcome is unknown" in deployment.client.wait(run.id).output


def test_waiting_runs_hold_no_slot_and_no_message_and_survive_a_kill(deploy, redis, model):
    deployment = deploy()
    [worker] = deployment.start("--concurrency", 2)
    model.script = lambda r: Failure(503, headers={"Retry-After": "8"}) if r.prompt == "child" else fan_out("child")
    runs = [deployment.client.submit("root") for _ in range(20)]
    until(lambda: len(deployment.client.runs(status="waiting", include_subagents=True).data) == 40)
    assert (deployment.client.workers()[0].running, redis.client.keys("covey.default*")) == (0, [])
    worker.end()
    model.script = lambda _: "ok"
    deployment.start_worker()
    assert [deployment.client.wait(run.id).output for run in runs] == ["ok"] * 20
    assert len(model.billed) == 60
