import csv
import json
import os
import pty
import signal
import subprocess
from collections import Counter

from covey.testing import Failure, Reply
from covey.types import Wait
from covey_cli.render import Invitations
from tests.harness.deployment import COVEY
from tests.harness.project import Hold
from tests.harness.waiting import until


def read(path):
    return list(csv.DictReader(path.open(encoding="utf-8-sig", newline="")))


def test_sample_interrupt_reattach_and_redo_with_no_server_running(deploy, model):
    deployment, hold = deploy("sqlite"), Hold()
    (deployment.folder / "in.csv").write_text("Id,Company Name\n" + "".join(f"{n:03},c{n}\n" for n in range(60)))
    out = deployment.folder / "out.csv"
    command = ["batch", "run", "in.csv", "--template", "Do {company name}", "--out", "out.csv", "--concurrency", 5]
    sample = deployment.command(*command, "--limit", 4)
    assert (sample.returncode, len(read(out)), len(model.requests)) == (0, 4, 4)
    assert "All 60 rows would cost about $0." in sample.stdout

    model.script = lambda request: Reply("ok") if len(model.requests) <= 20 else hold.then("held")
    interrupted = deployment.spawn(*command, "--budget", 300)
    until(lambda: len(model.requests) == 25)
    interrupted.send_signal(signal.SIGINT)
    until(lambda: "Finishing the steps" in interrupted.log)
    hold.release()
    assert interrupted.wait(30) == 130

    model.script = lambda request: Failure(400) if request.prompt == "Do c50" else "ok"
    rest = deployment.command(*command, "--budget", 300, "--json")
    batch = json.loads(rest.stdout)
    assert (rest.returncode, batch["status"], batch["budget_usd"], batch["cost_complete"]) == (
        1,
        "completed",
        "300",
        True,
    )
    assert Counter(request.prompt for request in model.requests) == {f"Do c{n}": 1 for n in range(60)}

    redo = deployment.command(
        "batch", "retry", batch["id"], "--ids", "007, 050", "--template", "Redo {Id}", "--out", out
    )
    assert (redo.returncode, sorted(r.prompt for r in model.requests[60:])) == (0, ["Redo 007", "Redo 050"])
    assert [(row["Id"], row["status"]) for row in read(out)] == [(f"{n:03}", "succeeded") for n in range(60)]
    exported = deployment.command("batch", "export", batch["id"])
    assert [json.loads(line)["index"] for line in exported.stdout.splitlines()] == list(range(60))


def test_commands_say_what_stopped_a_batch_and_how_to_go_on(running, model, tmp_path):
    covey = running("postgresql")
    (source := tmp_path / "in.jsonl").write_text("".join(f'"cli {n}"\n' for n in range(30)))
    model.script = lambda _: Failure(401, "bad key")
    paused = covey.command("batch", "run", source, "--concurrency", 2, "--budget", "0.09")
    assert paused.returncode == 1
    assert "It paused itself (model_auth)" in paused.stdout
    assert "bad key" in paused.stdout
    batch_id = covey.client.batches(limit=1).data[0].id
    model.script = lambda _: "ok"
    spent = covey.command("batch", "resume", batch_id, "--out", tmp_path / "out.xlsx")
    assert (spent.returncode, f"covey batch budget {batch_id} USD" in spent.stdout) == (1, True)
    assert covey.command("batch", "budget", batch_id, 5).returncode == 0
    assert "completed  30/30" in covey.command("batch", "status", batch_id, "--follow").stdout
    assert batch_id in covey.command("batch", "list").stdout


def test_a_terminal_is_asked_about_a_guessed_encoding_and_a_no_costs_nothing(running, model, tmp_path):
    covey, (keys, terminal) = running("postgresql"), pty.openpty()
    (source := tmp_path / "in.csv").write_bytes("input\nKöln\n".encode("cp1252"))
    os.write(keys, b"n\n")
    command = [*COVEY, "batch", "run", source]
    refused = subprocess.run(command, cwd=covey.folder, env=covey.environment, stdin=terminal, stderr=terminal)
    assert (refused.returncode, "it has 'Köln'" in os.read(keys, 9999).decode(), model.requests) == (1, True, [])
    os.close(keys), os.close(terminal)
    unattended = covey.command("batch", "run", source)
    assert (unattended.returncode, "it has 'Köln'" in unattended.stderr) == (0, True)


def test_each_question_of_one_server_is_shown_and_its_connection_once():
    def wait(name, kind):
        return Wait(id=name, kind=kind, run_id="run_1", server="mail", question=name)

    invitations, first = Invitations(), [wait("a", "input"), wait("b", "connection"), wait("c", "connection")]
    assert [text[:13] for text in invitations.new_in(first)] == ["The run needs", "To connect ma"]
    [second] = invitations.new_in([*first, wait("d", "input")])
    assert "covey waits answer d" in second


def test_a_mistake_in_the_command_costs_nothing(running, model, tmp_path):
    covey = running("postgresql")
    (source := tmp_path / "in.csv").write_text("input\nx\n")
    for arguments, words in [
        ([tmp_path / "none.csv"], "No such file"),
        ([source, "--out", source], "apart from the input"),
        ([source, "--out", tmp_path / "no/out.csv"], "folder is missing"),
        ([source, "--out", "out.txt"], "*.xlsx"),
    ]:
        result = covey.command("batch", "run", *arguments)
        assert (result.returncode, words in result.stderr, model.requests) == (2, True, []), result.stderr
