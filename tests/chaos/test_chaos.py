"""The suite runs as a program of its own, since it moves into a network namespace for good."""

import base64
import pickle
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import pytest

from tests.chaos import checker, leaks
from tests.chaos.tampering import TAMPERINGS
from tests.harness.services import ROOT

pytestmark = pytest.mark.timeout(400)


def chaos(folder, options):
    command = [sys.executable, "-m", "tests.chaos", "--keep", folder / "kept", *options.split()]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            output = process.communicate()[0]
        finally:
            process.terminate()  # Not a kill, so that it can clean up.
    print(output)
    assert not list(Path("/var/run/netns").glob(f"covey-chaos-{process.pid}-*"))
    if "No partitions" in output:
        warnings.warn(output.splitlines()[-1], stacklevel=1)
    return process.returncode, pickle.loads((folder / "kept/evidence.pickle").read_bytes())


def test_every_promise_holds_under_each_kind_of_fault_and_no_check_is_blind(tmp_path):
    status, evidence = chaos(tmp_path, "--short")
    assert (status, [found for found in checker.check(evidence).values() if found]) == (0, [])
    assert len(evidence.runs) >= 400
    assert any(map(checker.is_takeover, evidence.journal))
    waits = {entry.data["kind"] for entry in evidence.journal if entry.kind == "wait.opened"}
    assert waits >= {"approval", "budget", "children", "connection", "reservations", "timer"}
    # The search for secrets does read each dump: it finds what is no secret.
    hits = leaks.find([evidence.diary.accepted["probe 0"], "probe 0"], list((tmp_path / "kept").glob("*.dump")))
    assert {place for place, _ in hits} == {"api.dump", "database.dump", "model.dump", "redis.dump"}

    assert {check for check, _ in TAMPERINGS} == set(checker.CHECKS.values())
    stored = pickle.dumps(replace(evidence))  # Without what it has cached.
    for check, tamper in TAMPERINGS:
        tamper(forged := pickle.loads(stored))
        assert list(check(replace(forged))), f"{check.__name__} did not notice {tamper.__name__}"


def test_the_checker_objects_when_fencing_is_disabled(tmp_path):
    options = "--unfenced --only pause --faults 3 --interval 2 --lease 2 --runs 150 --no-poison --patience 3"
    status, evidence = chaos(tmp_path, options)
    assert status == 1
    assert any("was committed 2 times" in objection for objection in checker.repeated_steps(evidence))


@pytest.mark.parametrize("before", range(3))
def test_a_secret_is_found_as_text_in_hex_and_anywhere_in_base64(tmp_path, before):
    text = b"\0" * before + b"hunter2-hunter2-hunter2" + b"\xff"
    for name, content in {
        "plain": text,
        "hex": text.hex().encode(),
        "base64": base64.b64encode(text),
        "clean": b"hunter",
    }.items():
        (tmp_path / name).write_bytes(content)
    found = leaks.find(["hunter2-hunter2-hunter2", "another-secret-0123"], list(tmp_path.iterdir()))
    assert found == [(name, "hunter2-hunter2-hunter2") for name in ("base64", "hex", "plain")]
