"""Covey outside its checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.deployment import clean_environment
from tests.harness.services import ROOT

UV = Path(sys.executable).with_name("uv")


def call(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=clean_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.timeout(400)
def test_an_installed_covey_runs_the_demos_fan_out(tmp_path):
    requirement = f"git+{ROOT.as_uri()}"  # A wheel is built from what is committed.
    call(UV, "venv", "-q", "--python", sys.executable, "env", cwd=tmp_path)
    call(UV, "pip", "install", "-q", "--python", "env", "-c", ROOT / "requirements.txt", requirement, cwd=tmp_path)
    shutil.copytree(ROOT / "examples/licences", tmp_path / "demo")
    assert "Durable AI agent runs" in call("env/bin/covey", "--help", cwd=tmp_path).stdout
    demo = call("env/bin/python", "demo/demo.py", cwd=tmp_path)
    assert "BSD: patents come up in 0 of its sentences" in demo.stdout.splitlines()
    assert "a script plays the model" in demo.stderr
    assert demo.stderr.count("─ default  succeeded  $") == 6
